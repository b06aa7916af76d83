"""The public functions. Leading axes are a batch, and integers are converted to floats."""

from __future__ import annotations

from typing import Any, NamedTuple

from kroton.core.dtypes import COMPLEXES
from kroton.core.op import Primitive, as_tensor
from kroton.core.serial import registered
from kroton.core.variable import Variable
from kroton.errors import ArgumentError
from kroton.linalg.primitives import (
    Cholesky,
    Determinant,
    Inverse,
    LogDeterminant,
    Solve,
    SolveTriangular,
    adjoint,
)
from kroton.tensor import matrix_transpose


@registered("SignAndLog")
class SignAndLog(NamedTuple):
    sign: Variable
    logabsdet: Variable


def _is_lenient(on_error: str) -> bool:
    if on_error not in ("raise", "nan"):
        raise ArgumentError(f'on_error is "raise" or "nan", not {on_error!r}')
    return on_error == "nan"


def _solve_by(solver: Primitive, a: Any, b: Any) -> Variable:
    b = as_tensor(b)
    return solver(a, b[:, None])[..., 0] if b.ndim == 1 else solver(a, b)


def cholesky(a: Any, *, upper: bool = False, on_error: str = "raise") -> Variable:
    """The lower triangular `L` for which `L @ L.conj().T` is `a`; with `upper`, its adjoint.

    Only that triangle of `a` is read, and only it gets a gradient. A matrix that is not positive
    definite raises `LinAlgError`, or gives a factor of NaN if `on_error` is "nan".

    >>> kt.linalg.cholesky([[4.0, 2.0], [2.0, 10.0]]).eval()
    array([[2., 0.],
           [1., 3.]], dtype=float32)
    """
    factor = Cholesky(lenient=_is_lenient(on_error))
    return matrix_transpose(factor(matrix_transpose(a))) if upper else factor(a)


def solve(a: Any, b: Any, *, on_error: str = "raise") -> Variable:
    """The `x` for which `a @ x` is `b`.

    A singular `a` raises `LinAlgError`, or gives NaN if `on_error` is "nan".
    `b` is a vector if it has one axis, and otherwise matrices whose batch broadcasts with `a`'s.

    >>> kt.linalg.solve([[2.0, 0.0], [1.0, 1.0]], [4.0, 5.0]).eval()
    array([2., 3.], dtype=float32)
    """
    return _solve_by(Solve(lenient=_is_lenient(on_error)), a, b)


def solve_triangular(
    a: Any, b: Any, *, lower: bool = False, unit_diagonal: bool = False, on_error: str = "raise"
) -> Variable:
    """`solve`, reading only one triangle of `a`. `unit_diagonal` takes its diagonal to be ones."""
    solver = SolveTriangular(bool(lower), bool(unit_diagonal), lenient=_is_lenient(on_error))
    return _solve_by(solver, a, b)


def cho_solve(factor: Any, b: Any, *, upper: bool = False, on_error: str = "raise") -> Variable:
    """`solve(a, b)`, given the `factor` that `cholesky(a, upper=upper)` gives."""
    b = as_tensor(b)
    if b.ndim == 1:
        return cho_solve(factor, b[:, None], upper=upper, on_error=on_error)[..., 0]
    lower = adjoint(factor) if upper else factor
    halfway = solve_triangular(lower, b, lower=True, on_error=on_error)
    return solve_triangular(adjoint(lower), halfway, on_error=on_error)


def inv(a: Any, *, on_error: str = "raise") -> Variable:
    """The inverse. A singular matrix raises `LinAlgError`, or gives NaN, as `on_error` says."""
    return Inverse(lenient=_is_lenient(on_error))(a)


def det(a: Any, *, on_error: str = "raise") -> Variable:
    """The determinant. At a singular matrix it has a gradient.

    A second derivative there raises `LinAlgError`, or is NaN if `on_error` is "nan".
    """
    return Determinant(lenient=_is_lenient(on_error))(a)


def slogdet(a: Any, *, on_error: str = "raise") -> SignAndLog:
    """The determinant's sign, and the logarithm of its magnitude: 0 and -inf if `a` is singular.

    The gradient there raises `LinAlgError`, or is NaN if `on_error` is "nan".

    >>> sign, logarithm = kt.linalg.slogdet(-10 * kt.eye(99))
    >>> float(sign.eval()), round(float(logarithm.eval()))
    (-1.0, 228)
    """
    both = LogDeterminant(lenient=_is_lenient(on_error))(a)
    return SignAndLog(both[..., 0], both[..., 1].real if both.dtype in COMPLEXES else both[..., 1])
