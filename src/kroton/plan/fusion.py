"""Decide which values get memory. Every other value is computed inside the nests that read it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from kroton.graph.variable import Variable
from kroton.ops.lowering import Assembly, Fold, Guard, Layout, Map
from kroton.plan.layouts import Use, is_pointwise, loop_sizes

MAX_NEST_NODES = 48  # Bounds the compile time of a kernel, and the depth of lowering it.
MAX_RECOMPUTED_COST = 7  # About what it costs to write a value out and read it back.
MAX_RECOMPUTATIONS = 12


class Context(NamedTuple):
    """A place where a value is wanted: in which nest, and through which views."""

    nest: Hashable
    path: Hashable = None
    repeated: bool = False


def is_inlinable(x: Variable) -> bool:
    op = x.producer
    if isinstance(op, Fold):
        return all(size == 1 for size in loop_sizes(x)[x.ndim :])
    return isinstance(op, Map) and not isinstance(op, Guard)


def _cost(x: Variable) -> int:
    return x.producer.cost if isinstance(x.producer, Map) else 1


def _cheap_values(order: Sequence[Variable], uses: Mapping[Variable, list[Use]]) -> set[Variable]:
    """Values better recomputed than stored: a few instructions on at most one large operand."""
    cones: dict[Variable, tuple[frozenset[Variable], frozenset[Variable]]] = {}
    for x in order:
        if x not in uses or not is_inlinable(x):
            continue
        nodes, sources = {x}, set()
        for operand in (use.operand for use in uses[x] if not use.repeated):
            inner, outer = cones.get(operand, ((), [operand]))
            nodes.update(inner)
            sources.update(outer)
        if _cost(x) == 0 and len(nodes) > MAX_RECOMPUTED_COST:
            nodes, sources = {x}, {use.operand for use in uses[x]}
        if len(sources) <= 1 and sum(map(_cost, nodes)) <= MAX_RECOMPUTED_COST:
            cones[x] = frozenset(nodes), frozenset(sources)
    return set(cones)


def choose_stored(
    order: Sequence[Variable],
    uses: Mapping[Variable, list[Use]],
    demands: Mapping[Variable, Mapping[int, Layout]],
    wanted: Sequence[tuple[Variable, Layout]],
) -> set[Variable]:
    """The computed values that get a nest and a buffer of their own.

    `uses` has an entry for every native node, `demands` the operands that a node needs in memory,
    and `wanted` what the caller needs there.
    """
    cheap = _cheap_values(order, uses)
    contexts: dict[Variable, set[Context]] = defaultdict(set)
    nest_nodes: Counter[Hashable] = Counter()
    paths: dict[Hashable, int] = {}
    stored = set()
    for x, layout in wanted:
        contexts[x].add(Context((x, layout)))
    for x in reversed(order):
        places = contexts.pop(x, set())
        for position, layout in demands.get(x, {}).items():
            contexts[x.operands[position]].add(Context((x.operands[position], layout)))
        if x not in uses:
            continue
        single = len(places) == 1 and not any(place.repeated for place in places)
        few = len(places) <= MAX_RECOMPUTATIONS
        room = all(nest_nodes[place.nest] < MAX_NEST_NODES for place in places)
        if not (is_inlinable(x) and room and (single or (x in cheap and few))):
            stored.add(x)
            places = {Context(x)}
        nest_nodes.update(place.nest for place in places)
        op = x.producer
        in_memory = {x.operands[position] for position in demands.get(x, {})}
        if isinstance(op, Assembly):
            for position, operand in enumerate(x.operands[: op.tensors]):
                if operand not in in_memory:
                    contexts[operand].add(Context((x, position)))
        for use in uses[x]:
            if use.operand in in_memory:
                continue
            rereads = isinstance(op, Map) and op.rereads and use.operand is x.operands[0]
            for nest, path, repeated in places:
                if not is_pointwise(x) or use.repeated:
                    path = paths.setdefault((path, None if is_pointwise(x) else x), len(paths))
                contexts[use.operand].add(Context(nest, path, repeated or use.repeated or rereads))
    return stored
