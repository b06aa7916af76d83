"""Quantisers, whose gradients pass straight through, and layers with quantised weights."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import kroton as kt

from .._declare import Effects, require, with_gradient
from .._variable import Variable
from . import _rounding as rounding
from ._arithmetic import sign as signum
from ._common import (
    Ints,
    Tensor,
    chosen,
    declare,
    other_axes,
    same_rank,
    same_shape,
    shape_of,
    straight_through,
)
from ._convolutions import SLIDING, convolution
from ._matrices import affine

_ROUNDINGS = {"HALF_AWAY_FROM_ZERO": "half_away_from_zero", "HALF_TO_EVEN": "half_to_even"}
_INTEGER_RANGES = {1: (-128, 127), 2: (0, 255)}  # By NNabla's numbers for int8 and uint8.


@declare("BinaryTanh")
def binary_tanh(x: Tensor) -> Tensor:
    return straight_through(kt.where(x > 0, 1, -kt.ones_like(x)), x, lambda x: kt.abs(x) < 1)


@declare("BinarySigmoid")
def binary_sigmoid(x: Tensor) -> Tensor:
    return (binary_tanh.build(x) + 1) / 2


@declare("FixedPointQuantize", name="fixed_point_quantize")
def _fixed_point_quantize(
    x: Tensor, sign: bool = True, n: int = 8, delta: float = 0.0625, ste_fine_grained: bool = True
) -> Tensor:
    require(n > sign and delta > 0, "delta must be positive, and n leave a bit beside the sign")
    high = (2.0 ** (n - sign) - 1) * delta
    low = -high if sign else 0.0
    inside = (lambda x: (x >= low) & (x <= high)) if ste_fine_grained else None
    return straight_through(rounding.quantize(x, delta, low, high), x, inside)


def fixed_point_quantize(
    x: Any,
    sign: bool = True,
    n: int = 8,
    delta: float = 0.0625,
    quantize: bool = True,
    ste_fine_grained: bool = True,
    outputs: Any = None,
) -> Any:
    """Round to the multiples of `delta` that `n` bits can hold."""
    if not quantize:
        return x
    return _fixed_point_quantize(x, sign, n, delta, ste_fine_grained, outputs=outputs)


@declare("Pow2Quantize", name="pow2_quantize")
def _pow2_quantize(
    x: Tensor,
    sign: bool = True,
    with_zero: bool = True,
    n: int = 8,
    m: int = 1,
    ste_fine_grained: bool = True,
) -> Tensor:
    require(n > sign + with_zero, "n must leave a bit beside those for the sign and for zero")
    lowest = m + 1 - 2.0 ** (n - sign - with_zero)
    kept = x if sign else kt.relu(x)
    y = rounding.power_of_two(kept, lowest, m)
    if with_zero:
        y = kt.where(kt.abs(kept) < 2 ** (lowest - 0.5), 0, y)

    def inside(x: Tensor) -> Tensor:
        return (kt.abs(x) < 2 ** (m + 0.5)) & ((x >= 0) | bool(sign))

    return straight_through(y, x, inside if ste_fine_grained else None)


def pow2_quantize(
    x: Any,
    sign: bool = True,
    with_zero: bool = True,
    n: int = 8,
    m: int = 1,
    quantize: bool = True,
    ste_fine_grained: bool = True,
    outputs: Any = None,
) -> Any:
    """Round to the powers of two, up to `2 ** m`, that `n` bits can hold."""
    if not quantize:
        return x
    return _pow2_quantize(x, sign, with_zero, n, m, ste_fine_grained, outputs=outputs)


@declare("MinMaxQuantize", name="min_max_quantize", inputs=5)
def _min_max_quantize(
    x: Tensor,
    qr_min: Tensor,
    qr_max: Tensor,
    ql_min: Tensor,
    ql_max: Tensor,
    decay: float = 0.999,
    x_min_max: bool = False,
    ema: bool = False,
    ste_fine_grained: bool = True,
    eps: float = 0.01,
) -> Effects:
    same_shape(qr_min, qr_max, ql_min, ql_max)
    same_rank(x, qr_min)
    low, high = qr_min, qr_max
    if x_min_max:
        axes = [axis for axis, size in enumerate(shape_of(qr_min)) if size == 1]
        low, high = kt.min(x, axes, True), kt.max(x, axes, True)
        if ema:
            low, high = decay * qr_min + (1 - decay) * low, decay * qr_max + (1 - decay) * high
    high = kt.where(high - low < eps, low + eps, high)
    step = (high - low) / (ql_max - ql_min)
    zero = rounding.quantize(ql_min - low / step, 1, ql_min, ql_max)
    first, last = (kt.disconnected_grad((level - zero) * step) for level in (ql_min, ql_max))
    value = rounding.quantize(x - first, step, 0, last - first) + first
    carrier = kt.where((x < first) | (x > last), 0, x) if ste_fine_grained else x
    if not (x_min_max or ema):
        carrier = carrier + kt.where(x < first, qr_min, 0) + kt.where(x > last, qr_max, 0)
    updates = {qr_min: low, qr_max: high} if x_min_max else {qr_max: high}
    return Effects(straight_through(value, carrier), updates)


def min_max_quantize(
    x: Any,
    qr_min: Any,
    qr_max: Any,
    ql_min: Any,
    ql_max: Any,
    decay: float = 0.999,
    x_min_max: bool = False,
    ema: bool = False,
    ste_fine_grained: bool = True,
    eps: float = 0.01,
    quantize: bool = True,
    outputs: Any = None,
) -> Any:
    """Round to the levels `ql` over the range `qr`, which is learned or else follows `x`."""
    if not quantize:
        return x
    options = decay, x_min_max, ema, ste_fine_grained, eps
    return _min_max_quantize(x, qr_min, qr_max, ql_min, ql_max, *options, outputs=outputs)


@declare("Prune")
def prune(x: Tensor, rate: float = 0.9) -> Tensor:
    require(0 <= rate <= 1, f"rate must lie in [0, 1], not {rate}")
    return straight_through(rounding.prune(x, rate), x)


@declare("QuantizeLinear", name="quantize_linear", inputs=3)
def _quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    round_mode: str = "HALF_AWAY_FROM_ZERO",
    narrow_range: bool = False,
    dtype: int = 1,
) -> Tensor:
    same_rank(x, scale, zero_point)
    mode = chosen(_ROUNDINGS, round_mode, "round_mode")
    low, high = chosen(_INTEGER_RANGES, dtype, "dtype")
    low += narrow_range
    zero = kt.clip(kt.round(zero_point, mode=mode), low, high)
    y = kt.clip(kt.round(x / scale, mode=mode) + zero, low, high)
    return with_gradient(y, [x, scale], lambda g, y, x, scale: [g / scale, None])


def quantize_linear(
    x: Any,
    scale: Any,
    zero_point: Any,
    round_mode: str = "HALF_AWAY_FROM_ZERO",
    narrow_range: bool = False,
    dtype: Any = np.int8,
) -> Any:
    code = chosen({"int8": 1, "uint8": 2}, np.dtype(dtype).name, "dtype")
    return _quantize_linear(x, scale, zero_point, round_mode, narrow_range, code)


@declare("DequantizeLinear", inputs=3)
def dequantize_linear(x: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    same_rank(x, scale, zero_point)
    return (x - kt.disconnected_grad(zero_point)) * kt.disconnected_grad(scale)


def _binarized(
    layer: Callable[[Tensor], Tensor],
    weight: Tensor,
    binary_weight: Tensor,
    zero: float,
    alpha: Tensor | None = None,
    units: Ints = (),
) -> Effects:
    """Apply a layer to the signs of the weights, times any mean magnitude of each of `units`."""
    same_shape(weight, binary_weight)
    signs = signum.build(weight, zero)
    if alpha is None:
        return Effects(layer(signs), {binary_weight: signs})
    scale = kt.mean(kt.abs(weight), other_axes(weight, units), keepdims=True)
    y = layer(straight_through(signs * scale, weight))
    return Effects(y, {binary_weight: signs, alpha: kt.reshape(scale, shape_of(alpha))})


@declare("BinaryConnectAffine", inputs=4)
def binary_connect_affine(
    x: Tensor,
    weight: Tensor,
    binary_weight: Tensor,
    bias: Tensor | None = None,
    base_axis: int = 1,
    quantize_zero_to: float = 1.0,
) -> Effects:
    return _binarized(
        lambda w: affine.build(x, w, bias, base_axis), weight, binary_weight, quantize_zero_to
    )


@declare("BinaryWeightAffine", inputs=5)
def binary_weight_affine(
    x: Tensor,
    weight: Tensor,
    binary_weight: Tensor,
    alpha: Tensor,
    bias: Tensor | None = None,
    base_axis: int = 1,
    quantize_zero_to: float = 1.0,
) -> Effects:
    given = weight, binary_weight, quantize_zero_to, alpha, range(1, weight.ndim)
    return _binarized(lambda w: affine.build(x, w, bias, base_axis), *given)


@declare("BinaryConnectConvolution", inputs=4, unset=SLIDING)
def binary_connect_convolution(
    x: Tensor,
    weight: Tensor,
    binary_weight: Tensor,
    bias: Tensor | None = None,
    base_axis: int = 1,
    pad: Any = None,
    stride: Any = None,
    dilation: Any = None,
    group: int = 1,
    quantize_zero_to: float = 1.0,
) -> Effects:
    rest = bias, base_axis, pad, stride, dilation, group
    given = weight, binary_weight, quantize_zero_to
    return _binarized(lambda w: convolution.build(x, w, *rest), *given)


@declare("BinaryWeightConvolution", inputs=5, unset=SLIDING)
def binary_weight_convolution(
    x: Tensor,
    weight: Tensor,
    binary_weight: Tensor,
    alpha: Tensor,
    bias: Tensor | None = None,
    base_axis: int = 1,
    pad: Any = None,
    stride: Any = None,
    dilation: Any = None,
    group: int = 1,
    quantize_zero_to: float = 1.0,
) -> Effects:
    rest = bias, base_axis, pad, stride, dilation, group
    given = weight, binary_weight, quantize_zero_to, alpha, [0]
    return _binarized(lambda w: convolution.build(x, w, *rest), *given)


@declare("INQWeights", inputs=5, random=True)
def _inq_weights(
    weight: Tensor,
    indicator: Tensor,
    old_weight: Tensor,
    old_indicator: Tensor,
    count: Tensor,
    num_bits: int,
    inq_iterations: Ints,
    selection_algorithm: str,
    seed: int,
    *,
    rng: kt.RandomStream,
) -> Effects:
    """Undo the solver's change to fixed weights, fix more if it is time, and quantise those."""
    same_shape(weight, indicator)
    at_random = chosen({"largest_abs": False, "random": True}, selection_algorithm, "the algorithm")
    w, fixed = kt.where(kt.equal(old_indicator, 1), old_weight, weight), kt.equal(indicator, 1)
    if inq_iterations:
        if at_random:
            picked = rng.bernoulli(shape_of(w))
        else:
            order = kt.argsort(kt.where(fixed, -1, kt.abs(w)), None, descending=True)
            half = kt.maximum(kt.sum(~fixed) // 2, 1)
            picked = kt.reshape(kt.argsort(order) < half, shape_of(w))
        due = kt.equal(count, kt.constant(inq_iterations, count.dtype))
        fixed |= (picked & kt.any(due)) | due[-1]
    largest = kt.max(kt.abs(w))
    top = kt.log2(rounding.power_of_two(kt.where(largest > 0, largest, 1), -126, 127, 1.5))
    bottom = kt.rint(top) + 1 - 2.0 ** (num_bits - 2)
    rounded = rounding.power_of_two(w, bottom, kt.rint(top), 1.5)
    w = kt.where(fixed, kt.where(kt.abs(w) < kt.exp2(bottom - 1), 0, rounded), w)
    flags = kt.astype(fixed, w.dtype)
    updates = {weight: w, indicator: flags, old_weight: w, old_indicator: flags, count: count + 1}
    return Effects(straight_through(w, weight), updates)


def _incrementally_fixed(weight: Any, indicator: Any, *options: Any) -> Any:
    shapes = weight.shape, weight.shape, ()
    memory = (Variable.from_numpy_array(np.zeros(shape, "float32")) for shape in shapes)
    return _inq_weights(weight, indicator, *memory, *options)


def inq_affine(
    x: Any,
    weight: Any,
    indicator_fixedweights: Any,
    bias: Any = None,
    base_axis: int = 1,
    num_bits: int = 4,
    inq_iterations: Ints = (),
    selection_algorithm: str = "largest_abs",
    seed: int = -1,
    n_outputs: int = -1,
    outputs: Any = None,
) -> Any:
    """`affine`, which at each of `inq_iterations` fixes half the free weights to powers of two."""
    options = num_bits, inq_iterations, selection_algorithm, seed
    w = _incrementally_fixed(weight, indicator_fixedweights, *options)
    return affine(x, w, bias, base_axis, n_outputs, outputs)


def inq_convolution(
    x: Any,
    weight: Any,
    indicator_fixedweights: Any,
    bias: Any = None,
    base_axis: int = 1,
    pad: Any = None,
    stride: Any = None,
    dilation: Any = None,
    group: int = 1,
    num_bits: int = 4,
    inq_iterations: Ints = (),
    selection_algorithm: str = "largest_abs",
    seed: int = -1,
    n_outputs: int = -1,
    outputs: Any = None,
) -> Any:
    """`convolution` with weights that are fixed as those of `inq_affine` are."""
    options = num_bits, inq_iterations, selection_algorithm, seed
    w = _incrementally_fixed(weight, indicator_fixedweights, *options)
    sliding = pad, stride, dilation, group
    return convolution(x, w, bias, base_axis, *sliding, n_outputs=n_outputs, outputs=outputs)
