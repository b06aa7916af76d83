"""Batch and layer normalisation."""

from __future__ import annotations

from typing import Any, NamedTuple

from kroton.errors import ShapeError
from kroton.graph.dialect import native
from kroton.graph.op import as_tensor
from kroton.graph.variable import Variable
from kroton.ops.composite import Normalize, moments
from kroton.ops.functions import maximum, reciprocal, sqrt
from kroton.ops.promotion import cast, promote
from kroton.ops.views import pad_rank, restore_axes, shuffle
from kroton.tensor.arguments import Axes, as_axes
from kroton.tensor.elementwise import as_float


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


@native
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
    epsilon = pad_rank(cast(epsilon, x.dtype), x.ndim)
    stats, kept = moments(x, axes), [axis for axis in range(x.ndim) if axis not in axes]
    unbiased = stats.variance * (stats.count / maximum(stats.count - 1, 1))
    found = (stats.mean, stats.variance, stats.inverse_std(epsilon), unbiased)
    return Normalized(Normalize(axes)(x, gain, shift, epsilon), *(shuffle(s, kept) for s in found))


@native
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
    return (x - mean) * (gain * reciprocal(sqrt(variance + cast(epsilon, x.dtype)))) + shift


@native
def layer_norm(
    x: Any, gain: Any = 1, shift: Any = 0, axes: Axes = -1, epsilon: Any = 1e-5
) -> Variable:
    """Standardise `x` over `axes`, then scale and shift it. `gain` and `shift` have those axes."""
    x = as_float(x)
    axes = _some_axes(x, axes)
    others = tuple(axis for axis in range(x.ndim) if axis not in axes)
    return Normalize(axes)(x, _aligned(gain, x, others), _aligned(shift, x, others), epsilon)
