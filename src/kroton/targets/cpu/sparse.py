"""The product of a matrix in compressed rows or columns, and a dense one in C order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kroton.compiler.plan.builder import StepBuilder
from kroton.compiler.plan.splits import is_small
from kroton.compiler.plan.steps import UNSPLIT, Split, View
from kroton.compiler.plan.target import AddRoutine
from kroton.core.sizes import Size
from kroton.sparse.compressed import CompressedProduct
from kroton.targets.cpu.emitter import BITS, Cell, Pointer, Value
from kroton.targets.cpu.kernel import Kernel, KernelEmitter
from kroton.targets.cpu.lanes import across_lanes, each_vector
from kroton.targets.cpu.machine import Vectors
from kroton.targets.cpu.routine_step import RoutineStep

_PANELS = (4, 2)  # The vectors of a row of the dense matrix that one walk over a line takes.
_CHAINS = 4  # Sums that a long line keeps side by side, since each waits for its last addition.
_LONG_LINE = 24
_ENTRY_COST = 12


class _Line:
    """Emits the work for one stored row or column."""

    def __init__(
        self, step: SparseProductStep, e: KernelEmitter, index_dtype: str, number: Value
    ) -> None:
        self.e, self.number, self.by_rows = e, number, step.by_rows
        self.data, indices, pointers, self.x = map(e.start_of, step.operands)
        self.indices, self.out = indices.to(index_dtype), e.start_of(step.out)
        bounds = (pointers.to(index_dtype) + number + n for n in range(2))
        self.start, self.stop = (bound.load().cast("int64") for bound in bounds)

    def entry(self, k: Value) -> tuple[Value, Value]:
        """Its position along the line, and its value."""
        return (self.indices + k).load().cast("int64"), (self.data + k).load()

    def dot(self) -> None:
        e = self.e
        sums = [Cell(e.constant(0, self.x.dtype)) for _ in range(_CHAINS)]

        def add(total: Cell, k: Value) -> None:
            position, value = self.entry(k)
            total.set(value.fma((self.x + position).load(), total.get()))

        rest = Cell(self.start)
        with e.when(self.stop - self.start >= _LONG_LINE):
            with e.loop(self.start, self.stop - (_CHAINS - 1), _CHAINS) as k:
                for offset, total in enumerate(sums):
                    add(total, k + offset)
                rest.set(k + _CHAINS)
            sums[0].set(sum((total.get() for total in sums[1:]), sums[0].get()))
        with e.loop(rest.get(), self.stop) as k:
            add(sums[0], k)
        (self.out + self.number).store(sums[0].get())

    def panel(self, width: Value, first: Value, count: int, lanes: int, mask: Value | None) -> None:
        """`count` vectors of the columns from `first` on."""

        def row(matrix: Pointer, position: Value) -> list[Pointer]:
            start = matrix + (position * width + first)
            return [start + n * lanes for n in range(count)]

        if not self.by_rows:
            factors = [place.load(lanes, mask) for place in row(self.x, self.number)]
            with self.e.loop(self.start, self.stop) as k:
                position, value = self.entry(k)
                for place, factor in zip(row(self.out, position), factors, strict=True):
                    place.store(factor.fma(value, place.load(lanes, mask)), mask)
            return
        sums = [Cell(self.e.constant(0, self.x.dtype, lanes)) for _ in range(count)]
        with self.e.loop(self.start, self.stop) as k:
            position, value = self.entry(k)
            for place, total in zip(row(self.x, position), sums, strict=True):
                total.set(place.load(lanes, mask).fma(value, total.get()))
        for place, total in zip(row(self.out, self.number), sums, strict=True):
            place.store(total.get(), mask)

    def panels(self, width: Value, lanes: int) -> None:
        e, done = self.e, Cell(self.e.constant(0))
        for count in _PANELS:
            with e.loop(done.get(), width - (count * lanes - 1), count * lanes) as first:
                self.panel(width, first, count, lanes, None)
                done.set(first + count * lanes)
        with e.loop(done.get(), width, lanes) as first:
            self.panel(width, first, 1, lanes, e.first_lanes(width - first, lanes))


@dataclass(eq=False, kw_only=True)
class SparseProductStep(RoutineStep):
    """Threads share the stored rows. Stored columns add into any row, so one thread takes all."""

    by_rows: bool
    operands: tuple[View, ...]
    out: View
    malformed: View

    def _are_sound(self, e: KernelEmitter, dtype: str, lanes: int, end: Value) -> Value:
        """Whether the lines from `e.begin` to `end` lie within the arrays, and within the shape."""
        indices, pointers = (e.start_of(view).to(dtype) for view in self.operands[1:3])
        values, words, pointer_words = (e.argument(view.sizes[0]) for view in self.operands[:3])
        halves = BITS[dtype] // 32
        limit = e.argument((self.operands[3] if self.by_rows else self.out).sizes[0])
        are_sound = Cell(end * halves < pointer_words)
        with e.when(are_sound.get()):
            falls = Cell(e.constant(0, dtype, lanes))
            for i, width in each_vector(end - e.begin, lanes):
                start, stop = ((pointers + (e.begin + i + n)).load(width) for n in range(2))
                falls.set(falls.get() | (start | stop | (stop - start)))  # Only the sign counts.
            first, last = ((pointers + at).load().cast("int64") for at in (e.begin, end))
            are_sound.set(~(falls.get() < 0).any() & (last <= values.minimum(words // halves)))
            with e.when(are_sound.get() & (first < last)):
                largest = Cell(e.constant(0, f"u{dtype}", lanes))
                for i, width in each_vector(last - first, lanes):
                    positions = (indices + (first + i)).to(f"u{dtype}").load(width)
                    largest.set(largest.get().maximum(positions))
                top = across_lanes(Value.maximum, largest.get()).cast(dtype).cast("int64")
                are_sound.set((top >= 0) & (top < limit))
        return are_sound.get()

    def kernel(self, vectors: Vectors, split: bool) -> Kernel:
        e = KernelEmitter()
        rows, width = map(e.argument, self.out.sizes)
        lines = e.argument(self.malformed.sizes[0])
        end = e.end if split else e.end * lines
        is_wide = e.argument(self.operands[2].sizes[0]) > lines + 1
        if not self.by_rows:
            e.start_of(self.out).clear(rows * width)
        flags = e.start_of(self.malformed) + e.begin
        flags.clear(end - e.begin)
        for dtype, applies in (("int32", ~is_wide), ("int64", is_wide)):
            with e.when(applies & (e.begin < end)):
                are_sound = self._are_sound(e, dtype, vectors.lanes(dtype), end)
                flags.store(~are_sound)
                with e.when(are_sound & width.equals(1)), e.loop(e.begin, end) as number:
                    line = _Line(self, e, dtype, number)
                    if self.by_rows:
                        line.dot()
                    else:
                        line.panel(e.constant(1), e.constant(0), 1, 1, None)
                with e.when(are_sound & (width > 1)), e.loop(e.begin, end) as number:
                    line = _Line(self, e, dtype, number)
                    line.panels(width, vectors.lanes(line.x.dtype))
        return e.finish()


def add_product(
    builder: StepBuilder, op: CompressedProduct, operands: Sequence[View], results: Sequence[Any]
) -> None:
    out, malformed = results
    rows, width = out.sizes
    work = (operands[0].sizes[0] + rows) * (_ENTRY_COST + width)
    splits: dict[Size, Split] = {} if op.by_rows and not is_small(work) else {UNSPLIT: Split({})}
    if op.by_rows:
        splits.setdefault(rows, Split({out.buffer: width, malformed.buffer: 1}))
    step = SparseProductStep(
        reads=list(dict.fromkeys(view.buffer for view in operands)),
        writes=[out.buffer, malformed.buffer],
        splits=splits,
        work=work,
        label="sparse product",
        by_rows=op.by_rows,
        operands=tuple(operands),
        out=out,
        malformed=malformed,
    )
    builder.add(step)


ROUTINES: dict[type, AddRoutine] = {CompressedProduct: add_product}
