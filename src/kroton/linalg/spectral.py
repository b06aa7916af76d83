"""Eigenvalues, singular values and orthogonal factors, and what is computed from them."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

import kroton.tensor as kt
from kroton.core.op import as_tensor
from kroton.core.serial import registered
from kroton.core.variable import Variable
from kroton.errors import ArgumentError
from kroton.linalg.factorizations import QR, SVD, Eig, Eigh, Exponential, PseudoInverse
from kroton.linalg.primitives import float_matrices
from kroton.tensor.arguments import Axes, axis_list
from kroton.tensor.elementwise import as_float


@registered("Eigen")
class Eigen(NamedTuple):
    eigenvalues: Variable
    eigenvectors: Variable


@registered("SVDResult")
class SVDResult(NamedTuple):
    U: Variable
    S: Variable
    Vh: Variable


@registered("QRResult")
class QRResult(NamedTuple):
    Q: Variable
    R: Variable


@registered("LeastSquares")
class LeastSquares(NamedTuple):
    solution: Variable
    residuals: Variable
    rank: Variable
    singular_values: Variable


def _triangle(UPLO: str) -> str:
    if UPLO not in ("L", "U"):
        raise ArgumentError(f'UPLO is "L" or "U", not {UPLO!r}')
    return UPLO


def eigh(a: Any, UPLO: str = "L") -> Eigen:
    """The ascending eigenvalues of a symmetric or Hermitian matrix, and eigenvectors as columns.

    Only the lower triangle is read, or with "U" the upper one, and only it gets a gradient.

    >>> kt.linalg.eigh([[2.0, 1.0], [1.0, 2.0]]).eigenvalues.eval()
    array([1., 3.], dtype=float32)
    """
    return Eigen(*Eigh(_triangle(UPLO))(a))


def eigvalsh(a: Any, UPLO: str = "L") -> Variable:
    """The eigenvalues that `eigh` gives.

    >>> kt.linalg.eigvalsh([[2.0, 1.0], [1.0, 2.0]]).eval()
    array([1., 3.], dtype=float32)
    """
    return Eigh(_triangle(UPLO), vectors=False)(a)


def eig(a: Any) -> Eigen:
    """The eigenvalues and eigenvectors of any square matrix. They are always complex.

    >>> kt.linalg.eig([[0.0, -1.0], [1.0, 0.0]]).eigenvalues.imag.eval()
    array([ 1., -1.], dtype=float32)
    """
    return Eigen(*Eig()(a))


def eigvals(a: Any) -> Variable:
    """The eigenvalues that `eig` gives.

    >>> kt.linalg.eigvals([[2.0, 7.0], [0.0, 3.0]]).eval()
    array([2.+0.j, 3.+0.j], dtype=complex64)
    """
    return eig(a).eigenvalues


def svd(a: Any, full_matrices: bool = True) -> SVDResult:
    """Orthogonal `U` and `Vh` and descending `S`, whose product is `a`.

    Without `full_matrices`, `U` has one column and `Vh` one row for each singular value.

    >>> kt.linalg.svd([[0.0, 3.0], [4.0, 0.0]]).S.eval()
    array([4., 3.], dtype=float32)
    """
    return SVDResult(*SVD(bool(full_matrices))(a))


def svdvals(a: Any) -> Variable:
    """The singular values, descending.

    >>> kt.linalg.svdvals([[3.0, 4.0]]).eval()
    array([5.], dtype=float32)
    """
    return SVD(vectors=False)(a)


def qr(a: Any, mode: str = "reduced") -> QRResult:
    """Orthonormal columns `Q`, as many as fit if `mode` is "complete", and a triangular `R`.

    >>> abs(kt.linalg.qr([[3.0], [4.0]]).R).eval()
    array([[5.]], dtype=float32)
    """
    if mode not in ("reduced", "complete"):
        raise ArgumentError(f'mode is "reduced" or "complete", not {mode!r}')
    return QRResult(*QR(mode == "complete")(a))


def _tolerance(a: Variable, rtol: Any) -> Variable:
    limits = np.finfo(a.dtype)
    if rtol is not None:
        return kt.astype(rtol, limits.dtype)
    return kt.astype(kt.maximum(a.shape[-2], a.shape[-1]), limits.dtype) * limits.eps


def pinv(a: Any, *, rtol: Any = None) -> Variable:
    """The pseudo-inverse. Singular values up to `rtol` times the largest count as zero.

    The default is the rounding error of the dtype, times the longer side.

    >>> kt.linalg.pinv([[1.0], [1.0]]).eval().round(3)
    array([[0.5, 0.5]], dtype=float32)
    """
    (a,) = float_matrices([a], "invert")
    return PseudoInverse()(a, _tolerance(a, rtol))


def matrix_rank(a: Any, *, rtol: Any = None) -> Variable:
    """The number of singular values that `pinv` does not count as zero.

    >>> int(kt.linalg.matrix_rank([[1.0, 2.0], [2.0, 4.0]]).eval())
    1
    """
    (a,) = float_matrices([a], "find the rank of")
    values = svdvals(kt.astype(a, np.promote_types(a.dtype, "float64")))  # As `pinv` finds them.
    least = kt.sum(values[..., :1], -1) * _tolerance(a, rtol)
    return kt.count_nonzero(values > least[..., None], -1)


def lstsq(a: Any, b: Any, *, rtol: Any = None) -> LeastSquares:
    """The shortest `x` that minimises `|a @ x - b|`, and that minimum squared, for each column.

    >>> kt.linalg.lstsq([[1.0], [1.0]], [1.0, 3.0]).solution.eval().round(3)
    array([2.], dtype=float32)
    """
    b = as_tensor(b)
    solution = pinv(a, rtol=rtol) @ (b[:, None] if b.ndim == 1 else b)
    residuals = kt.sum(kt.square(abs(a @ solution - (b[:, None] if b.ndim == 1 else b))), -2)
    if b.ndim == 1:
        solution, residuals = solution[..., 0], residuals[..., 0]
    return LeastSquares(solution, residuals, matrix_rank(a, rtol=rtol), svdvals(a))


def expm(a: Any) -> Variable:
    """The matrix exponential.

    >>> kt.linalg.expm([[0.0, 2.0], [0.0, 0.0]]).eval().tolist()
    [[1.0, 2.0], [0.0, 1.0]]
    """
    return Exponential()(a)


def vector_norm(x: Any, *, axis: Axes = None, keepdims: bool = False, ord: Any = 2) -> Variable:
    """The norm of the elements along `axis`, taken as one vector.

    >>> float(kt.linalg.vector_norm([3.0, -4.0], ord=1).eval())
    7.0
    """
    return kt.norm(x, ord, axis, keepdims)


def matrix_norm(x: Any, *, keepdims: bool = False, ord: Any = "fro") -> Variable:
    """The norm of each matrix. `ord` is "fro", "nuc", or 1, 2 or infinity with either sign.

    >>> float(kt.linalg.matrix_norm([[1.0, 2.0], [3.0, -4.0]], ord=1).eval())
    6.0
    """
    x = as_float(x)
    if ord == "fro":
        result = kt.norm(x, 2, (-2, -1))
    elif ord == "nuc":
        result = kt.sum(svdvals(x), -1)
    elif ord in (1, -1, 2, -2, math.inf, -math.inf):
        sizes = svdvals(x) if abs(ord) == 2 else kt.sum(abs(x), -2 if abs(ord) == 1 else -1)
        result = (kt.max if ord > 0 else kt.min)(sizes, -1)
    else:
        raise ArgumentError(f"a matrix has no norm of order {ord!r}")
    if ord in ("nuc", 2, -2):  # At 0, the singular vectors would give an arbitrary slope.
        result = kt.where(kt.equal(result, 0), 0, result)
    return result[..., None, None] if keepdims else result


def norm(x: Any, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Variable:
    """NumPy's `linalg.norm`: that of a vector over one axis, and that of a matrix over two.

    >>> float(kt.linalg.norm([3.0, 4.0]).eval())
    5.0
    """
    x = as_tensor(x)
    axes = axis_list(axis, x.ndim)
    if ord is None or len(axes) == 1:
        return kt.norm(x, 2 if ord is None else ord, axes, keepdims)
    if len(axes) != 2:
        raise ArgumentError(f"a norm of order {ord!r} is taken over one or two axes of {x!r}")
    result = matrix_norm(kt.moveaxis(x, axes, [-2, -1]), ord=ord)
    return kt.expand_dims(result, axes) if keepdims else result
