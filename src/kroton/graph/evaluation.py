"""Running a graph as it was built, one NumPy call at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from kroton.graph.op import run_node
from kroton.graph.variable import Apply, Constant, Variable


class Choice:
    """An operation on `(then, otherwise, condition)` that gives one side and needs no other."""


def _needed(node: Apply, values: Mapping[Variable, Any]) -> list[Variable]:
    if not isinstance(node.op, Choice):
        return node.inputs
    then, otherwise, condition = node.inputs
    if condition not in values:
        return [condition]
    return [then if values[condition] else otherwise]


def evaluate(outputs: Sequence[Variable], given: Mapping[Variable, Any]) -> list[Any]:
    """The values of `outputs`. They may share memory with one another and with `given`.

    Of a `Choice`, only the condition and the side taken are run.
    """
    values = dict(given)
    pending = list(reversed(outputs))
    while pending:
        x = pending[-1]
        if x in values:
            pending.pop()
        elif isinstance(x, Constant):
            values[x] = x.data
        else:
            node = x.owner
            assert node is not None
            needed = _needed(node, values)
            if missing := [operand for operand in needed if operand not in values]:
                pending += reversed(missing)
                continue
            operands = [values[operand] for operand in needed]
            chosen = isinstance(node.op, Choice)
            results = operands if chosen else run_node(node, operands, "py")
            for output, result in zip(node.outputs, results, strict=True):
                values.setdefault(output, result)
    return [values[x] for x in outputs]
