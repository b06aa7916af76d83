"""Activation functions."""

from __future__ import annotations

import math
from typing import Any

from kroton.graph.dialect import current_dialect, native
from kroton.graph.op import as_tensor
from kroton.graph.variable import Variable
from kroton.ops.composite import LogSoftmax, Relu, Softmax
from kroton.ops.functions import absolute, erfc, expm1, minimum, sigmoid, softplus, where
from kroton.tensor.arguments import Axes, as_axes
from kroton.tensor.elementwise import as_float, clip, number_like

_SELU_ALPHA = 1.6732632423543772
_SELU_SCALE = 1.0507009873554805


def _coefficient(value: Any, x: Variable) -> Variable:
    return number_like(value, x) if isinstance(value, int | float) else as_tensor(value)


@native
def relu(x: Any) -> Variable:
    """`maximum(x, 0)`. Its slope at zero is 0 (one half in Theano's dialect).

    >>> kt.relu([-1.0, 2.0]).eval()
    array([0., 2.], dtype=float32)
    """
    return Relu(halfway=current_dialect() == "theano")(x)


@native
def leaky_relu(x: Any, slope: Any = 0.01) -> Variable:
    """`x` where it is positive, and `slope * x` elsewhere. `slope` may be a tensor."""
    x = as_float(x)
    below = _coefficient(slope, x)
    if current_dialect() == "theano":
        below = where(x < 0, below, (1 + below) * 0.5)
    return x * where(x > 0, 1, below)


@native
def elu(x: Any, alpha: Any = 1.0) -> Variable:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    x = as_float(x)
    return where(x > 0, x, _coefficient(alpha, x) * expm1(minimum(x, 0)))


@native
def selu(x: Any) -> Variable:
    """The scaled `elu` that keeps a mean of 0 and a variance of 1."""
    x = as_float(x)
    return number_like(_SELU_SCALE, x) * elu(x, _SELU_ALPHA)


@native
def gelu(x: Any) -> Variable:
    """`x` times the probability that a standard normal variable is less than `x`."""
    x = as_float(x)
    return 0.5 * x * erfc(x * number_like(-math.sqrt(0.5), x))


@native
def silu(x: Any) -> Variable:
    """`x * sigmoid(x)`."""
    x = as_float(x)
    return x * sigmoid(x)


@native
def softsign(x: Any) -> Variable:
    """`x / (1 + |x|)`."""
    x = as_float(x)
    return x / (1 + absolute(x))


@native
def hard_sigmoid(x: Any) -> Variable:
    """`0.2 * x + 0.5`, clipped to [0, 1]."""
    x = as_float(x)
    return clip(x * number_like(0.2, x) + 0.5, 0, 1)


@native
def log_sigmoid(x: Any) -> Variable:
    """`log(sigmoid(x))`, finite however negative `x` is."""
    return -softplus(-as_float(x))


@native
def softmax(x: Any, axis: Axes = -1) -> Variable:
    """`exp(x)`, scaled to sum to 1 along `axis`, without overflow.

    >>> kt.softmax([1000.0, 1000.0, -np.inf]).eval()
    array([0.5, 0.5, 0. ], dtype=float32)
    """
    x = as_float(x)
    return Softmax(as_axes(axis, x.ndim))(x)


@native
def log_softmax(x: Any, axis: Axes = -1) -> Variable:
    """`log(softmax(x))`, finite where that would underflow."""
    x = as_float(x)
    return LogSoftmax(as_axes(axis, x.ndim))(x)
