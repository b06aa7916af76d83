"""List a plan: its stages, regions and steps, and then its buffers with the reason for each."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator

from kroton.compiler.explain.names import Names
from kroton.compiler.explain.nests import nest_lines
from kroton.compiler.pipeline import Levels
from kroton.compiler.plan.describing import describe, lines_of
from kroton.compiler.plan.steps import (
    UNSPLIT,
    LoopBody,
    LoopStep,
    NestStep,
    Plan,
    Region,
    SizeInMemory,
    Step,
    predicate_of,
)
from kroton.core.frozen import Check
from kroton.core.kernel.expr import Buffer
from kroton.errors import printable

_LIVES = {
    "growing": "growing with the loop",
    "lasting": "kept between calls",
}


def indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)


def _body_lines(body: LoopBody, names: Names, note: str = "") -> Iterator[str]:
    stop = f", until {names.buffer(body.stop.buffer)}" if body.stop else ""
    yield f"for each step of {names.loops[body.loop]}{stop}{note}:"
    for predicate, items in itertools.groupby(body.items, predicate_of):
        lines: list[str] = []
        for item in items:
            if isinstance(item, SizeInMemory):
                lines.append(
                    f"{names.size(item.symbol.size)} = load {names.buffer(item.view.buffer)}"
                )
            elif isinstance(item, Check):
                left, right, exact = item.constraint[:3]
                test = f"{names.size(left)} {'==' if exact else '<='} {names.size(right)}"
                lines.append(f"raise {item.failure.kind.__name__} unless {test}")
            elif isinstance(item, LoopBody):
                lines += _body_lines(item, names)
            else:
                lines += _step_lines(item, names)
        if predicate not in (1, body.loop.predicate):
            lines = [f"if {names.size(predicate)}:", *indented(lines)]
        yield from indented(lines)


def _step_lines(step: Step, names: Names) -> Iterator[str]:
    if isinstance(step, NestStep):
        yield from nest_lines(step.nest, names)
    elif isinstance(step, LoopStep):
        note = f", with {step.block} examples in lanes" * bool(step.block)
        yield from _body_lines(step.body, names, note)
    else:
        written, read = (", ".join(map(names.buffer, b)) for b in (step.writes, step.reads))
        yield f"{written} from {read}"


def _region_lines(region: Region, names: Names) -> Iterator[str]:
    shape = "whole"
    if region.rows != UNSPLIT:
        parts, tile = names.likely(region.partitions), names.likely(region.tile)
        shape = f"{names.size(region.rows)} rows, threads {parts}, tiles of {tile}"
    predicate = f", if {names.size(region.place.predicate)}" * (region.place.predicate != 1)
    yield f"{names.regions[region]}: {shape}{predicate}"
    # A target may have regrouped the steps, and then there are no strips.
    strips = {step: group.strip for group in region.groups for step in group.steps}
    for step in region.steps:
        strip = strips.get(step, region.tile)
        is_cut = names.estimate(strip) < names.estimate(region.tile)
        notes = f", in strips of {names.likely(strip)}" * is_cut
        notes += ", commits" * step.commits + names.lines(lines_of(step))
        yield f"  step {names.steps[step]}: {printable(describe(step))}{notes}"
        yield from indented(indented(_step_lines(step, names)))


def plan_lines(plan: Plan, names: Names) -> Iterator[str]:
    for number, stage in enumerate(plan.stages):
        yield f"stage {number}" + (f", in {names.loops[stage.loop]}" if stage.loop else "")
        for region in stage.regions:
            yield from indented(_region_lines(region, names))
        for node, *_ in stage.host_steps:
            results = ", ".join(map(names.value, node.outputs))
            yield f"  {results}: {printable(describe(node))}{names.lines(lines_of(node))}"


def _steps(numbers: list[int]) -> str:
    return f"step{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}"


def buffer_lines(levels: Levels, names: Names) -> Iterator[str]:
    plan, lives = levels.plan, dict.fromkeys(levels.plan.arrays, "a new array")
    for stage, blocks in levels.memory.arenas.items():
        arena = levels.memory.arena_numbers[stage]
        for number, block in enumerate(blocks):
            lives.update({each.buffer: f"arena {arena}, block {number}" for each in block})
    local = {b for region in plan.regions if region.rows != UNSPLIT for b in region.local}
    writers: dict[Buffer, list[int]] = defaultdict(list)
    readers: dict[Buffer, list[int]] = defaultdict(list)
    for step, number in names.steps.items():
        for buffers, users in ((step.writes, writers), (step.reads, readers)):
            for buffer in dict.fromkeys(buffers):
                users[buffer].append(number)
    for buffer, name in names.buffers.items():
        _, reason, value = plan.allocations[buffer]
        holds = "" if value is None else f" for {names.value(value)}"
        where = [lives.get(buffer) or _LIVES[buffer.role]] + ["one tile at a time"] * (
            buffer in local
        )
        uses = {"written": writers[buffer], "read": readers[buffer]}
        where += [f"{how} by {_steps(numbers)}" for how, numbers in uses.items() if numbers]
        size = names.size(buffer.elements)
        yield f"{name}: {buffer.dtype}[{size}]{holds}, because {reason.value}"
        yield f"  {'; '.join(where)}"
