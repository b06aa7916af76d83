"""Let temporaries whose live intervals do not overlap share blocks of an arena.

Takes a scheduled plan, and gives the blocks of each stage's arena.

    a = exp(x); b = a @ w; c = b @ w     ->     block 0: a, c     block 1: b
"""

from __future__ import annotations

import bisect
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from kroton.compiler.estimate import Estimate
from kroton.compiler.plan.reasons import Reason
from kroton.compiler.plan.steps import (
    UNSPLIT,
    Allocation,
    Plan,
    Region,
    concurrent,
    gap_after,
    whole_lines,
)
from kroton.core import sizes as sz
from kroton.core.kernel.expr import Buffer
from kroton.core.scopes import Loop
from kroton.core.sizes import Size


class LiveInterval(NamedTuple):
    """A buffer needs memory from one region or wave to another, both included."""

    buffer: Buffer
    first: int
    last: int
    bytes: Size
    predicate: Size
    defined_in: Region | None  # Where it is first written, if its contents are dead before that.


Block = list[LiveInterval]  # It is as large as its largest buffer, whatever the sizes are.


class Memory(NamedTuple):
    arenas: dict[int, list[Block]]  # For each stage, of the buffers whose sizes become known there.
    arena_numbers: dict[int, int]  # For each of those stages. Loops that take turns share arenas.
    partition_bytes: dict[Buffer, Size]  # Of each buffer that has a copy for every partition.


def share_blocks(intervals: Sequence[LiveInterval], estimate: Estimate) -> list[Block]:
    blocks: list[Block] = []
    free: list[tuple[int, int, int]] = []  # Bytes, then most recently freed first, then the block.
    leaving: dict[int, list[tuple[int, int]]] = defaultdict(list)
    now = 0
    for interval in sorted(intervals, key=lambda i: (i.first, -estimate.unguarded(i.bytes))):
        for time in range(now, interval.first):
            for size, block in leaving.pop(time, ()):
                bisect.insort(free, (size, -time, block))
        now, size = interval.first, estimate.unguarded(interval.bytes)
        position = bisect.bisect_left(free, (size,))
        if position == len(free) or free[position][0] > 4 * size:
            position = position - 1 if position and 2 * free[position - 1][0] >= size else -1
        if position < 0:
            block = len(blocks)
            blocks.append([])
        else:
            found, _, block = free.pop(position)
            size = max(size, found)
        blocks[block].append(interval)
        leaving[interval.last].append((size, block))
    return blocks


def _add_scratch(plan: Plan, regions: Sequence[Region]) -> None:
    """A thread works on one of a wave's regions at a time, so they all have the same."""
    most: Size = 0
    for region in regions:
        for step in region.steps:
            most = sz.maximum(most, step.scratch_bytes(region.tile))
    if most != 0:
        scratch = Buffer("uint8", whole_lines(most))
        plan.allocations[scratch] = Allocation(regions[0].place, Reason.SCRATCH)
        for region in regions:
            region.scratch = scratch


def _share_of_a_partition(buffer: Buffer, region: Region) -> Size | None:
    if buffer.role == "partial" or buffer is region.scratch:
        return buffer.elements * buffer.itemsize
    if buffer in region.local and region.rows != UNSPLIT:
        rows = next((g.strip for g in region.groups if buffer in g.local), region.tile)
        return whole_lines(rows * region.local[buffer] * buffer.itemsize)
    return None


def _spans_of_loops(waves: Sequence[Sequence[Region]]) -> dict[Loop, tuple[int, int]]:
    spans: dict[Loop, tuple[int, int]] = {}
    for time, (region, *_) in enumerate(waves):
        loop = region.place.loop
        while loop is not None:
            spans[loop], loop = (spans[loop][0] if loop in spans else time, time), loop.parent
    return spans


def _arena_numbers(plan: Plan, stages: Sequence[int]) -> dict[int, int]:
    """Nothing in a loop's arenas outlives it, and two loops of one depth never run at once."""
    taken: Counter[Loop | None] = Counter()
    first_users: dict[tuple[int, int], int] = {}
    numbers = {}
    for stage in stages:
        loop = plan.stages[stage].loop
        numbers[stage] = first_users.setdefault((loop.depth if loop else 0, taken[loop]), stage)
        taken[loop] += 1
    return numbers


def plan_memory(plan: Plan, estimate: Estimate) -> Memory:
    memory, waves = Memory(defaultdict(list), {}, {}), concurrent(plan.regions)
    spans, intervals = _spans_of_loops(waves), dict[Buffer, LiveInterval]()

    def total_bytes(buffer: Buffer, region: Region) -> Size:
        share = _share_of_a_partition(buffer, region)
        if share is None:
            return buffer.elements * buffer.itemsize
        copies = region.partitions
        if region.wave and buffer is region.scratch:
            copies = region.wave.threads
        if buffer.role != "partial" and copies != 1:  # A partial's gap is in its size.
            share += gap_after(share)
        memory.partition_bytes[buffer] = share
        return share * plan.partition_counts.get(buffer, copies)

    for regions in waves:
        _add_scratch(plan, regions)
    for time, region in ((t, region) for t, regions in enumerate(waves) for region in regions):
        used = [buffer for step in region.steps for buffer in (*step.writes, *step.reads)]
        for buffer in filter(None, [*used, region.scratch]):
            if buffer.role not in ("temporary", "partial", "state") or buffer in plan.arrays:
                continue
            home, first, last = plan.allocations[buffer].place, time, time
            if region.place.loop is not home.loop and region.place.loop is not None:
                # What is made outside a loop and used in it lives through all its steps.
                first, last = spans[region.place.loop.outermost_within(home.loop)]
            if buffer not in intervals:
                defined_in = region if region.place.scope == home.scope else None
                size = total_bytes(buffer, region)
                intervals[buffer] = LiveInterval(
                    buffer, first, last, size, home.predicate, defined_in
                )
            intervals[buffer] = intervals[buffer]._replace(last=max(last, intervals[buffer].last))
    for buffer in plan.read_by_the_executor & intervals.keys():
        intervals[buffer] = intervals[buffer]._replace(last=len(waves))
    by_stage: dict[int, list[LiveInterval]] = defaultdict(list)
    for interval in intervals.values():
        by_stage[plan.stage_of([interval.bytes, interval.predicate])].append(interval)
    memory.arenas.update({n: share_blocks(found, estimate) for n, found in by_stage.items()})
    memory.arena_numbers.update(_arena_numbers(plan, sorted(by_stage)))
    return memory
