"""Give every temporary of a plan its address in an arena."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import NamedTuple

from kroton.graph import sizes as sz
from kroton.graph.scopes import Loop
from kroton.graph.sizes import Size
from kroton.kernel.expr import Buffer
from kroton.plan.memory import Tenant, share_blocks
from kroton.plan.steps import UNSPLIT, Plan, Region

_LINE = 64


def whole_lines(size: Size) -> Size:
    return sz.ceiling(size, _LINE) * _LINE


class Need(NamedTuple):
    first: int
    last: int
    size: Size
    guard: Size
    born_in: Region | None  # Where it is first written, if its contents are dead before each run.


class Arenas:
    """Each stage has one, for the buffers whose sizes become known there.

    A region stands for its own scratch. What is in `per_partition` has that many bytes for each.
    """

    def __init__(self, plan: Plan, estimate: Callable[[Size], int]) -> None:
        self._plan, self._estimate = plan, estimate
        self.per_partition: dict[Hashable, Size] = {}
        self._needs: dict[int, dict[Hashable, Need]] = defaultdict(dict)
        for key, need in self._lifetimes().items():
            self._needs[plan.stage_of([need.size, need.guard])][key] = need

    def _lifetimes(self) -> dict[Hashable, Need]:
        plan = self._plan
        regions = [region for stage in plan.stages for region in stage.regions]
        ends: dict[Loop, int] = {}
        starts: dict[Loop, int] = {}
        for time, region in enumerate(regions):
            loop = region.place.loop
            while loop is not None:
                starts.setdefault(loop, time)
                ends[loop], loop = time, loop.parent
        needs: dict[Hashable, Need] = {}
        for time, region in enumerate(regions):
            scratch: Size = 0
            for step in region.steps:
                scratch = sz.maximum(scratch, step.scratch_bytes(region.tile))
                for buffer in (*step.writes, *step.reads):
                    if buffer.role not in ("temporary", "partial", "state"):
                        continue
                    home, first, last = plan.homes[buffer], time, time
                    if region.place.loop is not home.loop and region.place.loop is not None:
                        around = region.place.loop.outermost_within(home.loop)
                        first, last = starts[around], ends[around]
                    need = needs.get(buffer) or Need(
                        first,
                        last,
                        self._bytes(buffer, region),
                        home.guard,
                        region if region.place[1:] == home[1:] else None,
                    )
                    needs[buffer] = need._replace(last=max(last, need.last))
            if scratch != 0:
                self.per_partition[region] = whole_lines(scratch)
                size = self.per_partition[region] * region.partitions
                needs[region] = Need(time, time, size, region.place.guard, region)
        flags = [loop.stop for loop in plan.loops.values() if loop.stop]
        for buffer, *_ in (*plan.loaded.values(), *flags):
            if buffer in needs:
                needs[buffer] = needs[buffer]._replace(last=len(regions))
        return needs

    def _bytes(self, buffer: Buffer, region: Region) -> Size:
        if buffer.role == "partial":
            self.per_partition[buffer] = buffer.elements * buffer.itemsize
        elif buffer in region.local and region.rows != UNSPLIT:
            rows = next((run.strip for run in region.runs if buffer in run.local), region.tile)
            self.per_partition[buffer] = whole_lines(rows * region.local[buffer] * buffer.itemsize)
        else:
            return buffer.elements * buffer.itemsize
        return self.per_partition[buffer] * region.partitions

    def blocks(self, stage: int) -> list[dict[Hashable, Need]]:
        """The tenants of each block of the stage's arena."""
        needs = self._needs[stage]
        tenants = [Tenant(key, n.first, n.last, self._estimate(n.size)) for key, n in needs.items()]
        return [{key: needs[key] for key in keys} for keys in share_blocks(tenants)]
