"""Running a graph as it was built, one NumPy call at a time."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from kroton.core.constraints import ShapeConstraints
from kroton.core.op import Opaque, run_node
from kroton.core.traversal import toposort
from kroton.core.types import TensorType
from kroton.core.variable import Apply, Constant, Variable

NodeRunner = Callable[[Apply, Sequence[Any]], list[Any]]


class Choice:
    """An operation on `(then, otherwise, condition)` that gives one side and needs no other."""


class ShapeOnly:
    """An operation that needs the shapes of its operands, and must not fail if they would."""


class Repetition:
    """A loop, whose first operand is the most steps that it takes."""

    @property
    def may_never_stop(self) -> bool:
        raise NotImplementedError


def _needed(node: Apply, values: Mapping[Variable, Any]) -> list[Variable]:
    if isinstance(node.op, ShapeOnly):
        return []
    if not isinstance(node.op, Choice):
        return node.inputs
    then, otherwise, condition = node.inputs
    if condition not in values:
        return [condition]
    return [then if values[condition] else otherwise]


def run_in_python(node: Apply, values: Sequence[Any]) -> list[Any]:
    return run_node(node, values, "py")


def evaluate(
    outputs: Sequence[Variable], given: Mapping[Variable, Any], run: NodeRunner = run_in_python
) -> list[Any]:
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
            if isinstance(node.op, ShapeOnly):
                operands = trial(node.inputs, values)
            chosen = isinstance(node.op, Choice)
            results = operands if chosen else run(node, operands)
            for output, result in zip(node.outputs, results, strict=True):
                values.setdefault(output, result)
    return [values[x] for x in outputs]


def trial(ys: Sequence[Variable], given: Mapping[Variable, Any]) -> list[np.ndarray]:
    """Arrays shaped as `ys` would be, from work that is not needed and so must never fail."""
    values = dict(given)

    def value(x: Variable) -> Any:
        return x.data if isinstance(x, Constant) else values[x]

    for node in toposort(ys, given):
        operands = [value(x) for x in node.inputs]
        if isinstance(node.op, Repetition) and node.op.may_never_stop:
            operands[0] = np.int64(0)  # Only real rows could tell where it stops.
        try:
            results = run_node(node, operands)
        except Exception:  # A user's operation may raise anything.
            results = [_guess(y, operands) for y in node.outputs]
        for y, result in zip(node.outputs, results, strict=True):
            values.setdefault(y, result)
    return [value(y) for y in ys]


def _guess(y: Variable, operands: Sequence[Any]) -> np.ndarray | None:
    """Zeros in place of a result that could not be computed, with whatever sizes can be told."""
    if not isinstance(y.type, TensorType):
        return None
    op, sizes = y.producer, list(y.sizes)
    if op is not None and not isinstance(op, Opaque):
        tensors = [Variable(x.type) for x in y.operands[: op.tensors]]
        for tensor, value in zip(tensors, operands, strict=False):
            tensor.sizes = value.shape
        with contextlib.suppress(ArithmeticError, ValueError):
            inferred = op.infer(ShapeConstraints(), *tensors, *map(int, operands[len(tensors) :]))
            sizes = list(op.listed(inferred)[y.index or 0][1])
    known = [max(size, 0) if isinstance(size, int) else 0 for size in sizes]
    pairs = zip(known, y.broadcastable, strict=True)
    return np.zeros([1 if broadcasts else size for size, broadcasts in pairs], y.dtype)
