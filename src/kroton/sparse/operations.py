"""The operations that call SciPy, each a host step.

The cotangent of a sparse matrix may be sparse or dense, and an entry that it does not store is a
zero like any other. So the rules read cotangents only through the functions at the end of this
module, which take both kinds and never depend on what is stored.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

import kroton.tensor as kt
from kroton.core.dtypes import COMPLEXES, DISCRETE, FLOATS
from kroton.core.op import Opaque
from kroton.core.types import TensorType, Type
from kroton.core.variable import Apply, Variable
from kroton.errors import BoundsError, ShapeError
from kroton.ops.broadcast import filled_like
from kroton.ops.functions import conjugated
from kroton.sparse.compressed import dense_product
from kroton.sparse.types import SparseType, is_scipy_sparse, issparse, scipy_sparse

_POSITIONS = TensorType("int64", (None,))


def _vector(dtype: str) -> TensorType:
    return TensorType(dtype, (None,))


def _common(*operands: Variable) -> str:
    return np.result_type(*(x.dtype for x in operands)).name


def _require_within(positions: np.ndarray, size: int, *, from_end: bool = True) -> None:
    wrong = (positions >= size) | (positions < (-size if from_end else 0))
    if wrong.any():
        raise BoundsError(f"index {positions[wrong][0]} is out of range for an axis of size {size}")


def _require_same_shape(verb: str, a: Any, b: Any) -> None:
    if a.shape != b.shape:
        raise ShapeError(f"cannot {verb} matrices of shapes {a.shape} and {b.shape}")


def _fitted(term: Variable, x: Variable) -> Variable:
    if not issparse(term) or term.type == x.type or x.dtype in DISCRETE:
        return term
    return Convert(x.type.format, x.dtype)(term)


class _Linear(Opaque):
    """Its first result is linear in its first `linear_operands`, and the rest are positions.

    A result never shares memory with an operand.
    """

    linear_operands: ClassVar[int | None] = 1
    bilinear: ClassVar[bool] = False  # It is linear in each of two operands, not in both at once.

    def result_types(self, *inputs: Any) -> Sequence[Type]:
        raise NotImplementedError

    def by_scipy(self, *values: Any) -> Any:
        raise NotImplementedError

    def pullback(self, g: Variable, outputs: list[Variable], *inputs: Any) -> Sequence[Variable]:
        raise NotImplementedError

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, inputs, [kind() for kind in self.result_types(*inputs)])

    def run_on_host(self, node: Apply, values: Sequence[Any], impl: str | None) -> list[Any]:
        try:
            results = self.by_scipy(*values)
        except (IndexError, ValueError) as error:
            kind = BoundsError if isinstance(error, IndexError) else ShapeError
            raise kind(f"{error}\n  built at {node.origin}") from None
        return list(results) if len(node.outputs) > 1 else [results]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        count, outputs = len(node.inputs[: self.linear_operands]), range(len(node.outputs))
        return [[i < count and o == 0 for o in outputs] for i in range(len(node.inputs))]

    def vjp(self, gs: list[Variable], outputs: list[Variable], *inputs: Variable) -> list[Variable]:
        return list(map(_fitted, self.pullback(gs[0], outputs, *inputs), inputs))

    def jvp(self, tangents: list[Any], outputs: list[Variable], *inputs: Variable) -> list[Any]:
        pairs = zip(inputs[: self.linear_operands], tangents, strict=False)
        moving = [_zeros(x) if t is None else t for x, t in pairs]
        if self.bilinear:
            return [self(moving[0], inputs[1]) + self(inputs[0], moving[1])]
        return self.pushed(moving, list(inputs))

    def pushed(self, tangents: list[Variable], inputs: list[Variable]) -> list[Variable | None]:
        first, *others = self(*tangents, *inputs[len(tangents) :], return_list=True)
        return [first, *[None] * len(others)]


@dataclass(frozen=True)
class Shape(_Linear):
    linear_operands = 0

    def result_types(self, x: Variable) -> list[Type]:
        return [TensorType("int64", (2,))]

    def by_scipy(self, x: Any) -> np.ndarray:
        return np.array(x.shape, "int64")


@dataclass(frozen=True)
class Entries(_Linear):
    """The values, rows and columns of what is stored, in order and with duplicates summed."""

    def result_types(self, x: Variable) -> list[Type]:
        return [_vector(x.dtype), _POSITIONS, _POSITIONS]

    def by_scipy(self, x: Any) -> tuple[np.ndarray, ...]:
        x = x.copy()
        x.sum_duplicates()
        listed = x.tocoo(copy=False)
        return listed.data, listed.row, listed.col

    def pullback(self, g: Variable, outputs: list[Variable], x: Variable) -> list[Variable]:
        return [FromEntries(x.type.format)(g, *outputs[1:], Shape()(x))]

    def pushed(self, tangents: list[Variable], inputs: list[Variable]) -> list[Variable | None]:
        return [lookup(tangents[0], *self(*inputs)[1:]), None, None]


@dataclass(frozen=True)
class FromEntries(_Linear):
    """`FromEntries(format)(values, rows, columns, shape)`. Duplicates are summed."""

    format: str

    def result_types(self, values: Variable, *positions: Variable) -> list[Type]:
        return [SparseType(self.format, values.dtype)]

    def by_scipy(self, values: Any, rows: Any, columns: Any, shape: Any) -> Any:
        if not len(values) == len(rows) == len(columns):
            counts = f"{len(values)} values, {len(rows)} rows and {len(columns)} columns"
            raise ShapeError(f"cannot make a sparse matrix from {counts}")
        at = []
        for positions, size in zip((rows, columns), shape, strict=True):
            _require_within(positions, size)
            at.append(np.where(positions < 0, positions + size, positions))
        return scipy_sparse().coo_matrix((values, tuple(at)), tuple(shape)).asformat(self.format)

    def pullback(self, g: Variable, outputs: list[Variable], *inputs: Variable) -> list[Variable]:
        return [lookup(g, *inputs[1:3])]


def _listed(format: str, indices: Variable, pointers: Variable) -> tuple[Variable, Variable]:
    lines = kt.repeat(kt.arange(pointers.shape[0] - 1), kt.diff(pointers))
    return (lines, indices) if format == "csr" else (indices, lines)


@dataclass(frozen=True)
class Compressed(_Linear):
    """SciPy's `data`, `indices` and `indptr`, as they are stored."""

    def result_types(self, x: Variable) -> list[Type]:
        return [_vector(x.dtype), _vector("int32"), _vector("int32")]

    def by_scipy(self, x: Any) -> tuple[np.ndarray, ...]:
        if max(x.nnz, *x.shape) >= 2**31:
            raise ShapeError(f"the positions in a matrix of shape {x.shape} do not fit int32")
        return x.data[: x.nnz].copy(), x.indices[: x.nnz].copy(), x.indptr.copy()

    def pullback(self, g: Variable, outputs: list[Variable], x: Variable) -> list[Variable]:
        return [FromCompressed(x.type.format)(g, *outputs[1:], Shape()(x))]

    def pushed(self, tangents: list[Variable], inputs: list[Variable]) -> list[Variable | None]:
        at = _listed(inputs[0].type.format, *self(*inputs)[1:])
        return [lookup(tangents[0], *at), None, None]


@dataclass(frozen=True)
class FromCompressed(FromEntries):
    """`FromCompressed(format)(data, indices, indptr, shape)` stores them as they are."""

    def by_scipy(self, values: Any, indices: Any, pointers: Any, shape: Any) -> Any:
        holder = getattr(scipy_sparse(), f"{self.format}_matrix")
        x = holder((values, indices, pointers), tuple(shape))
        # SciPy's routines trust the positions, and would read and write out of bounds.
        if (np.diff(x.indptr) < 0).any() or x.indptr[-1] != len(values):
            raise ShapeError(f"indptr must rise from 0 to the number of values, {len(values)}")
        _require_within(x.indices, shape[int(self.format == "csr")], from_end=False)
        return x

    def pullback(self, g: Variable, outputs: list[Variable], *inputs: Variable) -> list[Variable]:
        return [lookup(g, *_listed(self.format, *inputs[1:3]))]


@dataclass(frozen=True)
class Lookup(_Linear):
    """`Lookup()(x, rows, columns)` is the vector `x[rows, columns]`."""

    def result_types(self, x: Variable, *positions: Variable) -> list[Type]:
        return [_vector(x.dtype)]

    def by_scipy(self, x: Any, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        if len(rows) != len(columns):
            raise ShapeError(f"cannot pair {len(rows)} rows with {len(columns)} columns")
        return np.asarray(x[rows, columns]).ravel() if len(rows) else np.zeros(0, x.dtype)

    def pullback(
        self, g: Variable, outputs: list[Variable], x: Variable, *at: Any
    ) -> list[Variable]:
        return [FromEntries(x.type.format)(g, *at, Shape()(x))]


@dataclass(frozen=True)
class Convert(_Linear):
    """A sorted sparse copy of a sparse or dense matrix. With `prune`, it stores no zero."""

    format: str
    dtype: str
    prune: bool = False

    def result_types(self, x: Variable) -> list[Type]:
        return [SparseType(self.format, self.dtype)]

    def by_scipy(self, x: Any) -> Any:
        x = x.real if x.dtype.kind == "c" and self.dtype not in COMPLEXES else x
        x = getattr(scipy_sparse(), f"{self.format}_matrix")(x, copy=True).astype(self.dtype)
        x.sum_duplicates()
        if self.prune:
            x.eliminate_zeros()
        return x

    def pullback(self, g: Variable, outputs: list[Variable], x: Variable) -> list[Variable]:
        g = g * 0 if self.dtype in DISCRETE else g
        if not issparse(x):
            return [dense(g)]
        return [Convert(x.type.format, g.dtype if x.dtype in DISCRETE else x.dtype)(g)]


@dataclass(frozen=True)
class ToDense(_Linear):
    structured: bool = False

    def result_types(self, x: Variable) -> list[Type]:
        return [TensorType(x.dtype, (None, None))]

    def by_scipy(self, x: Any) -> np.ndarray:
        return x.toarray()

    def pullback(self, g: Variable, outputs: list[Variable], x: Variable) -> list[Variable]:
        if not self.structured:
            return [Convert(x.type.format, g.dtype)(g)]
        _, *at = Entries()(x)
        return [FromEntries(x.type.format)(lookup(g, *at), *at, Shape()(x))]


@dataclass(frozen=True)
class Transpose(_Linear):
    def result_types(self, x: Variable) -> list[Type]:
        return [SparseType("csc" if x.type.format == "csr" else "csr", x.dtype)]

    def by_scipy(self, x: Any) -> Any:
        return x.transpose(copy=True)

    def pullback(self, g: Variable, outputs: list[Variable], x: Variable) -> list[Variable]:
        return [g.T]


@dataclass(frozen=True)
class Take(_Linear):
    """`Take(axis)(x, positions)` is those rows, or columns."""

    axis: int

    def result_types(self, x: Variable, positions: Variable) -> list[Type]:
        return [x.type]

    def by_scipy(self, x: Any, positions: np.ndarray) -> Any:
        return x[:, positions] if self.axis else x[positions]

    def pullback(
        self, g: Variable, outputs: list[Variable], x: Variable, at: Any
    ) -> list[Variable]:
        count = at.shape[0]
        shape = kt.stack([Shape()(x)[self.axis], count])
        spread = FromEntries(x.type.format)(kt.ones(count, g.dtype), at, kt.arange(count), shape)
        return [product(spread, g.T).T if self.axis else product(spread, g)]


@dataclass(frozen=True)
class Stack(_Linear, serial_name="sparse.Stack"):
    axis: int
    format: str
    linear_operands = None

    def result_types(self, *blocks: Variable) -> list[Type]:
        return [SparseType(self.format, _common(*blocks))]

    def by_scipy(self, *blocks: Any) -> Any:
        if len({block.shape[1 - self.axis] for block in blocks}) > 1:
            shapes = [block.shape for block in blocks]
            raise ShapeError(f"cannot join matrices of shapes {shapes} along axis {self.axis}")
        join = scipy_sparse().hstack if self.axis else scipy_sparse().vstack
        return join([block.copy() for block in blocks], self.format)

    def pullback(self, g: Variable, outputs: list[Variable], *blocks: Variable) -> list[Variable]:
        start: Any = 0
        parts = []
        for block in blocks:
            stop = start + Shape()(block)[self.axis]
            parts.append(g[:, start:stop] if self.axis else g[start:stop])
            start = stop
        return parts


@dataclass(frozen=True)
class Add(_Linear):
    linear_operands = 2

    def result_types(self, a: Variable, b: Variable) -> list[Type]:
        return [SparseType(a.type.format, _common(a, b))]

    def by_scipy(self, a: Any, b: Any) -> Any:
        _require_same_shape("add", a, b)
        return a + b

    def pullback(self, g: Variable, outputs: list[Variable], *inputs: Variable) -> list[Variable]:
        return [g, g]


@dataclass(frozen=True)
class Multiply(Add):
    """A sparse matrix times a sparse one, or times a dense one whose axes may broadcast."""

    bilinear = True

    def by_scipy(self, a: Any, b: Any) -> Any:
        if is_scipy_sparse(b):
            _require_same_shape("multiply", a, b)
            return a.multiply(b)
        if any(n not in (1, size) for n, size in zip(b.shape, a.shape, strict=True)):
            _require_same_shape("multiply", a, b)
        listed = a.tocoo(copy=False)
        factors = np.broadcast_to(b, a.shape)[listed.row, listed.col]
        return type(a)((listed.data * factors, a.indices.copy(), a.indptr.copy()), a.shape)

    def pullback(self, g: Variable, outputs: list[Variable], *inputs: Variable) -> list[Variable]:
        a, b = inputs
        for_b = _conjugate(a) * g
        for axis in (0, 1) if not issparse(b) else ():
            for_b = summed(for_b, axis) if b.broadcastable[axis] else for_b
        return [g * _conjugate(b), for_b if issparse(b) else dense(for_b)]


@dataclass(frozen=True)
class Product(_Linear, serial_name="sparse.Product"):
    """A matrix product, which is sparse if both factors are.

    The factor at position `structured` gets a gradient only where it stores an entry.
    """

    structured: int | None = None
    linear_operands = 2
    bilinear = True

    def result_types(self, a: Variable, b: Variable) -> list[Type]:
        if issparse(a) and issparse(b):
            return [SparseType(a.type.format, _common(a, b))]
        sizes = [None if issparse(x) else x.type.shape[axis] for axis, x in enumerate((a, b))]
        return [TensorType(_common(a, b), [1 if size == 1 else None for size in sizes])]

    def by_scipy(self, a: Any, b: Any) -> Any:
        if a.shape[1] != b.shape[0]:
            raise ShapeError(f"cannot multiply the matrices of shapes {a.shape} and {b.shape}")
        return a @ b

    def measured_first(self, a: Variable, b: Variable) -> Variable | None:
        dtype = _common(a, b)
        if issparse(a) == issparse(b) or dtype not in FLOATS:
            return None
        matrix, x = (a, b) if issparse(a) else (b, a)
        is_transposed = False
        while isinstance(matrix.producer, Transpose):
            matrix, is_transposed = matrix.operands[0], not is_transposed
        return dense_product(matrix, is_transposed, kt.astype(x, dtype), from_left=issparse(a))

    def pullback(self, g: Variable, outputs: list[Variable], *inputs: Variable) -> list[Variable]:
        a, b = map(_conjugate, inputs)
        terms = []
        for position, (x, factors) in enumerate(zip(inputs, [(g, b.T), (a.T, g)], strict=True)):
            if position == self.structured:
                _, *at = Entries()(x)
                terms.append(FromEntries(x.type.format)(sampled(*factors, *at), *at, Shape()(x)))
            else:
                term = product(*factors, self.structured)
                terms.append(term if issparse(x) else dense(term))
        return terms


def zeros_like(x: Variable) -> Variable:
    nowhere = kt.zeros(0, "int64")
    return FromEntries(x.type.format)(kt.zeros(0, x.dtype), nowhere, nowhere, Shape()(x))


def _zeros(x: Variable) -> Variable:
    return zeros_like(x) if issparse(x) else filled_like(x, 0)


def _conjugate(x: Variable) -> Variable:
    if not issparse(x):
        return conjugated(x)
    if x.dtype not in COMPLEXES:
        return x
    values, *at = Entries()(x)
    return FromEntries(x.type.format)(conjugated(values), *at, Shape()(x))


def dense(x: Variable) -> Variable:
    return ToDense()(x) if issparse(x) else x


def lookup(x: Variable, rows: Variable, columns: Variable) -> Variable:
    return Lookup()(x, rows, columns) if issparse(x) else x[rows, columns]


def product(a: Variable, b: Variable, structured: int | None = None) -> Variable:
    return Product(structured)(a, b) if issparse(a) or issparse(b) else kt.matmul(a, b)


def sampled(a: Variable, b: Variable, rows: Variable, columns: Variable) -> Variable:
    """`(a @ b)[rows, columns]`."""
    if issparse(a) or issparse(b):
        return lookup(product(a, b), rows, columns)
    return kt.sum(a[rows] * b.T[columns], 1)


def summed(x: Variable, axis: int, structured: bool = False) -> Variable:
    """The dense sums along `axis`, which is kept."""
    if not issparse(x):
        return kt.sum(x, axis, keepdims=True)
    ones = kt.ones(Shape()(x)[axis], x.dtype)
    factors = (x, ones[:, None]) if axis else (ones[None], x)
    return Product(1 - axis if structured else None)(*factors)
