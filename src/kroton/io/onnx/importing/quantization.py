"""Quantisation to integers, and products of them."""

from __future__ import annotations

import functools
from typing import Any

from kroton import tensor as kt
from kroton.core.variable import Variable
from kroton.io.onnx.importing.reductions import limits
from kroton.io.onnx.importing.table import Node, along, rule
from kroton.io.onnx.importing.tensors import dtype_of
from kroton.io.onnx.importing.windows import conv
from kroton.ops.extents import extent
from kroton.ops.functions import rint


def _spread(setting: Variable, x: Variable, axis: int, block_size: int = 0) -> Variable:
    """A scale or a zero point for the whole of `x`, along an axis or for blocks, to broadcast."""
    if block_size:
        return kt.take(setting, kt.arange(extent(x, axis)) // block_size, axis)
    if all(setting.broadcastable):
        return kt.reshape(setting, ())
    return along(setting, axis, x.ndim) if setting.ndim == 1 else setting


def _centred(x: Variable, zero: Variable | None, axis: int, block_size: int = 0) -> Variable:
    wide = kt.astype(x, "int32")
    return wide if zero is None else wide - _spread(kt.astype(zero, "int32"), x, axis, block_size)


def _rounded(x: Variable, zero: Any, dtype: str) -> Variable:
    steps = rint(kt.astype(x, "float32")) + kt.astype(zero, "float32")
    return kt.astype(kt.clip(steps, *limits(dtype)), dtype)


@rule("QuantizeLinear")
def quantize(
    node: Node,
    x: Variable,
    scale: Variable,
    zero: Variable | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Variable:
    dtype = zero.dtype if zero is not None else dtype_of(output_dtype) if output_dtype else "uint8"
    top, bottom = (
        kt.astype(y, dtype_of(precision) if precision else scale.dtype) for y in (x, scale)
    )
    offset = 0 if zero is None else _spread(zero, x, axis, block_size)
    return _rounded(top / _spread(bottom, x, axis, block_size), offset, dtype)


@rule("DequantizeLinear")
def dequantize(
    node: Node,
    x: Variable,
    scale: Variable,
    zero: Variable | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Variable:
    steps = kt.astype(_centred(x, zero, axis, block_size), "float32")
    y = steps * _spread(scale, x, axis, block_size)
    return kt.astype(y, dtype_of(output_dtype) if output_dtype else scale.dtype)


@rule("MatMulInteger")
def integer_matmul(
    node: Node, a: Variable, b: Variable, a_zero: Any = None, b_zero: Any = None
) -> Variable:
    return kt.matmul(_centred(a, a_zero, -2), _centred(b, b_zero, -1))


@rule("QLinearMatMul")
def quantized_matmul(node: Node, *operands: Variable) -> Variable:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = operands
    y = kt.astype(integer_matmul(node, a, b, a_zero, b_zero), "float32")
    factor = kt.astype(_spread(a_scale, y, -2), "float32") * _spread(b_scale, y, -1) / scale
    return _rounded(y * factor, zero, zero.dtype)


# `wraps` gives these two the signature of `conv`, from which the known attributes are read.
@rule("ConvInteger")
@functools.wraps(conv, assigned=())
def integer_conv(
    node: Node, x: Variable, w: Variable, x_zero: Any = None, w_zero: Any = None, **options: Any
) -> Variable:
    y = conv(node, _centred(x, x_zero, 1), _centred(w, w_zero, 0), **options)
    return kt.astype(y, "int32")


@rule("QLinearConv")
@functools.wraps(conv, assigned=())
def quantized_conv(node: Node, *operands: Variable, **options: Any) -> Variable:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *bias = operands
    y = conv(node, _centred(x, x_zero, 1), _centred(w, w_zero, 0), *bias, **options)
    factor = x_scale * _spread(w_scale, y, 1) / scale
    return _rounded(kt.astype(y, "float32") * factor, zero, zero.dtype)
