"""Update values where they lie: shared variables at the end of a call, carries after a step.

a, b <- b, f(a)                 ->     t = f(a); a = b; b = t
w <- set_subtensor(w[i], v)     ->     w[i] = v, with no copy of the other rows
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Mapping

from kroton.compiler.plan.analysis import c_order
from kroton.compiler.plan.builder import Draft, StepBuilder
from kroton.compiler.plan.nests import Nests
from kroton.compiler.plan.patching import Patches
from kroton.compiler.plan.reasons import Reason
from kroton.compiler.plan.steps import Place, Step, View
from kroton.core.variable import Variable


def _snapshot(builder: StepBuilder, view: View) -> View:
    copy = builder.allocate(view.buffer.dtype, view.sizes, Reason.SNAPSHOT, builder.subject)
    builder.copy(view, copy)
    return copy


def _sequenced(
    draft: Draft, nests: Nests, moves: Mapping[Variable, View], place: Place
) -> list[tuple[Variable, View]]:
    """The moves in an order in which none reads what another has written.

    Only a cycle, such as a swap, takes a snapshot.
    """
    pending, ordered = dict(moves), []
    owners = {nests.views[old].buffer: old for old in moves}
    readers = Counter(source.buffer for source in moves.values())
    ready = deque(old for buffer, old in owners.items() if not readers[buffer])
    while pending:
        if ready:
            old = ready.popleft()
            source = pending.pop(old)
            ordered.append((old, source))
        else:
            old = next(iter(pending))
            source = pending[old]
            pending[old] = _snapshot(draft.builder(old, place), source)
        readers[source.buffer] -= 1
        if not readers[source.buffer] and source.buffer in owners:
            ready.append(owners[source.buffer])
    return ordered


def overwrite(
    draft: Draft, nests: Nests, changes: Mapping[Variable, Variable], patches: Patches, place: Place
) -> list[Step]:
    """Give each old value its new one, as if all at once. Some have been patched already."""
    done = set(patches.early.values())
    changes = {old: new for old, new in changes.items() if old not in done}
    at_risk = {nests.views[old].buffer for old in changes}
    builders, moves = {old: draft.builder(new, place) for old, new in changes.items()}, {}
    for old, new in changes.items():
        for x in patches.deferred.get(old, ()):
            piece = nests.views[nests.arguments(x)[1]]
            if piece.buffer in at_risk:
                nests.redirect(x, 1, _snapshot(builders[old], piece))
        if old not in patches.deferred:
            moves[old] = nests.in_memory(builders[old], new, c_order(new), Reason.UPDATE)
    steps = []
    for old, source in _sequenced(draft, nests, moves, place):
        steps += builders[old].copy(source, nests.views[old])
    for old in changes:
        for x in patches.deferred.get(old, ()):
            for write in nests.writes(x):
                steps += nests.write(builders[old], x, write, nests.views[old])
    return steps
