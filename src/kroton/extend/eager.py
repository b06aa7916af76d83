"""Running one operation at a time on live arrays, without compiling for each shape.

`call` is for an operation that can be built for unknown sizes, and `generalized` for one that is
built anew for each shape. What is seldom run need not be compiled at all: see `interpret`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kroton.core.types import TensorType
from kroton.errors import ShapeError
from kroton.extend.any_size import GeneralGraph, generalized
from kroton.extend.deferral import (
    interpret,
    interpretation_cost,
    may_defer,
    may_interpret,
)
from kroton.extend.dispatch import Route, dispatching
from kroton.extend.inplace import InPlace, in_place, remembered, tracing

__all__ = [
    "GeneralGraph",
    "InPlace",
    "Operand",
    "Route",
    "call",
    "compiled",
    "dispatching",
    "generalized",
    "in_place",
    "interpret",
    "interpretation_cost",
    "may_defer",
    "may_interpret",
    "remembered",
    "route",
    "tracing",
]


class Operand(NamedTuple):
    """What a program knows of an argument. One that is `transposed` is passed as its `.T`."""

    dtype: np.dtype
    shape: tuple[int | None, ...]
    transposed: bool = False


@remembered
def compiled(
    build: Callable[..., Any],
    options: tuple[Hashable, ...],
    operands: tuple[Operand, ...],
    out: int | np.dtype | None,
) -> InPlace:
    """The program for `build(*variables, *options)`, which gives one tensor.

    `out` is None for a fresh result, the position of the operand to overwrite, or the dtype of
    one more argument to write to.
    """
    inputs = [TensorType(dtype, shape)() for dtype, shape, _ in operands]
    pairs = zip(inputs, operands, strict=True)
    result = build(*(x.T if transposed else x for x, (_, _, transposed) in pairs), *options)
    if out is None:
        return in_place(inputs, [result])
    if not isinstance(out, int):
        inputs.append(TensorType(out, result.type.shape)())
        out = -1
    if not np.can_cast(result.dtype, inputs[out].dtype, "same_kind"):
        raise ShapeError(f"dtype mismatch: cannot write {result.dtype} to {inputs[out].dtype}")
    return in_place(inputs, writes={inputs[out]: result})


def route(
    build: Callable[..., Any],
    values: Sequence[Any],
    *options: Hashable,
    out: np.ndarray | None = None,
) -> Route:
    """What `call` runs for these arguments, with `out` at the position after the values."""
    positions, operands = [], []
    for i, x in enumerate(values):
        if isinstance(x, np.ndarray):
            operands.append(Operand(x.dtype, (None,) * x.ndim, x.flags.fnc))
        else:
            operands.append(Operand(np.dtype(type(x)), ()))
        positions.append(~i if operands[-1].transposed else i)
    if out is None:
        return Route(compiled(build, options, tuple(operands), None), tuple(positions))
    function = compiled(build, options, tuple(operands), out.dtype)
    return Route(function, (*positions, len(values)), len(values))


def call(
    build: Callable[..., Any],
    values: Sequence[Any],
    *options: Hashable,
    out: np.ndarray | None = None,
) -> np.ndarray:
    """Compute `build(*variables, *options)` at once, for NumPy arrays and Python numbers.

    It compiles for new dtypes, ranks and `options`, and not for new sizes or numbers. No axis
    broadcasts. The result is fresh, or is written to `out`, which may overlap the values.

    >>> call(kt.sum, [np.ones((2, 3))], 1)
    array([3., 3.])
    """
    found = route(build, values, *options, out=out)
    given: list[Any] = [*values, out]
    results = found.function(*(given[~i].T if i < 0 else given[i] for i in found.positions))
    return results[0] if out is None else out
