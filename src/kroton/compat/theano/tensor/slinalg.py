"""The Cholesky factor, and linear systems."""

from __future__ import annotations

from typing import Any

from kroton import linalg
from kroton.graph.variable import Variable

from .nlinalg import _MatrixOp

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


class Cholesky(_MatrixOp):
    __props__ = ("lower", "on_error")

    def __init__(self, lower: bool = True, on_error: str = "raise") -> None:
        if on_error not in ("raise", "nan"):
            raise ValueError(f'on_error is "raise" or "nan", not {on_error!r}')
        self.lower, self.on_error = lower, on_error

    def build(self, a: Variable) -> Variable:
        return linalg.cholesky(a, upper=not self.lower, on_error=self.on_error)


class Solve(_MatrixOp):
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
            return linalg.solve_triangular(a, b, lower=self.A_structure == "lower_triangular")
        return linalg.solve(a, b)


cholesky = Cholesky()
solve = Solve()
solve_lower_triangular = Solve("lower_triangular", lower=True)
solve_upper_triangular = Solve("upper_triangular")
solve_symmetric = Solve("symmetric")
