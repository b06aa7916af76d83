"""Layers in which neighbours compete: response normalisation, and rarer kinds of pooling."""

from __future__ import annotations

import math
from typing import Any

from kroton.core.variable import Variable
from kroton.errors import ShapeError
from kroton.ops.extents import extent, extents
from kroton.ops.functions import equal, exp, isinf, maximum, where
from kroton.ops.promotion import cast
from kroton.ops.views import restore_axes
from kroton.tensor import reductions
from kroton.tensor.arguments import as_axis, known_integer
from kroton.tensor.elementwise import as_float
from kroton.tensor.pooling import _slides, _windows, fold_patches, sum_pool, upsample
from kroton.tensor.shapes import between, moveaxis, specify_shape


def neighbourhood_sums(
    x: Variable, size: Any, axis: int, blocked: bool, transposed: bool = False
) -> Variable:
    """For each element, the sum over its neighbourhood, or over those that it belongs to."""
    size, axis = known_integer(size, "the size of a neighbourhood"), as_axis(axis, x.ndim)
    lines = moveaxis(x, axis, -1)
    if blocked:
        sums = upsample(sum_pool(lines, (size,), ragged=True), (size,))
        sums = between(sums, x.ndim - 1, 0, extent(x, axis))
    else:
        margins = (size // 2, (size - 1) // 2)
        sums = sum_pool(lines, (size,), 1, [margins[::-1] if transposed else margins])
    return moveaxis(sums, -1, axis)


def local_response_norm(
    x: Any,
    size: int = 5,
    alpha: Any = 1e-4,
    beta: Any = 0.75,
    k: Any = 1,
    *,
    axis: int = 1,
    blocked: bool = False,
) -> Variable:
    """`x / (k + alpha * s) ** beta`, where `s` sums the squares of `size` neighbours along `axis`.

    The neighbours of channel `c` start at `c - size // 2` or, if `blocked`, at the last multiple
    of `size`. They are cut off at both ends.

    >>> kt.local_response_norm([[3.0, 4.0, 0.0]], 3, alpha=1, beta=0.5, k=0).eval()
    array([[0.6, 0.8, 0. ]], dtype=float32)
    """
    x = as_float(x)
    alpha, beta, k = (cast(number, x.dtype) for number in (alpha, beta, k))
    scale = k + alpha * neighbourhood_sums(x * x, size, axis, blocked)
    return x * where(isinf(scale), math.nan, scale) ** -beta  # An overflow must not pass for zero.


def pooling_windows(
    x: Variable, window: Any, stride: Any, padding: Any, ragged: bool, fill: float = 0
) -> tuple[Variable, tuple[int, ...]]:
    """The windows that `max_pool` would see, and the axes that lie within one."""
    windows, axes = _windows(x, _slides(x, window, stride, padding, ragged), fill)
    return windows, tuple(axes)


def weighted_pool(
    x: Any, window: Any, stride: Any = None, padding: Any = 0, *, ragged: bool = False
) -> Variable:
    """The mean of each window, with its elements as their own weights; 0 if they sum to 0.

    This is the expected value of `kt.random.stochastic_pool`. The options are those of `max_pool`.

    >>> kt.weighted_pool([1.0, 3, 0, 0], (2,)).eval()
    array([2.5, 0. ], dtype=float32)
    """
    x = as_float(x)
    squares, total = (sum_pool(v, window, stride, padding, ragged=ragged) for v in (x * x, x))
    empty = equal(total, 0)
    return where(empty, 0, squares / where(empty, 1, total))


def probabilistic_max_pool(x: Any, window: Any, top_down: Any = 0) -> tuple[Variable, Variable]:
    """A softmax over each window's elements and the state in which all of them are off.

    Gives the probability that a window has an element on, and that of each element. `top_down`
    is a scalar, or has the shape of the former, and adds to the elements of its window. The
    windows must tile the last axes of `x`.

    >>> pooled, each = kt.probabilistic_max_pool([0.0, 0, 0], (3,))
    >>> pooled.eval(), each.eval()
    (array([0.75], dtype=float32), array([0.25, 0.25, 0.25], dtype=float32))
    """
    x = as_float(x)
    windows, axes = pooling_windows(x, window, None, 0, ragged=False)
    off = -cast(top_down, x.dtype)
    if off.ndim not in (0, x.ndim):
        raise ShapeError(f"top_down must be a scalar or have {x.ndim} axes, unlike {top_down!r}")
    peak = maximum(reductions.max(windows, axes), off)
    weights = exp(windows - restore_axes(peak, axes))
    on = reductions.sum(weights, axes)
    total = on + exp(off - peak)
    tiled = [extent(windows, a - len(axes)) * extent(windows, a) for a in axes]
    each = fold_patches(weights / restore_axes(total, axes), tiled)
    return on / total, specify_shape(each, extents(x))
