"""What the steps of attention share: their operands, and the rules for hiding a score."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from kroton.compiler.plan.builder import StepBuilder
from kroton.compiler.plan.splits import is_small
from kroton.compiler.plan.steps import UNSPLIT, Split, View
from kroton.core import sizes as sz
from kroton.core.sizes import Size
from kroton.targets.cpu.contraction import ContractionStep
from kroton.targets.cpu.emitter import Pointer, Value
from kroton.targets.cpu.gemm import ceiling
from kroton.targets.cpu.kernel import SCRATCH, Kernel, KernelEmitter
from kroton.targets.cpu.machine import Vectors
from kroton.targets.cpu.vector_math.floats import FORMATS
from kroton.transforms.attention.expansion import Operands

MOST_LANES = 16
_TILE_WORK = 200_000  # What a thread takes from another at once.


def padded(size: Size) -> Size:
    """Room for whole vectors, on any processor."""
    return sz.ceiling(size, MOST_LANES) * MOST_LANES


class Problem(NamedTuple):
    op: Any
    operands: Operands  # Their views.
    batch: tuple[Size, ...]
    offset: Size  # Query `i` sees the keys up to `offset + i`, whether or not it is causal.

    @staticmethod
    def of(builder: StepBuilder, op: Any, views: Sequence[View]) -> Problem:
        x, operands = builder.subject, op.named(views)
        queries, keys = operands.query.sizes[-2], operands.key.sizes[-2]
        offset = op.arguments(x.operands)[-1] if op.causal else keys
        return Problem(op, operands, x.sizes[:-2], sz.maximum(sz.minimum(offset, keys), -queries))

    @property
    def queries(self) -> Size:
        return self.operands.query.sizes[-2]

    @property
    def keys(self) -> Size:
        return self.operands.key.sizes[-2]

    @property
    def features(self) -> tuple[Size, Size]:
        """Of the keys, and of the values."""
        return self.operands.key.sizes[-1], self.operands.value.sizes[-1]

    @property
    def seen(self) -> Size:
        """The keys that any query sees."""
        return sz.minimum(self.offset + self.queries, self.keys) if self.op.causal else self.keys

    @property
    def products(self) -> Size:
        """Roughly the multiplications of a forward pass."""
        mean = sz.maximum(self.seen - self.queries // 2, self.seen // 2)
        keys = mean if self.op.causal else self.keys
        return sz.product(self.batch) * self.queries * keys * sum(self.features)


@dataclass(eq=False, kw_only=True)
class AttentionStep(ContractionStep):
    """Its rows are the positions on a `grid`, in C order."""

    problem: Problem
    grid: tuple[Size, ...]

    @classmethod
    def add(
        cls,
        builder: StepBuilder,
        reads: Sequence[View],
        writes: Sequence[View | None],
        grid: Sequence[Size],
        work: Size,
        **fields: Any,
    ) -> None:
        rows = sz.product(grid)
        tile = sz.maximum(rows // sz.maximum(work // _TILE_WORK, 1), 2)
        splits: dict[Size, Split] = {UNSPLIT: Split({})} if is_small(work) else {}
        splits.setdefault(rows, Split({}, least_tile=tile))
        step = cls(
            reads=list(dict.fromkeys(view.buffer for view in reads)),
            writes=[view.buffer for view in writes if view],
            splits=splits,
            work=work,
            grid=tuple(grid),
            **fields,
        )
        builder.add(step)

    def emit_row(self, e: AttentionEmitter, positions: list[Value]) -> None:
        raise NotImplementedError

    def kernel(self, vectors: Vectors, split: bool) -> Kernel:
        e = AttentionEmitter(self.problem, vectors)
        with e.loop(e.begin, e.end * e.argument(1 if split else sz.product(self.grid))) as row:
            inner: list[Value] = []
            for size in map(e.argument, self.grid[:0:-1]):
                inner, row = [row % size, *inner], row // size
            self.emit_row(e, [row, *inner])
        return e.finish()


class Matrix:
    """The last two axes of a view, at a position on the others."""

    def __init__(self, e: KernelEmitter, view: View, positions: Sequence[Value]) -> None:
        self.view, self.start = view, e.start_of(view)
        for position, stride in zip(positions, view.strides[:-2], strict=True):
            self.start += position * e.argument(stride)
        self.strides = e.argument(view.strides[-2]), e.argument(view.strides[-1])

    def at(self, row: Value | int, column: Value | int = 0) -> Pointer:
        return self.start + (self.strides[0] * row + self.strides[1] * column)

    def along(self, axis: int, first: Pointer, lanes: int, mask: Value | None) -> Value:
        """A vector of the elements from `first` on, down a column (0) or along a row (1)."""
        stride = self.view.strides[axis - 2]
        if stride == 0:
            return first.load().splat(lanes)
        if stride != 1:
            first += first.emitter.constants(range(lanes), "int64") * self.strides[axis]
        return first.load(lanes, mask)


class AttentionEmitter(KernelEmitter):
    def __init__(self, problem: Problem, vectors: Vectors) -> None:
        super().__init__()
        self.op, self.vectors, self._views = problem.op, vectors, problem.operands
        self.dtype = problem.operands.query.buffer.dtype
        self.lanes = vectors.lanes(self.dtype)
        self.queries, self.keys, self.offset, self.features, self.value_features = map(
            self.argument, (problem.queries, problem.keys, problem.offset, *problem.features)
        )
        # A peak starts here and not at -inf, so that subtracting it never makes a NaN.
        self.lowest = self.constant(-FORMATS[self.dtype].largest, self.dtype, self.lanes)
        self.zeros = self.constant(0, self.dtype, self.lanes)
        self._free = self.address(SCRATCH, self.dtype)

    def matrices(self, positions: Sequence[Value]) -> Operands:
        return Operands(*(view and Matrix(self, view, positions) for view in self._views))

    def scale(self) -> Value:
        if self.op.scale is None:
            return 1 / self.features.cast(self.dtype).intrinsic("sqrt")
        return self.constant(self.op.scale, self.dtype)

    def whole_vectors(self, count: Value) -> Value:
        return ceiling(count, self.lanes) * self.lanes

    def scratch(self, elements: Value | int) -> Pointer:
        taken, self._free = self._free, self._free + elements
        return taken

    def each_vector(self, start: Value | int, stop: Value) -> Iterator[tuple[Value, Value | None]]:
        """A position and no mask for the loop over whole vectors, then both for any rest."""
        whole = stop & -self.lanes
        with self.loop(start, whole, self.lanes) as position:
            yield position, None
        with self.when(whole < stop):
            yield whole, self.first_lanes(stop - whole, self.lanes)

    def restricted(
        self, scores: Value, given: Operands, at: tuple[Value, Value], axis: int, mask: Value | None
    ) -> Value:
        """The scores from this query and key on along an axis, biased, or -inf where hidden."""
        if given.bias:
            bias = given.bias.along(axis, given.bias.at(*at), self.lanes, mask)
            scores = bias.equals(-math.inf).select(bias, scores + bias)
        if given.mask:
            visible = given.mask.along(axis, given.mask.at(*at), self.lanes, mask)
            scores = visible.select(scores, -math.inf)
        return scores

    def copy_row(self, source: Matrix, row: Value, target: Pointer, factor: Value | None) -> None:
        """`target` has room for whole vectors, and gets zeros past the row's end."""
        for column, mask in self.each_vector(0, self.argument(source.view.sizes[-1])):
            part = source.along(1, source.at(row, column), self.lanes, mask)
            part = part if factor is None else part * factor
            (target + column).store(part if mask is None else mask.select(part, 0))

    def store_row(self, source: Pointer, target: Matrix, row: Value, factor: Value | None) -> None:
        for column, mask in self.each_vector(0, self.argument(target.view.sizes[-1])):
            part = (source + column).load(self.lanes)
            (target.at(row) + column).store(part if factor is None else part * factor, mask)


def inverse_of(total: Value) -> Value:
    """A query that sees no key has a total of 0, and gives zeros."""
    return total.equals(0).select(0, 1 / total)
