"""Merge conditions that are written alike, and drop the choices that are already made.

Both passes take the results of a graph, and give results with the same values.

    ifelse(c, ifelse(c, a, b), d)    ->    ifelse(c, a, d)
"""

from __future__ import annotations

from collections.abc import Hashable

from kroton.core.traversal import ancestors, are_same
from kroton.core.types import TensorType
from kroton.core.variable import Constant, Variable
from kroton.ops.branch import IfElse
from kroton.ops.cloning import copy_node
from kroton.ops.loop import Skipped
from kroton.ops.views import Dim, with_pattern
from kroton.transforms.control.dependence import controlling_branches, decided, is_lazy


def with_merged_conditions(results: list[Variable]) -> list[Variable]:
    """The same values, with one variable for conditions such as `x.shape[0] > 0` that recur.

    Work that their sides share then stays lazy. Only arithmetic on the scalars and sizes of roots
    is merged, since it cannot fail wherever it is moved.
    """
    order = ancestors(results)
    if not any(isinstance(x.producer, IfElse) for x in order):
        return results
    by_form: dict[Hashable, Variable] = {}
    firsts: dict[Variable, Variable] = {}  # The earliest variable of the same form as each.
    copies: dict[Variable, Variable] = {}
    for x in order:
        node, op = x.owner, x.producer
        if node is None:
            is_number = isinstance(x, Constant) and isinstance(x.type, TensorType) and not x.ndim
            firsts[x] = by_form.setdefault((x.dtype, x.data.tobytes()), x) if is_number else x
        elif (
            op
            and (op.is_elementwise or isinstance(op, Dim))
            and not x.ndim
            and firsts.keys() >= {*x.operands}
        ):
            firsts[x] = by_form.setdefault((op, *map(firsts.get, x.operands)), x)
        elif x not in copies:
            inputs = [copies.get(operand, operand) for operand in node.inputs]
            if isinstance(op, IfElse | Skipped):
                inputs[-1] = firsts.get(inputs[-1], inputs[-1])
            if not are_same(inputs, node.inputs):
                copies.update(zip(node.outputs, copy_node(node, inputs), strict=True))
    return [copies.get(x, x) for x in results]


def without_decided_choices(results: list[Variable]) -> list[Variable]:
    """The same values, with no choice that a branch around it has already made.

    Second derivatives have such choices, and their dead sides would make lazy work look shared.
    """
    order = ancestors(results)
    if not any(isinstance(x.producer, IfElse) for x in order):
        return results
    controlled_by = controlling_branches(order, results, lambda x: x.operands)
    copies: dict[Variable, Variable] = {}
    for x in order:
        node = x.owner
        if node is None or node not in controlled_by or x in copies:
            continue
        inputs = [copies.get(operand, operand) for operand in node.inputs]
        known = decided(controlled_by[node], node.inputs[2]) if is_lazy(node) else None
        if known is not None:
            copies[x] = with_pattern(inputs[not known], x.broadcastable)
        elif not are_same(inputs, node.inputs):
            copies.update(zip(node.outputs, copy_node(node, inputs), strict=True))
    return [copies.get(x, x) for x in results]
