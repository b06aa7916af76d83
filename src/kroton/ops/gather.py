"""Reading and writing at computed positions, and checks on values."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from kroton.core.constraints import Refusal, ShapeConstraints
from kroton.core.dtypes import INTEGERS
from kroton.core.kernel.expr import Expr, Index, convert, literal, scalar
from kroton.core.op import Batched, Extent, Inferred, as_tensor
from kroton.core.sizes import Size
from kroton.core.variable import Apply, Variable, constant
from kroton.errors import BoundsError, CheckError, GraphTypeError
from kroton.ops.batching import (
    always,
    over_leading_axes,
)
from kroton.ops.broadcast import Broadcast, filled_like, sum_to
from kroton.ops.functions import equal, where
from kroton.ops.lowering import Assembly, At, Map, Reader, Trapping, Write
from kroton.ops.promotion import cast
from kroton.ops.reduce import Logical, flat_position
from kroton.ops.views import (
    Dim,
    Identity,
    Iota,
    dims,
    pad_rank,
    require_fit,
    restore_axes,
    shuffle,
    spread,
    stretched_sizes,
)

_LARGEST = 2**63 - 1

_AFTER = Identity(after_guard=True)


@dataclass(frozen=True)
class WrapIndex(Trapping):
    """`WrapIndex()(index, n)` checks positions on an axis of size `n`, and counts them from 0."""

    labels: bool = False  # They name classes, so a negative one does not count from the end.
    remedy: str = ""  # What the error about a label ends with.
    tensors = 1
    batch = over_leading_axes
    batches_steps = always

    def infer(self, need: ShapeConstraints, index: Variable, size: Size) -> Inferred:
        return "int64", index.sizes

    def reference(self, index: np.ndarray, size: int) -> np.ndarray:
        wrong = (index >= size) | (index < (0 if self.labels else -size))
        if wrong.any():
            raise self.refusal.error(index[wrong].flat[0], size)
        index = index.astype("int64")
        return np.where(index < 0, index + size, index)

    def expand(self, index: Variable, size: Variable) -> Variable | None:
        """Positions that have passed one check need no second."""
        checked = isinstance(index.producer, WrapIndex) and index.operands[1] is size
        return index if checked else None

    def vjp(self, g: Variable, out: Variable, *inputs: Variable) -> list[Variable]:
        return []

    def indices(self, inputs: Sequence[Variable]) -> Sequence[Variable]:
        return inputs[:1]

    def _position(self, k: Reader, at: At, index: Variable, size: Size) -> tuple[Expr, Index]:
        given = k.read(index, at)
        if index.dtype == "uint64":
            given = scalar("minimum", given, literal(_LARGEST, "uint64"))
        given = convert(given, "int64")
        if self.labels:
            return given, Index.of(given)
        from_end = scalar("less", given, literal(0, "int64"))
        return given, Index.of(scalar("where", from_end, (Index.of(given) + size).value, given))

    def element(self, k: Reader, at: At, out: Variable, index: Variable, size: Size) -> Expr:
        return self._position(k, at, index, size)[1].value

    def fault(
        self, k: Reader, at: At, out: Variable, index: Variable, size: Size
    ) -> tuple[Expr, Expr]:
        given, position = self._position(k, at, index, size)
        return scalar("invert", position.below(size)), given

    @property
    def refusal(self) -> Refusal:
        if self.labels:
            problem = "label {} is out of range for {} classes, counted from 0"
            return Refusal(BoundsError, problem, (self.remedy,))
        return Refusal(BoundsError, "index {} is out of range for an axis of size {}")


@dataclass(frozen=True)
class Require(Trapping):
    """`Require(message)(x, condition)` is `x`, if the scalar `condition` is true."""

    message: str

    def prepare(self, x: Any, condition: Any) -> list[Variable]:
        if as_tensor(condition).ndim:
            raise GraphTypeError(f"a condition must be a scalar, not {condition!r}; use .all()")
        return [as_tensor(x), cast(condition, "bool")]

    def infer(self, need: ShapeConstraints, x: Variable, condition: Variable) -> Inferred:
        return x.dtype, x.sizes

    def reference(self, x: np.ndarray, condition: np.ndarray) -> np.ndarray:
        if not condition:
            raise self.refusal.error(0)
        return x

    def vjp(self, g: Variable, out: Variable, x: Variable, condition: Variable) -> list[Variable]:
        return [g]

    def batch(self, size: Extent, x: Batched, holds: Batched) -> Variable:
        return self(x.value, Logical((0,), "all")(holds.value) if holds.mapped else holds.value)

    def expand(self, x: Variable, condition: Variable) -> Variable | None:
        """The test is made once, on a scalar, so that it also runs when `x` is empty."""
        return None if x is condition else _AFTER(x, self(condition, condition))

    def element(self, k: Reader, at: At, out: Variable, x: Variable, condition: Variable) -> Expr:
        return k.read(x, at)

    def fault(
        self, k: Reader, at: At, out: Variable, x: Variable, condition: Variable
    ) -> tuple[Expr, Expr]:
        return scalar("invert", k.read(condition, ())), literal(0, "int64")

    @property
    def refusal(self) -> Refusal:
        return Refusal(CheckError, "", (self.message,))


def require_same_dtype(x: Variable, update: Variable) -> None:
    if x.dtype != update.dtype:
        raise GraphTypeError(f"cannot write {update!r} into {x!r}: cast it to {x.dtype} first")


def _prepared(indices: Sequence[Any]) -> list[Variable]:
    tensors = [as_tensor(index) for index in indices]
    for index in tensors:
        if index.dtype not in INTEGERS:
            raise GraphTypeError(f"an index must hold integers, not {index!r}")
    return [pad_rank(index, max(x.ndim for x in tensors)) for index in tensors]


def _picked_sizes(need: ShapeConstraints, x: Variable, indices: Sequence[Variable]) -> list[Size]:
    return [*stretched_sizes(need, indices, indices[0].ndim), *x.sizes[len(indices) :]]


def _positions(x: Variable, indices: Sequence[Variable]) -> list[Variable]:
    return [WrapIndex()(index, Dim(axis)(x)) for axis, index in enumerate(indices)]


def _still_checking(result: Variable, positions: Sequence[Variable]) -> Variable:
    """An empty result reads no position, which would drop their checks."""
    return functools.reduce(_AFTER, positions, result) if 0 in result.sizes else result


def _with_examples(size: Extent, indices: Sequence[Batched]) -> list[Variable]:
    lifted = [index.lifted for index in indices]
    return [spread(Iota()(size), lifted[0].ndim), *lifted]


def _numpy_index(x: np.ndarray, indices: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
    return tuple(map(WrapIndex().reference, indices, x.shape))


def _place(k: Reader, at: At, indices: Sequence[Variable]) -> At:
    rank = indices[0].ndim
    return [*(Index.of(k.read(index, at[:rank])) for index in indices), *at[rank:]]


@dataclass(frozen=True)
class Gather(Map):
    """`Gather()(x, i, j, ...)` is `x[i, j, ...]`, for index tensors that broadcast together."""

    checked: bool = False  # The indices are known to lie in range, and not to be negative.
    rereads = True
    is_view = True
    linear = True

    @property
    def verb(self) -> str:
        return "index"

    @property
    def cost(self) -> int:
        return 1

    @property
    def checks_values(self) -> bool:
        return not self.checked

    def prepare(self, x: Any, *indices: Any) -> list[Variable]:
        return [as_tensor(x), *_prepared(indices)]

    def infer(self, need: ShapeConstraints, x: Variable, *indices: Variable) -> Inferred:
        return x.dtype, _picked_sizes(need, x, indices)

    def reference(self, x: np.ndarray, *indices: np.ndarray) -> np.ndarray:
        return x[_numpy_index(x, indices)]

    def vjp(self, g: Variable, out: Variable, x: Variable, *indices: Variable) -> list[Variable]:
        return [Scatter(accumulate=True)(filled_like(x, 0, g.dtype), g, *indices)]

    def batch(self, size: Extent, x: Batched, *indices: Batched) -> Variable:
        if x.mapped:
            return self(x.value, *_with_examples(size, indices))
        return self(x.value, *(index.lifted for index in indices))

    def batches_steps(self, varying: Sequence[bool], *inputs: Variable) -> bool:
        return not varying[0]

    def indices(self, inputs: Sequence[Variable]) -> Sequence[Variable]:
        return inputs[1:]

    def expand(self, x: Variable, *indices: Variable) -> Variable | None:
        if self.checked:
            return None
        positions = _positions(x, indices)
        return _still_checking(Gather(checked=True)(x, *positions), positions)

    def element(self, k: Reader, at: At, out: Variable, x: Variable, *indices: Variable) -> Expr:
        return k.read(x, _place(k, at, indices))


@dataclass(frozen=True)
class Scatter(Assembly):
    """`Scatter(accumulate)(x, update, i, j, ...)` writes, or adds, at `x[i, j, ...]` in order."""

    accumulate: bool
    checked: bool = False
    linear = True

    @property
    def verb(self) -> str:
        return "update at indices, given"

    @property
    def checks_values(self) -> bool:
        return not self.checked

    @property
    def only_copies(self) -> bool:
        return not self.accumulate

    def prepare(self, x: Any, update: Any, *indices: Any) -> list[Variable]:
        x, prepared = as_tensor(x), _prepared(indices)
        rank = prepared[0].ndim + x.ndim - len(prepared)
        return [x, pad_rank(as_tensor(update), rank), *prepared]

    def infer(
        self, need: ShapeConstraints, x: Variable, update: Variable, *indices: Variable
    ) -> Inferred:
        require_same_dtype(x, update)
        require_fit(need, update, _picked_sizes(need, x, indices))
        return x.dtype, x.sizes

    def reference(self, x: np.ndarray, update: np.ndarray, *indices: np.ndarray) -> np.ndarray:
        result, index = x.copy(), _numpy_index(x, indices)
        broadcast = np.broadcast_to(update, x[index].shape)
        if self.accumulate:
            np.add.at(result, index, broadcast)
        else:
            result[index] = broadcast
        return result

    def vjp(
        self, g: Variable, out: Variable, x: Variable, update: Variable, *indices: Variable
    ) -> list[Variable]:
        picked = Gather()(g, *indices)
        if self.accumulate:
            return [g, sum_to(picked, update)]
        # Of several writes to one position, only the last is seen, so only it gets a gradient.
        rank = indices[0].ndim
        turn = flat_position(picked, range(rank)) if rank else constant(0, "int64")
        turn = shuffle(turn, range(rank))
        last = Scatter(False)(
            Broadcast()(constant(-1, "int64"), *dims(x)[: len(indices)]), turn, *indices
        )
        seen = restore_axes(equal(Gather()(last, *indices), turn), range(rank, picked.ndim))
        return [self(g, constant(0, g.dtype), *indices), sum_to(where(seen, picked, 0), update)]

    def batch(self, size: Extent, x: Batched, update: Batched, *indices: Batched) -> Variable:
        return self(x.stretched(size), update.lifted, *_with_examples(size, indices))

    def indices(self, inputs: Sequence[Variable]) -> Sequence[Variable]:
        return inputs[2:]

    def expand(self, x: Variable, update: Variable, *indices: Variable) -> Variable | None:
        if self.checked:
            return None
        positions = _positions(x, indices)
        return _still_checking(replace(self, checked=True)(x, update, *positions), positions)

    def writes(self, out: Variable, x: Variable, update: Variable, *at: Variable) -> list[Write]:
        return [_scattered(x, update, at, "add" if self.accumulate else None)]


@dataclass(frozen=True)
class ScatterExtremum(Assembly):
    """As a checked `Scatter`, keeping the extremum of what meets at a place. It has no slope."""

    which: Literal["maximum", "minimum"]

    prepare, infer, batch = Scatter.prepare, Scatter.infer, Scatter.batch

    def reference(self, x: np.ndarray, update: np.ndarray, *indices: np.ndarray) -> np.ndarray:
        result = x.copy()
        getattr(np, self.which).at(result, indices, np.broadcast_to(update, x[indices].shape))
        return result

    def vjp(self, g: Variable, out: Variable, *operands: Variable) -> list[Variable]:
        return []

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False] for _ in node.inputs]

    def writes(self, out: Variable, x: Variable, update: Variable, *at: Variable) -> list[Write]:
        return [_scattered(x, update, at, self.which)]


def _scattered(x: Variable, update: Variable, at: Sequence[Variable], how: str | None) -> Write:
    sizes = _picked_sizes(ShapeConstraints(), x, at)
    return Write(update, sizes, lambda k, i: _place(k, i, at), how, at[0].ndim)
