"""The two routines of Fourier transforms: one makes a plan, and one transforms lines by it.

Each is compiled once for a dtype, and serves every length. Lines that are many, and fit the cache,
are transformed with one in each lane. Any other is taken as a matrix, whose columns and then rows
fill the lanes (the four-step method). No value of one line ever meets one of another.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import NamedTuple

from kroton.core.sizes import Size
from kroton.targets.cpu.emitter import Emitter, Pointer, Value
from kroton.targets.cpu.fourier.blocks import Blocks, cases, procedure
from kroton.targets.cpu.fourier.butterflies import Pair
from kroton.targets.cpu.fourier.plans import (
    LONGEST_IN_A_BLOCK,
    Plan,
    Planner,
    complex_length,
    most_rows,
)
from kroton.targets.cpu.machine import Vectors

MOST_LANES = 16
MANY_LINES = 2 * MOST_LANES
_SHORTEST_MATRIX = 2 * MOST_LANES  # Loops along such a line can take whole vectors only.
_FILLS_A_MATRIX = MOST_LANES**2  # A shorter line leaves lanes idle, as a ragged one does.
_FEWEST_NEIGHBOURS = 4


class Operands(NamedTuple):
    """The source and the target are dense, as (slabs, points, `neighbours`).

    Lines are numbered through the slabs and their neighbours. A real transform's `length` is that
    of its real side.
    """

    plan: Pointer
    source: Pointer
    target: Pointer
    scratch: Pointer
    length: Value
    is_real: Value
    inverse: Value
    neighbours: Value
    lines: Value  # In all, and not in this call, so that the method does not depend on the tiles.
    first: Value
    stop: Value


def scratch_elements(length: Size) -> Size:
    """In real numbers: two blocks, two padded lines and three plain ones."""
    return 4 * MOST_LANES * (most_rows(length) + MOST_LANES) + 18 * (length + 2 * MOST_LANES)


def _unpacked(z: Pair, mirrored: Pair, weight: Pair) -> Pair:
    """A frequency of a real line, from two of the transform of its points in pairs."""
    return mirrored.conjugate + (z - mirrored.conjugate) * weight


def _packed(z: Pair, mirrored: Pair, weight: Pair) -> Pair:
    half = _unpacked(z, mirrored, weight.conjugate)
    return half + half


def _packed_first(z: Pair, last: Pair) -> Pair:
    """The imaginary parts of the first frequency and of the last are ignored."""
    return Pair(z.real + last.real, z.real - last.real)


class _Transformer(Blocks):
    def _two_blocks(self, scratch: Pointer, rows: Value) -> tuple[Pointer, Pointer]:
        first = scratch.to(self.dtype)
        return first, first + (rows + self.lanes) * (2 * self.lanes)

    def _after(self, line: Pointer, count: Value) -> Pointer:
        return line + ((count + self.lanes) & -self.lanes)

    def _vectors(self, count: Value) -> Iterator[Value]:
        """Where each vector along a line starts. The last may overlap the one before it."""
        with count.emitter.loop(0, count, self.lanes) as first:
            yield first.minimum(count - self.lanes)

    def _load(self, place: Pointer) -> Pair:
        return Pair.of(place.load(self.lanes))

    def _load_back_from(self, place: Pointer) -> Pair:
        backwards = range(self.lanes)[::-1]
        return Pair.of((place + (1 - self.lanes)).load(self.lanes).shuffle(backwards))

    @procedure
    def _as_matrix(
        self, start: Pointer, source: Pointer, target: Pointer, scratch: Pointer, inverse: Value
    ) -> None:
        """The target may be the source."""
        e, plan = start.emitter, Plan(start)
        rows, columns = plan["rows"], plan["columns"]
        block, spare = self._two_blocks(self._after(scratch, rows * columns), columns)
        with e.loop(0, columns, self.lanes) as first:
            width = (columns - first).minimum(self.lanes)
            self.read_points(block, source + first, columns, rows, width)
            self.transform(block, spare, rows, plan.table("row_roots"), inverse)
            points = self.points(block, inverse)
            twiddles = self.points(plan.table("twiddles").to(self.dtype) + first * rows * 2)
            with e.loop(1, rows) as row:
                points[row] *= twiddles[row]
            self.write_lines(block, (scratch + first * rows).to(self.dtype), 2 * rows, width)
        with e.loop(0, rows, self.lanes) as first:
            width = (rows - first).minimum(self.lanes)
            self.read_points(block, scratch + first, rows, columns, width)
            self.transform(block, spare, columns, plan.table("column_roots"), inverse)
            self.write_points(block, target + first, rows, columns, width)

    @procedure
    def _complex_line(
        self,
        start: Pointer,
        source: Pointer,
        target: Pointer,
        scratch: Pointer,
        count: Value,
        inverse: Value,
    ) -> None:
        e, plan = start.emitter, Plan(start)
        padded, swaps = plan["padded"], inverse.differs(0)
        with e.when(padded.equals(0)):
            self._as_matrix(start, source, target, scratch, inverse)
        with e.when(padded.differs(0)):
            line, rest = scratch, self._after(scratch, padded)
            chirp, response, inner = map(plan.table, ("chirp", "filter", "inner"))
            (line + count).clear(padded - count)
            for i in self._vectors(count):
                z = self._load(source + i).swapped_if(swaps) * self._load(chirp + i)
                (line + i).store(z.joined)
            self._as_matrix(inner, line, line, rest, 0)
            with e.loop(0, padded, self.lanes) as i:
                (line + i).store((self._load(line + i) * self._load(response + i)).joined)
            self._as_matrix(inner, line, line, rest, 1)
            for i in self._vectors(count):
                z = self._load(line + i) * self._load(chirp + i)
                (target + i).store(z.swapped_if(swaps).joined)

    def _line(self, o: Operands, source: Pointer, target: Pointer, scratch: Pointer) -> None:
        """Transform one line that is contiguous."""
        e, length, count = source.emitter, o.length, complex_length(o.length, o.is_real)
        line, rest, half = scratch, self._after(scratch, count), (length >> 1) + 1
        inverse, is_paired = o.inverse.differs(0), count < length
        forward, backward = o.is_real & ~inverse, o.is_real & inverse
        weights = Plan(o.plan).table("weights")
        with e.when(forward & ~is_paired):
            for i in self._vectors(count):
                reals = (source.to(self.dtype) + i).load(self.lanes)
                (line + i).store(reals.paired(e.constant(0, self.dtype, self.lanes)))
        with e.when(backward & is_paired):
            for i in self._vectors(count):
                pair = self._load(source + i), self._load_back_from(source + (count - i))
                (line + i).store(_packed(*pair, self._load(weights + i)).joined)
            line.store(_packed_first(self.root(source), self.root(source + count)).joined)
        with e.when(backward & ~is_paired):
            line.copy_from(source, half)
            (line.to(self.dtype) + 1).store(e.constant(0, self.dtype))
            for i in self._vectors(half - 1):
                z = self._load_back_from(source + (half - 1 - i)).conjugate
                (line + (half + i)).store(z.joined)
        reads_line, writes_line = (side | (o.is_real & ~is_paired) for side in (backward, forward))
        ends = line.where(reads_line, source), line.where(writes_line, target)
        self._complex_line(o.plan, *ends, rest, count, o.inverse)
        with e.when(forward & is_paired):
            (line + count).store(line.load())
            for i in self._vectors(half):
                pair = self._load(line + i), self._load_back_from(line + (count - i))
                (target + i).store(_unpacked(*pair, self._load(weights + i)).joined)
        with e.when(forward & ~is_paired):
            target.copy_from(line, half)
        with e.when(backward & ~is_paired):
            for i in self._vectors(count):
                (target.to(self.dtype) + i).store(self._load(line + i).real)

    def _sides(self, o: Operands) -> list[tuple[Value, Value]]:
        """For the source and the target: the points of a line, and the real numbers in each."""
        inverse, half = o.inverse.differs(0), (o.length >> 1) + 1
        return [
            ((o.is_real & ~has_reals).select(half, o.length), (o.is_real & has_reals).select(1, 2))
            for has_reals in (~inverse, inverse)
        ]

    @procedure
    def _copy_strided(
        self,
        target: Pointer,
        step: Value,
        source: Pointer,
        stride: Value,
        count: Value,
        parts: Value,
    ) -> None:
        e = target.emitter
        with e.loop(0, count) as i, e.loop(0, parts) as part:
            (target + (i * step * parts + part)).store(
                (source + (i * stride * parts + part)).load()
            )

    def _one_by_one(self, o: Operands) -> None:
        e, (given, wanted) = o.plan.emitter, self._sides(o)
        is_strided = o.neighbours > 1
        room = is_strided.select(o.length, 0)
        staged = o.scratch.to(self.dtype), self._after(o.scratch, room).to(self.dtype)
        rest = self._after(staged[1].to(self.complex), room)
        with e.loop(o.first, o.stop) as number:
            slab = number // o.neighbours
            source, target = (
                start + (number + slab * (count - 1) * o.neighbours) * parts
                for start, (count, parts) in ((o.source, given), (o.target, wanted))
            )
            with e.when(is_strided):
                self._copy_strided(staged[0], 1, source, o.neighbours, *given)
            ends = staged[0].where(is_strided, source), staged[1].where(is_strided, target)
            self._line(o, ends[0].to(self.complex), ends[1].to(self.complex), rest)
            with e.when(is_strided):
                self._copy_strided(target, o.neighbours, staged[1], 1, *wanted)

    def _in_block(self, o: Operands, block: Pointer, spare: Pointer) -> Pointer:
        """Transform the lines of `block`, and give the block that then holds them."""
        e, length, count = block.emitter, o.length, complex_length(o.length, o.is_real)
        inverse, is_paired, half = o.inverse.differs(0), count < length, (length >> 1) + 1
        forward, backward = o.is_real & ~inverse, o.is_real & inverse
        weights, zero = Plan(o.plan).table("weights"), e.constant(0, self.dtype, self.lanes)
        points, others = self.points(block), self.points(spare)
        with e.when(forward & ~is_paired), e.loop(0, count) as i:
            others[i] = Pair((block + i * self.lanes).load(self.lanes), zero)
        with e.when(backward & is_paired):
            others[0] = _packed_first(points[0], points[count])
            with e.loop(1, count) as i:
                others[i] = _packed(points[i], points[count - i], self.root(weights + i))
        with e.when(backward & ~is_paired):
            others[0] = Pair(points[0].real, zero)
            with e.loop(1, half) as i:
                others[i], others[count - i] = points[i], points[i].conjugate
        has_moved = backward | (forward & ~is_paired)
        block, spare = spare.where(has_moved, block), block.where(has_moved, spare)
        self.transform(block, spare, count, Plan(o.plan).table("roots"), o.inverse)
        points, others = self.points(block), self.points(spare)
        with e.when(forward & is_paired):
            points[count] = points[0]
            with e.loop(0, half) as i:
                others[i] = _unpacked(points[i], points[count - i], self.root(weights + i))
        with e.when(backward & ~is_paired), e.loop(0, count) as i:
            (spare + i * self.lanes).store(points[i].real)
        return spare.where((forward & is_paired) | (backward & ~is_paired), block)

    def _move(
        self, o: Operands, block: Pointer, slab: Value, first: Value, width: Value, *, inwards: bool
    ) -> None:
        e, apart, (count, parts) = block.emitter, o.neighbours, self._sides(o)[not inwards]
        start = o.source if inwards else o.target
        lines, reals, points = (
            (self.read_lines, self.read_reals, self.read_points)
            if inwards
            else (self.write_lines, self.write_reals, self.write_points)
        )
        with e.when(apart.equals(1)):
            lines(block, start + first * count * parts, count * parts, width)
        start += (slab * count * apart + first) * parts
        with e.when((apart > 1) & parts.equals(1)):
            reals(block, start, apart, count, width)
        with e.when((apart > 1) & parts.equals(2)):
            points(block, start.to(self.complex), apart, count, width)

    def _in_lanes(self, o: Operands) -> None:
        """Lines with no neighbours count as one slab."""
        e = o.plan.emitter
        block, spare = self._two_blocks(o.scratch, complex_length(o.length, o.is_real) + 1)
        size = o.neighbours.equals(1).select(o.stop, o.neighbours)
        with e.loop(o.first // size, (o.stop - 1) // size + 1) as slab:
            stop = (o.stop - slab * size).minimum(size)
            with e.loop((o.first - slab * size).maximum(0), stop, self.lanes) as first:
                width = (stop - first).minimum(self.lanes)
                self._move(o, block, slab, first, width, inwards=True)
                self._move(o, self._in_block(o, block, spare), slab, first, width, inwards=False)

    def _takes_lanes(self, o: Operands) -> Value:
        count = complex_length(o.length, o.is_real)
        fits = Plan(o.plan)["padded"].equals(0) & (count <= LONGEST_IN_A_BLOCK)
        is_short, is_ragged = count < _FILLS_A_MATRIX, (count % (2 * _FILLS_A_MATRIX)).differs(0)
        alone = is_short.select(2 * o.lines >= self.lanes, is_ragged & (o.lines >= MANY_LINES))
        side_by_side = is_short | (o.neighbours >= _FEWEST_NEIGHBOURS)
        pays = o.neighbours.equals(1).select(alone, side_by_side)
        return (fits & pays) | (count <= _SHORTEST_MATRIX)

    def emit(self, o: Operands) -> None:
        with o.plan.emitter.when(o.first < o.stop):
            for in_lanes in cases(self._takes_lanes(o)):
                (self._in_lanes if in_lanes else self._one_by_one)(o)


@functools.cache
def transform_text(dtype: str, vectors: Vectors) -> str:
    """It takes `Operands`."""
    e, transformer = Emitter(len(Operands._fields)), _Transformer(dtype, vectors)
    o = e.named(
        Operands, source=dtype, target=dtype, plan=transformer.complex, scratch=transformer.complex
    )
    transformer.emit(o._replace(is_real=o.is_real.differs(0)))
    return e.text()


@functools.cache
def plan_text(dtype: str, vectors: Vectors) -> str:
    """It takes the plan, scratch, the length, whether that is real, and the other routine."""
    e, planner = Emitter(5), Planner(dtype, vectors)
    start, scratch, length, is_real, routine = e.parameters

    def transform(plan: Pointer, count: Value, line: Pointer) -> None:
        e.run_address(routine, [plan, line, line, scratch, count, 0, 0, 1, 1, 0, 1])

    planner.make(e.pointer(start, planner.complex), length, is_real.differs(0), transform)
    return e.text()
