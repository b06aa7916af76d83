"""Emit the kernel of a loop nest."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from kroton.core.kernel.combiners import Combiner, identity
from kroton.core.kernel.expr import Access, Expr, Index
from kroton.core.kernel.nest import Nest, Store
from kroton.core.traversal import postorder
from kroton.targets.cpu.emitter import Cell, Pointer, Value, transposed
from kroton.targets.cpu.interiors import Interior, interior_of
from kroton.targets.cpu.interleaving import Interleaved, interleaved_groups
from kroton.targets.cpu.kernel import FAILURE_NUMBER, KernelEmitter
from kroton.targets.cpu.loops import (
    InductionVariable,
    Schedule,
    choose_schedule,
    is_contiguous,
    picked_rows,
)
from kroton.targets.cpu.machine import Vectors
from kroton.targets.cpu.scalars import SCALARS

_ROWS_AHEAD = 8
_LISTED_ROWS = 2048  # Tested at a time, by a nest that skips most of its rows.
_PREFETCHED_BYTES = 512
_LINE_BYTES = 64
_MOST_PICKED = 7
_LONGEST_UNROLLED = 16
_RUN = 8  # Terms that a lane adds up before it widens them, and the rows of a band.


class Lanes(NamedTuple):
    """The consecutive points of the lane axis that one step handles."""

    width: int = 1
    active: Value | None = None


class NestEmitter:
    def __init__(self, e: KernelEmitter, nest: Nest, schedule: Schedule, unrolled: int = 0) -> None:
        """Short loops are unrolled, from the inside, until there are `unrolled` expressions."""
        self.e, self.nest = e, nest
        self.loops, self.register_lanes, self.step_lanes = schedule[:3]
        self.in_memory, self.cross, self.in_bands = schedule[3:]
        kept = sum(not nest.is_reduced(loop.axes[0]) for loop in self.loops)
        self.totals_level = None if self.in_memory else kept
        self.ranges: dict[InductionVariable, tuple[Value, Value]] = {}  # Of a square or a band.
        self.band: tuple[Value, Value] | None = None  # Its first row, and the step to the next.
        self.squares: dict[Access, Pointer] = {}  # The current rows of the transposed accesses.
        self.lane_bit = 0 if nest.lane_axis is None else 1 << nest.lane_axis
        self.lanes = Lanes()
        self.positions: dict[int, Value] = {}
        self.values: dict[Expr, Value] = {}
        self.totals: dict[tuple[int, int], Cell] = {}  # By store and by lanes.
        self.runs: dict[int, Cell] = {}  # By store: the sums of terms that are not yet widened.

        self.unrolled: set[InductionVariable] = set()
        copies = len(nest.expressions)
        for loop in reversed(self.loops):
            if not loop.mask & self.lane_bit:
                if not isinstance(loop.size, int) or loop.per_row is not None or self.cross:
                    break
                copies *= loop.size
                self.unrolled.update(
                    [loop] * (copies <= unrolled and loop.size <= _LONGEST_UNROLLED)
                )

        # An expression is computed in the outermost loop that has all its axes.
        bound = [0]
        for loop in self.loops:
            bound.append(bound[-1] | loop.mask)
        self.levels: list[list[Expr]] = [[] for _ in bound]
        for expr in nest.expressions:
            inside = (level for level, axes in enumerate(bound) if not expr.axes & ~axes)
            self.levels[next(inside, -1)].append(expr)

        # Rows picked by an index are fetched ahead of time, from the level where it is known.
        self.ahead: dict[InductionVariable, tuple[Value, Value]] = {}
        self.gathered: dict[int, list[Access]] = {}
        for access in picked_rows(nest):
            (index,) = access.address.computed
            level = next(level for level, found in enumerate(self.levels) if index in found)
            if not (bound[level] & self.lane_bit or self.cross or self.unrolled):
                self.gathered.setdefault(level, []).append(access)

        # The loop whose rows `only_if` picks, if one alone does. The first counts their owners.
        picking = [
            loop for loop in self.loops[1:] if nest.only_if and loop.mask & nest.only_if.axes
        ]
        is_simple = len(picking) == 1 and not (picking[0].mask & self.lane_bit or self.cross)
        self.filtered = picking[0] if is_simple and not self.unrolled else None
        self.listed_ahead: Value | None = None

        is_plain = bool(self.loops and self.loops[-1].mask & self.lane_bit and not self.cross)
        self.interior = interior_of(nest, self.step_lanes) if is_plain else None
        self.implied: Container[Expr] = ()  # The conditions that are known to hold here.

    def emit(self) -> None:
        if self.in_memory or self.in_bands:
            self._start_partials()
        if not self.in_bands:
            self._level(0)
            return
        start, stop = self._range(self.loops[-1])
        # A band has a row from each of a few parts, so each part is read as one long stream.
        apart = (stop - start + (_RUN - 1)) // _RUN
        with self.e.loop(start, start + apart) as first:
            self.ranges[self.loops[-1]] = self.e.constant(0), (stop - first + apart - 1) // apart
            self.band = first, apart
            self._level(0)

    def _level(self, level: int) -> None:
        nest = self.nest
        if level == self.totals_level:
            self._start_totals()
        self._evaluate_all(self.levels[level])
        for access in self.gathered.get(level, ()):
            self._prefetch(access)
        with ExitStack() as scope:
            if nest.only_if in self.levels[level] and nest.only_if and not self.filtered:
                scope.enter_context(self.e.when(self.values[nest.only_if]))
            if level == len(self.loops):
                self._statements()
            else:
                self._descend(level)
        if level == self.totals_level:
            self._finish_totals()

    def _evaluate_all(self, exprs: Sequence[Expr]) -> None:
        """Loads that interleave are made together, when the first of them is wanted."""
        by_mask: dict[tuple[Expr, ...], list[Access]] = defaultdict(list)
        for load in (expr for expr in exprs if expr.op == "load"):
            by_mask[load.args].append(load.payload)
        groups = {
            access.load(*mask): group
            for mask, accesses in by_mask.items()
            for group in self._interleaved(accesses)
            if group.is_worth_loading(self.lanes.width)
            for access in group.phases.values()
        }
        loaded: dict[Expr, Value] = {}
        for expr in exprs:
            if expr in groups and expr not in loaded:
                values = self._load_together(groups[expr], *(self.values[a] for a in expr.args))
                loaded |= {access.load(*expr.args): value for access, value in values.items()}
            self.values[expr] = loaded[expr] if expr in groups else self._evaluate(expr)

    def _descend(self, level: int) -> None:
        """Run the next loop. Ragged vectors enter it through cells, so that they stay vectors."""
        above = (expr for found in self.levels[: level + 1] for expr in found)
        outer = {expr: self.values[expr] for expr in above if self.values[expr].is_ragged}
        cells = {expr: Cell(value) for expr, value in outer.items()}

        def body() -> None:
            self.values.update({expr: cell.get() for expr, cell in cells.items()})
            is_innermost = level + 1 == len(self.loops)
            if self.interior and is_innermost and self.lanes == Lanes(self.step_lanes):
                self._inside_or_at_an_edge(self.interior)
            else:
                self._level(level + 1)

        self._loop(self.loops[level], body)
        self.values.update(outer)

    def _inside_or_at_an_edge(self, interior: Interior) -> None:
        """Positions are affine, so if the first and last lanes are within bounds, all are."""
        e, axis = self.e, self.lane_bit.bit_length() - 1
        inside = e.constant(True, "bool")
        for position, limit in interior.bounds:
            ends = [self._index(position, first_lane=True)]
            if (stride := position.stride(axis)) != 0:
                ends.append(ends[0] + e.size(stride) * (self.step_lanes - 1))
            for end in ends:
                inside &= end.cast("uint64") < self._index(limit).cast("uint64")
        with e.when(inside):
            self.implied = interior.implied
            self._level(len(self.loops))
            self.implied = ()
        with e.when(~inside):
            self._level(len(self.loops))

    def _total_widths(self, store: Store) -> list[int]:
        """The lanes of a store's totals, widest first. Reduced lanes have one for each part."""
        loop, widths = self.loops[-1] if self.loops else None, [self.lanes.width]
        if loop and self.nest.reduced & self.lane_bit:
            widths = [self.step_lanes, self.register_lanes]
            if loop.per_row is None and isinstance(loop.size, int):
                whole, rest = divmod(loop.size, self.step_lanes)
                main = self.register_lanes if store.in_runs and whole > 1 else self.step_lanes
                widths = [main * bool(whole), rest]
            elif store.in_runs:
                widths = [self.register_lanes]
        return sorted(set(widths) - {0}, reverse=True)

    def _prefetch(self, access: Access) -> None:
        """A row that this thread will skip is left alone, since another is about to write it."""
        e, condition, (index,) = self.e, self.nest.only_if, access.address.computed
        moving = [loop for loop in self.loops if loop.mask & index.axes]
        counter, stop = self.ahead[moving[0]]
        later = (counter + (_ROWS_AHEAD if len(moving) == 1 else 2)).minimum(stop - 1)
        if moving == [self.filtered] and self.listed_ahead is not None:
            later, condition = self.listed_ahead, None
        positions, values = self.positions, self.values
        self.positions = dict.fromkeys(range(len(self.nest.sizes)), e.constant(0)) | {
            axis: positions[axis] for loop in moving for axis in loop.axes
        }
        with self._at(moving[0], later, Lanes()):
            self.values = {index: self._load(index.payload)}
            row = self._first_lane(access)
            parts = postorder([condition], lambda expr: expr.children) if condition else []
            if [expr for expr in parts if expr.op == "load"] == [index]:
                self.positions[0] = positions[0]
                for expr in parts:
                    self.values[expr] = self._evaluate(expr)
                row = row.where(self.values[parts[-1]], e.pointer(e.fault, row.dtype))
        self.positions, self.values = positions, values
        self._prefetch_row(row, access)

    def _prefetch_row(self, row: Pointer, access: Access) -> None:
        length = self.nest.sizes[self.lane_bit.bit_length() - 1]
        wanted = self.e.size(length * access.buffer.itemsize).minimum(_PREFETCHED_BYTES)
        with self.e.loop(0, wanted, _LINE_BYTES) as offset:
            (row.to("uint8") + offset).prefetch()

    def _range(self, loop: InductionVariable) -> tuple[Value, Value]:
        e = self.e
        if loop.per_row is None:
            return e.constant(0), e.size(loop.size)
        return e.begin * e.size(loop.per_row), e.end * e.size(loop.per_row)

    def _loop(self, loop: InductionVariable, body: Callable[[], None]) -> None:
        e = self.e
        start, stop = self.ranges.get(loop) or self._range(loop)

        def part(first: Value, last: Value, lanes: int, masked: bool = False) -> None:
            with self._counting(loop, first, last, lanes) as counter:
                active = e.first_lanes(last - counter, lanes) if masked else None
                self.ahead[loop] = counter, last
                with self._at(loop, counter, Lanes(lanes, active)):
                    body()

        if loop is self.cross and self.lanes.active is None:
            self._square(loop, body)
        elif loop in self.unrolled:
            assert isinstance(loop.size, int)
            for counter in range(loop.size):
                with self._at(loop, e.constant(counter), Lanes()):
                    body()
        elif loop is self.filtered:
            self._over_listed_rows(loop, start, stop, body)
        elif not loop.mask & self.lane_bit:
            part(start, stop, 1)
        elif self.cross:
            # If it is harmless, the last square along each side overlaps the one before it.
            side, (top, bottom) = self.step_lanes, self._range(self.cross)
            overlaps, length = self.nest.is_idempotent, stop - start
            covered = (length >= side).select(length, 0) if overlaps else length & -side
            with e.loop(top, bottom, side) as place:
                corner = place.minimum(bottom - side).maximum(top) if overlaps else place
                self.ranges[self.cross] = corner, (corner + side).minimum(bottom)
                middle = start + (corner + side <= bottom).select(covered, 0)
                with (
                    e.loop(start, middle, side) as left,
                    self._at(loop, left.minimum(stop - side), Lanes(side)),
                ):
                    body()
                part(middle, stop, side, masked=True)
        elif loop.per_row is None and isinstance(loop.size, int):
            whole, rest = divmod(loop.size, self.step_lanes)
            if whole > 1:
                part(start, e.constant(loop.size - rest), self.step_lanes)
            for first, lanes in ((0, self.step_lanes * (whole == 1)), (loop.size - rest, rest)):
                if lanes:
                    with self._at(loop, e.constant(first), Lanes(lanes)):
                        body()
        else:
            middle = start + ((stop - start) & -self.step_lanes)
            part(start, middle, self.step_lanes)
            part(middle, stop, self.register_lanes, masked=True)

    def _over_listed_rows(
        self, loop: InductionVariable, start: Value, stop: Value, body: Callable[[], None]
    ) -> None:
        """List the rows that pass `only_if` with no branch, and then fetch and run only those."""
        e, nest, listed = self.e, self.nest, self.e.array("int64", _LISTED_ROWS)
        assert nest.only_if is not None
        test = [x for x in postorder([nest.only_if], lambda x: x.children) if x.axes & loop.mask]
        streams = dict.fromkeys(
            load.payload
            for load in nest.loads
            if load.axes == loop.mask | self.lane_bit and not load.payload.address.computed
            if nest.lane_axis is not None and is_contiguous(load.payload.address, nest.lane_axis)
        )
        with e.loop(start, stop, _LISTED_ROWS) as first:
            count = Cell(e.constant(0))
            rows = e.loop(first, (first + _LISTED_ROWS).minimum(stop))
            with rows as row, self._at(loop, row, Lanes()):
                for expr in test:
                    self.values[expr] = self._evaluate(expr)
                (listed + count.get()).store(row)
                count.set(count.get() + self.values[nest.only_if].cast("int64"))
            total = count.get()
            with e.loop(0, total) as number:
                row = (listed + number).load()
                self.ahead[loop] = row, stop
                self.listed_ahead = (listed + (number + _ROWS_AHEAD).minimum(total - 1)).load()
                with self._at(loop, self.listed_ahead, Lanes()):
                    for access in streams:
                        self.positions[self.lane_bit.bit_length() - 1] = e.constant(0)
                        self._prefetch_row(self._first_lane(access), access)
                with self._at(loop, row, Lanes()):
                    body()

    @contextmanager
    def _counting(
        self, loop: InductionVariable, first: Value, last: Value, lanes: int
    ) -> Iterator[Value]:
        """Count through a part of a loop. The innermost goes by runs, if a sum in it may."""
        e, stores = self.e, dict(enumerate(self.nest.stores))
        sums = {number: store.value for number, store in stores.items() if store.in_runs}
        if not sums or self.in_memory or loop is not self.loops[-1]:
            with e.loop(first, last, lanes) as counter:
                yield counter
            return
        across = bool(loop.mask & self.lane_bit)
        width = lanes if across else self.lanes.width
        with e.loop(first, last, _RUN * lanes) as start:
            self.runs = {n: Cell(e.constant(0, x.args[0].dtype, width)) for n, x in sums.items()}
            with e.loop(start, (start + _RUN * lanes).minimum(last), lanes) as counter:
                yield counter
            for number, run in self.runs.items():
                terms = run.get()
                if across:
                    terms = self._folded(stores[number], terms, self.register_lanes)
                total = self.totals[number, terms.lanes]
                total.set(total.get() + terms.cast(sums[number].dtype))
            self.runs = {}

    def _square(self, loop: InductionVariable, body: Callable[[], None]) -> None:
        """Run one square, with the accesses that run across it going through the stack."""
        e, nest, side, corner = self.e, self.nest, self.step_lanes, self.ranges[loop][0]
        loads = [load.payload for load in nest.loads if not load.args]
        loads += [store.access for store in nest.stores if store.accumulate]
        stores = [s.access for s in nest.stores if s.access.buffer.role != "partial"]
        across = [
            a for a in dict.fromkeys(loads + stores) if nest.runs_across(a.address, loop.axes[-1])
        ]
        across = [a for a in across if a.buffer.dtype != "bool" and a.buffer.role != "partial"]
        squares = {access: e.array(access.buffer.dtype, side * side) for access in across}

        def lines(access: Access) -> list[Pointer]:
            with self._at(loop, corner, Lanes()):
                return self._strided_lanes(access, side)

        def rows(access: Access) -> list[Pointer]:
            return [squares[access] + row * side for row in range(side)]

        def transpose(sources: list[Pointer], targets: list[Pointer]) -> None:
            for target, value in zip(
                targets, transposed([p.load(side) for p in sources]), strict=True
            ):
                target.store(value)

        for access in (access for access in across if access in loads):
            transpose(lines(access), rows(access))
        with e.loop(0, side) as row, self._at(loop, corner + row, Lanes()):
            self.squares = {access: square + row * side for access, square in squares.items()}
            body()
            self.squares = {}
        for access in (access for access in across if access in stores):
            transpose(rows(access), lines(access))

    @contextmanager
    def _at(self, loop: InductionVariable, counter: Value, lanes: Lanes) -> Iterator[None]:
        if self.band and loop is self.loops[-1]:
            counter = self.band[0] + counter * self.band[1]
        for axis in reversed(loop.axes):
            if loop.joined or axis == loop.axes[0]:
                self.positions[axis], counter = counter, self.e.constant(0)
            else:
                size = self.e.size(self.nest.sizes[axis])
                outer = (counter.cast("uint64") // size.cast("uint64")).cast("int64")
                self.positions[axis], counter = counter - outer * size, outer
        if loop.mask & self.lane_bit:
            self.lanes = lanes
        yield
        if loop.mask & self.lane_bit:
            self.lanes = Lanes()

    def _index(self, index: Index, *, first_lane: bool = False) -> Value:
        e = self.e
        # Constants are added here, since LLVM keeps a local in registers only if they are.
        fixed, parts, spread = int(isinstance(index.offset, int) and index.offset), [], []
        if not isinstance(index.offset, int):
            parts.append(e.size(index.offset))
        for term, stride in index.terms:
            value = self.positions[term] if isinstance(term, int) else self.values[term]
            if value.lanes > 1:
                spread.append(value * e.size(stride))
            elif not value.name.startswith("%") and isinstance(stride, int):
                fixed += int(value.name) * stride
            elif value.name != "0":
                parts.append(value if stride == 1 else value * e.size(stride))
            if term == self.nest.lane_axis and not first_lane and self.lanes.width > 1:
                spread.append(e.constants(range(self.lanes.width), "int64") * e.size(stride))
        first, *others = [e.constant(fixed)] * bool(fixed or not parts) + parts + spread
        return sum(others, first)

    def _pointer(self, access: Access) -> tuple[Pointer, Lanes]:
        if access in self.squares:
            return self.squares[access], self.lanes
        buffer, address = access
        base, axis = self.e.buffer(buffer), self.nest.lane_axis
        if axis is None or not address.axes & self.lane_bit:
            return base + self._index(address), Lanes()
        contiguous = is_contiguous(address, axis)
        pointer = base + self._index(address, first_lane=contiguous)
        # An index that varies only through its mask is one number for all the lanes.
        return pointer, self.lanes if contiguous or pointer.lanes > 1 else Lanes()

    def _first_lane(self, access: Access) -> Pointer:
        return self.e.buffer(access.buffer) + self._index(access.address, first_lane=True)

    def _strided_lanes(self, access: Access, count: int) -> list[Pointer]:
        first = self._first_lane(access)
        stride = self.e.size(access.address.stride(self.lane_bit.bit_length() - 1))
        return [first + stride * lane for lane in range(count)]

    def _is_worth_picking(self, access: Access) -> bool:
        """Whether a few lanes lie a stride apart. A gather instruction would be slower."""
        width, active = self.lanes
        if not 1 < width <= _MOST_PICKED or active is not None or access in self.squares:
            return False
        address, axis = access.address, self.lane_bit.bit_length() - 1
        is_regular = not any(term.axes & self.lane_bit for term in address.computed)
        return is_regular and address.stride(axis) not in (0, 1)

    def _interleaved(self, accesses: Iterable[Access]) -> list[Interleaved]:
        axis, direct = self.nest.lane_axis, (a for a in accesses if a not in self.squares)
        return [] if axis is None else interleaved_groups(direct, axis)

    def _load_together(self, group: Interleaved, mask: Value | None = None) -> dict[Access, Value]:
        lanes, active = self.lanes
        mask = active if mask is None else self._and(mask, active)
        return group.load(self._first_lane(group.phases[0]), lanes, mask)

    def _load_all(self, accesses: Sequence[Access]) -> dict[Access, Value]:
        loaded: dict[Access, Value] = {}
        for group in self._interleaved(accesses):
            if group.is_worth_loading(self.lanes.width):
                loaded |= self._load_together(group)
        return {a: loaded[a] if a in loaded else self._load(a) for a in accesses}

    def _store_all(self, values: dict[Access, Value]) -> None:
        lanes, active = self.lanes
        for group in self._interleaved(values):
            if group.is_worth_storing(lanes):
                own = {
                    a: values.pop(a).splat(lanes).cast(a.buffer.dtype)
                    for a in group.phases.values()
                }
                group.store(self._first_lane(group.phases[0]), own, active)
        for access, value in values.items():
            self._store(access, value)

    def _load(self, access: Access, mask: Value | None = None) -> Value:
        if mask is None and self._is_worth_picking(access):
            return self.e.vector([p.load() for p in self._strided_lanes(access, self.lanes.width)])
        pointer, (lanes, active) = self._pointer(access)
        if mask is not None and mask.lanes > lanes:  # One place, wanted only by some lanes.
            return pointer.load(1, self._and(mask, self.lanes.active).any())
        return pointer.load(lanes, active if mask is None else self._and(mask, active))

    @staticmethod
    def _and(mask: Value, other: Value | None) -> Value:
        return mask if other is None else mask & other

    def _store(self, access: Access, value: Value) -> None:
        pointer, (lanes, active) = self._pointer(access)
        value = value.splat(lanes) if value.lanes <= lanes else value.lane(0)
        pointer.store(value.cast(access.buffer.dtype), active if lanes > 1 else None)

    def _evaluate(self, expr: Expr) -> Value:
        if expr in self.implied:
            return self.e.constant(True, "bool")
        args = [self.values[arg] for arg in expr.args]
        match expr.op:
            case "load" if args and expr.args[0] in self.implied:
                return self._load(expr.payload)
            case "where" if expr.args[0] in self.implied:
                return args[1]
            case "constant":
                return self.e.constant(expr.number, expr.dtype)
            case "index":
                return self._index(expr.payload)
            case "load":
                return self._load(expr.payload, *args)
            case "cast":
                return args[0].cast(expr.dtype)
            case "carry":
                return self.totals[0, self.lanes.width].get()
            case "multiply_add":
                return args[0].fma(*args[1:])
            case "quotient":
                return (args[0].cast("uint64") // args[1].cast("uint64")).cast("int64")
        lanes = max(arg.lanes for arg in args)
        return SCALARS[expr.op](*(self._spread(arg, lanes) for arg in expr.args))

    def _spread(self, expr: Expr, lanes: int) -> Value:
        if expr.op == "constant":
            return self.e.constant(expr.number, expr.dtype, lanes)
        return self.values[expr].splat(lanes)

    def _combine(self, combiner: Combiner, a: Value, b: Value) -> Value:
        if isinstance(combiner, str):
            return SCALARS[combiner](a, b)
        outer, self.values = self.values, combiner.given(a, b)
        for expr in combiner.steps:
            self.values[expr] = self._evaluate(expr)
        result, self.values = self._spread(combiner.value, max(a.lanes, b.lanes)), outer
        return result

    def _start_partials(self) -> None:
        e, lanes = self.e, self.register_lanes
        with e.when(e.first_tile.differs(0)):
            for (buffer, _), value, combiner, *_ in self.nest.stores:
                if combiner:
                    nothing = e.constant(identity(combiner, value.dtype), value.dtype, lanes)
                    with e.loop(0, e.size(buffer.elements), lanes) as i:
                        (e.buffer(buffer) + i).store(nothing)

    def _start_totals(self) -> None:
        for number, store in enumerate(self.nest.stores):
            if store.combiner is None and store.start is None:
                continue
            dtype = store.value.dtype
            first = store.start.number if store.start else identity(store.combiner or "add", dtype)
            for lanes in self._total_widths(store):
                self.totals[number, lanes] = Cell(self.e.constant(first, dtype, lanes))

    def _statements(self) -> None:
        e, nest, (lanes, active) = self.e, self.nest, self.lanes
        for access in nest.fetched if active is None else ():
            first = self._first_lane(access)
            # L1 can wait for too few lines at once to keep main memory busy.
            level = 2 if access.buffer.is_uncached else 1
            is_written = any(store.access.buffer is access.buffer for store in nest.stores)
            for lane in range(0, lanes, _LINE_BYTES // access.buffer.itemsize):
                (first + lane).prefetch(level, to_write=is_written)
        if nest.trap:
            self._trap(self._spread(nest.trap.condition, lanes), nest.trap.reported)
        across, stored = bool(nest.reduced & self.lane_bit), {}
        earlier = self._load_all(
            [s.access for s in nest.stores if s.accumulate or (s.combiner and self.in_memory)]
        )
        for number, store in enumerate(nest.stores):
            if number in self.runs:
                self._add_to_run(self.runs[number], store.value.args[0])
                continue
            value = self._spread(store.value, lanes)
            if store.combiner and not self.in_memory:
                if across and active is not None:
                    nothing = identity(store.combiner, value.dtype)
                    value = active.select(value, e.constant(nothing, value.dtype, lanes))
                total = self.totals[number, lanes]
                total.set(self._combine(store.combiner, total.get(), value))
                continue
            if combiner := store.combiner or store.accumulate:
                before = earlier[store.access].splat(lanes)
                value = self._combine(combiner, before, value)
            if store.start:
                self.totals[number, lanes].set(value)
            stored[store.access] = value
        self._store_all(stored)

    def _add_to_run(self, run: Cell, term: Expr) -> None:
        """A product is fused with its addition, as in a product of matrices."""
        (lanes, active), earlier = self.lanes, run.get()
        if term.op in ("multiply", "square"):
            a, b = (self._spread(factor, lanes) for factor in (term.args[0], term.args[-1]))
            total = a.fma(b, earlier)
        else:
            total = earlier + self._spread(term, lanes)
        run.set(total if active is None else active.select(total, earlier))

    def _trap(self, condition: Value, reported: Expr) -> None:
        e, condition = self.e, self._and(condition, self.lanes.active)
        fault = e.pointer(e.fault, "int64")
        with e.when(condition.any()), e.when(fault.load().equals(0)):
            values = self._spread(reported, condition.lanes)
            first = values.lane(condition.lanes - 1)
            for lane in reversed(range(condition.lanes - 1)):
                first = condition.lane(lane).select(values.lane(lane), first)
            fault.store(e.argument(FAILURE_NUMBER))
            (fault + 1).store(first)

    def _folded(self, store: Store, total: Value, lanes: int = 1) -> Value:
        """Combine the halves of a vector until it has no more than these lanes."""
        assert store.combiner is not None
        nothing = identity(store.combiner, total.dtype)
        while total.lanes > lanes:
            half = (total.lanes + 1) // 2
            upper = (
                total.shuffle(
                    range(half, 2 * half), self.e.constant(nothing, total.dtype, total.lanes)
                )
                if half > 1
                else total.lane(1)
            )
            total = self._combine(store.combiner, total.shuffle(range(half)), upper)
        return total

    def _finish_totals(self) -> None:
        e, stored = self.e, {}
        reductions = (store.access for store in self.nest.stores if store.combiner)
        partials = self._load_all([at for at in reductions if at.buffer.role == "partial"])
        for number, store in enumerate(self.nest.stores):
            if store.combiner is None:
                continue
            combine, dtype = functools.partial(self._combine, store.combiner), store.value.dtype
            parts = [self.totals[number, lanes].get() for lanes in self._total_widths(store)]
            total = parts[0] if parts else e.constant(identity(store.combiner, dtype), dtype)
            for part in parts[1:]:
                lanes = 1 if total.is_ragged or part.is_ragged else part.lanes
                total = combine(self._folded(store, total, lanes), self._folded(store, part, lanes))
            if self.nest.reduced & self.lane_bit:
                total = self._folded(store, total)
            if store.access in partials:
                both = combine(partials[store.access].splat(total.lanes), total)
                total = both if self.in_bands else e.first_tile.differs(0).select(total, both)
            stored[store.access] = total
        self._store_all(stored)


def emit_nest(
    e: KernelEmitter, nest: Nest, row_axes: int, vectors: Vectors, unrolled: int = 0
) -> None:
    """`row_axes` leading axes make up the rows; with none, the code does the whole nest."""
    NestEmitter(e, nest, choose_schedule(nest, row_axes, vectors), unrolled).emit()
