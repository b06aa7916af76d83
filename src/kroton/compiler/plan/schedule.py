"""Order the steps, and group them into regions that share tiles of rows.

Takes steps, each with the ways in which it can be cut into rows. Gives regions, whose steps meet
only within the same rows, so that a thread can take some rows through them all.

    t = x @ w; u = relu(t); s = u.T @ u     ->     region: t, u     region: s
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Sequence

from kroton.compiler.estimate import Estimate
from kroton.compiler.plan.splits import is_small
from kroton.compiler.plan.steps import (
    UNSPLIT,
    Region,
    Step,
    can_fail,
    touched_by,
)
from kroton.core.kernel.expr import Buffer
from kroton.core.sizes import Size

MAX_REGION_STEPS = 48


def dependencies(steps: Sequence[Step]) -> dict[Step, set[Step]]:
    """What must run before each step. They are given in an order that is right."""
    before: dict[Step, set[Step]] = {}
    writer: dict[Buffer, Step] = {}
    readers: dict[Buffer, list[Step]] = defaultdict(list)
    for step in steps:
        needed = (*step.reads, *step.writes, *step.awaits)
        earlier = {writer[buffer] for buffer in needed if buffer in writer}
        for buffer in step.writes:
            earlier.update(readers.pop(buffer, ()))
            writer[buffer] = step
        for buffer in step.reads:
            readers[buffer].append(step)
        before[step] = earlier
    return before


def _stands_alone(step: Step) -> bool:
    return step.is_deferred or step.undo_log is not None


class _Growing:
    """A region that grows towards the start of the plan."""

    def __init__(self, seed: Step) -> None:
        self.steps: list[Step] = []
        self.written: set[Buffer] = set()
        self.touched: set[Buffer] = set()
        self.pitches: dict[Size, dict[Buffer, Size | None]] = {rows: {} for rows in seed.splits}
        self.take(seed, list(seed.splits))

    def options(self, step: Step) -> list[Size]:
        """The row counts at which `step` and the region meet only within the same rows."""
        shared = [buffer for buffer in step.writes if buffer in self.touched]
        shared += [buffer for buffer in step.reads if buffer in self.written]

        def agrees(rows: Size) -> bool:
            ours, theirs = self.pitches[rows], step.splits[rows].pitches
            return all(b in theirs and ours[b] == theirs[b] for b in shared)

        common = [rows for rows in self.pitches if rows in step.splits]
        return [rows for rows in common if rows == UNSPLIT or agrees(rows)]

    def take(self, step: Step, options: list[Size]) -> None:
        self.steps.append(step)
        self.pitches = {rows: self.pitches[rows] for rows in options}
        for rows, pitches in self.pitches.items():
            for buffer in (*step.reads, *step.writes):
                pitch = step.splits[rows].pitches.get(buffer)
                pitches[buffer] = pitch if pitches.get(buffer, pitch) == pitch else None
        self.written.update(step.writes)
        self.touched.update(step.reads, step.writes)


def _group(steps: Sequence[Step], threads: int, estimate: Estimate) -> list[Region]:
    """Work backwards from the results, so that a value is made just before its first reader."""
    before = dependencies(steps)
    commit_point = Step(reads=[], writes=[], splits={}, work=0)
    before[commit_point] = set(filter(can_fail, steps))
    commits = [step for step in steps if step.commits]
    for step in commits:
        before[step].add(commit_point)
    ordered = [*(step for step in steps if not step.commits), commit_point, *commits]
    depth: dict[Step, int] = {}
    waiting = dict.fromkeys(ordered, 0)
    for step in ordered:
        depth[step] = 1 + max((depth[earlier] for earlier in before[step]), default=0)
        for earlier in before[step]:
            waiting[earlier] += 1
    # Small steps go as late as they can: placed first, they never stand between two large ones.
    rank = {
        step: (not is_small(step.work), -depth[step], -number)
        for number, step in enumerate(ordered)
    }
    queue: list[tuple[tuple[int, ...], Step]] = []
    ready_on: dict[Buffer, dict[Step, None]] = defaultdict(dict)

    def offer(step: Step) -> None:
        heapq.heappush(queue, (rank[step], step))
        for buffer in (*step.reads, *step.writes):
            ready_on[buffer][step] = None

    def place(step: Step) -> list[Step]:
        """Mark it scheduled, and give the ready steps that share a buffer with it."""
        waiting[step] = -1
        for earlier in before[step]:
            waiting[earlier] -= 1
            if not waiting[earlier]:
                offer(earlier)
        near: list[Step] = []
        # The copies that end a loop's step share no buffer, but may hold back the same step.
        held_back = sorted(
            (s for s in before[step] if waiting[s] and step.place.loop), key=rank.__getitem__
        )
        for buffer in touched_by([step, *held_back]):
            ready_on[buffer].pop(step, None)
            if buffer in step.writes or buffer.elements != 1:
                near += [s for s, _ in zip(ready_on[buffer], range(MAX_REGION_STEPS), strict=False)]
        return near + [earlier for earlier in before[step] if not waiting[earlier]]

    def keeps_threads_busy(region: _Growing, options: list[Size]) -> bool:
        def is_enough(*rows: int) -> bool:
            return max(rows[: len(options)]) >= min(max(rows), 4 * threads)

        lost = [rows for rows in region.pitches if rows not in options]
        return not lost or UNSPLIT in options or estimate.choose(is_enough, *options, *lost)

    for step in ordered:
        if not waiting[step]:
            offer(step)
    regions = []
    while queue:
        _, seed = heapq.heappop(queue)
        if waiting[seed]:
            continue
        region, candidates = _Growing(seed), place(seed)
        while candidates and len(region.steps) < MAX_REGION_STEPS:
            step = min(candidates, key=rank.__getitem__)
            candidates = [other for other in candidates if other is not step]
            may_join = step.place == seed.place and not any(map(_stands_alone, (step, seed)))
            options = region.options(step) if may_join else []
            if options and not waiting[step] and keeps_threads_busy(region, options):
                region.take(step, options)
                candidates += place(step)
        if seed is not commit_point:
            rows = UNSPLIT if UNSPLIT in region.pitches else list(region.pitches)[-1]
            pitches = {b: pitch for b, pitch in region.pitches[rows].items() if pitch is not None}
            regions.append(Region(region.steps[::-1], rows, local=pitches))
    return regions[::-1]


def group_into_regions(steps: Sequence[Step], threads: int, estimate: Estimate) -> list[Region]:
    """The regions in running order."""
    by_stage: dict[int, list[Step]] = defaultdict(list)
    for step in steps:
        by_stage[step.place.stage].append(step)
    return [r for stage in sorted(by_stage) for r in _group(by_stage[stage], threads, estimate)]
