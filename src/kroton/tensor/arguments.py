"""Axes and shapes, from the many forms in which callers give them."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from kroton.core.dtypes import INTEGERS
from kroton.core.op import Extent, as_size, as_tensor
from kroton.core.types import refuse_mask
from kroton.core.variable import Constant, Variable, constant
from kroton.errors import ArgumentError, GraphTypeError, ShapeError, UnsupportedError
from kroton.ops.promotion import Cast
from kroton.ops.slicing import INDEX, Concat, Slice
from kroton.ops.views import DimShuffle, Identity

Axes: TypeAlias = "int | Iterable[int] | None"

# A variable is on no device. This is where arguments and results are by default.
DEVICE = "cpu"
_LOOK_THROUGH = 8  # Levels of shape arithmetic. A graph may be too deep to follow it all.


class _AxisError(ShapeError, IndexError):
    """Both, like NumPy's."""


def check_device(device: Any) -> None:
    if device is not None and device != DEVICE:
        raise UnsupportedError(
            f"a symbolic tensor cannot be put on the device {device!r}; "
            "config.device chooses where the functions that are made under it run"
        )


def known_integer(value: Any, what: str) -> int:
    """`value`, which must be an integer or a constant one."""
    refuse_mask(value)
    try:
        return operator.index(value.data if isinstance(value, Constant) else value)
    except TypeError:
        raise GraphTypeError(f"{what} must be a fixed integer, not {value!r}") from None


def whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise ArgumentError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return operator.index(value)


def as_vector(x: Any, what: str) -> Variable:
    x = as_tensor(x)
    if x.ndim != 1:
        raise GraphTypeError(f"{what} must be a vector, not {x!r}")
    return x


def as_axis(axis: Any, ndim: int) -> int:
    axis = known_integer(axis, "an axis")
    if not -ndim <= axis < ndim:
        raise _AxisError(f"axis {axis} is out of range for a tensor with {ndim} axes")
    return axis % ndim


def axis_list(axes: Any, ndim: int) -> list[int]:
    """Distinct axes, counted from 0, in the order given. None means all."""
    if axes is None:
        return list(range(ndim))
    given = axes.data if isinstance(axes, Constant) else axes
    several = isinstance(given, Iterable) and getattr(given, "ndim", 1) > 0
    found = [as_axis(axis, ndim) for axis in (given if several else [given])]
    if len(set(found)) < len(found):
        raise ShapeError(f"an axis is repeated in {axes}")
    return found


def as_axes(axes: Any, ndim: int) -> tuple[int, ...]:
    return tuple(sorted(axis_list(axes, ndim)))


def as_extent(value: Any) -> Extent:
    """A size or position as a Python integer if it is a constant, else as an int64 scalar."""
    size = as_size(value)
    if isinstance(size, Constant):
        return int(size.data)
    return size if size.dtype == "int64" else Cast("int64")(size)


def vector_items(vector: Variable, depth: int = _LOOK_THROUGH) -> list[Variable]:
    """The elements of an integer vector of known length, by the scalars it was built from.

    The engine can reason about arithmetic on scalar sizes, but not about elements of a vector.
    """
    (length,), op = vector.sizes, vector.producer
    assert isinstance(length, int)
    if isinstance(vector, Constant):
        return [constant(item) for item in vector.data]
    if isinstance(op, DimShuffle) and not vector.operands[0].ndim:
        return [vector.operands[0]]
    if depth and all(x.ndim == 1 and isinstance(x.sizes[0], int) for x in vector.operands):
        if isinstance(op, Concat):
            return [item for piece in vector.operands for item in vector_items(piece, depth - 1)]
        if op and op.is_elementwise and all(x.dtype in INTEGERS for x in vector.operands):
            columns = [vector_items(x, depth - 1) for x in vector.operands]
            return [op(*(items[i % len(items)] for items in columns)) for i in range(length)]
    return [Slice((INDEX,))(vector, i) for i in range(length)]


def as_shape(shape: Any, ndim: int | None = None) -> list[Extent]:
    """The sizes in an integer, a sequence of integers and scalars, or an integer vector.

    `ndim` is the number of them, which only a vector of unknown length needs.
    """
    if isinstance(shape, Variable) and as_tensor(shape).ndim == 1:
        if isinstance(shape.sizes[0], int):
            shape = vector_items(shape)
        elif ndim is not None:
            shape = vector_items(Identity(declared=(ndim,))(shape))
        else:
            raise ShapeError(
                f"the length of {shape!r} is unknown, so it cannot be a shape; "
                "give a tuple of scalars, or declare the length with specify_shape"
            )
    elif isinstance(shape, Variable) or not np.iterable(shape):
        shape = [shape]
    sizes = [as_extent(size) for size in shape]
    if ndim is not None and len(sizes) != ndim:
        raise ShapeError(f"expected {ndim} sizes, got {len(sizes)}")
    return sizes


def per_axis(value: Any, count: int, what: str) -> list[Extent]:
    """One size for each of `count` axes, given either all of them or one for all."""
    if not (value.ndim if isinstance(value, Variable) else np.iterable(value)):
        return [as_extent(value)] * count
    if not isinstance(value, Variable) and len(value) != count:
        raise ShapeError(f"{what} needs one entry for each of {count} axes, not {value}")
    return as_shape(value, count)
