"""Inputs, constants, and tensors made from sizes alone."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kroton.core.dialect import current_dialect
from kroton.core.dtypes import COMPLEXES, DISCRETE, dtype_name
from kroton.core.op import Extent, as_tensor
from kroton.core.types import TensorType, refuse_mask
from kroton.core.variable import Constant, Variable, constant
from kroton.errors import GraphTypeError, ShapeError, UnsupportedError
from kroton.ops.broadcast import Broadcast, broadcast_like
from kroton.ops.extents import is_number, larger
from kroton.ops.functions import ceil, equal, maximum, not_equal, where
from kroton.ops.gather import Require, WrapIndex
from kroton.ops.promotion import cast, promote
from kroton.ops.views import Dim, Iota, dims, iota_along, restore_axes, shuffle
from kroton.tensor.arguments import as_extent, as_shape, check_device

Shape = Sequence[int | None]


class _CopyError(UnsupportedError, ValueError, BufferError):
    """The standard asks for a `ValueError` from `asarray`, and the other from `from_dlpack`."""


def _dtype(dtype: Any) -> Any:
    return current_dialect().default_float if dtype is None else dtype


def placeholder(name: str | None = None, *, shape: Shape, dtype: Any = None) -> Variable:
    """An input with one axis for each entry of `shape`: a fixed size, or None for any.

    Only an axis declared with size 1 broadcasts. The default dtype is float32.

    >>> kt.placeholder("images", shape=(None, 3, 32, 32))
    <images: float32[None, 3, 32, 32]>
    """
    return TensorType(_dtype(dtype), shape)(name)


def _of_rank(ndim: int, name: str | None, shape: Shape | None, dtype: Any) -> Variable:
    if shape is not None and len(shape) != ndim:
        raise ShapeError(f"the shape {shape} does not have {ndim} axes; use placeholder")
    return placeholder(name, shape=(None,) * ndim if shape is None else shape, dtype=dtype)


def scalar(name: str | None = None, *, dtype: Any = None) -> Variable:
    """An input with no axes."""
    return _of_rank(0, name, None, dtype)


def vector(name: str | None = None, *, shape: Shape | None = None, dtype: Any = None) -> Variable:
    """An input with one axis."""
    return _of_rank(1, name, shape, dtype)


def matrix(name: str | None = None, *, shape: Shape | None = None, dtype: Any = None) -> Variable:
    """An input with two axes."""
    return _of_rank(2, name, shape, dtype)


def tensor3(name: str | None = None, *, shape: Shape | None = None, dtype: Any = None) -> Variable:
    """An input with three axes."""
    return _of_rank(3, name, shape, dtype)


def tensor4(name: str | None = None, *, shape: Shape | None = None, dtype: Any = None) -> Variable:
    """An input with four axes."""
    return _of_rank(4, name, shape, dtype)


def asarray(
    value: Any, dtype: Any = None, *, device: str | None = None, copy: bool | None = None
) -> Variable:
    """A variable as it is, a nested list that holds variables stacked, or else a constant.

    A constant holds a copy, so `copy=False` takes only a variable of the right dtype.
    """
    check_device(device)
    x = as_tensor(value)
    if copy is False and (x is not value or dtype_name(dtype or x.dtype) != x.dtype):
        raise _CopyError(
            "copy=False takes only a variable of the same dtype, since a constant holds a copy; "
            "to share an array's memory, pass it to a function or to shared(..., borrow=True)"
        )
    if dtype is None:
        return x
    return constant(value, dtype) if isinstance(x, Constant) and x is not value else cast(x, dtype)


def from_dlpack(x: Any, *, device: str | None = None, copy: bool | None = None) -> Variable:
    """A constant with the values of an array that has `__dlpack__`, and is in host memory.

    >>> kt.from_dlpack(np.arange(2.0)).eval()
    array([0., 1.])
    """
    if not hasattr(x, "__dlpack__"):
        raise GraphTypeError(f"a {type(x).__name__} has no __dlpack__; use asarray")
    refuse_mask(x)
    return asarray(np.from_dlpack(x), device=device, copy=copy)


def full(shape: Any, fill_value: Any, dtype: Any = None, *, device: str | None = None) -> Variable:
    """`fill_value` broadcast to `shape`, whose sizes may be symbolic.

    >>> n = kt.scalar("n", dtype="int64")
    >>> kt.full((n, 2), 7).eval({n: 1})
    array([[7, 7]])
    """
    return Broadcast()(asarray(fill_value, dtype, device=device), *as_shape(shape))


def zeros(shape: Any, dtype: Any = None, *, device: str | None = None) -> Variable:
    """A tensor of zeros, whose sizes may be symbolic."""
    return full(shape, 0, _dtype(dtype), device=device)


def empty(shape: Any, dtype: Any = None, *, device: str | None = None) -> Variable:
    """`zeros`: no element of a graph is ever undefined."""
    return zeros(shape, dtype, device=device)


def ones(shape: Any, dtype: Any = None, *, device: str | None = None) -> Variable:
    """A tensor of ones, whose sizes may be symbolic."""
    return full(shape, 1, _dtype(dtype), device=device)


def full_like(x: Any, fill_value: Any, dtype: Any = None, *, device: str | None = None) -> Variable:
    """`fill_value` in the shape of `x` and, by default, its dtype."""
    check_device(device)
    x = as_tensor(x)
    return broadcast_like(asarray(fill_value, x.dtype if dtype is None else dtype), x)


def zeros_like(x: Any, dtype: Any = None, *, device: str | None = None) -> Variable:
    """Zeros in the shape of `x` and, by default, its dtype."""
    return full_like(x, 0, dtype, device=device)


def empty_like(x: Any, dtype: Any = None, *, device: str | None = None) -> Variable:
    """`zeros_like`: no element of a graph is ever undefined."""
    return zeros_like(x, dtype, device=device)


def ones_like(x: Any, dtype: Any = None, *, device: str | None = None) -> Variable:
    """Ones in the shape of `x` and, by default, its dtype."""
    return full_like(x, 1, dtype, device=device)


def _scalars(function: str, *values: Any) -> list[Variable]:
    tensors = promote(values)
    if any(x.ndim for x in tensors):
        raise GraphTypeError(f"{function} takes scalars, not {', '.join(map(repr, tensors))}")
    return tensors


def _nonzero_step(step: Any) -> Any:
    message = "the step of arange cannot be zero"
    if isinstance(step, Variable) and not isinstance(step, Constant):
        return Require(message)(step, not_equal(step, 0))
    if np.any((step.data if isinstance(step, Constant) else step) == 0):
        raise ShapeError(message)
    return step


def _integer_range(start: Extent, stop: Extent, step: Extent) -> Variable:
    count = stop if is_number(start, 0) else stop - start
    if not is_number(step, 1):
        count = -(-count // step)
    if not isinstance(getattr(count, "producer", None), Dim):
        count = larger(count, 0)
    steps = Iota()(count) if is_number(step, 1) else Iota()(count) * step
    return steps if is_number(start, 0) else steps + start


def arange(
    start: Any, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: str | None = None
) -> Variable:
    """Evenly spaced values in [start, stop). Integers give int64.

    >>> kt.arange(10, 3, -3).eval()
    array([10,  7,  4])
    """
    check_device(device)
    if stop is None:
        start, stop = 0, start
    bounds = (start, stop, _nonzero_step(step))
    common = _scalars("arange", *bounds)[0].dtype
    if common in DISCRETE:
        return cast(_integer_range(*map(as_extent, bounds)), "int64" if dtype is None else dtype)
    first, last, stride = (cast(bound, "float64") for bound in bounds)
    if any(isinstance(bound, Variable) for bound in bounds):
        count: Extent = maximum(cast(ceil((last - first) / stride), "int64"), 0)
    else:
        count = max(math.ceil((float(stop) - float(start)) / float(step)), 0)
    if dtype is None:
        dtype = common if any(hasattr(bound, "dtype") for bound in bounds) else _dtype(None)
    return cast(first + cast(Iota()(count), "float64") * stride, dtype)


def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    dtype: Any = None,
    *,
    device: str | None = None,
) -> Variable:
    """`num` evenly spaced values from `start` to `stop`."""
    check_device(device)
    common = _scalars("linspace", start, stop, constant(0, _dtype(None)))[0].dtype
    wide = "complex128" if common in COMPLEXES else "float64"
    first, last = cast(start, wide), cast(stop, wide)
    num = as_extent(num)
    steps, gaps = Iota()(num), larger(num - 1 if endpoint else num, 1)
    values = first + cast(steps, "float64") * ((last - first) / cast(gaps, "float64"))
    return cast(where(equal(steps, gaps), last, values), common if dtype is None else dtype)


def _column_minus_row(rows: Any, columns: Any) -> Variable:
    rows = as_extent(rows)
    columns = rows if columns is None else as_extent(columns)
    return Iota()(columns) - restore_axes(Iota()(rows), [1])


def eye(
    n: Any, m: Any = None, k: Any = 0, dtype: Any = None, *, device: str | None = None
) -> Variable:
    """An (n, m) matrix with ones on the diagonal `k` places above the main one."""
    check_device(device)
    return cast(equal(_column_minus_row(n, m), as_extent(k)), _dtype(dtype))


def tri(n: Any, m: Any = None, k: Any = 0, dtype: Any = None) -> Variable:
    """An (n, m) matrix with ones on and below the diagonal `k`."""
    return cast(_column_minus_row(n, m) <= as_extent(k), _dtype(dtype))


def _diagonal_numbers(x: Variable) -> Variable:
    if x.ndim < 2:
        raise GraphTypeError(f"a triangle needs a matrix or a stack of them, not {x!r}")
    return iota_along(x, x.ndim - 1) - iota_along(x, x.ndim - 2)


def tril(x: Any, k: Any = 0) -> Variable:
    """`x` with zeros above the diagonal `k` of its last two axes."""
    x = as_tensor(x)
    return where(_diagonal_numbers(x) <= as_extent(k), x, constant(0, x.dtype))


def triu(x: Any, k: Any = 0) -> Variable:
    """`x` with zeros below the diagonal `k` of its last two axes."""
    x = as_tensor(x)
    return where(_diagonal_numbers(x) >= as_extent(k), x, constant(0, x.dtype))


def meshgrid(*vectors: Any, indexing: str = "xy", sparse: bool = False) -> tuple[Variable, ...]:
    """Coordinate tensors, one for each vector. With "xy" the first two axes change places."""
    lines = [as_tensor(line) for line in vectors]
    if indexing not in ("xy", "ij") or any(line.ndim != 1 for line in lines):
        raise GraphTypeError('meshgrid takes vectors, and indexing "xy" or "ij"')
    order = list(range(len(lines)))
    if indexing == "xy":
        order[:2] = order[:2][::-1]
    grids = [shuffle(x, [0 if a == i else None for a in order]) for i, x in enumerate(lines)]
    sizes = [dims(lines[i])[0] for i in order]
    return tuple(grid if sparse else Broadcast()(grid, *sizes) for grid in grids)


def one_hot(labels: Any, classes: Any, dtype: Any = None) -> Variable:
    """Add a last axis of size `classes`, with a 1 at each label. A label out of range is an error.

    >>> kt.one_hot([2, 0], 3).eval()
    array([[0., 0., 1.],
           [1., 0., 0.]], dtype=float32)
    """
    labels, classes = as_tensor(labels), as_extent(classes)
    if not np.issubdtype(labels.dtype, np.integer):
        raise GraphTypeError(f"labels must be integers, not {labels!r}")
    check = WrapIndex(labels=current_dialect().checks_ranges)  # Or else -1 is the last class.
    positions = restore_axes(check(labels, classes), [labels.ndim])
    return cast(equal(positions, Iota()(classes)), _dtype(dtype))


def bartlett(count: Any, dtype: Any = "float32") -> Variable:
    """The triangular window of `count` points.

    >>> kt.bartlett(5).eval().tolist()
    [0.0, 0.5, 1.0, 0.5, 0.0]
    """
    count = as_extent(count)
    last = cast(count - 1, dtype)
    offsets = abs(2 * arange(count, dtype=dtype) - last)
    return 1 - offsets / (last + (last <= 0))
