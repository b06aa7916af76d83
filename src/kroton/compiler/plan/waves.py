"""Let regions that do not depend on one another run at the same time, between two barriers.

Takes a stage's regions in running order. Gives them in waves. Regions that keep all the threads
busy stay in order, and the lighter ones move a little, so as to run beside them.

    prepare w0; conv 0; prepare w1; conv 1    ->    prepare w0, prepare w1; conv 0; conv 1

A region keeps its partitions whichever threads run them, so its wave changes no bit of any result,
and may be chosen by sizes that are not guarded.

Deferred regions, such as the gradients of large filters on small images, wait for one another. They
then run as one batch, in which a few partitions of each are enough to keep the threads busy. That
does change bits, so batches follow from the dependences alone.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence

from kroton.compiler.estimate import Estimate, Likely
from kroton.compiler.plan.nests import partitions_for
from kroton.compiler.plan.schedule import dependencies
from kroton.compiler.plan.steps import Plan, Region, Wave, can_fail
from kroton.compiler.plan.target import Target
from kroton.core import sizes as sz

_MOST_REGIONS = 64  # In a wave.
_BUSY_WORK = 250_000  # For each thread. With less, a barrier is a tenth of a region's time.
_FULL_WORK = 8_000_000  # For each thread. More would only keep more buffers alive at once.
_LEAST_WORK = 2_000_000  # Of a stage that runs once. Less cannot repay moving data between cores.
_EARLIEST = 3  # The waves that a light region may move up by. What it writes lives longer for it.
_TASKS_FOR_A_THREAD = 2  # In a batch. More would even out better, but each has partial results.

Predecessors = dict[Region, set[Region]]


def _predecessors(regions: Sequence[Region]) -> Predecessors:
    region_of = {step: region for region in regions for step in region.steps}
    before: Predecessors = {region: set() for region in regions}
    for step, earlier in dependencies(list(region_of)).items():
        before[region_of[step]].update(map(region_of.__getitem__, earlier))
    return {region: found - {region} for region, found in before.items()}


def _is_full(regions: Sequence[Region], threads: int, likely: Likely) -> bool:
    has_tasks = sum(likely(region.partitions) for region in regions) >= threads
    return has_tasks and sum(likely(region.work) for region in regions) >= threads * _FULL_WORK


def _commits(regions: Sequence[Region]) -> bool:
    return any(step.commits for region in regions for step in region.steps)


def _batches(regions: Sequence[Region], before: Predecessors) -> list[list[Region]]:
    """The deferred regions in as few batches as can be, and each of the others alone, in order."""
    rounds: dict[Region, int] = {}
    batches: dict[Hashable, list[Region]] = {}
    commit_round = 0
    for region in regions:
        rounds[region] = max(
            [commit_round * _commits([region])]
            + [rounds[earlier] + earlier.is_deferred for earlier in before[region]]
        )
        key = (rounds[region], region.place) if region.is_deferred else region
        batches.setdefault(key, []).append(region)
        if any(map(can_fail, region.steps)):
            commit_round = max(commit_round, rounds[region])
    return sorted(batches.values(), key=lambda batch: (rounds[batch[0]], batch[0].is_deferred))


def _share_threads(batch: Sequence[Region], threads: int) -> None:
    total = sz.maximum(sum(region.work for region in batch), 1)
    for region in batch:
        share = sz.ceiling(_TASKS_FOR_A_THREAD * threads * region.work, total)
        region.partitions = sz.minimum(region.partitions, sz.maximum(share, 1))


def _levels(
    batches: Sequence[list[Region]], before: Predecessors, target: Target, likely: Likely
) -> list[list[Region]]:
    """Each batch joins the first wave that follows all that it needs, and has room."""
    threads, level = target.threads, dict[Region, int]()
    waves: list[list[Region]] = []
    busy, fence, commit_point = 0, 0, 0
    for batch in batches:
        steps = [step for region in batch for step in region.steps]
        needed = (level[earlier] + 1 for region in batch for earlier in before[region])
        is_busy = sum(likely(region.work) for region in batch) >= threads * _BUSY_WORK
        earliest = busy if is_busy else busy - _EARLIEST
        first = max(fence, earliest, commit_point * _commits(batch), *needed)
        is_alone = any(step.undo_log or not target.can_overlap(step) for step in steps)
        for number in itertools.count(len(waves) if is_alone else first):
            if number == len(waves):
                waves.append([])
                break
            others = waves[number]
            is_full = len(others) >= _MOST_REGIONS or (
                is_busy and _is_full(others, threads, likely)
            )
            if others[0].place == batch[0].place and not is_full:
                break
        waves[number] += batch
        level.update(dict.fromkeys(batch, number))
        busy = number if is_busy else busy
        fence = number + 1 if is_alone else fence
        if any(map(can_fail, steps)):
            commit_point = max(commit_point, number + 1)
    return waves


def form_waves(plan: Plan, target: Target, estimate: Estimate) -> None:
    """The order of a stage's regions changes only if it has enough work to share."""
    threads, likely = target.threads, estimate.unguarded
    for stage in plan.stages:
        total = sum(region.work for region in stage.regions)
        is_repeated = any(region.place.loop for region in stage.regions)
        is_light = not is_repeated and likely(total) < _LEAST_WORK
        is_serial = is_light or likely(partitions_for(total, threads)) == 1
        if is_serial and not any(region.is_deferred for region in stage.regions):
            continue
        before = _predecessors(stage.regions)
        batches = _batches(stage.regions, before)
        for batch in (batch for batch in batches if len(batch) > 1):
            _share_threads(batch, threads)
        waves = _levels(batches, before, target, likely)
        for regions in (regions for regions in waves if len(regions) > 1):
            # The longest partitions start first, and the short ones fill the gaps.
            regions.sort(key=lambda r: -likely(r.work) // max(likely(r.partitions), 1))
            work, tasks = sum(r.work for r in regions), sum(r.partitions for r in regions)
            wave = Wave(regions, sz.minimum(partitions_for(work, threads), tasks), work)
            for region in regions:
                region.wave = wave
        stage.regions = [region for regions in waves for region in regions]
