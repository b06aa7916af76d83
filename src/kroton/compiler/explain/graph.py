"""List a rewritten graph, with what the plan does with each of its values."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from kroton.compiler.explain.names import Names
from kroton.compiler.pipeline import Levels
from kroton.compiler.plan.steps import Plan
from kroton.core.scopes import Current, Exit, Final, Loop, Stack
from kroton.core.variable import Variable
from kroton.errors import printable
from kroton.ops.lowering import Assembly


def _fates(plan: Plan, names: Names) -> dict[Variable, str]:
    """Where each value lies. One that is missing is computed by its readers, or is a view."""
    buffers: dict[Variable, list[str]] = defaultdict(list)
    for buffer, allocation in plan.allocations.items():
        if allocation.value is not None:
            buffers[allocation.value] += filter(None, [names.buffers.get(buffer)])
    for x in names.graph.live.variables:  # A piece that is written in place has its base's buffer.
        if isinstance(x.producer, Assembly) and x.producer.has_base and x not in buffers:
            base = x.operands[0]
            buffers[x] = buffers[base] if base in buffers else [names.value(base)]
    fates = {x: f"in {', '.join(found) or 'registers'}" for x, found in buffers.items()}
    on_host = (x for stage in plan.stages for step in stage.host_steps for x in step.node.outputs)
    return {**fates, **dict.fromkeys(on_host, "on the host")}


def _formula(x: Variable, names: Names) -> str:
    op, operands = x.producer, list(map(names.value, x.operands))
    if isinstance(op, Current):
        following = names.value(op.loop.carries[op.number].next)
        return f"carry(first {operands[1]}, then {following})"
    if isinstance(op, Final | Stack):
        return f"{'last' if isinstance(op, Final) else 'stack'}({operands[1]})"
    return f"{printable(op)}({', '.join(operands)})"


def _loop_header(loop: Loop, names: Names) -> str:
    count = f"{'at most ' * loop.stops}{names.size(loop.count)} steps"
    stop = [f"until {names.value(loop.stop)}"] if loop.stop is not None else []
    details = ", ".join([count, *["backwards"] * loop.reverse, *stop])
    return f"{names.loops[loop]}: {details}{names.lines([loop.origin])}"


def graph_lines(levels: Levels, names: Names) -> Iterator[str]:
    graph, fates = levels.graph, _fates(levels.plan, names)

    def listed(loop: Loop | None) -> Iterator[str]:
        for x in names.bodies[loop]:
            if isinstance(x.producer, Exit):
                yield _loop_header(x.producer.loop, names)
                yield from (f"  {line}" for line in listed(x.producer.loop))
            elif x.owner is None:
                kind = "shared" if x in graph.shared else "input"
                yield f"{kind} {names.value(x)}: {names.type(x)}"
            else:
                predicate = graph.scope(x).predicate
                branch = f" if {names.size(predicate)}" * (
                    predicate != (loop.predicate if loop else 1)
                )
                fate = f"  [{fates[x]}]" if x in fates else ""
                definition = f"{names.value(x)}: {names.type(x)} = {_formula(x, names)}"
                yield definition + branch + fate + names.lines([x.owner.origin])

    yield from listed(None)
    for old, new in graph.updates.items():
        yield f"update {names.value(old)} to {names.value(new)}"
    yield f"return {', '.join(map(names.value, graph.outputs))}"
