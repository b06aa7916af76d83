"""Solvers, inverses and determinants. The last two axes are a matrix, and the others a batch.

On the CPU, real ones decompose into the custom calls of `factors.py`. Others are host steps.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from kroton.core.constraints import ShapeConstraints
from kroton.core.dtypes import COMPLEXES, FLOATS
from kroton.core.op import Batched, Extent, Inferred, Primitive, as_tensor
from kroton.core.sizes import Size
from kroton.core.variable import Variable
from kroton.errors import GraphTypeError, LinAlgError, ShapeError
from kroton.linalg import elimination, factors
from kroton.linalg.factors import INDEFINITE, SINGULAR, failure, lapack
from kroton.ops.batching import over_leading_axes
from kroton.ops.broadcast import Sum, sum_to
from kroton.ops.contraction import MatMul, side_by_side
from kroton.ops.functions import complex, conjugated, imag, real
from kroton.ops.promotion import promote
from kroton.ops.views import pad_rank, stretched_sizes
from kroton.tensor import matrix_transpose, tril, triu


def _require_regular(info: int) -> None:
    if info:
        raise LinAlgError(SINGULAR.format(info - 1))


def _solved(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    *_, solution, info = lapack("gesv", a, b)
    _require_regular(info)
    return solution


def _pivots(a: np.ndarray) -> np.ndarray:
    """The numbers whose product is the determinant, in double precision."""
    if not a.size:
        return np.ones(0)
    factors, rows, _ = lapack("getrf", a)
    return factors.diagonal() * np.where(rows == np.arange(len(a)), 1.0, -1.0)


def _determinant(a: np.ndarray) -> Any:
    # Exponents are summed apart, because a partial product may overflow where the whole does not.
    fraction, exponent, pivots = 1.0, 0, _pivots(a)
    for size in np.abs(pivots):
        fraction, shift = math.frexp(fraction * size)
        exponent += shift
    return np.sign(pivots).prod() * np.ldexp(fraction, exponent)


def adjoint(x: Any) -> Variable:
    return conjugated(matrix_transpose(x))


def hermitian(x: Variable) -> Variable:
    """The symmetric or Hermitian matrix that the lower triangle of `x` stands for."""
    mirrored = tril(x) + adjoint(tril(x, -1))
    return (mirrored + adjoint(mirrored)) / 2 if x.dtype in COMPLEXES else mirrored


def float_matrices(operands: Sequence[Any], action: str) -> list[Variable]:
    matrices = promote([as_tensor(x) for x in operands], "float")
    for x in matrices:
        if x.dtype not in FLOATS + COMPLEXES:
            raise GraphTypeError(f"cannot {action} {x!r}: cast it to float32 first")
        if x.ndim < 2:
            raise ShapeError(f"cannot {action} {x!r}: a matrix needs two axes")
    return [pad_rank(x, max(y.ndim for y in matrices)) for x in matrices]


@dataclass(frozen=True)
class _OnMatrices(Primitive):
    """Its first operand is square. `each` computes the result for one item of the batch, and
    `from_factors` builds it from custom calls.

    If `lenient`, a matrix that cannot be factored gives NaN, in the derivatives too.
    """

    lenient: bool = field(default=False, kw_only=True)
    action: ClassVar[str]
    each: ClassVar[Callable[..., Any]]
    from_factors: ClassVar[Callable[..., Variable]]
    batch = over_leading_axes

    @property
    def verb(self) -> str:
        return self.action

    def prepare(self, *operands: Any) -> list[Variable]:
        return float_matrices(operands, self.action)

    def infer(self, need: ShapeConstraints, *operands: Variable) -> Inferred:
        a = operands[0]
        order = need.equal(a.sizes[-2], a.sizes[-1], "the matrix is {} by {}, not square")
        for b in operands[1:]:
            order = need.equal(order, b.sizes[-2], "there are {} equations, but {} right sides")
        batch = stretched_sizes(need, operands, a.ndim - 2)
        if a.dtype in FLOATS:
            factors.specialise_small(need, *operands)
        return a.dtype, [*batch, *self.result_sizes(order, *(b.sizes[-1] for b in operands[1:]))]

    def result_sizes(self, order: Size, columns: Size | None = None) -> tuple[Any, ...]:
        return order, order if columns is None else columns

    def reference(self, *values: np.ndarray) -> np.ndarray:
        batch = np.broadcast_shapes(*(x.shape[:-2] for x in values))
        stacks = [np.broadcast_to(x, batch + x.shape[-2:]) for x in values]
        result = np.empty(
            batch + self.result_sizes(*(x.shape[-1] for x in values)), values[0].dtype
        )
        for at in np.ndindex(batch) if result.size else ():
            try:
                result[at] = self.each(*(x[at] for x in stacks))
            except LinAlgError as error:
                if not self.lenient:
                    raise LinAlgError(failure(self.action, at, str(error))) from None
                result[at] = np.nan
        return result

    def checked(self, x: Variable, factor: Variable, *, definite: bool = False) -> Variable:
        if self.lenient:
            return factors.nan_if_failed(x, factor, definite=definite)
        return factors.checked(x, factor, self.action, definite=definite)

    def decompose(self, *operands: Variable) -> Variable | None:
        return self.from_factors(*operands) if operands[0].dtype in FLOATS else None


@dataclass(frozen=True)
class Cholesky(_OnMatrices):
    """The lower factor, from the lower triangle."""

    action = "factor"

    def each(self, a: np.ndarray) -> Any:
        factor, info = lapack("potrf", a, lower=True)
        if info:
            raise LinAlgError(INDEFINITE.format(info))
        return factor

    def from_factors(self, a: Variable) -> Variable:
        factor = factors.CholeskyFactor()(a)
        return self.checked(factor, factor, definite=True)

    def vjp(self, g: Variable, out: Variable, a: Variable) -> list[Variable]:
        both = _between_inverses(out, g) if a.dtype in COMPLEXES else CholeskyCotangent()(out, g)
        return [(tril(both) + tril(both, -1)) / 2]  # An entry off the diagonal stands for two.


def _between_inverses(factor: Variable, g: Variable) -> Variable:
    upper, divide = matrix_transpose(factor), SolveTriangular(lower=False)
    return divide(upper, adjoint(divide(upper, hermitian(MatMul()(upper, tril(g))))))


@dataclass(frozen=True)
class CholeskyCotangent(_OnMatrices):
    """From a real factor and its cotangent, twice the symmetric cotangent of the matrix."""

    action = "differentiate the factor of"

    def each(self, factor: np.ndarray, g: np.ndarray) -> np.ndarray:
        return factors.ReverseCholesky().reference(factor, g)

    def from_factors(self, factor: Variable, g: Variable) -> Variable:
        return factors.ReverseCholesky()(factor, g)

    def expand(self, factor: Variable, g: Variable) -> Variable:
        return _between_inverses(factor, g)

    def vjp(self, g: Variable, out: Variable, factor: Variable, given: Variable) -> list[Variable]:
        half = SolveTriangular(lower=True)(factor, g + matrix_transpose(g))
        whole = SolveTriangular(lower=True)(factor, matrix_transpose(half))
        inner = (tril(whole) + tril(whole, -1)) / 2
        for_factor = MatMul()(tril(given), matrix_transpose(inner))
        for_factor -= MatMul()(out, matrix_transpose(half))
        return [sum_to(tril(for_factor), factor), sum_to(MatMul()(tril(factor), inner), given)]


class _Solver(_OnMatrices):
    action = "solve with"

    def pulled(self, a: Variable, g: Variable) -> Variable:
        """The solution of the transposed system."""
        raise NotImplementedError

    def part_read(self, a: Variable) -> Variable:
        return a

    def vjp(self, g: Variable, out: Variable, a: Variable, b: Variable) -> list[Variable]:
        pulled = self.pulled(a, g)
        for_a = self.part_read(-MatMul()(pulled, matrix_transpose(out)))
        return [sum_to(for_a, a), sum_to(pulled, b)]

    def batch(self, size: Extent, a: Batched, b: Batched) -> Variable:
        """A matrix that the examples share is factored once."""
        if a.mapped:
            return super().batch(size, a, b)
        columns = (a.value.ndim - 1, 1)
        return side_by_side(lambda wide: self(a.value, wide), b.value, size, columns, columns)


@dataclass(frozen=True)
class Solve(_Solver):
    """`Solve()(a, b)` is the matrix `x` for which `a @ x` is `b`."""

    def each(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return _solved(a, b)

    def from_factors(self, a: Variable, b: Variable) -> Variable:
        return self.checked(*elimination.solution(a, b))

    def pulled(self, a: Variable, g: Variable) -> Variable:
        return SolveTransposed(lenient=self.lenient)(a, g)


@dataclass(frozen=True)
class SolveTransposed(_Solver):
    """`Solve` with the transpose of `a`, from the factors of `a` itself."""

    def each(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return _solved(a.T, b)

    def from_factors(self, a: Variable, b: Variable) -> Variable:
        return self.checked(*elimination.transposed_solution(a, b))

    def expand(self, a: Variable, b: Variable) -> Variable:
        return Solve(lenient=self.lenient)(matrix_transpose(a), b)

    def pulled(self, a: Variable, g: Variable) -> Variable:
        return Solve(lenient=self.lenient)(a, g)

    def part_read(self, a: Variable) -> Variable:
        return matrix_transpose(a)


@dataclass(frozen=True)
class SolveTriangular(_Solver):
    """Reads one triangle of `a`. With `unit`, its diagonal is taken to hold ones."""

    lower: bool
    unit: bool = False

    def each(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        solution, info = lapack("trtrs", a, b, lower=self.lower, unitdiag=self.unit)
        _require_regular(info)
        return solution

    def from_factors(self, a: Variable, b: Variable) -> Variable:
        x = factors.Substitution(self.lower, self.unit)(a, b)
        return x if self.unit else self.checked(x, a)

    def pulled(self, a: Variable, g: Variable) -> Variable:
        return replace(self, lower=not self.lower)(matrix_transpose(a), g)

    def part_read(self, a: Variable) -> Variable:
        return tril(a, -int(self.unit)) if self.lower else triu(a, int(self.unit))


@dataclass(frozen=True)
class Inverse(_OnMatrices):
    action = "invert"

    def each(self, a: np.ndarray) -> np.ndarray:
        return _solved(a, np.eye(len(a), dtype=a.dtype))

    def from_factors(self, a: Variable) -> Variable:
        return self.checked(*elimination.inverse(a))

    def vjp(self, g: Variable, out: Variable, a: Variable) -> list[Variable]:
        flipped = matrix_transpose(out)
        return [-MatMul()(MatMul()(flipped, g), flipped)]


@dataclass(frozen=True)
class Cofactors(_OnMatrices):
    """The gradient of the determinant, which a singular matrix has too."""

    action = "differentiate the determinant of"

    def each(self, a: np.ndarray) -> np.ndarray:
        if determinant := _determinant(a):
            return determinant * _solved(a, np.eye(len(a), dtype=a.dtype)).T
        left, values, right, _ = lapack("gesvd", a)
        others = np.where(np.eye(len(a), dtype=bool), 1, values).prod(1)
        return np.sign(_determinant(left @ right)) * np.conj((left * others) @ right)

    def from_factors(self, a: Variable) -> Variable:
        return elimination.cofactors(a)

    def vjp(self, g: Variable, out: Variable, a: Variable) -> list[Variable]:
        flipped = matrix_transpose(Inverse(lenient=self.lenient)(a))
        along = Sum((a.ndim - 2, a.ndim - 1))(g * out)[..., None, None]
        return [along * flipped - MatMul()(MatMul()(flipped, matrix_transpose(g)), out)]


@dataclass(frozen=True)
class Determinant(_OnMatrices):
    action = "take the determinant of"

    def result_sizes(self, order: Size, columns: Size | None = None) -> tuple[Any, ...]:
        return ()

    def each(self, a: np.ndarray) -> Any:
        return _determinant(a)

    def from_factors(self, a: Variable) -> Variable:
        return elimination.determinant(a)

    def vjp(self, g: Variable, out: Variable, a: Variable) -> list[Variable]:
        return [g[..., None, None] * Cofactors(lenient=self.lenient)(a)]


@dataclass(frozen=True)
class LogDeterminant(_OnMatrices):
    """A last axis of two: the determinant's sign, and the logarithm of its magnitude."""

    action = "take the determinant of"

    def result_sizes(self, order: Size, columns: Size | None = None) -> tuple[Any, ...]:
        return (2,)

    def each(self, a: np.ndarray) -> tuple[float, float]:
        pivots = _pivots(a)
        return np.sign(pivots).prod() + 0.0, np.log(np.abs(pivots)).sum()

    def from_factors(self, a: Variable) -> Variable:
        return elimination.sign_and_logarithm(a)

    def vjp(self, g: Variable, out: Variable, a: Variable) -> list[Variable]:
        scale = g[..., 1]
        if a.dtype in COMPLEXES:  # The sign turns with the imaginary part of the logarithm.
            scale = complex(real(scale), imag(g[..., 0] * out[..., 0]))
        return [scale[..., None, None] * matrix_transpose(Inverse(lenient=self.lenient)(a))]
