"""Count a mask's true elements before finding them, so that the count is a size like any other.

Takes the results of a graph, and gives results with the same values.

    Nonzero(x)    ->    CountedNonzero(x != 0, sum(x != 0))
"""

from __future__ import annotations

from kroton.core.traversal import ancestors, are_same
from kroton.core.variable import Variable, attributed_to
from kroton.ops.broadcast import Sum
from kroton.ops.cloning import copy_node
from kroton.ops.promotion import Cast
from kroton.ops.search import CountedNonzero, Nonzero


def with_counted_masks(results: list[Variable]) -> list[Variable]:
    copies: dict[Variable, Variable] = {}
    for x in ancestors(results):
        node = x.owner
        if node is None or x in copies:
            continue
        inputs = [copies.get(operand, operand) for operand in node.inputs]
        if isinstance(node.op, Nonzero):
            with attributed_to(node.origin):
                mask = Cast("bool")(inputs[0])
                count = Sum(tuple(range(mask.ndim)))(Cast("int64")(mask))
                copies[x] = CountedNonzero()(mask, count)
        elif not are_same(inputs, node.inputs):
            copies.update(zip(node.outputs, copy_node(node, inputs), strict=True))
    return [copies.get(x, x) for x in results]
