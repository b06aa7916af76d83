"""Gather all that a step of a loop does, so that one kernel can do it instead of the executor.

Takes the stages of a loop. Gives, in order, the sizes that they load, their checks, their steps
and their inner loops; or nothing, if the loop needs Python or allocates as it goes.

    stage 1: k = i + 1   stage 2: y = x[k]     ->     k = i + 1; load k; check k < n; y = x[k]
"""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from kroton.compiler.plan.merging import merge_nests, without_unread_stores
from kroton.compiler.plan.steps import (
    UNSPLIT,
    BodyItem,
    Examples,
    LoopBody,
    NestStep,
    Plan,
    SizeInMemory,
    Split,
    Step,
    predicate_of,
    touched_by,
)
from kroton.core import sizes as sz
from kroton.core.frozen import Check, FrozenGraph
from kroton.core.kernel.expr import Buffer
from kroton.core.scopes import Loop
from kroton.core.sizes import Atom, Size

_LIKELY_SIZE = 256  # Of what only the kernel finds out.
_MOST_COUNTED_STEPS = 1 << 20  # Keeps the work of loops within loops from overflowing.


def bound_symbols(body: LoopBody) -> list[Atom]:
    """Those that change while the kernel runs."""
    symbols = [body.loop.done]
    for item in body.flattened():
        if isinstance(item, SizeInMemory):
            symbols.append(item.symbol)
        elif isinstance(item, LoopBody):
            symbols += [item.loop.done, *sz.symbols_of([item.loop.steps] * item.loop.stops)]
    return symbols


def repeated_steps(body: LoopBody) -> Iterator[tuple[Step, Size]]:
    """Each step, and how often it may run in one step of the loop."""
    for item in body.items:
        if isinstance(item, Step):
            yield item, 1
        elif isinstance(item, LoopBody):
            count = likely_steps(item.loop)
            yield from ((step, count * times) for step, times in repeated_steps(item))


def likely_steps(loop: Loop) -> Size:
    return sz.minimum(loop.count, _LIKELY_SIZE if loop.stops else _MOST_COUNTED_STEPS)


def from_outside(body: LoopBody) -> sz.Substitution:
    """Gives sizes that the executor can compute, with guesses for what only the kernel knows."""
    bound = set(bound_symbols(body))
    return sz.Substitution(lambda symbol: _LIKELY_SIZE if symbol in bound else symbol.size)


def with_runs(body: LoopBody, changed: Callable[[list[Step]], Iterable[Step]]) -> LoopBody:
    """The body with other steps for each run of them that nothing comes between."""
    items: list[BodyItem] = []
    for _, group in itertools.groupby(body.items, lambda x: (isinstance(x, Step), predicate_of(x))):
        run = list(group)
        if steps := [item for item in run if isinstance(item, Step)]:
            items += changed(steps)
        else:
            items += [with_runs(x, changed) if isinstance(x, LoopBody) else x for x in run]
    return body._replace(items=items)


def with_steps(body: LoopBody, forms: Mapping[Step, Step]) -> LoopBody:
    return with_runs(body, lambda steps: (forms.get(step, step) for step in steps))


def with_merged_nests(
    body: LoopBody, examples: Examples | None, kept: Collection[Buffer]
) -> tuple[LoopBody, Examples | None]:
    """One kernel has no regions, so nests that these kept apart may merge after all.

    The buffers in `kept` are read from outside the steps.
    """
    if any(buffer.role == "partial" for buffer in touched_by(body.steps)):
        return body, examples
    divided, count = (examples.rows, examples.count) if examples else ({}, UNSPLIT)
    inner = {buffer for step in body.steps for buffer in step.writes}.difference(kept)

    def as_it_runs(step: Step) -> Step:
        if not isinstance(step, NestStep):
            return step
        splits = {count if step in divided else UNSPLIT: Split({}, int(step in divided))}
        fetched = tuple(access for access in step.nest.fetched if access.buffer not in inner)
        nest = step.nest if fetched == step.nest.fetched else replace(step.nest, fetched=fetched)
        return replace(step, splits=splits, nest=nest)

    def merged(steps: list[Step]) -> list[Step]:
        return functools.reduce(
            merge_nests, dict.fromkeys([UNSPLIT, count]), list(map(as_it_runs, steps))
        )

    body = with_runs(body, merged)
    read = {*kept, *(buffer for step in body.steps for buffer in step.reads)}
    body = with_runs(body, lambda run: filter(None, (without_unread_stores(s, read) for s in run)))
    if examples is None:
        return body, None
    rows = {step: divided[step] for step in body.steps if step in divided}
    rows |= {step: 1 for step in body.steps if isinstance(step, NestStep) and count in step.splits}
    used = touched_by(body.steps)
    return body, Examples(count, rows, {b: n for b, n in examples.pitches.items() if b in used})


class LoopBodies:
    def __init__(self, graph: FrozenGraph, plan: Plan) -> None:
        self._graph, self._plan = graph, plan
        self._preludes: dict[int, list[SizeInMemory | Check]] = defaultdict(list)
        for symbol, view in plan.loaded.items():
            predicate = graph.scope(graph.bindings[symbol].variable).predicate
            self._preludes[plan.symbol_stages[symbol]].append(SizeInMemory(symbol, view, predicate))
        for check in graph.live.checks:
            self._preludes[plan.stage_of(check.sizes)].append(check)

    def of(self, loop: Loop) -> LoopBody | None:
        plan = self._plan
        first, last = plan.loops[loop].first, plan.loops[loop].last
        stages = plan.stages[first : last + 1]
        loops = {stage.loop for stage in stages if stage.loop}
        if any(stage.host_steps for stage in stages) or any(
            x.settled or plan.loops[x].objects or (plan.loops[x].growing and x is not loop)
            for x in loops
        ):
            return None
        bodies = {x: LoopBody(x, [], plan.loops[x].stop) for x in loops}
        for number, stage in enumerate(stages, first):
            assert stage.loop is not None
            body = bodies[stage.loop]
            if plan.loops[stage.loop].first == number and stage.loop is not loop:
                assert stage.loop.parent is not None
                bodies[stage.loop.parent].items.append(body)
            body.items.extend(self._preludes[number])
            body.items.extend(step for region in stage.regions for step in region.steps)
        buffers = touched_by(bodies[loop].steps)
        return bodies[loop] if all(self._fits_before(b, loop) for b in buffers) else None

    def _fits_before(self, buffer: Buffer, loop: Loop) -> bool:
        """Whether a buffer can be allocated before the loop, whatever its steps go on to check."""
        plan = self._plan
        if buffer.role in ("given", "growing"):
            return True
        first, place = plan.loops[loop].first, plan.allocations[buffer].place
        if place.stage < first:
            return True
        if buffer in plan.arrays or plan.stage_of([buffer.elements]) >= first:
            return False
        # In a branch that is not taken, a size that comes from a value may be anything.
        bindings = map(self._graph.bindings.get, sz.symbols_of([buffer.elements]))
        from_axes = all(binding and binding.axis is not None for binding in bindings)
        return place.predicate == loop.predicate or (
            from_axes and sz.is_nonnegative(buffer.elements)
        )
