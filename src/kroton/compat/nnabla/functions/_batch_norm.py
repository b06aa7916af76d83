"""Batch normalisation, alone and fused with its neighbours."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import kroton as kt
from kroton import distributed
from kroton.errors import UnsupportedError

from .._declare import Effects, require
from .._variable import Variable
from . import _activations as activations
from ._arrays import constant
from ._arrays import pad as padded
from ._common import (
    Ints,
    Tensor,
    axis_of,
    chosen,
    declare,
    has_shape,
    listed,
    other_axes,
    shape_of,
)
from ._convolutions import SLIDING, convolution

_NONLINEARITIES: dict[str, Callable[..., Tensor]] = {
    "identity": lambda x: x,
    **{
        name: getattr(activations, name).build
        for name in ("relu", "sigmoid", "tanh", "leaky_relu", "elu", "relu6", "swish")
    },
}


def statistics_shape(shape: Ints, axes: Any) -> tuple[int, ...]:
    kept = {axis + len(shape) * (axis < 0) for axis in listed(axes)}
    return tuple(size if axis in kept else 1 for axis, size in enumerate(shape))


@declare("BatchNormalization", name="batch_normalization", inputs=5)
def _batch_normalization(
    x: Tensor,
    beta: Any = None,
    gamma: Any = None,
    mean: Any = None,
    variance: Any = None,
    axes: Ints = (1,),
    decay_rate: float = 0.9,
    eps: float = 1e-05,
    batch_stat: bool = True,
    no_scale: bool = False,
    no_bias: bool = False,
    *,
    n_outputs: int,
) -> Effects:
    options = axes, decay_rate, eps, batch_stat, n_outputs
    return _normalized(kt.batch_norm, x, beta, gamma, mean, variance, *options)


@declare("SyncBatchNormalization", name="sync_batch_normalization", inputs=5)
def _sync_batch_normalization(
    x: Tensor,
    beta: Any = None,
    gamma: Any = None,
    mean: Any = None,
    variance: Any = None,
    comm: Any = None,
    group: str = "world",
    axes: Ints = (1,),
    decay_rate: float = 0.9,
    eps: float = 1e-05,
    batch_stat: bool = True,
    *,
    n_outputs: int,
) -> Effects:
    options = axes, decay_rate, eps, batch_stat, n_outputs
    return _normalized(distributed.batch_norm, x, beta, gamma, mean, variance, *options)


def _normalized(
    batch_norm: Callable[..., Any],
    x: Tensor,
    beta: Any,
    gamma: Any,
    mean: Any,
    variance: Any,
    axes: Ints,
    decay_rate: float,
    eps: float,
    batch_stat: bool,
    n_outputs: int,
) -> Effects:
    over, shape = other_axes(x, axes), statistics_shape(shape_of(x), axes)
    require(mean is not None and variance is not None, "the mean and the variance are needed")
    for value in (beta, gamma, mean, variance):
        has_shape(value, shape, "beta, gamma, the mean and the variance")
    gain = 1 if gamma is None else kt.squeeze(gamma, over)
    shift = 0 if beta is None else kt.squeeze(beta, over)
    if not batch_stat:
        known = kt.squeeze(mean, over), kt.squeeze(variance, over)
        return Effects([kt.batch_norm_inference(x, *known, gain, shift, over, eps)], {})
    found = batch_norm(x, gain, shift, over, eps)
    moments = [kt.expand_dims(value, over) for value in (found.mean, found.variance)]
    updates = {
        running: decay_rate * running + (1 - decay_rate) * kt.expand_dims(value, over)
        for running, value in ((mean, found.mean), (variance, found.unbiased_variance))
    }
    return Effects([found.output, *moments] if n_outputs == 3 else [found.output], updates)


def _activated(y: Tensor, z: Tensor | None, nonlinearity: str, *options: float) -> Tensor:
    has_shape(z, shape_of(y), "z")
    return chosen(_NONLINEARITIES, nonlinearity, "nonlinearity")(
        y if z is None else y + z, *options
    )


@declare("FusedBatchNormalization", name="fused_batch_normalization", inputs=6)
def _fused_batch_normalization(
    x: Tensor,
    beta: Tensor,
    gamma: Tensor,
    mean: Tensor,
    variance: Tensor,
    z: Tensor | None = None,
    axes: Ints = (1,),
    decay_rate: float = 0.9,
    eps: float = 1e-05,
    batch_stat: bool = True,
    nonlinearity: str = "relu",
    *,
    n_outputs: int,
) -> Effects:
    (y, *moments), updates = _batch_normalization.build(
        x, beta, gamma, mean, variance, axes, decay_rate, eps, batch_stat, n_outputs=n_outputs
    )
    return Effects([_activated(y, z, nonlinearity), *moments], updates)


@declare("FusedConvolution", inputs=8, unset=SLIDING)
def fused_convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    beta: Tensor | None = None,
    gamma: Tensor | None = None,
    mean: Tensor | None = None,
    variance: Tensor | None = None,
    z: Tensor | None = None,
    base_axis: int = 1,
    pad: Any = None,
    stride: Any = None,
    dilation: Any = None,
    group: int = 1,
    channel_last: bool = False,
    decay_rate: float = 0.9,
    eps: float = 1e-05,
    batch_stat: bool = True,
    nonlinearity: str = "relu",
    nonlinearity_args: Any = (),
    pad_mode: str = "constant",
    constant_value: float = 0,
) -> Effects:
    """Padding, convolution, batch normalisation if there is a `mean`, `+ z` and a nonlinearity."""
    rank = len(stride)
    if len(pad) == 2 * rank or pad_mode != "constant" or constant_value:
        widths = pad if len(pad) == 2 * rank else [n for n in pad for _ in range(2)]
        x = padded.build(x, (*widths, *(0, 0) * channel_last), pad_mode, constant_value)
        pad = (0,) * rank
    y = convolution.build(x, weight, bias, base_axis, pad, stride, dilation, group, channel_last)
    updates = {}
    if mean is not None:
        axes = [y.ndim - 1 if channel_last else axis_of(x, base_axis)]
        (y,), updates = _batch_normalization.build(
            y, beta, gamma, mean, variance, axes, decay_rate, eps, batch_stat, n_outputs=1
        )
    return Effects(_activated(y, z, nonlinearity, *nonlinearity_args), updates)


class StandIn(Variable):
    """Takes the place of a running statistic that the caller does not keep."""


def _completed(
    x: Any, beta: Any, gamma: Any, mean: Any, variance: Any, axes: Any, batch_stat: bool
) -> tuple[Any, Any]:
    """Check the inputs. The running statistics, with stand-ins for any that are absent."""
    shape = statistics_shape(x.shape, axes)
    if not batch_stat and (mean is None or variance is None):
        raise ValueError("without batch_stat, the mean and the variance must be given")
    if any(p is not None and p.shape != shape for p in (beta, gamma)):
        raise ValueError(f"beta and gamma must have the shape {shape}")
    if batch_stat and any(getattr(s, "parent", None) is not None for s in (mean, variance)):
        raise ValueError("with batch_stat, the mean and the variance must not have a parent")
    mean, variance = (StandIn(shape) if s is None else s for s in (mean, variance))
    return mean, variance


def batch_normalization(
    x: Any,
    beta: Any,
    gamma: Any,
    mean: Any,
    variance: Any,
    axes: Any = (1,),
    decay_rate: float = 0.9,
    eps: float = 1e-05,
    batch_stat: bool = True,
    output_stat: bool = False,
    n_outputs: Any = None,
) -> Any:
    """Normalise over all axes but `axes`. With `batch_stat`, each forward moves the statistics."""
    if output_stat and not batch_stat:
        raise ValueError("output_stat needs batch_stat")
    running = _completed(x, beta, gamma, mean, variance, axes, batch_stat)
    axes = [axis + x.ndim * (axis < 0) for axis in listed(axes)]
    options = axes, decay_rate, eps, batch_stat, gamma is None, beta is None
    return _batch_normalization(x, beta, gamma, *running, *options, 3 if output_stat else 1)


def fused_batch_normalization(
    x: Any,
    beta: Any,
    gamma: Any,
    mean: Any,
    variance: Any,
    z: Any = None,
    axes: Any = (1,),
    decay_rate: float = 0.9,
    eps: float = 1e-05,
    batch_stat: bool = True,
    nonlinearity: str = "relu",
    output_stat: bool = False,
    n_outputs: Any = None,
) -> Any:
    """`batch_normalization`, then `+ z`, then the nonlinearity."""
    running = _completed(x, beta, gamma, mean, variance, axes, batch_stat)
    shape = statistics_shape(x.shape, axes)
    beta, gamma = (constant(n, shape) if p is None else p for n, p in enumerate((beta, gamma)))
    options = listed(axes), decay_rate, eps, batch_stat, nonlinearity
    return _fused_batch_normalization(
        x, beta, gamma, *running, z, *options, 3 if output_stat else 1
    )


def sync_batch_normalization(
    x: Any,
    beta: Any,
    gamma: Any,
    mean: Any,
    variance: Any,
    comm: Any,
    group: str = "world",
    axes: Any = (1,),
    decay_rate: float = 0.9,
    eps: float = 1e-05,
    batch_stat: bool = True,
    output_stat: bool = False,
    n_outputs: Any = None,
) -> Any:
    """`batch_normalization` of the batches of all the processes together."""
    members = 1 if comm is None or not batch_stat else len(comm.find_group(group))
    require(members, f"there is no group called {group!r}")
    if members == 1:
        options = axes, decay_rate, eps, batch_stat, output_stat
        return batch_normalization(x, beta, gamma, mean, variance, *options)
    if members != comm.size:
        raise UnsupportedError('batch statistics are shared by all processes; use group="world"')
    running = _completed(x, beta, gamma, mean, variance, axes, True)
    shared = None, group, listed(axes), decay_rate, eps, True  # A file holds no communicator.
    return _sync_batch_normalization(x, beta, gamma, *running, *shared, 3 if output_stat else 1)


def tensor_normalization(
    x: Any,
    axes: Any,
    beta: Any = None,
    gamma: Any = None,
    eps: float = 1e-05,
    output_stat: bool = False,
) -> Any:
    return batch_normalization(x, beta, gamma, None, None, axes, 0.0, eps, True, output_stat)
