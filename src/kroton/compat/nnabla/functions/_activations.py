"""Activation functions."""

from __future__ import annotations

import math
from typing import Any

import kroton as kt

from .._declare import with_gradient
from ._arithmetic import unary
from ._common import LAST_AXIS, Tensor, along, axis_of, declare, has_shape, shape_of

sigmoid = unary("Sigmoid", kt.sigmoid)
swish = unary("Swish", kt.silu)
tanh = unary("Tanh", kt.tanh)
mish = unary("Mish", lambda x: x * kt.tanh(kt.softplus(x)))
relu6 = unary("ReLU6", lambda x: kt.where(x >= 6, 6, kt.relu(x)))
hard_sigmoid = unary("HardSigmoid", kt.hard_sigmoid, "hard_sigmoid")
hard_tanh = unary("HardTanh", lambda x: kt.clip(x, -1, 1), "hard_tanh")
log_sigmoid = unary("LogSigmoid", kt.log_sigmoid, "log_sigmoid")
softsign = unary("SoftSign", kt.softsign)
tanh_shrink = unary("TanhShrink", lambda x: x - kt.tanh(x), "tanh_shrink")


@declare("ReLU")
def relu(x: Tensor, inplace: bool = False) -> Tensor:
    return kt.relu(x)


@declare("LeakyReLU")
def leaky_relu(x: Tensor, alpha: float = 0.1, inplace: bool = False) -> Tensor:
    y = kt.leaky_relu(x, alpha)
    if alpha < 0:
        return y
    # The output has the input's sign, so the input need not be stored.
    return with_gradient(y, [x], lambda g, y, x: [kt.where(y > 0, g, alpha * g)])


@declare("PReLU", inputs=2)
def prelu(x0: Tensor, x1: Tensor, base_axis: int = 1) -> Tensor:
    """`leaky_relu` with the slope `x1`: one number, or one for each channel."""
    if math.prod(shape_of(x1)) == 1:
        return kt.where(x0 >= 0, x0, x0 * kt.reshape(x1, ()))
    has_shape(x1, [shape_of(x0)[axis_of(x0, base_axis)]], "the slope")
    return kt.where(x0 >= 0, x0, x0 * along(x1, x0, base_axis))


@declare("ELU")
def elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    return kt.elu(x, alpha) if alpha == 1 else kt.where(x >= 0, x, kt.elu(x, alpha))


@declare("SELU")
def selu(x: Tensor, scale: float = 1.05070098735548, alpha: float = 1.673263242354377) -> Tensor:
    return scale * kt.elu(x, alpha)


@declare("CReLU")
def crelu(x: Tensor, axis: int = 1) -> Tensor:
    return kt.concatenate([kt.relu(x), kt.relu(-x)], axis)


@declare("CELU")
def celu(x: Tensor, alpha: float = 1.0, axis: int = 1) -> Tensor:
    """`elu` of `x` and of `-x`, joined along `axis`."""
    return kt.concatenate([kt.elu(x, alpha), kt.elu(-x, alpha)], axis)


@declare("GELU")
def gelu(x: Tensor) -> Tensor:
    """The approximation by `tanh`."""
    return x * kt.sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))


@declare("SoftPlus")
def softplus(x: Tensor, beta: float = 1.0) -> Tensor:
    return kt.softplus(x) if beta == 1 else kt.softplus(beta * x) / beta


@declare("Sinc")
def sinc(x: Tensor) -> Tensor:
    """`sin(x) / x`, which is 1 at 0."""
    zero = kt.equal(x, 0)
    return kt.where(zero, 1, kt.sin(x) / kt.where(zero, 1, x))


@declare("Softmax", unset=LAST_AXIS)
def softmax(x: Tensor, axis: Any = None) -> Tensor:
    return kt.softmax(x, axis)


@declare("LogSoftmax", unset=LAST_AXIS)
def log_softmax(x: Tensor, axis: Any = None) -> Tensor:
    return kt.log_softmax(x, axis)
