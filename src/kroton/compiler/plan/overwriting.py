"""Update values where they lie: shared variables at the end of a call, carries after a step.

w <- set_subtensor(w[i], v)     ->     w[i] = v, with no copy of the other rows
"""

from __future__ import annotations

from collections.abc import Mapping

from kroton.compiler.plan.nests import Nests
from kroton.compiler.plan.reasons import Reason
from kroton.compiler.plan.steps import Place, Step, View
from kroton.core.variable import Variable
from kroton.ops.lowering import Assembly, Layout


def patches(old: Variable, new: Variable, readers: Mapping[Variable, int]) -> list[Variable]:
    """The assemblies that lead from `old` to `new`, if they can write straight into `old`."""
    chain = []
    while isinstance(new.producer, Assembly) and new.producer.has_base and readers[new] == 1:
        chain.append(new)
        new = new.operands[0]
    return chain[::-1] if new is old else []


def overwrite(
    nests: Nests,
    changes: Mapping[Variable, Variable],
    chains: Mapping[Variable, list[Variable]],
    place: Place,
) -> list[Step]:
    """Give each old value its new one, all at once: nothing is read from where any is written."""
    at_risk = {nests.views[old].buffer for old in changes}

    def detached(view: View) -> Variable:
        source = nests.standing_for(view)
        if view.buffer not in at_risk:
            return source
        copy = nests.allocate(view.buffer.dtype, view.sizes, Reason.SNAPSHOT, nests.subject)
        nests.copy(source, copy)
        return nests.standing_for(copy)

    nests.place = place
    sources = {}
    for old, new in changes.items():
        nests.subject = new
        for x in chains[old]:
            nests.arguments(x)[1] = detached(nests.views[nests.arguments(x)[1]])
        if not chains[old]:
            view = nests.in_memory(new, Layout(tuple(range(new.ndim))), Reason.UPDATE)
            sources[old] = detached(view)
    steps = []
    for old, source in sources.items():
        nests.subject = changes[old]
        steps.append(nests.copy(source, nests.views[old]))
    for old in changes:
        for x in chains[old]:
            assert isinstance(x.producer, Assembly)
            for write in x.producer.writes(x, *nests.arguments(x)):
                nests.note(x)
                steps.append(nests.write(write, nests.views[old]))
    return steps
