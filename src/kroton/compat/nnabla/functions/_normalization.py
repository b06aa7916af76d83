"""Normalisation of activations, weights and gradients."""

from __future__ import annotations

import math
from typing import Any

import kroton as kt

from .._declare import Effects, require, with_gradient
from ._common import (
    ALL_AXES,
    Ints,
    Tensor,
    along,
    axis_of,
    declare,
    has_shape,
    listed,
    listed_or_none,
    other_axes,
    same_rank,
    same_shape,
    shape_of,
)


def _scaled(y: Tensor, beta: Tensor | None, gamma: Tensor | None) -> Tensor:
    same_rank(y, *(p for p in (beta, gamma) if p is not None))
    scaled = y if gamma is None else y * gamma
    shifted = scaled if beta is None else scaled + beta
    has_shape(shifted, shape_of(y), "the result of scaling and shifting")
    return shifted


def _standardized(
    x: Tensor, kept: Ints, beta: Tensor | None, gamma: Tensor | None, eps: float, n_outputs: int
) -> list[Tensor]:
    """`x` normalised over all axes but `kept`; if three outputs are wanted, its moments too."""
    axes = other_axes(x, kept)
    y = _scaled(kt.layer_norm(x, axes=axes, epsilon=eps) if axes else x - x, beta, gamma)
    moments = [rule(x, axes, keepdims=True) for rule in (kt.mean, kt.var)]
    return [y, *moments] if n_outputs == 3 else [y]


def _count(output_stat: bool) -> int:
    return 3 if output_stat else 1


@declare("TensorNormalization", name="tensor_normalization", inputs=3)
def _tensor_normalization(
    x: Tensor,
    beta: Tensor | None = None,
    gamma: Tensor | None = None,
    axes: Ints = (1,),
    eps: float = 1e-05,
    no_scale: bool = False,
    no_bias: bool = False,
    *,
    n_outputs: int,
) -> list[Tensor]:
    return _standardized(x, axes, beta, gamma, eps, n_outputs)


@declare("LayerNormalization", name="layer_normalization", inputs=3)
def _layer_normalization(
    x: Tensor,
    beta: Tensor | None = None,
    gamma: Tensor | None = None,
    batch_axis: Ints = (0,),
    eps: float = 1e-05,
    no_scale: bool = False,
    no_bias: bool = False,
    *,
    n_outputs: int,
) -> list[Tensor]:
    return _standardized(x, batch_axis, beta, gamma, eps, n_outputs)


def layer_normalization(
    x: Any,
    beta: Any,
    gamma: Any,
    batch_axis: Any = 0,
    eps: float = 1e-05,
    output_stat: bool = False,
) -> Any:
    absent = gamma is None, beta is None
    axes = listed(batch_axis)
    return _layer_normalization(x, beta, gamma, axes, eps, *absent, _count(output_stat))


@declare(
    "InstanceNormalization", name="instance_normalization", inputs=3, unset={"channel_axis": 1}
)
def _instance_normalization(
    x: Tensor,
    beta: Tensor | None = None,
    gamma: Tensor | None = None,
    channel_axis: Any = None,
    batch_axis: Ints = (0,),
    eps: float = 1e-05,
    no_scale: bool = False,
    no_bias: bool = False,
    *,
    n_outputs: int,
) -> list[Tensor]:
    return _standardized(x, [*batch_axis, channel_axis], beta, gamma, eps, n_outputs)


def instance_normalization(
    x: Any,
    beta: Any,
    gamma: Any,
    channel_axis: int = 1,
    batch_axis: Any = 0,
    eps: float = 1e-05,
    output_stat: bool = False,
) -> Any:
    options = channel_axis, listed(batch_axis), eps, gamma is None, beta is None
    return _instance_normalization(x, beta, gamma, *options, _count(output_stat))


@declare(
    "GroupNormalization",
    name="group_normalization",
    inputs=3,
    unset={"num_groups": 1, "channel_axis": 1},
)
def _group_normalization(
    x: Tensor,
    beta: Tensor | None = None,
    gamma: Tensor | None = None,
    num_groups: Any = None,
    channel_axis: Any = None,
    batch_axis: Ints = (0,),
    eps: float = 1e-05,
    no_scale: bool = False,
    no_bias: bool = False,
    *,
    n_outputs: int,
) -> list[Tensor]:
    shape, axis = shape_of(x), axis_of(x, channel_axis)
    divides = num_groups > 0 and not shape[axis] % num_groups
    require(divides, f"{shape[axis]} channels do not make {num_groups} groups")
    grouped = kt.reshape(x, (*shape[:axis], num_groups, -1, *shape[axis + 1 :]))
    kept = [axis, *(a + (a > axis) for a in (axis_of(x, a) for a in batch_axis))]
    y, *moments = _standardized(grouped, kept, None, None, eps, n_outputs)
    return [_scaled(kt.reshape(y, shape), beta, gamma), *moments]


def group_normalization(
    x: Any,
    beta: Any,
    gamma: Any,
    num_groups: int,
    channel_axis: int = 1,
    batch_axis: Any = 0,
    eps: float = 1e-05,
    output_stat: bool = False,
) -> Any:
    options = num_groups, channel_axis, listed(batch_axis), eps, gamma is None, beta is None
    return _group_normalization(x, beta, gamma, *options, _count(output_stat))


@declare("WeightStandardization", name="weight_standardization", unset={"channel_axis": 0})
def _weight_standardization(
    w: Tensor, channel_axis: Any = None, eps: float = 1e-05, *, n_outputs: int
) -> list[Tensor]:
    return _standardized(w, [channel_axis], None, None, eps, n_outputs)


def weight_standardization(
    w: Any, channel_axis: int = 0, eps: float = 1e-05, output_stat: bool = False
) -> Any:
    return _weight_standardization(w, channel_axis, eps, _count(output_stat))


@declare("WeightNormalization", inputs=2)
def weight_normalization(w: Tensor, g: Tensor, dim: int = 0, eps: float = 1e-12) -> Tensor:
    has_shape(g, [shape_of(w)[axis_of(w, dim)]], "g")
    return kt.l2_normalize(w, other_axes(w, [dim]), eps) * along(g, w, dim)


@declare("NormNormalization", name="norm_normalization", unset={"p": 2.0, **ALL_AXES})
def _norm_normalization(x: Tensor, p: Any = None, axes: Any = None, eps: float = 1e-12) -> Tensor:
    require(p >= 1, f"p must be at least 1, not {p}")
    if p == 2:
        return kt.l2_normalize(x, axes, eps)
    return x * (kt.sum(kt.abs(x) ** p, axes, keepdims=True) + eps) ** (-1 / p)


def norm_normalization(x: Any, p: Any = None, axes: Any = None, eps: float = 1e-12) -> Any:
    return _norm_normalization(x, p, listed_or_none(axes), eps)


def spectrally_normalized(
    w: Tensor, u: Tensor, axis: int, steps: int, epsilon: float
) -> tuple[Tensor, Tensor]:
    """`w` over an estimate of its largest singular value, and the improved vector `u`.

    The rows of the matrix lie along `axis`. The gradient holds the singular vectors constant.
    """
    matrix = kt.flatten(kt.moveaxis(w, axis, 0)[..., None], 2)
    for _ in range(steps):
        v = kt.disconnected_grad(kt.l2_normalize(kt.dot(u, matrix), epsilon=epsilon))
        image = kt.dot(matrix, v)
        u = kt.disconnected_grad(kt.l2_normalize(image, epsilon=epsilon))
    return w / kt.sum(u * image), u


@declare("SpectralNorm", inputs=2)
def spectral_norm(
    w: Tensor,
    u: Tensor,
    dim: int = 0,
    itr: int = 1,
    eps: float = 1e-12,
    test: bool = False,
    output_u: bool = False,
) -> Effects:
    """Unless `test` is set, each forward improves `u`. `output_u` gives what it was before."""
    require(itr > 0 and eps > 0, "itr and eps must be positive")
    y, moved = spectrally_normalized(w, kt.flatten(u), dim, itr, eps)
    updates = {} if test else {u: kt.reshape(moved, shape_of(u))}
    return Effects([y, kt.disconnected_grad(u)] if output_u else y, updates)


@declare("MeanSubtraction", name="mean_subtraction", inputs=3)
def _mean_subtraction(
    x: Tensor, rmean: Tensor, t: Tensor, base_axis: int = 1, update_running_mean: bool = True
) -> Effects:
    batch = tuple(range(axis_of(x, base_axis)))
    has_shape(rmean, shape_of(x)[len(batch) :], "the mean")
    if not update_running_mean:
        return Effects(x - kt.disconnected_grad(rmean), {})
    mean = rmean + (kt.mean(x, batch) - rmean) / (kt.reshape(t, ()) + 1)
    size = math.prod(shape_of(x)[: len(batch)])
    # NNabla credits each element only with its own share of the mean.
    y = with_gradient(
        x - mean, [x, t], lambda g, y, x, t: [g * (1 - 1 / ((kt.reshape(t, ()) + 1) * size)), None]
    )
    return Effects(y, {rmean: mean, t: t + 1})


def mean_subtraction(
    x: Any, mean: Any, t: Any, base_axis: int = 1, update_running_mean: bool = True
) -> Any:
    """`x` less the mean of all batches so far, of which `t` keeps count."""
    return _mean_subtraction(x, mean, t, base_axis, update_running_mean)


@declare("ClipGradByValue", inputs=3)
def clip_grad_by_value(x: Tensor, min: Tensor, max: Tensor) -> Tensor:
    same_shape(x, min, max)

    def clipped(g: Tensor, y: Tensor, x: Tensor, low: Tensor, high: Tensor) -> list[Any]:
        return [kt.where(g > high, high, kt.maximum(g, low)), None, None]

    return with_gradient(x, [x, min, max], clipped)


@declare("ClipGradByNorm", unset={"clip_norm": 1.0, **ALL_AXES})
def clip_grad_by_norm(x: Tensor, clip_norm: Any = None, axes: Any = None) -> Tensor:
    """`x`, whose gradient is scaled, up or down, to have the norm `clip_norm`."""

    def scaled(g: Tensor, y: Tensor, x: Tensor) -> list[Tensor]:
        length = kt.norm(g, 2, axes, keepdims=True)
        return [clip_norm * (g / kt.where(kt.equal(length, 0), math.inf, length))]

    return with_gradient(x, [x], scaled)
