"""What the builders of NNabla's functions share."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

import kroton as kt

from .._declare import DECLARED, function, require, with_gradient
from .._graphs import reshaped, shape_of
from .._variable import Variable

Tensor = kt.Variable
Ints = Sequence[int]
Given = dict[str, Any]


def declare(type_name: str, *, unset: Given | None = None, **options: Any) -> Callable[..., Any]:
    """`function`, with `unset` giving what an argument of None stands for.

    That is a value, or a function of all the arguments by name.
    """

    def decorate(build: Callable[..., Any]) -> Any:
        public = function(type_name, **options)(build)
        if not unset:
            return public
        declared = public.declared
        places = {name: i for i, name in enumerate(declared.positional)}

        @functools.wraps(public)
        def completed(*args: Any, **kwargs: Any) -> Any:
            leading = {"x": args} if declared.variadic else dict(zip(places, args, strict=False))
            given, listed = declared.defaults | leading | kwargs, list(args)
            if len(given) >= len(declared.names):
                for name, rule in unset.items():
                    if given[name] is None:
                        value = rule(given) if callable(rule) else rule
                        if places.get(name, len(args)) < len(args):
                            listed[places[name]] = value
                        else:
                            kwargs[name] = value
            return public(*listed, **kwargs)

        DECLARED[type_name] = completed
        return completed

    return decorate


LAST_AXIS: Given = {"axis": lambda given: len(given["x"].shape) - 1}
ALL_AXES: Given = {"axes": lambda given: list(range(len(given["x"].shape)))}


def values_of(x: Any) -> np.ndarray:
    return (x.data if isinstance(x, Variable) else x).get_data("r")


def listed(axes: Any) -> Any:
    return list(axes) if isinstance(axes, Iterable) else [axes]


def listed_or_none(axes: Any) -> Any:
    return None if axes is None else listed(axes)


def axis_of(x: Tensor, axis: int) -> int:
    require(-x.ndim <= axis < x.ndim, f"axis {axis} is out of range for {x.ndim} axes")
    return axis % x.ndim


def other_axes(x: Tensor, axes: Iterable[int]) -> tuple[int, ...]:
    taken = {axis_of(x, axis) for axis in axes}
    return tuple(axis for axis in range(x.ndim) if axis not in taken)


def chosen(table: dict[Any, Any], key: Any, what: str) -> Any:
    require(key in table, f"{what} must be one of {', '.join(map(str, table))}, not {key!r}")
    return table[key]


def has_shape(x: Tensor | None, shape: Iterable[int], what: str) -> None:
    """Check an input that may be absent."""
    wanted = tuple(shape)
    require(x is None or shape_of(x) == wanted, f"{what} must have the shape {wanted}")


def same_shape(*tensors: Tensor) -> None:
    require(len({shape_of(x) for x in tensors}) == 1, "the inputs must have the same shape")


def same_rank(*tensors: Tensor) -> None:
    require(len({x.ndim for x in tensors}) == 1, "the inputs must have the same number of axes")


def rows(x: Tensor, base_axis: int) -> Tensor:
    """`x` with its axes from `base_axis` on merged into one."""
    shape, base = shape_of(x), axis_of(x, base_axis)
    return reshaped(x, (*shape[:base], math.prod(shape[base:])))


def along(vector: Tensor, x: Tensor, axis: int) -> Tensor:
    """A vector that lies along `axis` of `x`, ready to broadcast."""
    return kt.expand_dims(vector, list(range(1, x.ndim - axis_of(x, axis))))


def channels_first(x: Tensor, channel_last: bool, axis: int = 1) -> Tensor:
    return kt.moveaxis(x, -1, axis) if channel_last else x


def channels_back(y: Tensor, channel_last: bool, axis: int = 1) -> Tensor:
    return kt.moveaxis(y, axis, -1) if channel_last else y


def straight_through(
    value: Any, x: Tensor, passes: Callable[[Tensor], Tensor] | None = None
) -> Tensor:
    """`value`, whose gradient goes to `x` as it is, wherever `passes(x)` holds."""
    return with_gradient(value, [x], lambda g, y, x: [kt.where(passes(x), g, 0) if passes else g])
