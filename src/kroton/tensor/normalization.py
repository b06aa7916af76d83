"""Batch, layer, RMS and group normalisation."""

from __future__ import annotations

from typing import Any, NamedTuple

from kroton.core.dtypes import TABLE
from kroton.core.op import as_tensor
from kroton.core.serial import registered
from kroton.core.variable import Variable, constant
from kroton.errors import ShapeError
from kroton.ops.composite import Normalize, inverse_std, moments
from kroton.ops.extents import extents, product
from kroton.ops.functions import hypot, maximum, sqrt, square, where
from kroton.ops.promotion import cast, promote
from kroton.ops.views import pad_rank, restore_axes, shuffle
from kroton.tensor.arguments import Axes, as_axes, known_integer
from kroton.tensor.elementwise import as_float
from kroton.tensor.reductions import norm
from kroton.tensor.shapes import reshape


@registered("Normalized")
class Normalized(NamedTuple):
    """A batch normalised by its own statistics, which lack the axes they were taken over."""

    output: Variable
    mean: Variable
    variance: Variable
    inverse_std: Variable
    unbiased_variance: Variable


def _batch_axes(x: Variable, axes: Axes) -> tuple[int, ...]:
    if axes is None and x.ndim < 2:
        raise ShapeError(f"{x!r} does not have both a batch axis and a channel axis")
    return _some_axes(x, (0, *range(2, x.ndim)) if axes is None else axes)


def _some_axes(x: Variable, axes: Axes) -> tuple[int, ...]:
    found = as_axes(axes, x.ndim)
    if not found:
        raise ShapeError(f"cannot normalise {x!r} over no axes")
    return found


def _aligned(value: Any, x: Variable, missing: tuple[int, ...]) -> Any:
    """A scalar, or a tensor with all axes of `x` but `missing`, ready to broadcast against `x`."""
    tensor = as_tensor(value)
    if not tensor.ndim:
        return value
    if tensor.ndim != x.ndim - len(missing):
        raise ShapeError(f"{tensor!r} must have the shape of {x!r} without the axes {missing}")
    return restore_axes(tensor, missing)


def batch_norm(
    x: Any, gain: Any = 1, shift: Any = 0, axes: Axes = None, epsilon: Any = 1e-5
) -> Normalized:
    """Give `x` a mean of `shift` and a spread of `gain` over `axes`: by default all but axis 1.

    `gain` and `shift` have the other axes. The statistics cost nothing extra.

    >>> kt.batch_norm([[1.0], [5.0]], epsilon=0).output.eval().ravel()
    array([-1.,  1.], dtype=float32)
    """
    x = as_float(x)
    axes = _batch_axes(x, axes)
    x, gain, shift = promote([x, _aligned(gain, x, axes), _aligned(shift, x, axes)])
    wide = cast(x, TABLE[x.dtype].arithmetic)
    epsilon = pad_rank(cast(epsilon, wide.dtype), x.ndim)
    stats, kept = moments(wide, axes), [axis for axis in range(x.ndim) if axis not in axes]
    unbiased = stats.variance * (stats.count / maximum(stats.count - 1, 1))
    found = (stats.mean, stats.variance, stats.inverse_std(epsilon), unbiased)
    output = Normalize(axes)(x, gain, shift, epsilon)
    return Normalized(output, *(cast(shuffle(s, kept), x.dtype) for s in found))


def batch_norm_inference(
    x: Any,
    mean: Any,
    variance: Any,
    gain: Any = 1,
    shift: Any = 0,
    axes: Axes = None,
    epsilon: Any = 1e-5,
) -> Variable:
    """`batch_norm` with given statistics in place of the batch's own."""
    x = as_float(x)
    axes = _batch_axes(x, axes)
    given = (_aligned(value, x, axes) for value in (mean, variance, gain, shift))
    x, mean, variance, gain, shift = promote([x, *given])
    return (x - mean) * (gain * inverse_std(variance, epsilon)) + shift


def layer_norm(
    x: Any, gain: Any = 1, shift: Any = 0, axes: Axes = -1, epsilon: Any = 1e-5
) -> Variable:
    """Standardise `x` over `axes`, then scale and shift it. `gain` and `shift` have those axes."""
    x = as_float(x)
    axes = _some_axes(x, axes)
    others = tuple(axis for axis in range(x.ndim) if axis not in axes)
    return Normalize(axes)(x, _aligned(gain, x, others), _aligned(shift, x, others), epsilon)


def rms_norm(x: Any, gain: Any = 1, axes: Axes = -1, epsilon: Any = 1e-6) -> Variable:
    """`x` over its root mean square along `axes`, times `gain`, which has those axes.

    >>> kt.rms_norm([1.0, -7.0]).eval().round(3)
    array([ 0.2, -1.4], dtype=float32)
    """
    x = as_float(x)
    axes = _some_axes(x, axes)
    others = tuple(axis for axis in range(x.ndim) if axis not in axes)
    length = norm(x, 2, axes, keepdims=True)
    root = cast(length, "float64") / sqrt(cast(product(extents(x, axes)), "float64"))
    unit = where(root > 2.0**500, constant(2.0**-520, "float64"), 1)  # The square must fit.
    inverse = unit * inverse_std(square(root * unit), cast(epsilon, "float64") * unit * unit)
    return x * cast(inverse, length.dtype) * _aligned(gain, x, others)


def group_norm(x: Any, groups: int, gain: Any = 1, shift: Any = 0, epsilon: Any = 1e-5) -> Variable:
    """Standardise each of `groups` runs of channels, in each example of (batch, channels, ...).

    `gain` and `shift` have an element for each channel. A group a channel is instance norm.

    >>> kt.group_norm([[1.0, 3.0, 50.0, 10.0]], 2, epsilon=0).eval()
    array([[-1.,  1.,  1., -1.]], dtype=float32)
    """
    x, groups = as_float(x), known_integer(groups, "groups")
    others = _batch_axes(x, None)
    batch, channels, *rest = extents(x)
    if groups < 1 or (isinstance(channels, int) and channels % groups):
        raise ShapeError(f"the channels of {x!r} do not divide into {groups} groups")
    grouped = reshape(x, (batch, groups, channels // groups, *rest))
    standard = Normalize(tuple(range(2, grouped.ndim)))(grouped, 1, 0, epsilon)
    return reshape(standard, extents(x)) * _aligned(gain, x, others) + _aligned(shift, x, others)


def l2_normalize(x: Any, axis: Axes = None, epsilon: float = 1e-12) -> Variable:
    """`x` over the root of `epsilon` plus its sum of squares along `axis`, without overflow.

    >>> kt.l2_normalize([3.0, 4.0]).eval()
    array([0.6, 0.8], dtype=float32)
    """
    x = as_float(x)
    length = norm(x, 2, axis, keepdims=True)
    return x / hypot(length, constant(epsilon**0.5, length.dtype))
