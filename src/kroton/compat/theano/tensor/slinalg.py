"""What Theano took from `scipy.linalg`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import kroton as kt
from kroton import TensorType, Variable, linalg
from kroton.extend import primitives
from kroton.extend.shapes import extents
from kroton.extend.types import as_tensor

from .._door import door
from ._composed import Composed
from .nlinalg import _matrix

MATRIX_STRUCTURES = (
    "general",
    "symmetric",
    "lower_triangular",
    "upper_triangular",
    "hermitian",
    "banded",
    "diagonal",
    "toeplitz",
)


class Cholesky(Composed):
    __props__ = ("lower", "on_error")
    stands_for = (primitives.Cholesky,)

    def __init__(self, lower: bool = True, on_error: str = "raise") -> None:
        if on_error not in ("raise", "nan"):
            raise ValueError(f'on_error is "raise" or "nan", not {on_error!r}')
        self.lower, self.on_error = lower, on_error

    def build(self, a: Variable) -> Variable:
        return linalg.cholesky(_matrix(a), upper=not self.lower, on_error=self.on_error)


@dataclass(frozen=True)
class CholeskyGrad(Composed):
    lower: bool = True

    def build(self, x: Any, factor: Any, dz: Any) -> Variable:
        return Cholesky(self.lower).grad([_matrix(x)], [dz])[0]


class Solve(Composed):
    """As in Theano, only a triangular structure changes what is read, and `lower` nothing.

    The `overwrite` flags permit the operands to be overwritten; they never are.
    """

    __props__ = ("A_structure", "lower", "overwrite_A", "overwrite_b")

    def __init__(
        self,
        A_structure: str = "general",
        lower: bool = False,
        overwrite_A: bool = False,
        overwrite_b: bool = False,
    ) -> None:
        if A_structure not in MATRIX_STRUCTURES:
            raise ValueError(f"A_structure is one of {MATRIX_STRUCTURES}, not {A_structure!r}")
        self.A_structure, self.lower = A_structure, lower
        self.overwrite_A, self.overwrite_b = overwrite_A, overwrite_b

    def build(self, a: Variable, b: Any) -> Variable:
        if self.A_structure.endswith("triangular"):
            return linalg.solve_triangular(
                _matrix(a), b, lower=self.A_structure == "lower_triangular"
            )
        return linalg.solve(_matrix(a), b)


@dataclass(frozen=True)
class Eigvalsh(Composed):
    """The eigenvalues `w` for which `a @ v` is `w * b @ v`. `b` may be None or `NoneConst`."""

    lower: bool = True

    def build(self, a: Any, b: Any = None) -> Variable:
        a = _matrix(a) if self.lower else _matrix(a).T
        if b is None or (isinstance(b, Variable) and not isinstance(b.type, TensorType)):
            return linalg.eigvalsh(a)
        factor = linalg.cholesky(_matrix(b) if self.lower else _matrix(b).T)
        half = linalg.solve_triangular(factor, kt.tril(a) + kt.tril(a, -1).T, lower=True)
        return linalg.eigvalsh(linalg.solve_triangular(factor, half.T, lower=True))


class Expm(Composed):
    def build(self, a: Any) -> Variable:
        return linalg.expm(_matrix(a))


class ExpmGrad(Composed):
    def build(self, a: Any, gw: Any) -> Variable:
        return Expm().grad([_matrix(a)], [gw])[0]


def eigvalsh(a: Any, b: Any, lower: bool = True) -> Variable:
    return Eigvalsh(lower)(a, b)


@door
def kron(a: Any, b: Any) -> Variable:
    """For anything but two matrices, Theano's shape and order are not NumPy's."""
    a, b = as_tensor(a), as_tensor(b)
    rank = a.ndim + b.ndim
    if rank <= 2 or a.ndim == b.ndim == 2:
        return linalg.kron(a, b)
    outer = kt.tensordot(a, b, 0)
    if rank == 3:
        return kt.swapaxes(outer, 0, 1).ravel()
    first, second, third, fourth, *rest = extents(outer)
    return kt.reshape(kt.swapaxes(outer, 1, 2), [first * third, second * fourth, *rest])


expm = Expm()
cholesky = Cholesky()
solve = Solve()
solve_lower_triangular = Solve("lower_triangular", lower=True)
solve_upper_triangular = Solve("upper_triangular")
solve_symmetric = Solve("symmetric")
