"""Let regions that do not depend on one another run at the same time, between two barriers.

Takes a stage's regions in running order. Gives them in waves. Regions that keep all the threads
busy stay in order, and the lighter ones move a little, so as to run beside them.

    prepare w0; conv 0; prepare w1; conv 1    ->    prepare w0, prepare w1; conv 0; conv 1

A region keeps its partitions whichever threads run them, so waves change no bit of any result.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from kroton.compiler.estimate import Estimate, Likely
from kroton.compiler.plan.nests import partitions_for
from kroton.compiler.plan.schedule import dependencies
from kroton.compiler.plan.steps import Plan, Region, Wave, can_fail
from kroton.compiler.plan.target import Target
from kroton.core import sizes as sz

_MOST_REGIONS = 64  # In a wave.
_BUSY_WORK = 250_000  # For each thread. With less, a barrier is a tenth of a region's time.
_FULL_WORK = 8_000_000  # For each thread. More would only keep more buffers alive at once.
_EARLIEST = (
    3  # How many waves a light region may move up by. What it writes lives that much longer.
)


def _predecessors(regions: Sequence[Region]) -> dict[Region, set[Region]]:
    region_of = {step: region for region in regions for step in region.steps}
    before: dict[Region, set[Region]] = {region: set() for region in regions}
    for step, earlier in dependencies(list(region_of)).items():
        before[region_of[step]].update(map(region_of.__getitem__, earlier))
    return {region: found - {region} for region, found in before.items()}


def _is_full(regions: Sequence[Region], threads: int, likely: Likely) -> bool:
    has_tasks = sum(likely(region.partitions) for region in regions) >= threads
    return has_tasks and sum(likely(region.work) for region in regions) >= threads * _FULL_WORK


def _levels(regions: Sequence[Region], target: Target, likely: Likely) -> list[list[Region]]:
    """Each region joins the first wave that follows all that it needs, and has room."""
    threads, before, level = target.threads, _predecessors(regions), dict[Region, int]()
    waves: list[list[Region]] = []
    busy, fence, commit_point = 0, 0, 0
    for region in regions:
        first = max([fence, *(level[earlier] + 1 for earlier in before[region])])
        if any(step.commits for step in region.steps):
            first = max(first, commit_point)
        is_busy = likely(region.work) >= threads * _BUSY_WORK
        first = max(first, busy if is_busy else busy - _EARLIEST)
        is_alone = any(step.undo_log or not target.can_overlap(step) for step in region.steps)
        for number in itertools.count(len(waves) if is_alone else first):
            if number == len(waves):
                waves.append([])
                break
            others = waves[number]
            is_full = is_busy and _is_full(others, threads, likely)
            if others[0].place == region.place and len(others) < _MOST_REGIONS and not is_full:
                break
        waves[number].append(region)
        level[region] = number
        busy = number if is_busy else busy
        fence = number + 1 if is_alone else fence
        if any(map(can_fail, region.steps)):
            commit_point = max(commit_point, number + 1)
    return waves


def form_waves(plan: Plan, target: Target, estimate: Estimate) -> None:
    """The order of a stage's regions changes only if it has work for two threads."""
    threads, likely = target.threads, estimate.unguarded
    for stage in plan.stages:
        if likely(partitions_for(sum(region.work for region in stage.regions), threads)) == 1:
            continue
        waves = _levels(stage.regions, target, likely)
        for regions in (regions for regions in waves if len(regions) > 1):
            # The longest partitions start first, and the short ones fill the gaps.
            regions.sort(key=lambda r: -likely(r.work) // max(likely(r.partitions), 1))
            work, tasks = sum(r.work for r in regions), sum(r.partitions for r in regions)
            wave = Wave(regions, sz.minimum(partitions_for(work, threads), tasks), work)
            for region in regions:
                region.wave = wave
        stage.regions = [region for regions in waves for region in regions]
