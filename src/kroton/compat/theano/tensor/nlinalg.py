"""What Theano took from `numpy.linalg`."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

import kroton as kt
from kroton import Apply, Op, TensorType, Variable, linalg
from kroton.errors import GraphTypeError, ShapeError
from kroton.extend import primitives
from kroton.extend.types import as_tensor

from .._door import door, dtype_or, only_default
from ._composed import Composed
from .basic import AllocDiag, ExtractDiag, diag, dot


def _matrix(x: Any) -> Variable:
    x = as_tensor(x)
    if x.ndim != 2:
        raise GraphTypeError(f"expected a matrix, not {x!r}")
    return x


class MatrixInverse(Composed):
    stands_for = (primitives.Inverse,)

    def build(self, a: Any) -> Variable:
        return linalg.inv(_matrix(a))


class MatrixPinv(Composed):
    def build(self, a: Any) -> Variable:
        return linalg.pinv(_matrix(a), rtol=1e-15)


class Det(Composed):
    stands_for = (primitives.Determinant,)

    def build(self, a: Any) -> Variable:
        return linalg.det(_matrix(a))


class Eig(Composed):
    """As in Theano, imaginary parts are dropped."""

    def build(self, a: Any) -> list[Variable]:
        return [kt.real(part) for part in linalg.eig(_matrix(a))]


@dataclass(frozen=True)
class Eigh(Eig):
    UPLO: str = "L"

    def build(self, a: Any) -> list[Variable]:
        return list(linalg.eigh(_matrix(a), self.UPLO))


@dataclass(frozen=True)
class EighGrad(Composed):
    UPLO: str = "L"

    def build(self, x: Any, w: Any, v: Any, gw: Any, gv: Any) -> Variable:
        return Eigh(self.UPLO).grad([_matrix(x)], [gw, gv])[0]


class RawQR(Op):
    """LAPACK's reflectors and their scales, as `np.linalg.qr` gives them. It has no gradient."""

    __props__ = ()

    def make_node(self, a: Any) -> Apply:
        a = _matrix(a)
        dtype = np.result_type(a.dtype, "float32").name
        return Apply(self, [a], [TensorType(dtype, (None,) * rank)() for rank in (2, 1)])

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        parts = np.linalg.qr(inputs[0].astype(node.outputs[0].dtype), "raw")
        output_storage[0][0], output_storage[1][0] = parts


@dataclass(frozen=True)
class QRFull(Composed):
    mode: str

    def build(self, a: Any) -> Any:
        return RawQR()(a) if self.mode == "raw" else linalg.qr(_matrix(a), self.mode)


class QRIncomplete(QRFull):
    def build(self, a: Any) -> Any:
        only_default("mode", self.mode, "r")
        return linalg.qr(_matrix(a)).R


@dataclass(frozen=True)
class SVD(Composed):
    full_matrices: bool = True
    compute_uv: bool = True

    def build(self, a: Any) -> Any:
        a = _matrix(a)
        return linalg.svd(a, self.full_matrices) if self.compute_uv else linalg.svdvals(a)


class lstsq(Composed):
    def build(self, x: Any, y: Any, rcond: Any) -> list[Variable]:
        """There are residuals only if there are too many equations, and the rank is full."""
        x, rcond = kt.astype(_matrix(x), "float64"), as_tensor(rcond)
        rtol = kt.where((rcond <= 0) | (rcond >= 1), np.finfo(x.dtype).eps, rcond)  # As in LAPACK.
        fit = linalg.lstsq(x, y, rtol=rtol)
        residuals = kt.ravel(fit.residuals)
        has_any = kt.equal(fit.rank, x.shape[1]) & (x.shape[0] > x.shape[1])
        solution = kt.astype(fit.solution, dtype_or(None))
        return [solution, residuals[: residuals.shape[0] * has_any], *fit[2:]]


@dataclass(frozen=True)
class TensorInv(Composed):
    ind: int = 2

    def build(self, a: Any) -> Variable:
        return linalg.tensorinv(a, self.ind)


@dataclass(frozen=True)
class TensorSolve(Composed):
    axes: Any = None

    def build(self, a: Any, b: Any) -> Variable:
        return linalg.tensorsolve(a, b, self.axes)


matrix_inverse, pinv, det, eig = MatrixInverse(), MatrixPinv(), Det(), Eig()
alloc_diag, extract_diag = AllocDiag(), ExtractDiag()
tensorinv, tensorsolve = door(linalg.tensorinv), door(linalg.tensorsolve)
slogdet = door(linalg.slogdet)


def eigh(a: Any, UPLO: str = "L") -> list[Variable]:
    return Eigh(UPLO)(a)


def qr(a: Any, mode: str = "reduced") -> Any:
    return (QRIncomplete if mode == "r" else QRFull)(mode)(a)


def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    return SVD(full_matrices, compute_uv)(a)


@door
def norm(x: Any, ord: Any) -> Variable:
    if as_tensor(x).ndim not in (1, 2):
        raise ShapeError(f"expected a vector or a matrix, not {x!r}")
    return linalg.norm(x, float(ord) if ord in ("inf", "-inf") else ord)


@door
def trace(X: Any) -> Variable:
    return kt.trace(_matrix(X))


@door
def matrix_dot(*args: Any) -> Variable:
    return functools.reduce(dot, args)


@door
def matrix_power(M: Any, n: int) -> Variable:
    return linalg.matrix_power(_matrix(M), n)
