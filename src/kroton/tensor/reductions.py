"""Reductions and running totals. `axis` is an integer, several of them, or None for all."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from kroton.core.dialect import current_dialect
from kroton.core.dtypes import COMPLEXES, DISCRETE, NARROW_FLOATS, UNSIGNED, dtype_name
from kroton.core.op import Extent, as_tensor
from kroton.core.variable import Variable
from kroton.errors import ArgumentError, ShapeError
from kroton.ops.broadcast import Broadcast, Sum, filled_like
from kroton.ops.composite import LogSumExp
from kroton.ops.extents import extents, product
from kroton.ops.functions import (
    absolute,
    add,
    equal,
    maximum,
    multiply,
    not_equal,
    signed_size,
    sqrt,
    square,
    subtract,
    where,
)
from kroton.ops.norms import EuclideanNorm, PowerNorm
from kroton.ops.promotion import cast, promote
from kroton.ops.reduce import ArgExtremum, Extremum, Logical
from kroton.ops.running import CumProd, CumSum, Product
from kroton.ops.slicing import Pad
from kroton.ops.views import restore_axes
from kroton.tensor.arguments import Axes, as_axes, as_axis, known_integer, vector_items
from kroton.tensor.shapes import along, between, concatenate

Which = Literal["maximum", "minimum"]
Reducer = Callable[[tuple[int, ...]], Callable[[Variable], Variable]]


def _reduce(op: Reducer, x: Variable, axis: Axes, keepdims: bool) -> Variable:
    axes = as_axes(axis, x.ndim)
    if not axes:
        return x
    return restore_axes(op(axes)(x), axes if keepdims else ())


def _widened(x: Any, dtype: Any) -> Variable:
    """`x` in the dtype of its total: integers take 64 bits."""
    x = as_tensor(x)
    if dtype is None and x.dtype in DISCRETE:
        dtype = "uint64" if x.dtype in UNSIGNED else "int64"
    return x if dtype is None or dtype_name(dtype) == x.dtype else cast(x, dtype)


def _total(op: Reducer, combine: Any, x: Variable, axis: Axes, keepdims: bool) -> Variable:
    is_shape = x.weak and x.dtype == "int64" and x.ndim == 1 and x.static_shape[0]
    if is_shape and as_axes(axis, 1) and not keepdims:
        return functools.reduce(combine, vector_items(x))
    return _reduce(op, x, axis, keepdims)


def sum(x: Any, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> Variable:
    """The sum. Integers widen to 64 bits; float32 is accumulated in float64.

    >>> kt.sum([[1, 2], [3, 4]], axis=0, keepdims=True).eval()
    array([[4, 6]])
    """
    return _total(Sum, add, _widened(x, dtype), axis, keepdims)


def prod(x: Any, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> Variable:
    """The product. Its gradient is right where elements are zero."""
    return _total(Product, multiply, _widened(x, dtype), axis, keepdims)


def _count(x: Variable, axis: Axes) -> Extent:
    return product(extents(x, as_axes(axis, x.ndim)))


def _averaged(x: Any, dtype: Any) -> tuple[Variable, Any]:
    """`x` in a dtype that can be averaged, and the dtype of the result."""
    x = as_tensor(x)
    if x.dtype in DISCRETE:
        usual = current_dialect().mean_of_integers
        return cast(x, "float64"), usual if dtype is None else dtype
    if dtype is None:
        return x, x.dtype
    return cast(x, np.result_type(x.dtype, dtype_name(dtype))), dtype


def mean(x: Any, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> Variable:
    """The average. That of integers or booleans is a float."""
    x, dtype = _averaged(x, dtype)
    x = cast(x, "float32") if x.dtype in NARROW_FLOATS else x  # The sum may not fit, nor the count.
    return cast(_reduce(Sum, x, axis, keepdims) / cast(_count(x, axis), x.dtype), dtype)


def _deviations(x: Variable, axis: Axes) -> Variable:
    return signed_size(x - mean(x, axis, keepdims=True))


def _degrees_of_freedom(x: Variable, axis: Axes, ddof: float, correction: float) -> Extent:
    if ddof and correction:
        raise ArgumentError("ddof and correction are one setting; give only one of them")
    ddof = ddof or correction
    return maximum(cast(_count(x, axis), "float64") - ddof, 0) if ddof else _count(x, axis)


def var(
    x: Any,
    axis: Axes = None,
    dtype: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    correction: float = 0,
) -> Variable:
    """The sum of squared distances from the mean, over their number less `ddof`.

    `correction` is the Array API's name for `ddof`.
    """
    x, dtype = _averaged(x, dtype)
    axis = as_axes(axis, x.ndim)
    total = _reduce(Sum, square(_deviations(x, axis)), axis, keepdims)
    spread = total / cast(_degrees_of_freedom(x, axis, ddof, correction), total.dtype)
    return spread if x.dtype in COMPLEXES else cast(spread, dtype)


def std(
    x: Any,
    axis: Axes = None,
    dtype: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    correction: float = 0,
) -> Variable:
    """The square root of `var`. Its gradient is 0 where all the elements are equal."""
    x, dtype = _averaged(x, dtype)
    axis = as_axes(axis, x.ndim)
    length = norm(_deviations(x, axis), 2, axis, keepdims)
    count = cast(_degrees_of_freedom(x, axis, ddof, correction), "float64")
    spread = length / cast(sqrt(count), length.dtype)
    return spread if x.dtype in COMPLEXES else cast(spread, dtype)


def _extremum(which: Which, x: Any, axis: Axes, keepdims: bool) -> Variable:
    ties = current_dialect().ties
    return _reduce(lambda axes: Extremum(axes, which, ties), as_tensor(x), axis, keepdims)


def max(x: Any, axis: Axes = None, keepdims: bool = False) -> Variable:
    """The largest element, or NaN if there is one. The first of a tie gets the gradient."""
    return _extremum("maximum", x, axis, keepdims)


def min(x: Any, axis: Axes = None, keepdims: bool = False) -> Variable:
    """The smallest element, or NaN if there is one. The first of a tie gets the gradient."""
    return _extremum("minimum", x, axis, keepdims)


def ptp(x: Any, axis: Axes = None, keepdims: bool = False) -> Variable:
    """The largest element less the smallest."""
    x = as_tensor(x)
    return max(x, axis, keepdims) - min(x, axis, keepdims)


def _position(which: Which, x: Any, axis: Axes, keepdims: bool) -> Variable:
    x = as_tensor(x)
    if not as_axes(axis, x.ndim):
        return filled_like(x, 0, "int64")
    return _reduce(lambda axes: ArgExtremum(axes, which), x, axis, keepdims)


def argmax(x: Any, axis: Axes = None, keepdims: bool = False) -> Variable:
    """The position of the first largest element, counted through the axes in row-major order."""
    return _position("maximum", x, axis, keepdims)


def argmin(x: Any, axis: Axes = None, keepdims: bool = False) -> Variable:
    """The position of the first smallest element, counted through the axes in row-major order."""
    return _position("minimum", x, axis, keepdims)


def all(x: Any, axis: Axes = None, keepdims: bool = False) -> Variable:
    """Whether no element is zero."""
    return _reduce(lambda axes: Logical(axes, "all"), cast(x, "bool"), axis, keepdims)


def any(x: Any, axis: Axes = None, keepdims: bool = False) -> Variable:
    """Whether some element is not zero."""
    return _reduce(lambda axes: Logical(axes, "any"), cast(x, "bool"), axis, keepdims)


def count_nonzero(x: Any, axis: Axes = None, keepdims: bool = False) -> Variable:
    """The number of elements that are not zero."""
    return sum(cast(x, "bool"), axis, keepdims=keepdims)


def norm(x: Any, ord: Any = 2, axis: Axes = None, keepdims: bool = False) -> Variable:
    """The vector norm of the elements along `axis`. `ord` may be 0, infinite, or symbolic.

    It overflows or underflows only if its result does, and its gradient is 0 where it is 0.

    >>> float(kt.norm([3.0, 1.0], 100).eval())
    3.0
    """
    x = signed_size(promote([x], "float")[0])
    axes = as_axes(axis, x.ndim)
    if isinstance(ord, Variable):
        if ord.ndim:
            raise ArgumentError(f"the order of a norm must be a scalar, not {ord!r}")
        counts = equal(ord, 0)
        length = _power_norm(x, where(counts, 1, ord), axes, keepdims)
        return where(counts, norm(x, 0, axes, keepdims), length)
    if ord == 0:
        return cast(count_nonzero(x, axes, keepdims), x.dtype)
    if ord == 1 or not axes:
        return sum(absolute(x), axes, keepdims=keepdims)
    if ord == 2:
        return _reduce(EuclideanNorm, x, axes, keepdims)
    if ord in (math.inf, -math.inf):
        return (max if ord > 0 else min)(absolute(x), axes, keepdims)
    return _power_norm(x, ord, axes, keepdims)


def _power_norm(x: Variable, order: Any, axes: tuple[int, ...], keepdims: bool) -> Variable:
    return restore_axes(PowerNorm(axes)(x, order), axes if keepdims else ())


def logsumexp(x: Any, axis: Axes = None, keepdims: bool = False) -> Variable:
    """`log(sum(exp(x)))`, without overflow.

    >>> float(kt.logsumexp([1000.0, -np.inf]).eval())
    1000.0
    """
    return _reduce(LogSumExp, promote([x], "float")[0], axis, keepdims)


def cumsum(x: Any, axis: int | None = None, dtype: Any = None) -> Variable:
    """Running sums along `axis`, or through the flattened tensor."""
    x, axis = along(_widened(x, dtype), axis)
    return CumSum(axis)(x)


def cumprod(x: Any, axis: int | None = None, dtype: Any = None) -> Variable:
    """Running products along `axis`, or through the flattened tensor."""
    x, axis = along(_widened(x, dtype), axis)
    return CumProd(axis)(x)


def _running(op: Any, x: Variable, axis: int | None, initial: int | None) -> Variable:
    if axis is None and x.ndim > 1:
        raise ShapeError(f"{x!r} has several axes; say which one to run along, with axis=")
    x, axis = along(x, axis)
    totals = op(axis)(x)
    return totals if initial is None else Pad((axis,), initial)(totals, 1, 0)


def cumulative_sum(
    x: Any, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Variable:
    """`cumsum`, with a 0 in front if `include_initial`. Only a vector needs no `axis`.

    >>> kt.cumulative_sum([1, 2, 3], include_initial=True).eval()
    array([0, 1, 3, 6])
    """
    return _running(CumSum, _widened(x, dtype), axis, 0 if include_initial else None)


def cumulative_prod(
    x: Any, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Variable:
    """`cumprod`, with a 1 in front if `include_initial`. Only a vector needs no `axis`."""
    return _running(CumProd, _widened(x, dtype), axis, 1 if include_initial else None)


def diff(x: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Variable:
    """The differences of neighbours along `axis`, taken `n` times over.

    `prepend` and `append`, each a tensor or a scalar, are first joined to the ends of `x`.

    >>> kt.diff([1, 4, 9], prepend=0).eval()
    array([1, 3, 5])
    """
    x, n = as_tensor(x), known_integer(n, "the order of a difference")
    axis = as_axis(axis, x.ndim)
    if n < 0:
        raise ShapeError(f"the order of a difference cannot be {n}")
    if n and (prepend is not None or append is not None):
        parts = promote([part for part in (prepend, x, append) if part is not None])
        edge = [1 if a == axis else size for a, size in enumerate(extents(x))]
        x = concatenate([part if part.ndim else Broadcast()(part, *edge) for part in parts], axis)
    difference = not_equal if x.dtype == "bool" else subtract
    for _ in range(n):
        x = difference(between(x, axis, 1, None), between(x, axis, None, -1))
    return x
