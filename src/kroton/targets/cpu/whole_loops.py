"""Choose the loops that become one kernel each, and how each uses threads and lanes.

Takes a scheduled plan, in which the executor repeats a loop's stages. Gives one region for each
loop whose body is small, or whose examples are independent.

    repeat n times: run(h = tanh(h + x[t]))     ->     run(for t in range(n): h = tanh(h + x[t]))
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from kroton.compiler.estimate import Estimate, Likely
from kroton.compiler.plan.examples import find_examples, updated_in_place
from kroton.compiler.plan.examples_outermost import with_examples_outermost
from kroton.compiler.plan.fetching import fetch_next_rows
from kroton.compiler.plan.loop_bodies import (
    LoopBodies,
    from_outside,
    likely_steps,
    repeated_steps,
    with_merged_nests,
    with_steps,
)
from kroton.compiler.plan.nests import partitions_for
from kroton.compiler.plan.reasons import Reason
from kroton.compiler.plan.splits import SMALL_WORK, nest_step
from kroton.compiler.plan.steps import (
    UNSPLIT,
    Allocation,
    Examples,
    LoopBody,
    LoopStep,
    NestStep,
    Place,
    Plan,
    Region,
    SizeInMemory,
    Step,
    StripGroup,
    touched_by,
)
from kroton.compiler.plan.strips import CACHED_BYTES
from kroton.core import sizes as sz
from kroton.core.frozen import FrozenGraph
from kroton.core.kernel.expr import Access, Buffer, Index
from kroton.core.kernel.nest import Nest, Store
from kroton.core.scopes import Loop
from kroton.core.sizes import Size
from kroton.targets.cpu.lane_kernel import choose_block
from kroton.targets.cpu.machine import Vectors

_MOST_STEPS = 600  # Of a body. With the next, it bounds the time that compiling a kernel takes.
_MOST_INLINED = 3000  # Expressions.
_WORTH_A_CALL = 4000  # Work beside which the call of a step's own kernel costs nothing.
_SERIAL_WORK = 4 * SMALL_WORK  # A region with less gets one thread.
_WORK_PER_EXCHANGED_BYTE = 12
_CACHED_WORK = 8 << 20  # A region with more has outgrown a core's own cache anyway.
_LARGEST_IN_REGISTERS = 64  # Elements of a buffer that is kept on the stack for that reason.
_MOST_UNIFORM_BYTES = 32 << 10
_FIRST_LEVEL_BYTES = 24 << 10  # Of a tile with no product: it then stays in any L1 cache.
_FEWEST_IN_A_TILE = 256  # Elements of the narrowest buffer, so that each nest has a few vectors.
_FIRST_ROWS = 64  # That a growing stack gets. They then double.


class _Form(NamedTuple):
    """How a loop runs."""

    body: LoopBody
    examples: Examples | None = None
    block: int = 0
    in_place: frozenset[Buffer] = frozenset()  # See `updated_in_place`.


def _copy(source: Buffer, target: Buffer, estimate: Estimate) -> NestStep:
    store = Store(Access(target, Index.of(0)), Access(source, Index.of(0)).load())
    return nest_step(Nest((source.elements,), (store,), lane_axis=0), estimate)


def _steering(body: LoopBody) -> set[Buffer]:
    """The buffers of the sizes that the kernel loads, and of the flags that stop its loops."""
    items = [body, *body.flattened()]
    sizes = {item.view.buffer for item in items if isinstance(item, SizeInMemory)}
    return sizes | {item.stop.buffer for item in items if isinstance(item, LoopBody) and item.stop}


def _grain(count: int, *pitches: int) -> int:
    return 1 if min(pitches) >= 16 or count < 64 else 16


def _fewest_in_a_tile(own: int, repeated: int, *pitches: int) -> int:
    """`repeated` is the work that belongs to no example, if each example were a tile."""
    return max(8 * repeated // max(own, 1), _FEWEST_IN_A_TILE // max(*pitches, 1))


class _Fusion:
    def __init__(
        self, graph: FrozenGraph, plan: Plan, estimate: Estimate, threads: int, vectors: Vectors
    ) -> None:
        self.plan, self.estimate, self.threads, self.vectors = plan, estimate, threads, vectors
        self.bodies = LoopBodies(graph, plan)
        self.shared_out: dict[Loop, _Form | None] = {}

    def run(self) -> None:
        end = -1
        for loop, stages in sorted(self.plan.loops.items(), key=lambda item: item[1].first):
            if stages.first > end and (form := self._form(loop)):
                kept = {*self._stacks(form.body), *_steering(form.body), *form.in_place}
                body, examples = with_merged_nests(form.body, form.examples, kept)
                self._fuse(form._replace(body=body, examples=examples))
                end = stages.last

    def _form(self, loop: Loop) -> _Form | None:
        body = self.bodies.of(loop)
        if body is None or not 0 < len(body.steps) <= _MOST_STEPS:
            return None
        if form := self._by_examples(body):
            return form
        # An inner loop with much work must not lose its threads and lanes.
        inner = (item for item in body.flattened() if isinstance(item, LoopBody))
        large = (x for x in inner if self._is_long(x))
        is_alone = self._is_serial(loop) or self._exchanges_too_much(loop)
        return _Form(body) if is_alone and not any(map(self._by_examples, large)) else None

    def _split_regions(self, loop: Loop) -> list[Region]:
        first, last = self.plan.loops[loop].first, self.plan.loops[loop].last
        stages = self.plan.stages[first : last + 1]
        return [r for stage in stages for r in stage.regions if r.rows != UNSPLIT]

    def _is_serial(self, loop: Loop) -> bool:
        regions = self._split_regions(loop)
        return all(self.estimate.at_most(region.work, _SERIAL_WORK - 1) for region in regions)

    def _exchanges_too_much(self, loop: Loop) -> bool:
        """Whether threads would lose more than they gain by passing data from cache to cache.

        They must where one region cuts a buffer by columns and another by rows, as in a 2-d FFT.
        """
        regions, cuts = self._split_regions(loop), defaultdict(set)
        for region in regions:
            for buffer in touched_by(region.steps):
                cuts[buffer].add(region.rows)
        exchanged = sum(
            buffer.elements * buffer.itemsize
            for region in regions
            for step in region.steps
            for buffer in (() if isinstance(step, NestStep) else step.writes)
            if buffer not in step.splits[region.rows].pitches and len(cuts[buffer]) > 1
        )

        def loses(exchanged: int, *works: int) -> bool:
            saved = sum(works) * (1 - 1 / self.threads)
            return max(works) <= _CACHED_WORK and saved < _WORK_PER_EXCHANGED_BYTE * exchanged

        return exchanged != 0 and self.estimate.choose(loses, exchanged, *(r.work for r in regions))

    def _total_work(self, body: LoopBody) -> Size:
        each = sum(step.work * times for step, times in repeated_steps(body))
        return from_outside(body)(each) * likely_steps(body.loop)

    def _is_long(self, body: LoopBody) -> bool:
        return not self.estimate.at_most(self._total_work(body), _SERIAL_WORK - 1)

    def _is_inner(self, buffer: Buffer, loop: Loop) -> bool:
        """Whether a buffer that the loop writes lasts for one of its steps only."""
        return self.plan.allocations[buffer].place.stage >= self.plan.loops[loop].first

    def _stacks(self, body: LoopBody) -> set[Buffer]:
        written = (buffer for step in body.steps for buffer in step.writes)
        return {b for b in written if b.role != "state" and not self._is_inner(b, body.loop)}

    def _counts(self, body: LoopBody) -> list[Size]:
        """The numbers of examples that the loop may have: its largest carries' first sizes."""
        written = {buffer: None for step in body.steps for buffer in step.writes}
        carries = [self.plan.allocations[b].value for b in written if b.role == "state"]
        shapes = [x.sizes for x in carries if x is not None and x.sizes and x.sizes[0] != 1]

        def largest(likely: Likely) -> list[Size]:
            ordered = sorted(shapes, key=lambda sizes: -likely(sz.product(sizes)))
            return [n for n in dict.fromkeys(sizes[0] for sizes in ordered) if likely(n) > 1][:2]

        return self.estimate.decide(largest)

    def _by_examples(self, body: LoopBody) -> _Form | None:
        if body.loop not in self.shared_out:
            self.shared_out[body.loop] = next(self._forms_by_examples(body), None)
        return self.shared_out[body.loop]

    def _forms_by_examples(self, body: LoopBody) -> Iterator[_Form]:
        estimate, stacks = self.estimate, self._stacks(body)
        steering, written = _steering(body), (b for step in body.steps for b in step.writes)
        movable = {
            b for b in written if self._is_inner(b, body.loop) and b not in self.plan.partials
        }
        movable -= steering
        for count in self._counts(body):
            arranged = with_steps(body, with_examples_outermost(body.steps, count, movable))
            in_place = updated_in_place(arranged.steps, count)
            examples, forms = find_examples(arranged.steps, count, {*stacks, *in_place}, steering)
            if not all(step in forms for step in in_place.values()):
                in_place = {}  # Every tile would update the whole of such a carry.
                examples, forms = find_examples(arranged.steps, count, stacks, steering)
            form = _Form(with_steps(arranged, forms), examples, in_place=frozenset(in_place))
            uniform = [step for step in form.body.steps if step not in examples.rows]
            private = {buffer for step in uniform for buffer in step.writes} - stacks
            room = sum(buffer.elements * buffer.itemsize for buffer in private)
            if not isinstance(room, int) or room > _MOST_UNIFORM_BYTES:
                continue
            own, repeated = (sum(step.work for step in part) for part in (forms, uniform))
            if not examples.pitches or estimate.choose(self._repeats_too_much, own, repeated):
                continue
            given = form.body.steps, examples, self.threads, self.vectors
            if not in_place and (block := estimate.decide(functools.partial(choose_block, *given))):
                yield form._replace(block=block)
            elif not self._is_serial(body.loop):
                if not estimate.at_most(count, self.threads - 1):
                    yield form
            elif (
                self.threads > 1
                and not estimate.at_most(own, _WORTH_A_CALL - 1)
                and self._is_long(body)
            ):
                yield form

    def _repeats_too_much(self, own: int, repeated: int) -> bool:
        """Every tile does again the work that belongs to no example."""
        return repeated > max(own // (2 * self.threads), 64)

    def _inlined(self, form: _Form, region: Region) -> set[Step]:
        """The nests that the kernel holds itself, lightest first. It calls the other steps."""
        nests = [step for step in form.body.steps if isinstance(step, NestStep)]
        if form.block:
            return set(nests)
        divided = form.examples.rows if form.examples else ()

        def lightest(likely: Likely) -> set[Step]:
            share = likely(region.tile) / max(likely(region.rows), 1)
            work = {s: likely(s.work) * (share if s in divided else 1) for s in nests}
            inlined, room = set[Step](), _MOST_INLINED
            for step in sorted(nests, key=work.__getitem__):
                room -= len(step.nest.expressions)
                if room >= 0 and work[step] < _WORTH_A_CALL:
                    inlined.add(step)
            return inlined

        return self.estimate.decide(lightest)

    def _tile(self, region: Region, form: _Form, examples: Examples) -> None:
        count, pitches = examples.count, examples.pitches
        called = {s: rows for s, rows in examples.rows.items() if not isinstance(s, NestStep)}
        region.rows = count
        region.grain = form.block or self.estimate.choose(_grain, count, *pitches.values())
        grains = sz.maximum(sz.ceiling(count, region.grain), 1)
        region.partitions = sz.minimum(partitions_for(region.work, self.threads), grains)
        row_bytes = sz.maximum(sum(pitch * b.itemsize for b, pitch in pitches.items()), 1)
        tile = (CACHED_BYTES if called else _FIRST_LEVEL_BYTES) // row_bytes
        uniform = sum(step.work for step in form.body.steps if step not in examples.rows)
        own = sum(step.work for step in examples.rows)
        fewest = self.estimate.choose(_fewest_in_a_tile, own, uniform * count, *pitches.values())
        tile = sz.maximum(tile, fewest)
        for step, rows in called.items():
            tile = sz.maximum(tile, sz.ceiling(step.splits[rows * count].least_tile, rows))
        if form.block:  # Small tiles let threads even out examples that take longer than others.
            tile = sz.ceiling(count, 16 * self.threads)
        region.tile = (
            sz.maximum(sz.minimum(sz.ceiling(tile, region.grain), grains), 1) * region.grain
        )

    def _fuse(self, form: _Form) -> None:
        plan, (body, examples, block, in_place) = self.plan, form
        loop, steps = body.loop, body.steps
        stages = plan.loops[loop]
        place = Place(stages.last, loop.predicate, loop)
        written = dict.fromkeys(buffer for step in steps for buffer in step.writes)
        inner = [buffer for buffer in written if self._is_inner(buffer, loop)]
        stacks, pitches = self._stacks(body) | in_place, examples.pitches if examples else {}

        def is_private(buffer: Buffer) -> bool:
            if examples:
                return buffer not in pitches and buffer not in stacks
            is_small = isinstance(buffer.elements, int) and buffer.elements <= _LARGEST_IN_REGISTERS
            return is_small and buffer not in stacks and buffer.role != "partial"

        private = list(filter(is_private, written))
        sources = {buffer: buffer for buffer in private if buffer not in inner}
        if not block:
            fetch_next_rows(body, self.estimate)
        region, regions = Region([], UNSPLIT, work=self._total_work(body)), []
        if examples:
            self._tile(region, form, examples)
            region.local = {buffer: pitches[buffer] for buffer in inner if buffer in pitches}
            # One tile may leave its last value of a uniform carry before another takes the first.
            sources = {buffer: Buffer(buffer.dtype, buffer.elements) for buffer in sources}
            copies: list[Step] = [_copy(*pair, self.estimate) for pair in sources.items()]
            for copy, (carry, snapshot) in zip(copies, sources.items(), strict=True):
                copy.place, value = place, plan.allocations[carry].value
                plan.allocations[snapshot] = Allocation(place, Reason.SNAPSHOT, value)
            regions += [Region(copies, UNSPLIT, groups=[StripGroup(copies, 1)])] * bool(copies)

        until = loop.count
        if stages.growing:
            until = sz.minimum(loop.done.size + self._rows_ahead(loop), loop.count)
            at_the_end = sz.Substitution(lambda s: until - 1 if s is loop.done else s.size)
            stages.growing = {buffer: at_the_end(n) for buffer, n in stages.growing.items()}
        reached = sz.new_symbol() if body.stop else None
        loaded = [item.view.buffer for item in body.flattened() if isinstance(item, SizeInMemory)]
        reads = [*(buffer for step in steps for buffer in step.reads), *loaded, *sources.values()]
        fused = LoopStep(
            reads=list(dict.fromkeys(reads)),
            writes=list(written),
            splits={},
            work=region.work,
            place=place,
            nodes=tuple(node for step in reversed(steps) for node in step.nodes),
            body=body,
            until=until,
            reached=reached,
            inlined=self._inlined(form, region),
            private=private,
            sources=sources,
            inner=set(inner),
            examples=examples,
            block=block,
        )
        region.steps, region.groups = [fused], [StripGroup([fused], region.tile)]
        stages.is_fused, stages.advanced = True, until if reached is None else reached.size
        for item in body.flattened():
            if isinstance(item, SizeInMemory):
                del plan.loaded[item.symbol]
            elif isinstance(item, LoopBody):
                plan.loops[item.loop].stop = None
        for buffer in inner:
            plan.allocations[buffer] = plan.allocations[buffer]._replace(place=place)
        for stage in plan.stages[stages.first : stages.last + 1]:
            stage.loop, stage.regions = loop, []
        plan.stages[stages.last].regions = [*regions, region]

    def _rows_ahead(self, loop: Loop) -> Size:
        """How many steps to make room for. The loop may stop at the first of them."""
        one_row = sz.Substitution(lambda symbol: 0 if symbol is loop.done else symbol.size)
        row_bytes = sum(one_row(n) * b.itemsize for b, n in self.plan.loops[loop].growing.items())
        first = sz.minimum(CACHED_BYTES // sz.maximum(row_bytes, 1), _FIRST_ROWS)
        return loop.done.size // 2 + first + 1


def fuse_loops(
    graph: FrozenGraph, plan: Plan, estimate: Estimate, threads: int, vectors: Vectors
) -> None:
    if plan.loops:
        _Fusion(graph, plan, estimate, threads, vectors).run()
