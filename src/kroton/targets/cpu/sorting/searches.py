"""Finding an extremum, the true elements of a mask, and places in a sorted vector."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from kroton.compiler.plan.builder import StepBuilder
from kroton.compiler.plan.splits import is_small
from kroton.compiler.plan.steps import UNSPLIT, Split, View
from kroton.core import sizes as sz
from kroton.core.sizes import Size
from kroton.ops.reduce import ArgExtremumOfLines
from kroton.ops.search import BisectLines, CountedNonzero
from kroton.targets.cpu.emitter import Cell, Emitter, Pointer, Value
from kroton.targets.cpu.kernel import Kernel, KernelEmitter
from kroton.targets.cpu.lanes import across_lanes, count_bits, each_vector, mask_bits
from kroton.targets.cpu.machine import Vectors
from kroton.targets.cpu.routine_step import BatchStep, RoutineStep

_BLOCK_VECTORS = 16  # The extremum's block is searched again, so it is short.
_MOST_LANES = 32  # The bits of two masks share a word.
_MASK_LANES = 8
_SEARCHES = 32  # That run side by side, since each step of one waits for a load.
_BISECTION_COST = 100


@dataclass(eq=False, kw_only=True)
class ExtremumStep(BatchStep):
    """One pass finds the first block that holds the extremum, and only that is read again."""

    which: str

    def _beats(self, a: Value, b: Value) -> Value:
        return a > b if self.which == "maximum" else a < b

    def _better(self, a: Value, b: Value) -> Value:
        return self._beats(a, b).select(a, b)

    def emit_item(self, e: KernelEmitter, vectors: Vectors, *starts: Any) -> None:
        line, out = starts
        line = line.to("uint8") if line.dtype == "bool" else line
        length, lanes = (
            e.argument(self.operands[0].sizes[-1]),
            min(vectors.lanes(line.dtype), _MOST_LANES),
        )
        for width in (1 << power for power in range(lanes.bit_length())):
            with e.when((length > (width if width > 1 else 0)) & (length <= 2 * width)):
                out.store(self._by_two_vectors(line, length - width, width))
        with e.when(length > 2 * lanes):
            out.store(self._by_vectors(e, line, length, lanes))

    def _by_two_vectors(self, line: Pointer, last: Value, lanes: int) -> Value:
        """They start at 0 and at `last`, and may overlap."""
        a, b = line.load(lanes), (line + last).load(lanes)
        best = across_lanes(self._better, self._better(a, b))
        hits = mask_bits(a.equals(best)) | mask_bits(b.equals(best)) << last
        if a.is_float:
            nans = mask_bits(a.differs(a)) | mask_bits(b.differs(b)) << last
            hits = nans.equals(0).select(hits, nans)
        return count_bits("cttz", hits)

    def _by_vectors(self, e: Emitter, line: Pointer, length: Value, lanes: int) -> Value:
        """The last vector overlaps the one before it, which changes no extremum."""
        block, last = _BLOCK_VECTORS * lanes, length - lanes
        best, start = Cell(line.load()), Cell(e.constant(0))
        is_number = Cell(e.constant(True, "bool"))

        def offer(first: Value, extrema: Value, nans: Value) -> None:
            extremum = across_lanes(self._better, extrema)
            start.set((self._beats(extremum, best.get()) | nans.any()).select(first, start.get()))
            best.set(self._better(extremum, best.get()))
            is_number.set(~nans.any())

        whole = length & -block
        with e.loop(0, whole, block, only_while=is_number) as first:
            xs = [(line + first + offset).load(lanes) for offset in range(0, block, lanes)]
            nans = functools.reduce(Value.__or__, map(_either_is_nan, xs[::2], xs[1::2]))
            while len(xs) > 1:
                xs = list(map(self._better, xs[::2], xs[1::2]))
            offer(first, xs[0], nans)
        with e.when(is_number.get() & (whole < length)):
            final = (line + last).load(lanes)
            extrema, nan_lanes = Cell(final), Cell(mask_bits(final.differs(final)))
            with e.loop(whole, last, lanes) as i:
                x = (line + i).load(lanes)
                extrema.set(self._better(x, extrema.get()))
                nan_lanes.set(nan_lanes.get() | mask_bits(x.differs(x)))
            offer(whole, extrema.get(), nan_lanes.get().differs(0))

        place = Cell(length)
        with e.loop(start.get(), (start.get() + block).minimum(length), lanes) as i:
            first = i.minimum(last)
            x = (line + first).load(lanes)
            hits = mask_bits(is_number.get().select(x.equals(best.get()), x.differs(x)))
            missed = length & -hits.equals(0).cast("int64")
            place.set(place.get().minimum(first + count_bits("cttz", hits) + missed))
        return place.get()


def _either_is_nan(a: Value, b: Value) -> Value:
    if not a.is_float:
        return a.emitter.constant(False, "bool", a.lanes)
    return a.emitter.value("bool", a.lanes, f"fcmp uno {a}, {b.name}")


@functools.cache
def _true_lanes_table() -> str:
    """For each mask, the numbers of its true lanes, a byte each."""
    masks = range(1 << _MASK_LANES)
    rows = (bytes(lane for lane in range(_MASK_LANES) if mask >> lane & 1) for mask in masks)
    text = "".join(f"\\{byte:02x}" for row in rows for byte in row.ljust(_MASK_LANES, b"\0"))
    return f'@true_lanes = private constant [{len(masks) * _MASK_LANES} x i8] c"{text}"'


@dataclass(eq=False, kw_only=True)
class NonzeroStep(BatchStep):
    """It writes a whole vector of positions while there is room, and moves on by the true ones."""

    def emit_item(self, e: KernelEmitter, vectors: Vectors, *starts: Any) -> None:
        (mask, out), (result,) = starts, self.results
        assert result is not None
        *outer, length = map(e.argument, self.operands[0].sizes)
        count, done = e.argument(result.sizes[-1]), Cell(e.constant(0))
        e.declare(_true_lanes_table())
        table, unfinished = Pointer(e, "uint8", "@true_lanes"), Cell(count > 0)
        line = Cell(e.word(mask))

        def write(positions: Sequence[Value], found: Value) -> None:
            for axis, position in enumerate(positions):
                (out + axis * count + done.get()).store(position.splat(positions[-1].lanes))
            done.set(done.get() + found)

        with ExitStack() as loops:
            row = [loops.enter_context(e.loop(0, n, only_while=unfinished)) for n in outer]
            flags, reached = e.pointer(line.get(), "bool"), Cell(e.constant(0))
            has_room = Cell(done.get() + _MASK_LANES <= count)
            with e.loop(0, length & -_MASK_LANES, _MASK_LANES, only_while=has_room) as i:
                true = mask_bits((flags + i).load(_MASK_LANES))
                lanes = (table + true * _MASK_LANES).load(_MASK_LANES).cast("int64")
                write([*row, lanes + i], true.intrinsic("ctpop"))
                has_room.set(done.get() + _MASK_LANES <= count)
                reached.set(i + _MASK_LANES)
            unfinished.set(done.get() < count)
            with e.loop(reached.get(), length, only_while=unfinished) as i:
                write([*row, i], (flags + i).load().cast("int64"))
                unfinished.set(done.get() < count)
            line.set(line.get() + length)


@dataclass(eq=False, kw_only=True)
class BisectionStep(RoutineStep):
    """Its rows are the values. Every search takes the same steps, so none has a branch."""

    side: str
    ordered: View
    values: View
    out: View

    def _lies_before(self, element: Value, value: Value) -> Value:
        def precedes(a: Value, b: Value) -> Value:
            return (a < b) | (b.differs(b) & a.equals(a)) if a.is_float else a < b

        return precedes(element, value) if self.side == "left" else ~precedes(value, element)

    def kernel(self, vectors: Vectors, split: bool) -> Kernel:
        e = KernelEmitter()
        ordered, values, out = map(e.start_of, (self.ordered, self.values, self.out))
        dtype = np.result_type(ordered.dtype, values.dtype).name
        *batch, length = map(e.argument, self.ordered.sizes)
        per_line = e.argument(sz.product(self.values.sizes[len(batch) :]))
        end = e.end * e.argument(1 if split else sz.product(self.values.sizes))
        for i, width in each_vector(end - e.begin, _SEARCHES):
            value = (values + e.begin + i).load(width).cast(dtype)
            start = e.constant(0, "int64", width)
            if batch:
                start = (e.constants(range(width), "int64") + (e.begin + i)) // per_line * length
            place, left = Cell(start), Cell(length)
            goes_on = Cell(length > 0)
            with e.loop(0, 64, only_while=goes_on):
                half = (left.get() + 1) >> 1
                base = ordered + (half - 1)
                probes = e.vector([(base + place.get().lane(n)).load() for n in range(width)])
                beyond = self._lies_before(probes.cast(dtype), value)
                place.set(place.get() + (-beyond.cast("int64") & half))
                goes_on.set(left.get() > 1)
                left.set(left.get() - half)
            (out + e.begin + i).store(place.get() - start)
        return e.finish()


def add_extremum(
    builder: StepBuilder, op: ArgExtremumOfLines, operands: Sequence[View], results: Sequence[Any]
) -> None:
    *batch, length = operands[0].sizes
    label = f"arg{op.which[:3]}"
    builder.add(
        ExtremumStep.of(batch, operands, results, 2 * length + 30, label=label, which=op.which)
    )


def add_nonzero(
    builder: StepBuilder, op: CountedNonzero, operands: Sequence[View], results: Sequence[Any]
) -> None:
    work = 8 * sz.product(operands[0].sizes)
    builder.add(NonzeroStep.of((), operands, results, work, whole=True, label="nonzero"))


def add_bisection(
    builder: StepBuilder, op: BisectLines, operands: Sequence[View], results: Sequence[Any]
) -> None:
    (ordered, values), (out,) = operands, results
    count = sz.product(values.sizes)
    by_rows = [out, values] if values.is_whole and values.buffer is not ordered.buffer else [out]
    splits: dict[Size, Split] = {UNSPLIT: Split({})} if is_small(_BISECTION_COST * count) else {}
    splits.setdefault(count, Split({view.buffer: 1 for view in by_rows}, grain=_SEARCHES))
    step = BisectionStep(
        reads=list(dict.fromkeys([ordered.buffer, values.buffer])),
        writes=[out.buffer],
        splits=splits,
        work=_BISECTION_COST * count,
        label="searchsorted",
        side=op.side,
        ordered=ordered,
        values=values,
        out=out,
    )
    builder.add(step)
