"""Gather the steps of a plan into as few launches as their dependencies allow."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from kroton.compiler.estimate import Estimate
from kroton.compiler.plan.loop_fusion import can_fuse
from kroton.compiler.plan.steps import UNSPLIT, NestStep, Plan, Region, Step
from kroton.core.frozen import FrozenGraph
from kroton.core.kernel.expr import Buffer
from kroton.core.scopes import Loop
from kroton.targets.cuda.parts import Divider, Part

_MOST_BUFFERS = 400  # Of one kernel. Its parameters may take 32 kB.
_MOST_EXPRESSIONS = 6000  # Bounds its compile time.
_LONGEST_CHAIN = 32


@dataclass(eq=False, kw_only=True)
class Launch(Step):
    """One kernel. Its parts do not depend on one another, and each has its own blocks."""

    parts: list[Part]
    expressions: int = 0

    @staticmethod
    def of(part: Part) -> Launch:
        launch = Launch(reads=[], writes=[], splits={}, work=0, place=part.place, parts=[part])
        launch.commits = part.commits
        launch.include(part)
        return launch

    def include(self, part: Part) -> None:
        self.reads = list(dict.fromkeys([*self.reads, *part.reads]))
        self.writes = list(dict.fromkeys([*self.writes, *part.writes]))
        self.expressions += sum(len(share.nest.expressions) for share in part.shares)

    def has_room_for(self, part: Part) -> bool:
        buffers = len({*self.reads, *self.writes})
        alike = (self.place, self.commits) == (part.place, part.commits)
        return alike and buffers < _MOST_BUFFERS and self.expressions < _MOST_EXPRESSIONS


def _packed(items: Sequence[Part | Step]) -> list[Step]:
    """Working backwards, let each part wait for a later launch, if nothing before that needs it.

    Parts that overwrite shared variables join only one another, and so end up as one launch.
    """
    steps: list[Step] = []  # The last to run comes first.
    position: dict[Part | Step, int] = {}
    readers: dict[Buffer, list[Part | Step]] = defaultdict(list)
    writers: dict[Buffer, list[Part | Step]] = defaultdict(list)
    nearest: dict[Hashable, int] = {}
    first_commit = -1

    def joined(part: Part) -> Part | None:
        waiting = {other for b in (*part.reads, *part.writes) for other in writers[b]}
        waiting.update(other for b in part.writes for other in readers[b])
        fails = any(share.nest.trap for share in part.shares)
        limit = max([first_commit if fails else -1, *map(position.__getitem__, waiting)])
        match [other for other in waiting if position[other] == limit]:
            case [Part(is_tiny=True) as chain] if part.is_tiny and room(limit, part):
                if len(chain.shares) < _LONGEST_CHAIN:
                    launch_at(limit).include(part)
                    chain.shares[:0] = part.shares
                    return chain
        at = nearest.get((part.place, part.commits), -1)
        if at <= limit or not room(at, part):
            return None
        launch_at(at).include(part)
        launch_at(at).parts.insert(0, part)
        position[part] = at
        return part

    def launch_at(at: int) -> Launch:
        launch = steps[at]
        assert isinstance(launch, Launch)
        return launch

    def room(at: int, part: Part) -> bool:
        return launch_at(at).has_room_for(part)

    for item in reversed(items):
        holder = joined(item) if isinstance(item, Part) else None
        if holder is None:
            position[item] = len(steps)
            first_commit = len(steps) if item.commits else first_commit
            if isinstance(item, Part):
                nearest[item.place, item.commits] = len(steps)
            steps.append(Launch.of(item) if isinstance(item, Part) else item)
        for buffers, users in ((item.reads, readers), (item.writes, writers)):
            for buffer in dict.fromkeys(buffers):
                users[buffer].append(holder or item)
    return steps[::-1]


def _divided(divider: Divider, region: Region) -> Iterator[Part | Step]:
    if part := divider.by_rows(region):
        yield part
        return
    for step in region.steps:
        yield from divider.alone(step) if isinstance(step, NestStep) else [step]


def _whole_loop(
    graph: FrozenGraph, plan: Plan, loop: Loop, items: Sequence[Part | Step]
) -> Part | None:
    """If the body is tiny, one block takes all the steps."""
    parts = [item for item in items if isinstance(item, Part) and item.is_tiny]
    shares = [share for part in parts for share in part.shares]
    if len(parts) < len(items) or not can_fuse(graph, plan, loop, [s.nest for s in shares]):
        return None
    return Part(shares, 1, parts[0].place, loop=loop)


def gather_launches(graph: FrozenGraph, plan: Plan, estimate: Estimate) -> None:
    """Rewrite the plan so that each region is one launch or library call."""
    divider = Divider(plan, estimate)
    for stage in plan.stages:
        items = [item for region in stage.regions for item in _divided(divider, region)]
        if stage.loop and (whole := _whole_loop(graph, plan, stage.loop, items)):
            plan.loops[stage.loop].advanced, items = stage.loop.count, [whole]
        stage.regions = [Region([step], UNSPLIT) for step in _packed(items)]
