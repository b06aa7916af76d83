"""The oracle: run a graph as it was built, one NumPy call at a time."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kroton.graph.computation import Computation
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


def _detached(value: Any) -> Any:
    return np.array(value, order="C") if isinstance(value, np.ndarray) else copy.deepcopy(value)


def run(computation: Computation, arguments: Sequence[Any]) -> list[Any]:
    """Apply the updates, and give the outputs."""
    given = dict(zip(computation.inputs, arguments, strict=True))
    given.update((x, x.storage.value) for x in computation.shared_variables())
    results = [_detached(value) for value in evaluate(computation.results, given)]
    count = len(computation.outputs)
    for (target, _), value in zip(computation.updates, results[count:], strict=True):
        target.storage.value = value
    return results[:count]
