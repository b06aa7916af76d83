"""What solvers and factorisations decompose into. These occur only in frozen graphs.

None of the custom calls fails. A bad pivot is left on the diagonal, for `checked` to find:

    solve(a, b)  ->  f, order = lu(a); checked(substitute(f, substitute(f, b[order])), diagonal(f))
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

import kroton.tensor as kt
from kroton.core.constraints import Refusal, ShapeConstraints
from kroton.core.kernel.expr import Expr, Index, convert, literal, scalar
from kroton.core.op import Inferred
from kroton.core.sizes import Size
from kroton.core.variable import Variable
from kroton.errors import LinAlgError
from kroton.linalg import unrolled
from kroton.ops.contraction import is_transposed, transposed
from kroton.ops.lowering import At, CustomCall, Layout, Map, Reader, Trapping
from kroton.ops.views import Identity, dims, stretched_sizes

LARGEST_UNROLLED = 8
MOST_UNROLLED_COLUMNS = 3  # More are worth the lanes of a vector.

SINGULAR = "is singular: pivot {} is zero"
INDEFINITE = (
    "is not positive definite in its first {} rows and columns; "
    "if rounding is the cause, add a small multiple of the identity"
)

Elements = Iterator[tuple[At, Expr]]


def lapack(routine: str, a: np.ndarray, *operands: np.ndarray, **options: Any) -> Any:
    library = importlib.import_module("scipy.linalg.lapack")  # Too slow to import with kroton.
    return library.get_lapack_funcs(routine, (a,))(a, *operands, **options)


def failure(action: str, position: Sequence[Any], problem: str) -> str:
    where = ", ".join(map(str, position))
    which = f"matrix [{where}] of the batch" if position else "the matrix"
    return f"cannot {action} {which}, which {problem}."


def is_unrolled(a: Variable) -> bool:
    order = a.sizes[-1]
    return isinstance(order, int) and 0 < order <= LARGEST_UNROLLED and 0 not in a.sizes


def specialise_small(need: ShapeConstraints, a: Variable, *right_sides: Variable) -> None:
    """Ask for the sizes that unrolling needs. One matrix's right sides may be a batch, and vary."""
    need.specialise(a.sizes[-1], LARGEST_UNROLLED)
    for b in right_sides if any(size != 1 for size in a.sizes[:-2]) else ():
        need.specialise(b.sizes[-1], MOST_UNROLLED_COLUMNS)


def _place(batch: At, *position: int | Index) -> At:
    return [*batch, *(Index() + i for i in position)]


def _rows(k: Reader, batch: At, a: Variable, like: Variable | None = None) -> unrolled.Rows:
    """`like` gives the order, if that of `a` is checked to be the same only when the call runs."""
    order = range((a if like is None else like).sizes[-1])  # type: ignore[arg-type]
    return [[k.read(a, _place(batch, i, j)) for j in order] for i in order]


def _elements(batch: At, rows: unrolled.Rows) -> Elements:
    return ((_place(batch, i, j), x) for i, row in enumerate(rows) for j, x in enumerate(row))


def _for_each(function: Callable[..., np.ndarray], *stacks: np.ndarray) -> np.ndarray:
    """A function of matrices, whose result has the shape of the last."""
    batch = np.broadcast_shapes(*(x.shape[:-2] for x in stacks))
    result = np.empty(batch + stacks[-1].shape[-2:], stacks[0].dtype)
    for at in np.ndindex(batch) if result.size else ():
        result[at] = function(*(np.broadcast_to(x, batch + x.shape[-2:])[at] for x in stacks))
    return result


class _OnSquares(CustomCall):
    """The last two axes are a matrix, and the others a batch. The first operand is square."""

    def infer(self, need: ShapeConstraints, *operands: Variable) -> Any:
        a, last = operands[0], operands[-1]
        return a.dtype, [*stretched_sizes(need, operands, a.ndim - 2), a.sizes[-1], last.sizes[-1]]

    def points(self, *operands: Variable) -> Sequence[Size] | None:
        a = operands[0]
        return stretched_sizes(ShapeConstraints(), operands, a.ndim - 2) if is_unrolled(a) else None


@dataclass(frozen=True)
class CholeskyFactor(_OnSquares):
    """The first pivot that is not positive is left on the diagonal, and what follows is junk."""

    def reference(self, a: np.ndarray) -> np.ndarray:
        def factored(matrix: np.ndarray) -> np.ndarray:
            factor, info = lapack("potrf", matrix, lower=True)
            if info:
                factor[info - 1, info - 1] = 0
            return factor

        return _for_each(factored, a)

    def unrolled(self, k: Reader, at: At, a: Variable) -> Elements:
        return _elements(at, unrolled.cholesky(_rows(k, at, a)))


@dataclass(frozen=True)
class ReverseCholesky(_OnSquares):
    """What `CholeskyCotangent` gives, in a third of the work that its formula takes."""

    def reference(self, factor: np.ndarray, g: np.ndarray) -> np.ndarray:
        """By columns. The formula would carry a NaN through the zeros of its triangles."""

        def undone(lower: np.ndarray, cotangent: np.ndarray) -> np.ndarray:
            both = cotangent.astype(lower.dtype)
            for j in reversed(range(len(both))):
                below, column = slice(j + 1, None), lower[j + 1 :, j]
                rest = both[below, j] - both[below, below] @ column
                both[below, j] = both[j, below] = rest / lower[j, j]
                both[j, j] = (both[j, j] - both[j, below] @ column) / lower[j, j]
            return both

        return _for_each(undone, factor, g)

    def unrolled(self, k: Reader, at: At, factor: Variable, g: Variable) -> Elements:
        cotangent = _rows(k, at, g, like=factor)
        return _elements(at, unrolled.reverse_cholesky(_rows(k, at, factor), cotangent))


@dataclass(frozen=True)
class Substitution(_OnSquares):
    """`SolveTriangular` with no check. `triangular` promises that `b` is lower triangular too."""

    lower: bool
    unit: bool = False
    triangular: bool = False
    read_once = (1,)

    def reference(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        def solved(matrix: np.ndarray, sides: np.ndarray) -> np.ndarray:
            solution, info = lapack("trtrs", matrix, sides, lower=self.lower, unitdiag=self.unit)
            return np.full_like(sides, np.nan) if info else solution

        return _for_each(solved, a, b)

    def points(self, a: Variable, b: Variable) -> Sequence[Size] | None:  # type: ignore[override]
        """The lanes run across the columns of `b`, or if those are few, across the batch."""
        batch, columns = super().points(a, b), b.sizes[-1]
        if batch is None:
            return None
        few = isinstance(columns, int) and columns <= MOST_UNROLLED_COLUMNS
        return batch if few and any(size != 1 for size in batch) else [*batch, columns]

    def unrolled(self, k: Reader, at: At, a: Variable, b: Variable) -> Elements:
        batch = at[: a.ndim - 2]
        matrix = _rows(k, batch, a)
        for j in at[a.ndim - 2 :] or range(b.sizes[-1]):  # type: ignore[arg-type]
            places = [_place(batch, i, j) for i in range(len(matrix))]
            sides = [k.read(b, place) for place in places]
            solution = unrolled.substitution(matrix, sides, self.lower, self.unit)
            yield from zip(places, solution, strict=True)


@dataclass(frozen=True)
class LUFactors(_OnSquares):
    """Both factors of `a[order]` in one matrix; `order`; its inverse; and its sign.

    The lower factor has a unit diagonal. Under a pivot of zero it has zeros.
    """

    multiple_results = True

    def infer(self, need: ShapeConstraints, a: Variable) -> list[Inferred]:  # type: ignore[override]
        rows = a.sizes[:-1]
        return [(a.dtype, a.sizes), ("int32", rows), ("int32", rows), (a.dtype, rows[:-1])]

    def reference(self, a: np.ndarray) -> list[np.ndarray]:
        factors, signs = a.copy(), np.ones(a.shape[:-2], a.dtype)
        orders = np.zeros(a.shape[:-1], "int32") + np.arange(a.shape[-1], dtype="int32")
        for at in np.ndindex(a.shape[:-2]) if a.size else ():
            factors[at], swaps, _ = lapack("getrf", a[at])
            for i, j in enumerate(swaps):
                orders[at][[i, j]] = orders[at][[j, i]]
                signs[at] *= 1 if i == j else -1
        return [factors, orders, np.argsort(orders), signs]

    def unrolled(self, k: Reader, at: At, a: Variable) -> list[Any]:
        factors, *orders, sign = unrolled.lu(_rows(k, at, a))
        vectors = ([(_place(at, i), x) for i, x in enumerate(order)] for order in orders)
        return [_elements(at, factors), *vectors, [(at, sign)]]

    if TYPE_CHECKING:

        def __call__(self, *operands: Any) -> Any: ...  # type: ignore[override]


@dataclass(frozen=True)
class ByMinors(_OnSquares):
    """The determinant and the cofactors of tiny float32 matrices, by their definitions.

    In float64 the minors' products are exact, so that errs less than a float32 factorisation.
    """

    multiple_results = True

    @staticmethod
    def takes(a: Variable) -> bool:
        return a.dtype == "float32" and is_unrolled(a) and a.sizes[-1] in (1, 2, 3)

    def infer(self, need: ShapeConstraints, a: Variable) -> list[Inferred]:  # type: ignore[override]
        return [(a.dtype, a.sizes[:-2]), (a.dtype, a.sizes)]

    def reference(self, a: np.ndarray) -> list[np.ndarray]:
        wide, cofactors = a.astype("float64"), np.empty_like(a)
        for i, j in np.ndindex(a.shape[-2:]):
            minor = np.delete(np.delete(wide, i, -2), j, -1)
            cofactors[..., i, j] = (-1) ** (i + j) * np.linalg.det(minor)
        return [np.linalg.det(wide), cofactors]

    def unrolled(self, k: Reader, at: At, a: Variable) -> list[Any]:
        wide = unrolled.converted(_rows(k, at, a), "float64")
        cofactors = unrolled.converted(unrolled.cofactors(wide), a.dtype)
        return [[(at, convert(unrolled.determinant(wide), a.dtype))], _elements(at, cofactors)]

    if TYPE_CHECKING:

        def __call__(self, *operands: Any) -> Any: ...  # type: ignore[override]


@dataclass(frozen=True)
class PermuteRows(Map):
    """`PermuteRows()(x, order)` has row `order[..., i]` of each matrix as its row `i`."""

    @property
    def cost(self) -> int:
        return 1

    def infer(self, need: ShapeConstraints, x: Variable, order: Variable) -> Inferred:
        return x.dtype, [*stretched_sizes(need, [x, order], x.ndim - 2), *x.sizes[-2:]]

    def reference(self, x: np.ndarray, order: np.ndarray) -> np.ndarray:
        return np.take_along_axis(x, order[..., None], -2)

    def layouts(self, out: Variable, x: Variable, order: Variable) -> dict[int, Layout]:
        return {0: Layout()}

    def element(self, k: Reader, at: At, out: Variable, x: Variable, order: Variable) -> Expr:
        row = Index.of(convert(k.read(order, at[:-1]), "int64"))
        return k.read(x, [*at[:-2], row, at[-1]])


@dataclass(frozen=True)
class CheckPivots(Trapping):
    """`CheckPivots(...)(pivots, *sizes)` refuses a zero, or what is not positive.

    What it reports is a flat position within `sizes`.
    """

    action: str
    definite: bool
    batch_axes: int
    tensors = 1

    def infer(self, need: ShapeConstraints, pivots: Variable, *sizes: Size) -> Inferred:
        return pivots.dtype, pivots.sizes

    def reference(self, pivots: np.ndarray, *sizes: int) -> np.ndarray:
        for *batch, i in np.argwhere(pivots <= 0 if self.definite else pivots == 0)[:1]:
            position = np.ravel_multi_index((*batch, i + self.definite), sizes)
            raise self.refusal.error(int(position), *sizes)
        return pivots

    def element(self, k: Reader, at: At, out: Variable, pivots: Variable, *sizes: Size) -> Expr:
        return k.read(pivots, at)

    def fault(
        self, k: Reader, at: At, out: Variable, pivots: Variable, *sizes: Size
    ) -> tuple[Expr, Expr]:
        position = Index()
        for i, size in zip(at, sizes, strict=True):
            position = position * size + i
        test = "less_equal" if self.definite else "equal"
        bad = scalar(test, k.read(pivots, at), literal(0, pivots.dtype))
        return bad, (position + int(self.definite)).value

    @property
    def refusal(self) -> Refusal:
        problem = INDEFINITE if self.definite else SINGULAR
        template = failure(self.action, ["{}"] * self.batch_axes, problem)
        return Refusal(LinAlgError, template, unravels=True)


def pivots_of(factor: Variable) -> Variable:
    """A matrix and its transpose give one variable, and so share one check."""
    return kt.diagonal(transposed(factor) if is_transposed(factor) else factor, 0, -2, -1)


def nan_if_failed(x: Variable, factor: Variable, *, definite: bool) -> Variable:
    pivots = pivots_of(factor)
    failed = kt.any(pivots <= 0 if definite else kt.equal(pivots, 0), -1)
    return kt.where(failed[..., None, None], np.nan, x)


def checked(x: Variable, factor: Variable, action: str, *, definite: bool) -> Variable:
    """`x`, in a call that fails if the diagonal of `factor` shows that the factorisation has."""
    *batch, order = dims(factor)[:-1]
    check = CheckPivots(action, definite, len(batch))
    return Identity(after_guard=True)(x, check(pivots_of(factor), *batch, order + int(definite)))
