"""Normalisation layers."""

from __future__ import annotations

from typing import Any

from .. import functions as F
from ..functions._batch_norm import statistics_shape
from ..functions._common import listed
from ..initializer import NormalInitializer, WeightNormalizationScaleInitializer
from ._common import (
    Ints,
    learned,
    parametric_function_api,
    state,
)


def _shift_and_gain(
    shape: Ints, inits: Any, fixed: bool, no_scale: bool, no_bias: bool
) -> tuple[Any, Any]:
    beta, gamma = (
        None if absent else learned(name, shape, (inits or {}).get(name), fixed, value)
        for name, absent, value in (("beta", no_bias, 0), ("gamma", no_scale, 1))
    )
    return beta, gamma


def _batch_parameters(inp: Any, axes: Any, inits: Any, *flags: bool) -> tuple[Any, Any, Any, Any]:
    shape, inits = statistics_shape(inp.shape, axes), inits or {}
    beta, gamma = _shift_and_gain(shape, inits, *flags)
    mean = state("mean", shape, inits.get("mean"))
    return beta, gamma, mean, state("var", shape, inits.get("var"), 1)


@parametric_function_api("bn")
def batch_normalization(
    inp: Any,
    axes: Any = (1,),
    decay_rate: float = 0.9,
    eps: float = 1e-05,
    batch_stat: bool = True,
    output_stat: bool = False,
    fix_parameters: bool = False,
    param_init: Any = None,
    no_scale: bool = False,
    no_bias: bool = False,
) -> Any:
    held = _batch_parameters(inp, axes, param_init, fix_parameters, no_scale, no_bias)
    return F.batch_normalization(inp, *held, axes, decay_rate, eps, batch_stat, output_stat)


@parametric_function_api("bn")
def fused_batch_normalization(
    inp: Any,
    z: Any = None,
    axes: Any = (1,),
    decay_rate: float = 0.9,
    eps: float = 1e-05,
    batch_stat: bool = True,
    nonlinearity: str = "relu",
    output_stat: bool = False,
    fix_parameters: bool = False,
    param_init: Any = None,
    no_scale: bool = False,
    no_bias: bool = False,
) -> Any:
    held = _batch_parameters(inp, axes, param_init, fix_parameters, no_scale, no_bias)
    options: Any = z, axes, decay_rate, eps, batch_stat, nonlinearity, output_stat
    return F.fused_batch_normalization(inp, *held, *options)


@parametric_function_api("bn")
def sync_batch_normalization(
    inp: Any,
    comm: Any,
    group: str = "world",
    axes: Any = (1,),
    decay_rate: float = 0.9,
    eps: float = 1e-05,
    batch_stat: bool = True,
    output_stat: bool = False,
    fix_parameters: bool = False,
    param_init: Any = None,
    no_scale: bool = False,
    no_bias: bool = False,
) -> Any:
    held = _batch_parameters(inp, axes, param_init, fix_parameters, no_scale, no_bias)
    options: Any = comm, group, axes, decay_rate, eps, batch_stat, output_stat
    return F.sync_batch_normalization(inp, *held, *options)


@parametric_function_api("layer_normalization")
def layer_normalization(
    inp: Any,
    batch_axis: Any = 0,
    eps: float = 1e-05,
    output_stat: bool = False,
    fix_parameters: bool = False,
    param_init: Any = None,
    no_scale: bool = False,
    no_bias: bool = False,
) -> Any:
    shape = list(inp.shape)
    for axis in listed(batch_axis):
        shape[axis] = 1
    held = _shift_and_gain(shape, param_init, fix_parameters, no_scale, no_bias)
    return F.layer_normalization(inp, *held, batch_axis, eps, output_stat)


@parametric_function_api("instance_normalization")
def instance_normalization(
    inp: Any,
    channel_axis: int = 1,
    batch_axis: Any = 0,
    eps: float = 1e-05,
    output_stat: bool = False,
    fix_parameters: bool = False,
    param_init: Any = None,
    no_scale: bool = False,
    no_bias: bool = False,
) -> Any:
    shape = statistics_shape(inp.shape, channel_axis)
    held = _shift_and_gain(shape, param_init, fix_parameters, no_scale, no_bias)
    return F.instance_normalization(inp, *held, channel_axis, batch_axis, eps, output_stat)


@parametric_function_api("group_normalization")
def group_normalization(
    inp: Any,
    num_groups: int,
    channel_axis: int = 1,
    batch_axis: Any = 0,
    eps: float = 1e-05,
    output_stat: bool = False,
    fix_parameters: bool = False,
    param_init: Any = None,
    no_scale: bool = False,
    no_bias: bool = False,
) -> Any:
    shape = statistics_shape(inp.shape, channel_axis)
    held = _shift_and_gain(shape, param_init, fix_parameters, no_scale, no_bias)
    return F.group_normalization(inp, *held, num_groups, channel_axis, batch_axis, eps, output_stat)


@parametric_function_api("mean_subtraction")
def mean_subtraction(
    inp: Any, base_axis: int = 1, update_running_mean: bool = True, fix_parameters: bool = False
) -> Any:
    held = state("mean", inp.shape[base_axis:]), state("t", (1,))
    return F.mean_subtraction(inp, *held, base_axis, update_running_mean)


@parametric_function_api("spectral-norm")
def spectral_norm(
    w: Any,
    dim: int = 0,
    itr: int = 1,
    eps: float = 1e-12,
    test: bool = False,
    u_init: Any = None,
    fix_parameters: bool = True,
) -> Any:
    if not 0 <= dim < w.ndim:
        raise AssertionError(f"dim must lie in [0, {w.ndim}), not {dim}")
    u = state("u", (w.shape[dim],), NormalInitializer() if u_init is None else u_init)
    return F.spectral_norm(w, u, dim, itr, eps, test)


@parametric_function_api("wn")
def weight_normalization(
    w: Any, dim: int = 0, eps: float = 1e-12, g_init: Any = None, fix_parameters: bool = False
) -> Any:
    init = WeightNormalizationScaleInitializer(w, dim, eps) if g_init is None else g_init
    return F.weight_normalization(w, learned("g", (w.shape[dim],), init, fix_parameters), dim, eps)
