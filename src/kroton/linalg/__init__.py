"""Factorisations, solves and determinants of real matrices, and of stacks of them."""

from kroton.errors import LinAlgError
from kroton.linalg.functions import (
    cho_solve,
    cholesky,
    det,
    inv,
    slogdet,
    solve,
    solve_triangular,
)

__all__ = [
    "LinAlgError",
    "cho_solve",
    "cholesky",
    "det",
    "inv",
    "slogdet",
    "solve",
    "solve_triangular",
]
