"""Products and normalisations."""

from __future__ import annotations

from typing import Any

from kroton import linalg
from kroton import tensor as kt
from kroton.core.dtypes import NARROW_FLOATS
from kroton.core.variable import Variable
from kroton.io.onnx.importing.attention import as_attention
from kroton.io.onnx.importing.table import Node, rule
from kroton.ops.functions import equal, reciprocal, sqrt, where


def _widened(x: Variable) -> Variable:
    return kt.astype(x, "float32") if x.dtype in NARROW_FLOATS else x


@rule("MatMul")
def matmul(node: Node, a: Variable, b: Variable) -> Variable:
    attended = as_attention(a, b)
    return kt.matmul(a, b) if attended is None else attended


@rule("Gemm")
def gemm(
    node: Node,
    a: Variable,
    b: Variable,
    c: Variable | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    trans_a: int = 0,
    trans_b: int = 0,
) -> Variable:
    y = kt.matmul(a.mT if trans_a and a.ndim > 1 else a, b.mT if trans_b else b)
    y = y if alpha == 1 else alpha * y
    if c is not None and beta:
        y = y + (c if beta == 1 else beta * c)
    return kt.astype(y, a.dtype)


@rule("Einsum")
def einsum(node: Node, *operands: Variable, equation: str) -> Variable:
    return kt.astype(kt.einsum(equation.replace(" ", ""), *operands), operands[0].dtype)


@rule("Det")
def determinant(node: Node, x: Variable) -> Variable:
    return linalg.det(x)


@rule("BatchNormalization")
def batch_norm(
    node: Node,
    x: Variable,
    gain: Variable,
    shift: Variable,
    mean: Variable,
    variance: Variable,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> Any:
    axes = None if spatial else 0
    if not training_mode:
        y = kt.batch_norm_inference(x, mean, variance, gain, shift, axes, epsilon)
        return kt.astype(y, x.dtype)
    batch = kt.batch_norm(x, gain, shift, axes, epsilon)
    pairs = (mean, batch.mean), (variance, batch.variance)
    moved = (kt.astype(old * momentum + new * (1 - momentum), old.dtype) for old, new in pairs)
    return kt.astype(batch.output, x.dtype), *moved


@rule("LayerNormalization")
def layer_norm(
    node: Node,
    x: Variable,
    gain: Variable,
    shift: Any = 0,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Any:
    axes = range(x.ndim)[axis:]
    wide = _widened(x)
    if all(getattr(operand, "ndim", 0) in (0, len(axes)) for operand in (gain, shift)):
        y = kt.layer_norm(wide, gain, shift, axes, epsilon)
    else:
        y = kt.layer_norm(wide, axes=axes, epsilon=epsilon) * gain + shift
    if node.outputs == 1:
        return kt.astype(y, x.dtype)
    mean, variance = (moment(wide, axes, keepdims=True) for moment in (kt.mean, kt.var))
    statistics = mean, reciprocal(sqrt(variance + epsilon))
    return kt.astype(y, x.dtype), *(kt.astype(s, "float32") for s in statistics)


@rule("InstanceNormalization")
def instance_norm(
    node: Node, x: Variable, gain: Variable, shift: Variable, *, epsilon: float = 1e-5
) -> Variable:
    spread = (..., *[None] * (x.ndim - 2))
    return kt.layer_norm(x, axes=range(2, x.ndim), epsilon=epsilon) * gain[spread] + shift[spread]


@rule("LpNormalization")
def normalize(node: Node, x: Variable, *, axis: int = -1, p: int = 2) -> Variable:
    length = kt.norm(x, p, axis, keepdims=True)
    return x / where(equal(length, 0), 1, length)


@rule("LRN")
def local_response_norm(
    node: Node,
    x: Variable,
    *,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    bias: float = 1.0,
) -> Variable:
    squares = kt.moveaxis(_widened(x) ** 2, 1, -1)
    totals = kt.sum_pool(squares, (size,), 1, [((size - 1) // 2, size // 2)])
    return kt.astype(x / (bias + alpha / size * kt.moveaxis(totals, -1, 1)) ** beta, x.dtype)
