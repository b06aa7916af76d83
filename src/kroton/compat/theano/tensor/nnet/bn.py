"""Batch normalisation."""

from __future__ import annotations

from typing import Any

import kroton as kt
from kroton import Variable
from kroton.errors import ShapeError
from kroton.extend.shapes import as_axes
from kroton.extend.types import as_tensor

from ..._door import door


@door
def batch_normalization(
    inputs: Any, gamma: Any, beta: Any, mean: Any, std: Any, mode: str = "low_mem"
) -> Variable:
    if mode not in ("low_mem", "high_mem"):
        raise ValueError(f'mode is "low_mem" or "high_mem", not {mode!r}')
    return kt.subtract(inputs, mean) * kt.divide(gamma, std) + beta


def _axes(x: Variable, axes: Any) -> tuple[int, ...]:
    if not isinstance(axes, str):
        return as_axes(axes, x.ndim)
    if axes not in ("per-activation", "spatial"):
        raise ShapeError(f'axes are "per-activation", "spatial" or numbers, not {axes!r}')
    return (0,) if axes == "per-activation" else (0, *range(2, x.ndim))


def _without(axes: tuple[int, ...], x: Variable, parameter: Any) -> Variable:
    """A parameter either lacks the axes that are averaged over, or has size 1 there."""
    parameter = as_tensor(parameter)
    return kt.squeeze(parameter, axes) if parameter.ndim == x.ndim else parameter


@door
def batch_normalization_train(
    inputs: Any,
    gamma: Any,
    beta: Any,
    axes: Any = "per-activation",
    epsilon: Any = 1e-4,
    running_average_factor: Any = 0.1,
    running_mean: Any = None,
    running_var: Any = None,
) -> tuple[Variable, ...]:
    """The output, the mean, the inverse standard deviation, and any new running statistics."""
    if (running_mean is None) != (running_var is None):
        raise ValueError("give both running_mean and running_var, or neither")
    x = as_tensor(inputs)
    axes = _axes(x, axes)
    found = kt.batch_norm(x, _without(axes, x, gamma), _without(axes, x, beta), axes, epsilon)
    statistics = [found.mean, found.inverse_std]
    if running_mean is not None:
        rate = kt.astype(running_average_factor, found.mean.dtype)
        for old, new in ((running_mean, found.mean), (running_var, found.unbiased_variance)):
            statistics.append(_without(axes, x, old) * (1 - rate) + new * rate)
    if as_tensor(gamma).ndim == x.ndim:
        statistics = [kt.expand_dims(statistic, axes) for statistic in statistics]
    return (found.output, *statistics)


@door
def batch_normalization_test(
    inputs: Any,
    gamma: Any,
    beta: Any,
    mean: Any,
    var: Any,
    axes: Any = "per-activation",
    epsilon: Any = 1e-4,
) -> Variable:
    x = as_tensor(inputs)
    axes = _axes(x, axes)
    mean, var, gamma, beta = (_without(axes, x, given) for given in (mean, var, gamma, beta))
    return kt.batch_norm_inference(x, mean, var, gamma, beta, axes, epsilon)
