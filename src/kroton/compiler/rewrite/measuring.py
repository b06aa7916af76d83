"""Compute the sizes that depend on data first, so that a routine can write into a known buffer.

Takes the results of a graph, before its sizes are inferred. Gives results with the same values.

    Nonzero(x)    ->    CountedNonzero(x != 0, sum(x != 0))
"""

from __future__ import annotations

from kroton.core.traversal import are_same, toposort
from kroton.core.variable import Variable, attributed_to
from kroton.ops.cloning import copy_node


def with_sizes_measured(results: list[Variable]) -> list[Variable]:
    copies: dict[Variable, Variable] = {}
    for node in toposort(results):
        inputs = [copies.get(x, x) for x in node.inputs]
        with attributed_to(node.origin):
            form = node.primitive.measured_first(*inputs)
        if form is not None:
            copies[node.outputs[0]] = form
        elif not are_same(inputs, node.inputs):
            copies.update(zip(node.outputs, copy_node(node, inputs), strict=True))
    return [copies.get(x, x) for x in results]
