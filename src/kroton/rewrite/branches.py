"""Drop the choices that a branch around them has already made."""

from __future__ import annotations

from kroton.control.owners import decided, find_owners, is_lazy
from kroton.graph.traversal import ancestors, are_same
from kroton.graph.variable import Variable
from kroton.ops.branch import IfElse
from kroton.ops.cloning import copy_node
from kroton.ops.views import with_pattern


def without_decided_choices(results: list[Variable]) -> list[Variable]:
    """The same values, with no choice that a branch around it has already made.

    Second derivatives have such choices, and their dead sides would make lazy work look shared.
    """
    order = ancestors(results)
    if not any(isinstance(x.producer, IfElse) for x in order):
        return results
    owners = find_owners(order, results, lambda x: x.operands)
    copies: dict[Variable, Variable] = {}
    for x in order:
        node = x.owner
        if node is None or node not in owners or x in copies:
            continue
        inputs = [copies.get(operand, operand) for operand in node.inputs]
        known = decided(owners[node], node.inputs[2]) if is_lazy(node) else None
        if known is not None:
            copies[x] = with_pattern(inputs[not known], x.broadcastable)
        elif not are_same(inputs, node.inputs):
            copies.update(zip(node.outputs, copy_node(node, inputs), strict=True))
    return [copies.get(x, x) for x in results]
