"""Putting off compilation: what NumPy would take to run a graph instead, and whether it may.

Costs are estimated from shapes and never timed, so a program switches at the same step in each run.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from kroton.config import config
from kroton.core.evaluation import evaluate, run_in_python
from kroton.core.op import Opaque
from kroton.core.sizes import UNKNOWN
from kroton.core.variable import Apply, Variable
from kroton.ops.contraction import Conv, MatMul

# Rough seconds on a desktop processor.
_NODE = 25e-6
_ELEMENT = 1e-9
_MULTIPLY_ADD = 2e-11


def _elements(x: Variable, unknown: int) -> int:
    return unknown if UNKNOWN in x.sizes else math.prod(x.sizes)  # type: ignore[arg-type]


def _cost(node: Apply, unknown: int) -> float:
    op, tensors = node.op, [*node.inputs[:2], node.outputs[0]]
    if isinstance(op, Opaque):
        return math.inf
    sizes = [_elements(x, unknown) for x in tensors]
    cost = _NODE + _ELEMENT * max(sizes)
    if isinstance(op, MatMul | Conv):
        cost += _MULTIPLY_ADD * math.sqrt(math.prod(sizes))
    if isinstance(op, Conv):  # NumPy passes over the images for each tap, one group at a time.
        filters = tensors[2 if op.role == "filters" else 1]
        cost = math.prod(n or 1 for n in filters.static_shape[2:]) * (cost + _NODE * op.groups)
    return cost


def interpretation_cost(nodes: Iterable[Apply], unknown: int = 1) -> float:
    """About how many seconds NumPy takes. It is infinite for a loop or an op with no shape rule.

    A tensor whose shape is not known is taken to have `unknown` elements.
    """
    return sum(_cost(node, unknown) for node in nodes)


def may_defer() -> bool:
    """Whether compilation may be put off. With `verify`, every plan is made and checked."""
    return config.defer_compilation and not config.verify


def may_interpret() -> bool:
    """Whether NumPy may also stand in for kernels, which it cannot if a setting is about them."""
    watched = config.nan_guard or config.profile or config.check_memory != "off"
    return may_defer() and config.device == "cpu" and not watched


def _is_known_to_fit(node: Apply, values: Sequence[Any]) -> bool:
    op, pairs = node.primitive, zip(node.inputs, values, strict=True)
    if op.is_elementwise and len({v.shape for x, v in pairs if not all(x.broadcastable)}) < 2:
        return True
    operands = op.arguments(node.inputs)
    return not any(UNKNOWN in (x.sizes if isinstance(x, Variable) else (x,)) for x in operands)


def run_trusted(node: Apply, values: Sequence[Any]) -> list[Any]:
    """`run_node`, but quicker where nothing can fail. The caller silences NumPy's warnings."""
    op = node.primitive
    is_plain = not (op.multiple_results or op.checks_values or op.runs_on_host)
    if not (is_plain and _is_known_to_fit(node, values)):
        return run_in_python(node, values)
    count = len(values) if op.tensors is None else op.tensors
    result = op.reference(*values[:count], *map(int, values[count:]))
    return [np.asarray(result, node.outputs[0].dtype)]


def interpret(
    inputs: Sequence[Variable], outputs: Sequence[Variable], values: Iterable[np.ndarray]
) -> list[np.ndarray]:
    """Fresh arrays for `outputs`, by NumPy. The values must have the types of `inputs`."""
    with np.errstate(all="ignore"):
        results = evaluate(outputs, dict(zip(inputs, values, strict=True)), run_trusted)
    return [np.array(result, order="C") for result in results]
