"""Whether one kernel can take many steps of a loop, with no return to the executor between them.

    repeat n times: run(h = tanh(h + x[t]))     ->     run(for t in range(n): h = tanh(h + x[t]))

Each target also has its own measure of a body that is small enough.
"""

from __future__ import annotations

from collections.abc import Sequence

from kroton.compiler.plan.steps import Plan
from kroton.core import sizes as sz
from kroton.core.frozen import FrozenGraph
from kroton.core.kernel.expr import Buffer
from kroton.core.kernel.nest import Nest
from kroton.core.scopes import Loop
from kroton.core.sizes import Atom, Size

_MOST_EXPRESSIONS = 600
_MOST_BUFFERS = 64


def _is_polynomial_in(symbol: Atom, size: Size) -> bool:
    atoms = (atom for monomial, _ in sz.terms_of(size) for atom in monomial)
    return all(atom is symbol or symbol not in atom.symbols for atom in atoms)


def buffers_of(nests: Sequence[Nest]) -> list[Buffer]:
    loads = [load.payload.buffer for nest in nests for load in nest.loads]
    return list(dict.fromkeys([*loads, *(s.access.buffer for nest in nests for s in nest.stores)]))


def _needs_the_executor(graph: FrozenGraph, plan: Plan, loop: Loop) -> bool:
    stages = plan.loops[loop]
    varies = stages.objects or stages.growing or stages.stop or loop.settled
    branches = any(r.place.predicate != loop.predicate for r in plan.stages[stages.first].regions)
    checks = any(graph.loop_of(check.sizes) is loop for check in graph.live.checks)
    return bool(varies or branches or checks or stages.first != stages.last)


def can_fuse(graph: FrozenGraph, plan: Plan, loop: Loop, body: Sequence[Nest]) -> bool:
    """Whether a kernel can work out by itself all that changes from step to step."""
    indices = [index for nest in body for index in nest.indices]
    sizes = [size for index in indices for size in (index.offset, *(n for _, n in index.terms))]
    return (
        0 < sum(len(nest.expressions) for nest in body) <= _MOST_EXPRESSIONS
        and len(buffers_of(body)) <= _MOST_BUFFERS
        and all(nest.trap is None and loop.done not in sz.symbols_of(nest.sizes) for nest in body)
        and all(_is_polynomial_in(loop.done, size) for size in sizes)
        and not _needs_the_executor(graph, plan, loop)
    )
