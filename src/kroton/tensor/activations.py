"""Activation functions."""

from __future__ import annotations

import math
from typing import Any

from kroton.core.dialect import current_dialect
from kroton.core.op import as_tensor
from kroton.core.variable import Variable
from kroton.ops.composite import LogSoftmax, Relu, Softmax
from kroton.ops.functions import absolute, expm1, minimum, sigmoid, softplus, tanh, where
from kroton.ops.special import ndtr
from kroton.tensor.arguments import Axes, as_axes
from kroton.tensor.elementwise import as_float, clip, number_like
from kroton.tensor.shapes import split

_SELU_ALPHA = 1.6732632423543772
_SELU_SCALE = 1.0507009873554805


def _coefficient(value: Any, x: Variable) -> Variable:
    return number_like(value, x) if isinstance(value, int | float) else as_tensor(value)


def relu(x: Any) -> Variable:
    """`maximum(x, 0)`. Its slope at zero is 0.

    >>> kt.relu([-1.0, 2.0]).eval()
    array([0., 2.], dtype=float32)
    """
    return Relu(halfway=current_dialect().halves_kinks)(x)


def leaky_relu(x: Any, slope: Any = 0.01) -> Variable:
    """`x` where it is positive, and `slope * x` elsewhere. `slope` may be a tensor."""
    x = as_float(x)
    below = _coefficient(slope, x)
    if current_dialect().halves_kinks:
        below = where(x < 0, below, (1 + below) * 0.5)
    return x * where(x > 0, 1, below)


def elu(x: Any, alpha: Any = 1.0) -> Variable:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    x = as_float(x)
    return where(x > 0, x, _coefficient(alpha, x) * expm1(minimum(x, 0)))


def selu(x: Any) -> Variable:
    """The scaled `elu` that keeps a mean of 0 and a variance of 1."""
    x = as_float(x)
    return number_like(_SELU_SCALE, x) * elu(x, _SELU_ALPHA)


def gelu(x: Any, *, approximate: bool = False) -> Variable:
    """`x` times the probability that a standard normal variable is less than `x`.

    With `approximate`, that comes from the formula with `tanh` that GPT-2 was trained with.
    """
    x = as_float(x)
    if approximate:
        cubic = x * (1 + number_like(0.044715, x) * x * x)
        return x * sigmoid(number_like(math.sqrt(8 / math.pi), x) * cubic)
    return x * ndtr(x)


def silu(x: Any) -> Variable:
    """`x * sigmoid(x)`."""
    x = as_float(x)
    return x * sigmoid(x)


def mish(x: Any) -> Variable:
    """`x * tanh(softplus(x))`."""
    x = as_float(x)
    return x * tanh(softplus(x))


def hard_swish(x: Any) -> Variable:
    """`x * clip(x + 3, 0, 6) / 6`, which is close to `silu`."""
    x = as_float(x)
    return where(x <= -3, 0, where(x >= 3, x, x * (x + 3) / 6))


def glu(x: Any, axis: int = -1) -> Variable:
    """The first half of `axis`, gated by the sigmoid of the second.

    >>> kt.glu([4.0, 0.0]).eval()
    array([2.], dtype=float32)
    """
    values, gates = split(as_float(x), 2, axis)
    return values * sigmoid(gates)


def softsign(x: Any) -> Variable:
    """`x / (1 + |x|)`."""
    x = as_float(x)
    return x / (1 + absolute(x))


def hard_sigmoid(x: Any) -> Variable:
    """`0.2 * x + 0.5`, clipped to [0, 1]."""
    x = as_float(x)
    return clip(x * number_like(0.2, x) + 0.5, 0, 1)


def log_sigmoid(x: Any) -> Variable:
    """`log(sigmoid(x))`, finite however negative `x` is."""
    return -softplus(-as_float(x))


def softmax(x: Any, axis: Axes = -1) -> Variable:
    """`exp(x)`, scaled to sum to 1 along `axis`, without overflow.

    >>> kt.softmax([1000.0, 1000.0, -np.inf]).eval()
    array([0.5, 0.5, 0. ], dtype=float32)
    """
    x = as_float(x)
    return Softmax(as_axes(axis, x.ndim))(x)


def log_softmax(x: Any, axis: Axes = -1) -> Variable:
    """`log(softmax(x))`, finite where that would underflow."""
    x = as_float(x)
    return LogSoftmax(as_axes(axis, x.ndim))(x)
