"""Give every temporary of a plan its address in an arena."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import NamedTuple

import kroton._executor as op
from kroton.backends.cpu.registers import Registers
from kroton.graph import sizes as sz
from kroton.graph.scopes import Loop
from kroton.graph.sizes import Size
from kroton.kernel.expr import Buffer
from kroton.plan.memory import Tenant, share_blocks
from kroton.plan.steps import UNSPLIT, Plan, Region

_LINE = 64


def _whole_lines(size: Size) -> Size:
    return sz.ceiling(size, _LINE) * _LINE


class _Need(NamedTuple):
    first: int
    last: int
    size: Size
    guard: Size


class Arenas:
    """Each stage has one, for the buffers whose sizes become known there.

    A region stands for its own scratch. What is in `per_partition` has that many bytes for each.
    """

    def __init__(self, plan: Plan, estimate: Callable[[Size], int]) -> None:
        self._plan, self._estimate = plan, estimate
        self.per_partition: dict[Hashable, Size] = {}
        self._needs: dict[int, dict[Hashable, _Need]] = defaultdict(dict)
        for key, need in self._lifetimes().items():
            self._needs[plan.stage_of([need.size, need.guard])][key] = need

    def _lifetimes(self) -> dict[Hashable, _Need]:
        plan = self._plan
        regions = [region for stage in plan.stages for region in stage.regions]
        ends: dict[Loop, int] = {}
        starts: dict[Loop, int] = {}
        for time, region in enumerate(regions):
            loop = region.place.loop
            while loop is not None:
                starts.setdefault(loop, time)
                ends[loop], loop = time, loop.parent
        needs: dict[Hashable, _Need] = {}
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
                    need = needs.get(buffer) or _Need(
                        first, last, self._bytes(buffer, region), home.guard
                    )
                    needs[buffer] = need._replace(last=max(last, need.last))
            if scratch != 0:
                self.per_partition[region] = _whole_lines(scratch)
                size = self.per_partition[region] * region.partitions
                needs[region] = _Need(time, time, size, region.place.guard)
        flags = [loop.stop for loop in plan.loops.values() if loop.stop]
        for buffer, *_ in (*plan.loaded.values(), *flags):
            if buffer in needs:
                needs[buffer] = needs[buffer]._replace(last=len(regions))
        return needs

    def _bytes(self, buffer: Buffer, region: Region) -> Size:
        if buffer.role == "partial":
            self.per_partition[buffer] = buffer.elements * buffer.itemsize
        elif buffer in region.local and region.rows != UNSPLIT:
            tile = region.tile * region.local[buffer] * buffer.itemsize
            self.per_partition[buffer] = _whole_lines(tile)
        else:
            return _whole_lines(buffer.elements * buffer.itemsize)
        return self.per_partition[buffer] * region.partitions

    def lay_out(self, stage: int, r: Registers) -> dict[Hashable, int]:
        """Add to the stage's prelude what allocates its arena, and give each tenant's register."""
        needs = self._needs[stage]
        tenants = [Tenant(key, n.first, n.last, self._estimate(n.size)) for key, n in needs.items()]
        total, offsets = r.of(0), {}
        for keys in share_blocks(tenants):
            offsets.update(dict.fromkeys(keys, total))
            sizes = dict.fromkeys(needs[key].size * needs[key].guard for key in keys)
            fixed = max(0, 0, *(size for size in sizes if isinstance(size, int)))
            varying = [r.of(size) for size in sizes if not isinstance(size, int)]
            total = r.compute(op.ADD, total, r.fold(op.MAXIMUM, [r.of(fixed), *varying]))
        if not offsets:
            return {}
        start = r.new(stage)
        r.preludes[stage] += [op.ARENA, start, stage, total]
        return {key: r.compute(op.ADD, start, offset) for key, offset in offsets.items()}
