"""Factorisations with several results, and functions of a matrix.

On the CPU, real `QR`, `Eigh`, `SVD` and `PseudoInverse` call LAPACK by pointer. The rest are host
steps.
"""

from __future__ import annotations

import enum
import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

import kroton.tensor as kt
from kroton.core.constraints import Refusal, ShapeConstraints
from kroton.core.dtypes import COMPLEXES, FLOATS, complex_dtype, real_dtype
from kroton.core.kernel.expr import Expr, convert, literal, scalar
from kroton.core.op import Batched, Extent, Inferred, Primitive
from kroton.core.sizes import Size, minimum
from kroton.core.variable import Variable
from kroton.errors import LinAlgError
from kroton.linalg.primitives import Solve, SolveTriangular, adjoint, float_matrices, hermitian
from kroton.ops.functions import conjugated
from kroton.ops.lowering import At, CustomCall, Reader, Trapping
from kroton.ops.promotion import cast
from kroton.ops.views import Identity, dims

Cotangents = Sequence[Any]  # None stands for a result that the cost does not depend on.
_ROUNDING = 1e-2  # A slope below this share of the whole cotangent may be only rounding error.
_NOT_FINITE = "it holds an infinity or a NaN"
_LONGEST_SIDE = 2**31 - 1  # LAPACK's integers have 32 bits.


class Status(enum.IntEnum):
    DONE = 0
    UNCONVERGED = 1
    NOT_FINITE = 2
    TOO_LARGE = 3


class _Factorization(Primitive):
    """`layout` names the last axes of each result: "m" rows, "n" columns, or "k" the fewer."""

    action: ClassVar[str]
    square: ClassVar[bool] = False
    multiple_results = True

    @property
    def verb(self) -> str:
        return self.action

    @property
    def vjp_is_adjoint(self) -> bool:
        return True

    @property
    def layout(self) -> Sequence[str]:
        raise NotImplementedError

    def result_dtype(self, a: Variable, axes: str) -> str:
        return a.dtype if len(axes) == 2 else real_dtype(a.dtype)

    def compute(self, *values: np.ndarray) -> Sequence[np.ndarray]:
        raise NotImplementedError

    def pullback(self, gs: Cotangents, results: Sequence[Variable], a: Variable) -> Variable:
        raise NotImplementedError

    def prepare(self, a: Any, *settings: Any) -> list[Variable]:
        return super().prepare(*float_matrices([a], self.action), *settings)

    def infer(self, need: ShapeConstraints, a: Variable, *settings: Variable) -> list[Inferred]:
        *batch, rows, columns = a.sizes
        if self.square:
            rows = columns = need.equal(rows, columns, "the matrix is {} by {}, not square")
        for side in (rows, columns):
            need.at_most(side, _LONGEST_SIDE, "a side of {} is more than LAPACK can count")
        sizes = {"m": rows, "n": columns, "k": minimum(rows, columns)}
        return [
            (self.result_dtype(a, axes), [*batch, *(sizes[axis] for axis in axes)])
            for axes in self.layout
        ]

    def reference(self, a: np.ndarray, *settings: np.ndarray) -> Sequence[np.ndarray]:
        try:
            return self.compute(a, *settings)
        except np.linalg.LinAlgError as error:
            problem = f"cannot {self.action} a matrix of shape {a.shape}: {error}."
            raise LinAlgError(problem) from None

    def vjp(
        self, gs: Cotangents, results: Sequence[Variable], a: Variable, *settings: Variable
    ) -> list[Variable]:
        return [self.pullback(gs, results, a), *map(kt.zeros_like, settings)]

    def batch(self, size: Extent, a: Batched, *settings: Batched) -> Any:
        if any(x.mapped for x in settings):
            return None
        return self(a.value, *(x.value for x in settings))

    if TYPE_CHECKING:

        def __call__(self, *operands: Any) -> Any: ...  # type: ignore[override]


@dataclass(frozen=True)
class WithStatus(CustomCall):
    """The results of a real factorisation, and then a `Status` for each matrix."""

    op: _Factorization
    multiple_results = True

    def infer(self, need: ShapeConstraints, a: Variable) -> list[Inferred]:
        return [*self.op.infer(need, a), ("int32", a.sizes[:-2])]

    def reference(self, a: np.ndarray) -> list[np.ndarray]:
        return [*self.op.reference(a), np.full(a.shape[:-2], Status.DONE)]

    if TYPE_CHECKING:

        def __call__(self, *operands: Any) -> Any: ...  # type: ignore[override]


@dataclass(frozen=True)
class CheckStatus(Trapping):
    """`CheckStatus(action, method, rank)(status, *sizes)`, given the sizes of the matrices."""

    action: str
    method: str
    rank: int
    tensors = 1

    def infer(self, need: ShapeConstraints, status: Variable, *sizes: Size) -> Inferred:
        return status.dtype, status.sizes

    def reference(self, status: np.ndarray, *sizes: int) -> np.ndarray:
        if status.any():
            raise self.refusal.error(int(status[status != 0][0]), *sizes)
        return status

    def element(self, k: Reader, at: At, out: Variable, status: Variable, *sizes: Size) -> Expr:
        return k.read(status, at)

    def fault(
        self, k: Reader, at: At, out: Variable, status: Variable, *sizes: Size
    ) -> tuple[Expr, Expr]:
        found = convert(k.read(status, at), "int64")
        return scalar("not_equal", found, literal(Status.DONE, "int64")), found

    @property
    def refusal(self) -> Refusal:
        shape = ", ".join(f"{{{axis + 1}}}" for axis in range(self.rank))
        endings = ("", f"{self.method} did not converge.", f"{_NOT_FINITE}.", "it is too large.")
        return Refusal(LinAlgError, f"cannot {self.action} a matrix of shape ({shape}): ", endings)


def _by_lapack(op: _Factorization, a: Variable, action: str, method: str) -> list[Variable]:
    *results, status = WithStatus(op)(a)
    check = CheckStatus(action, method, a.ndim)(status, *dims(a))
    return [Identity(after_guard=True)(x, check) for x in results]


def _or_zeros(gs: Cotangents, results: Sequence[Variable]) -> list[Variable]:
    return [kt.zeros_like(y) if g is None else g for g, y in zip(gs, results, strict=True)]


def _diagonal_mask(x: Variable) -> Variable:
    return kt.equal(kt.arange(x.shape[-2])[:, None], kt.arange(x.shape[-1]))


def _on_diagonal(values: Variable) -> Variable:
    at = kt.arange(values.shape[-1])
    return kt.where(kt.equal(at[:, None], at), values[..., None], 0)


def _over_gaps(x: Variable, values: Variable) -> Variable:
    """`x[i, j] / (values[j] - values[i])` off the diagonal. Equal values may divide a zero."""
    gaps, diagonal = values[..., None, :] - values[..., None], _diagonal_mask(x)
    harmless = diagonal | kt.equal(gaps, 0) & kt.equal(x, 0)
    return kt.where(diagonal, 0, x) / kt.where(harmless, 1, gaps)


def _independent(g: Variable, turning: Variable, choice: str) -> Variable:
    """The cotangent `g`, if it gives no slope, `turning`, to a choice that is free."""
    allowed = _ROUNDING * kt.norm(g, 2, (-2, -1), keepdims=True) + np.finfo(g.dtype).eps ** 0.5
    message = f"the cost depends on {choice}, which is arbitrary, so it has no gradient"
    return kt.require(g, ~kt.any(abs(turning) > allowed), message)


def _phases(basis: Variable, g: Variable) -> Variable:
    """The slope of the cost as each column turns in phase, in a row."""
    return kt.sum(conjugated(basis) * g, -2, keepdims=True).imag


def _any_phase(basis: Variable, g: Variable) -> Variable:
    if basis.dtype not in COMPLEXES:
        return g
    return _independent(g, _phases(basis, g), "the phase of a complex eigenvector")


def _leading(basis: Variable, g: Variable, count: Variable) -> tuple[Variable, Variable]:
    """The first columns of an orthogonal matrix, and a cotangent that speaks for the others too.

    Only the space that the others span is determined, and they turn as little as they can.
    """
    first, rest = basis[..., :count], basis[..., count:]
    within = adjoint(rest) @ g[..., count:]
    g = _independent(g, within - adjoint(within), "the basis in a full factor's extra columns")
    return first, g[..., :count] - rest @ (adjoint(g[..., count:]) @ first)


@dataclass(frozen=True)
class Eigh(_Factorization):
    """Eigenvalues, ascending, and with `vectors` the eigenvectors, from one triangle."""

    triangle: str
    vectors: bool = True
    action = "diagonalise"
    square = True

    @property
    def layout(self) -> Sequence[str]:
        return ["m", "mm"][: 1 + self.vectors]

    def compute(self, a: np.ndarray) -> Sequence[np.ndarray]:  # type: ignore[override]
        read: Any = self.triangle
        return np.linalg.eigh(a, read) if self.vectors else [np.linalg.eigvalsh(a, read)]

    def decompose(self, a: Variable) -> list[Variable] | None:
        return _by_lapack(self, a, self.action, "Eigenvalues") if a.dtype in FLOATS else None

    def pullback(self, gs: Cotangents, results: Sequence[Variable], a: Variable) -> Variable:
        values, vectors = results if self.vectors else Eigh(self.triangle)(a)
        inner = _on_diagonal(_or_zeros(gs, results)[0])
        if self.vectors and gs[1] is not None:
            turning = adjoint(vectors) @ _any_phase(vectors, gs[1])
            inner += _over_gaps(turning - adjoint(turning), values) / 2
        whole = vectors @ inner @ adjoint(vectors)
        folded = kt.tril(whole) + kt.tril(whole, -1)
        return folded if self.triangle == "L" else adjoint(folded)


@dataclass(frozen=True)
class Eig(_Factorization):
    """Complex eigenvalues, and eigenvectors of length 1 whose phase has no derivative."""

    action = "diagonalise"
    square = True
    layout = ("m", "mm")

    def result_dtype(self, a: Variable, axes: str) -> str:
        return complex_dtype(a.dtype)

    def compute(self, a: np.ndarray) -> Sequence[np.ndarray]:  # type: ignore[override]
        return np.linalg.eig(a)

    def pullback(self, gs: Cotangents, results: Sequence[Variable], a: Variable) -> Variable:
        values, vectors = results
        flipped = adjoint(vectors)
        inner = _on_diagonal(_or_zeros(gs, results)[0])
        if gs[1] is not None:
            g = _any_phase(vectors, gs[1])
            along = kt.real(kt.sum(conjugated(vectors) * g, -2, keepdims=True))
            inner += _over_gaps(flipped @ (g - vectors * along), conjugated(values))
        pulled = Solve()(flipped, inner @ flipped)
        return pulled if a.dtype in COMPLEXES else kt.real(pulled)


@dataclass(frozen=True)
class SVD(_Factorization):
    """`u, s, vh`, or without `vectors` only `s`. If `full`, both `u` and `vh` are square."""

    full: bool = False
    vectors: bool = True
    action = "find the singular values of"

    @property
    def layout(self) -> Sequence[str]:
        return ["k"] if not self.vectors else ["mm", "k", "nn"] if self.full else ["mk", "k", "kn"]

    def compute(self, a: np.ndarray) -> Sequence[np.ndarray]:  # type: ignore[override]
        if not np.isfinite(a).all():  # LAPACK may never return.
            raise LinAlgError(_NOT_FINITE)
        return np.linalg.svd(a, self.full) if self.vectors else [np.linalg.svdvals(a)]

    def decompose(self, a: Variable) -> list[Variable] | None:
        return _by_lapack(self, a, self.action, "SVD") if a.dtype in FLOATS else None

    def pullback(self, gs: Cotangents, results: Sequence[Variable], a: Variable) -> Variable:
        if not self.vectors or (gs[0] is None and gs[2] is None):
            u, _, vh = results if self.vectors and not self.full else SVD()(a)
            return u * gs[self.vectors][..., None, :] @ vh
        (u, s, vh), (for_u, for_s, for_vh) = results, _or_zeros(gs, results)
        (v, for_v), count = (adjoint(vh), adjoint(for_vh)), s.shape[-1]
        if self.full:
            (u, for_u), (v, for_v) = _leading(u, for_u, count), _leading(v, for_v, count)
        if a.dtype in COMPLEXES:  # Each pair of vectors may turn together.
            together = _phases(u, for_u) + _phases(v, for_v)
            for_u = _independent(for_u, together, "the phase of a complex singular vector")
        left, right = adjoint(u) @ for_u, adjoint(v) @ for_v
        turning = (left - adjoint(left)) * s[..., None, :] + s[..., None] * (right - adjoint(right))
        inner = _on_diagonal(for_s) + _over_gaps(turning, s * s)
        if a.dtype in COMPLEXES:  # A left vector may turn in phase against its right one.
            inner += _on_diagonal(1j * kt.diagonal(left, 0, -2, -1).imag / kt.where(s > 0, s, 1))

        def outside(basis: Variable, g: Variable, inside: Variable) -> Variable:
            rest, longer = g - basis @ inside, basis.shape[-2] > count
            divisor = kt.where(longer & kt.any(kt.not_equal(g, 0), -2), s, 1)
            return rest / divisor[..., None, :]

        return (u @ inner + outside(u, for_u, left)) @ adjoint(v) + u @ adjoint(
            outside(v, for_v, right)
        )


@dataclass(frozen=True)
class QR(_Factorization):
    complete: bool = False
    action = "factor"

    @property
    def layout(self) -> Sequence[str]:
        return ["mm", "mn"] if self.complete else ["mk", "kn"]

    def compute(self, a: np.ndarray) -> Sequence[np.ndarray]:  # type: ignore[override]
        return np.linalg.qr(a, "complete" if self.complete else "reduced")

    def decompose(self, a: Variable) -> list[Variable] | None:
        return WithStatus(self)(a)[:-1] if a.dtype in FLOATS else None  # It cannot fail.

    def pullback(self, gs: Cotangents, results: Sequence[Variable], a: Variable) -> Variable:
        (q, r), (for_q, for_r) = results, _or_zeros(gs, results)
        count = kt.minimum(a.shape[-2], a.shape[-1])
        if self.complete:
            (q, for_q), r, for_r = (
                _leading(q, for_q, count),
                r[..., :count, :],
                for_r[..., :count, :],
            )
        # The first columns determine `q`, and any others are only multiplied by it.
        for_q += a[..., count:] @ adjoint(for_r[..., count:])
        r = r[..., :count]
        inner = r @ adjoint(kt.triu(for_r[..., :count])) - adjoint(for_q) @ q
        mirrored = hermitian(inner)
        first = adjoint(SolveTriangular(lower=False)(r, adjoint(for_q + q @ mirrored)))
        return kt.concatenate([first, q @ for_r[..., count:]], -1)


@dataclass(frozen=True)
class PseudoInverse(_Factorization):
    """`PseudoInverse()(a, rtol)`. Its derivative is that at a constant rank."""

    action = "invert"
    layout = ("nm",)

    def compute(self, a: np.ndarray, rtol: Any) -> Sequence[np.ndarray]:  # type: ignore[override]
        if not np.isfinite(a).all():
            raise LinAlgError(_NOT_FINITE)
        return [np.linalg.pinv(a, rtol=rtol)]

    def decompose(self, a: Variable, rtol: Variable) -> list[Variable] | None:
        """In float64, so that rounding errors are not taken for singular values."""
        if a.dtype not in FLOATS or rtol.ndim > a.ndim - 2:
            return None
        u, s, vh = _by_lapack(SVD(), cast(a, "float64"), self.action, "SVD")
        largest = kt.sum(s[..., :1], -1, keepdims=True)
        reciprocals = kt.where(s > largest * cast(rtol, "float64")[..., None], 1 / s, 0)
        return [cast(adjoint(u * reciprocals[..., None, :] @ vh), a.dtype)]

    def pullback(self, gs: Cotangents, results: Sequence[Variable], a: Variable) -> Variable:
        (g,), (p,) = gs, results
        beside_columns, beside_rows = g - g @ a @ p, g - p @ (a @ g)
        outside = p @ adjoint(p) @ beside_columns + beside_rows @ (adjoint(p) @ p)
        return adjoint(outside - p @ adjoint(g) @ p)


@dataclass(frozen=True)
class Exponential(_Factorization):
    action = "exponentiate"
    square = True
    layout = ("mn",)

    def compute(self, a: np.ndarray) -> Sequence[np.ndarray]:  # type: ignore[override]
        return [importlib.import_module("scipy.linalg").expm(a) if a.size else a]

    def pullback(self, gs: Cotangents, results: Sequence[Variable], a: Variable) -> Variable:
        """The exponential of [[A, E], [0, A]] holds the derivative at A along E."""
        (g,), order = gs, a.shape[-1]
        rows = [
            kt.concatenate(row, -1) for row in ([adjoint(a), g], [kt.zeros_like(a), adjoint(a)])
        ]
        return self(kt.concatenate(rows, -2))[..., :order, order:]
