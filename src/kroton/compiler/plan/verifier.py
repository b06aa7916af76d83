"""Check what each pass of the planner promises to the next. The `verify` setting turns it on.

A failure is a fault in kroton, and never in the user's graph.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from kroton.compiler.plan.describing import describe
from kroton.compiler.plan.memory import Memory
from kroton.compiler.plan.steps import (
    UNSPLIT,
    NestStep,
    Plan,
    Region,
    Step,
    can_fail,
    concurrent,
    touched_by,
)
from kroton.core import sizes as sz
from kroton.core.kernel.expr import Buffer
from kroton.core.scopes import Loop


class InvalidPlanError(AssertionError):
    pass


def _require(holds: object, after: str, step: Step, problem: str) -> None:
    if not holds:
        raise InvalidPlanError(f"after {after}, the step `{describe(step)}` {problem}")


def _encloses(outer: Loop | None, inner: Loop | None) -> bool:
    while inner is not outer and inner is not None:
        inner = inner.parent
    return inner is outer


def verify_steps(plan: Plan, steps: Sequence[Step], after: str) -> None:
    """Each step, in this order, finds its sizes known and its operands written."""
    written_in: dict[Buffer, int] = {}
    logged: set[Buffer] = set()
    for step in steps:
        stage = step.place.stage
        _require(plan.stages[stage].loop is step.place.loop, after, step, "is in another's loop")
        sizes = [step.place.predicate]
        if isinstance(step, NestStep):
            nest, counts = step.nest, set(plan.partials.values())
            loaded = {load.payload.buffer for load in nest.loads}
            stored = {store.access.buffer for store in nest.stores}
            listed = (set(step.reads), set(step.writes)) == (loaded, stored)
            _require(listed, after, step, "does not list the buffers that its nest touches")
            sizes += [size for size in nest.sizes if sz.as_symbol(size) not in counts]
        _require(plan.stage_of(sizes) <= stage, after, step, "runs before its sizes are known")
        for buffer in step.reads:
            is_written = buffer.role == "given" or written_in.get(buffer, stage + 1) <= stage
            _require(is_written, after, step, "reads a buffer that nothing has written")
        for buffer in (b for b in (*step.reads, *step.writes) if b.role != "given"):
            home = plan.allocations[buffer].place.loop
            _require(_encloses(home, step.place.loop), after, step, "uses an inner loop's buffer")
        if step.undo_log:
            logged.add(plan.given[step.undo_log.shared])
        for buffer in step.writes:
            may_change = buffer.role != "given" or step.commits or buffer in logged
            _require(may_change, after, step, "writes to an argument")
            written_in[buffer] = min(stage, written_in.get(buffer, stage))


def _conflicts(steps: Sequence[Step]) -> Iterator[tuple[Step, Step, Buffer]]:
    """Pairs, in order, of which one writes what the other touches. Others follow from these."""
    writer: dict[Buffer, Step] = {}
    readers: dict[Buffer, list[Step]] = defaultdict(list)
    for step in steps:
        yield from ((writer[b], step, b) for b in touched_by([step]) if b in writer)
        for buffer in step.writes:
            yield from ((reader, step, buffer) for reader in readers.pop(buffer, ()))
            writer[buffer] = step
        for buffer in step.reads:
            readers[buffer].append(step)


def verify_grouping(steps: Sequence[Step], regions: Sequence[Region]) -> None:
    """The regions hold these steps, keep their dependences, and can be cut into their rows."""
    ordered = [(step, region) for region in regions for step in region.steps]
    found = {step: (time, region) for time, (step, region) in enumerate(ordered)}
    for step in steps:
        _require(step in found and len(found) == len(ordered), "grouping", step, "is not run once")
        region = found[step][1]
        _require(step.place == region.place, "grouping", step, "is in a region of another place")
        _require(region.rows in step.splits, "grouping", step, "cannot be cut into these rows")
    for first, second, buffer in _conflicts(sorted(steps, key=lambda step: step.place.stage)):
        (earlier, region), (later, other) = found[first], found[second]
        _require(earlier < later, "grouping", second, f"runs before `{describe(first)}`")
        if buffer.role == "partial" and buffer in second.writes:
            _require(region is other, "grouping", second, "writes another region's partial results")
        if region is other and region.rows != UNSPLIT:
            ours, theirs = (s.splits[region.rows].pitches.get(buffer) for s in (first, second))
            problem = f"meets `{describe(first)}` outside their own rows"
            _require(ours is not None and ours == theirs, "grouping", second, problem)


def verify_schedule(plan: Plan) -> None:
    """A call changes nothing until it cannot fail, and a tile's buffers stay in their tile."""
    regions = plan.regions
    verify_steps(plan, [step for region in regions for step in region.steps], "scheduling")
    last_to_fail = max(
        (n for n, r in enumerate(regions) if any(map(can_fail, r.steps))), default=-1
    )
    owners: dict[Buffer, object] = {}
    for region in regions:
        owners.update(dict.fromkeys(region.local, region))
        owners.update({buffer: id(group) for group in region.groups for buffer in group.local})
    for number, region in enumerate(regions):
        for group in region.groups:
            for step in group.steps:
                too_soon = step.commits and number <= last_to_fail
                _require(not too_soon, "scheduling", step, "commits while the call can still fail")
                shared = (owners.get(b, region) in (region, id(group)) for b in touched_by([step]))
                _require(all(shared), "scheduling", step, "uses a buffer of another's tile")


def verify_waves(before: Sequence[Region], after: Sequence[Region]) -> None:
    """A barrier lies between regions that conflict, and between the last trap and any commit."""
    region_of = {step: region for region in before for step in region.steps}
    times = {region: time for time, wave in enumerate(concurrent(after)) for region in wave}
    failing = [(times[region], step) for step, region in region_of.items() if can_fail(step)]
    pairs = [(first, second) for first, second, _ in _conflicts(list(region_of))]
    if failing:
        last = max(failing, key=lambda pair: pair[0])[1]
        pairs += [(last, step) for step in region_of if step.commits]
    for first, second in pairs:
        ours, theirs = region_of[first], region_of[second]
        is_later = ours is theirs or times[ours] < times[theirs]
        _require(is_later, "forming waves", second, f"does not wait for `{describe(first)}`")


def _twice_round_each_loop(plan: Plan) -> Iterator[Region]:
    """A loop inside another goes round twice only in the outer one's first step."""
    for number, stage in enumerate(plan.stages):
        yield from stage.regions
        if stage.loop and plan.loops[stage.loop].last == number:
            again = plan.stages[plan.loops[stage.loop].first : number + 1]
            yield from (region for repeated in again for region in repeated.regions)


def verify_memory(plan: Plan, memory: Memory) -> None:
    """No buffer is read after another has taken its block."""
    blocks = (block for arena in memory.arenas.values() for block in arena)
    block_of = {interval.buffer: n for n, block in enumerate(blocks) for interval in block}
    holder: dict[int, Buffer] = {}
    for region in _twice_round_each_loop(plan):
        # Tiles take turns, so all the buffers of a region, and of its wave, are in use at once.
        steps = [s for r in (region.wave.regions if region.wave else [region]) for s in r.steps]
        used = [b for b in (*touched_by(steps), region.scratch) if b and b in block_of]
        apart = len({block_of[buffer] for buffer in used}) == len(used)
        _require(apart, "memory planning", region.steps[0], "has two buffers in one block")
        if region.scratch:
            holder[block_of[region.scratch]] = region.scratch
        for step in region.steps:
            holder.update({block_of[b]: b for b in step.writes if b in block_of})
            intact = all(holder.get(block_of[b]) is b for b in step.reads if b in block_of)
            _require(intact, "memory planning", step, "reads a block that has been reused")
