"""Products, diagonals and linear algebra."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import kroton as kt

from .._declare import require
from .._graphs import reshaped
from .._nd_array import NdArray
from .._variable import Variable
from ._arithmetic import mul2, unary
from ._arrays import reshape, transpose
from ._common import Tensor, declare, has_shape, rows, same_rank, shape_of, values_of
from ._reductions import sum


def _squares(x: Tensor) -> Tensor:
    shape = shape_of(x)
    require(x.ndim == 3 and shape[1] == shape[2], "the input must be a batch of square matrices")
    return x


batch_det = unary("BatchDet", lambda x: kt.linalg.det(_squares(x)), "batch_det")
batch_inv = unary("BatchInv", lambda x: kt.linalg.inv(_squares(x)), "batch_inv")
batch_logdet = unary("BatchLogdet", lambda x: kt.linalg.slogdet(_squares(x))[1], "batch_logdet")


@declare("BatchCholesky")
def batch_cholesky(x: Tensor, upper: bool = False) -> Tensor:
    factor = kt.linalg.cholesky((_squares(x) + kt.matrix_transpose(x)) / 2, on_error="nan")
    return kt.matrix_transpose(factor) if upper else factor


@declare("Affine", inputs=3)
def affine(x: Tensor, weight: Tensor, bias: Tensor | None = None, base_axis: int = 1) -> Tensor:
    """The axes of `x` from `base_axis` on are one vector, for the first axis of `weight`."""
    lines, units = rows(x, base_axis), shape_of(weight)[1:]
    *batch, features = shape_of(lines)
    require(weight.ndim >= 2, "the weight needs at least two axes")
    has_shape(weight, (features, *units), "the weight")
    has_shape(bias, units, "the bias")
    y = reshaped(lines, (math.prod(batch), features)) @ kt.flatten(weight, 2)
    return reshaped(y if bias is None else y + kt.flatten(bias), (*batch, *units))


@declare("BatchMatmul", inputs=2)
def batch_matmul(
    a: Tensor, b: Tensor, transpose_a: bool = False, transpose_b: bool = False
) -> Tensor:
    same_rank(a, b)
    require(a.ndim >= 3, "the inputs need at least three axes")
    left = kt.matrix_transpose(a) if transpose_a else a
    return left @ (kt.matrix_transpose(b) if transpose_b else b)


@declare("Einsum")
def einsum(*x: Tensor, equation: str = "") -> Tensor:
    return kt.einsum(equation, *x)


@declare("MatrixDiag")
def matrix_diag(x: Tensor) -> Tensor:
    require(x.ndim > 0, "the input needs at least one axis")
    return kt.where(kt.eye(shape_of(x)[-1], dtype="bool"), x[..., None], 0)


@declare("MatrixDiagPart")
def matrix_diag_part(x: Tensor) -> Tensor:
    require(x.ndim >= 2 and shape_of(x)[-1] == shape_of(x)[-2], "the matrices must be square")
    return kt.diagonal(x, 0, -2, -1)


@declare("Trilu")
def trilu(x: Tensor, k: int = 0, upper: bool = True) -> Tensor:
    return kt.triu(x, k) if upper else kt.tril(x, k)


@declare("EyeLike")
def eye_like(x: Tensor, k: int = 0) -> Tensor:
    require(x.ndim == 2, "the input must be a matrix")
    return kt.eye(shape_of(x)[0], shape_of(x)[1], k)


def _dot(a: Any, b: Any) -> Any:
    if not (a.ndim and b.ndim):
        rank = max(a.ndim, b.ndim)
        return mul2(*(x if x.ndim else reshape(x, (1,) * rank) for x in (a, b)))
    if a.ndim == b.ndim == 1:
        return sum(mul2(a, b))
    if b.ndim == 1:
        return reshape(affine(a, reshape(b, (-1, 1)), base_axis=a.ndim - 1), a.shape[:-1])
    if b.ndim > 2:
        b = transpose(b, (b.ndim - 2, *range(b.ndim - 2), b.ndim - 1))
    return affine(a, b, base_axis=a.ndim - 1)


def _form(x: Any) -> tuple[Any, Any]:
    held = values_of(x) if isinstance(x, Variable | NdArray) else x
    return held.shape, held.dtype


def dot(a: Any, b: Any, out: Any = None) -> Any:
    """NumPy's `dot`. With `out`, the result goes there and nothing is returned."""
    ours = all(isinstance(x, Variable | NdArray) for x in (a, b))
    result = _dot(a, b) if ours else np.dot(a, b)
    if out is None:
        return result
    if type(out) is not type(result) or _form(out) != _form(result):
        raise ValueError("out must have the type, the shape and the dtype of the result")
    if isinstance(out, Variable):
        out.rewire_on(result)
    elif isinstance(out, NdArray):
        out.data = result.data
    elif isinstance(out, np.ndarray):
        out[...] = result
    return None
