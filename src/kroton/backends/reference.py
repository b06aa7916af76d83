"""The oracle: run a graph as it was built, one NumPy call at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from kroton.graph.op import run_node
from kroton.graph.traversal import ancestors
from kroton.graph.variable import Constant, Variable


def evaluate(outputs: Sequence[Variable], given: Mapping[Variable, Any]) -> list[Any]:
    """The values of `outputs`. They may share memory with one another and with `given`."""
    values = dict(given)
    for x in ancestors(outputs, given):
        if x in values:
            continue
        if isinstance(x, Constant):
            values[x] = x.data
            continue
        assert x.owner is not None
        results = run_node(x.owner, [values[operand] for operand in x.owner.inputs])
        for output, result in zip(x.owner.outputs, results, strict=True):
            values.setdefault(output, result)
    return [values[x] for x in outputs]
