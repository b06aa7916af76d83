"""Decide which values get memory. Every other value is computed inside the nests that read it.

Takes the graph, and how each node reads its operands. Gives a reason for each value to be stored.

    t = exp(x); s = sum(t, 1); y = t / s     ->     t: several readers; s: a reduction
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import NamedTuple

from kroton.compiler.plan.layouts import Use, is_pointwise, loop_sizes
from kroton.compiler.plan.reasons import Reason
from kroton.core.scopes import Current, Final, Loop, Scope, Stack
from kroton.core.variable import Variable
from kroton.ops.barrier import Barrier
from kroton.ops.branch import IfElse
from kroton.ops.contraction import Contraction
from kroton.ops.lowering import Assembly, CustomCall, Fold, Layout, Map, Sweep, Trapping
from kroton.ops.views import DimShuffle

MAX_NEST_NODES = 48  # Bounds the compile time of a kernel, and the depth of lowering it.
MAX_RECOMPUTED_COST = 7  # About what it costs to write a value out and read it back.
MAX_RECOMPUTATIONS = 12
_OWN_REASONS = {
    Barrier: Reason.BARRIER,
    Contraction: Reason.PRODUCT,
    CustomCall: Reason.CUSTOM_CALL,
    Fold: Reason.REDUCTION,
    Sweep: Reason.RUNNING_TOTAL,
    Assembly: Reason.PIECES,
    Trapping: Reason.CHECKED,
    IfElse: Reason.BRANCH,
    Current: Reason.CARRY,
    Final: Reason.CARRY,
    Stack: Reason.STACK,
}


class Reading(NamedTuple):
    """How a node reads its operands."""

    uses: list[Use]  # Inside whatever nest computes the node.
    demands: dict[int, Layout]  # From memory; by position.
    pieces: Sequence[Variable]  # Each in a nest of its own.
    loop: Loop | None  # That the reading is done in.


class Context(NamedTuple):
    """A place where a value is wanted: in which nest, and through which views."""

    nest: Hashable
    loop: Loop | None
    path: Hashable = None
    repeated: bool = False


def is_inlinable(x: Variable) -> bool:
    op = x.producer
    if isinstance(op, Fold):
        return all(size == 1 for size in loop_sizes(x)[x.ndim :])
    return isinstance(op, Map) and not isinstance(op, Trapping | Barrier)


def _cost(x: Variable) -> int:
    return x.producer.cost if isinstance(x.producer, Map) else 1


def _cheap_values(order: Sequence[Variable], readings: Mapping[Variable, Reading]) -> set[Variable]:
    """Values better recomputed than stored: a few instructions on at most one large operand."""
    cones: dict[Variable, tuple[frozenset[Variable], frozenset[Variable]]] = {}
    for x in order:
        if x not in readings or not is_inlinable(x):
            continue
        uses = readings[x].uses
        nodes = {x}
        sources: set[Variable] = set()
        for operand in (use.operand for use in uses if not use.repeated):
            inner, outer = cones.get(operand, ((), [operand]))
            nodes.update(inner)
            sources.update(outer)
        if _cost(x) == 0 and len(nodes) > MAX_RECOMPUTED_COST:
            nodes, sources = {x}, {use.operand for use in uses}
        if len(sources) <= 1 and sum(map(_cost, nodes)) <= MAX_RECOMPUTED_COST:
            cones[x] = frozenset(nodes), frozenset(sources)
    return set(cones)


def _reason_to_store(
    x: Variable, contexts: Collection[Context], loop: Loop | None, is_cheap: bool, is_operand: bool
) -> Reason | None:
    """None if the readers can compute it. `is_operand` says that a product needs it in memory."""
    if not is_inlinable(x):
        return next(why for kind, why in _OWN_REASONS.items() if isinstance(x.producer, kind))
    if _cost(x) and any(context.repeated and context.loop is not loop for context in contexts):
        return Reason.LOOP_INVARIANT
    if is_cheap and len(contexts) <= MAX_RECOMPUTATIONS and not (is_operand and _cost(x)):
        return None
    if any(context.loop is not loop for context in contexts):
        return Reason.LOOP_INVARIANT
    if any(context.repeated for context in contexts):
        return Reason.BROADCAST
    if len(contexts) != 1:
        return Reason.ALSO_AN_OPERAND if is_operand else Reason.MANY_READERS
    return None


def choose_stored(
    order: Sequence[Variable],
    readings: Mapping[Variable, Reading],
    wanted: Sequence[tuple[Variable, Layout]],
    scope: Callable[[Variable], Scope],
) -> dict[Variable, Reason]:
    """The computed values that get a nest and a buffer of their own."""
    cheap = _cheap_values(order, readings)
    contexts: dict[Variable, set[Context]] = defaultdict(set)
    nest_nodes: Counter[Hashable] = Counter()
    paths: dict[Hashable, int] = {}
    stored = {}
    needs_memory: set[Variable] = set()  # In any layout, so every reader can share one copy.
    for x, layout in wanted:
        contexts[x].add(Context((x, layout), scope(x).loop))
    for x in reversed(order):
        places = contexts.pop(x, set())
        if x not in readings:
            continue
        op, (uses, demands, pieces, loop) = x.producer, readings[x]
        reason = _reason_to_store(x, places, loop, x in cheap, x in needs_memory)
        if not reason and any(nest_nodes[place.nest] >= MAX_NEST_NODES for place in places):
            reason = Reason.NEST_IS_FULL
        if reason:
            stored[x] = reason
            places = {Context(x, loop)}
        nest_nodes.update(place.nest for place in places)
        in_memory = {x.operands[position]: layout for position, layout in demands.items()}
        needs_memory.update(y for y, layout in in_memory.items() if layout == Layout())
        if x in needs_memory and isinstance(op, DimShuffle):
            needs_memory.add(x.operands[0])
        for operand, layout in in_memory.items():
            contexts[operand].add(Context((operand, layout), scope(operand).loop))
        for position, operand in enumerate(pieces):
            if operand not in in_memory:
                contexts[operand].add(Context((x, position), loop))
        for use in (use for use in uses if use.operand not in in_memory):
            rereads = isinstance(op, Map) and op.rereads and use.operand is x.operands[0]
            for place in places:
                path = place.path
                if not is_pointwise(x) or use.repeated:
                    path = paths.setdefault((path, None if is_pointwise(x) else x), len(paths))
                again = place.repeated or use.repeated or rereads
                contexts[use.operand].add(Context(place.nest, place.loop, path, again))
    return stored
