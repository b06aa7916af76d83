"""Gradients as graphs."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

import kroton as kt

from . import functions as F
from ._declare import function
from ._function import Function
from ._nd_array import NdArray
from ._passes import backward_order
from ._variable import Cell, Variable
from .backward_functions import input_gradients


@function("GradEndFunction")
def _ones_after(y: kt.Variable) -> kt.Variable:
    """A seed that takes `y`, so that the `forward` of a gradient first runs all that `y` needs."""
    return kt.full(y.static_shape, 1, "float32")


def _variables(items: Any, what: str) -> list[Variable]:
    found = list(items) if isinstance(items, Iterable) else [items]
    if not all(isinstance(item, Variable) for item in found):
        raise ValueError(f"the {what} of nn.grad must be Variables")
    return found


def _seed(y: Variable, given: Any) -> Variable:
    ones = _ones_after(y).apply(need_grad=False)
    if given is None:
        return ones
    if isinstance(given, int | float | np.number):
        return ones * given
    if not isinstance(given, np.ndarray | NdArray | Variable) or given.shape != y.shape:
        raise ValueError(f"the gradient of {y!r} is a number or has its shape, unlike {given!r}")
    if isinstance(given, np.ndarray):
        return ones * Variable.from_numpy_array(given)
    return ones * (Variable(y.shape).apply(data=given) if isinstance(given, NdArray) else given)


def grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    persistent_outputs: Any = (),
    bind_grad_output: bool = False,
) -> list[Variable]:
    """The gradients of the sum of `outputs`, weighted by `grad_outputs`, as new variables.

    With `bind_grad_output`, the values of each become the `grad` array of its input.
    """
    outputs, inputs = _variables(outputs, "outputs"), _variables(inputs, "inputs")
    if not isinstance(grad_outputs, list | tuple):
        grad_outputs = [grad_outputs] * len(outputs)
    keep = persistent_outputs or [True] * len(outputs)
    if not len(outputs) == len(grad_outputs) == len(keep):
        raise ValueError("grad_outputs and persistent_outputs need one item for each output")

    targets = {x._cell for x in inputs}
    order = backward_order([y._parent for y in outputs if y._parent and y._parent.need_grad])
    on_route: set[Function | None] = set()

    def leads_to_target(x: Variable) -> bool:
        return x.need_grad and (x._cell in targets or x._parent in on_route)

    for step in reversed(order):
        if any(map(leads_to_target, step._inputs)):
            on_route.add(step)

    # An unlinked variable adds to the gradient of its cell, but passes nothing on to a parent.
    terms: dict[tuple[Cell, Function | None], list[Variable]] = {}
    for y, given, persistent in zip(outputs, grad_outputs, keep, strict=True):
        y.persistent = persistent
        terms.setdefault((y._cell, y._parent), []).append(_seed(y, given))

    def total(cell: Cell, parts: list[Variable]) -> Variable:
        if parts:
            parts[:] = [functools.reduce(operator.add, parts)]
        return parts[0] if parts else F.constant(0, cell.data.shape)

    for step in order:
        if step in on_route and any((cell, step) in terms for cell in step._cells):
            seeds = [total(cell, terms.get((cell, step), [])) for cell in step._cells]
            wanted = list(map(leads_to_target, step._inputs))
            found = input_gradients(step, seeds, wanted)
            for x, want, term in zip(step._inputs, wanted, found, strict=False):
                if want and term is not None:
                    terms.setdefault((x._cell, x._parent), []).append(term)

    arrived: dict[Cell, list[Variable]] = {cell: [] for cell in targets}
    for (cell, _), parts in terms.items():
        if cell in targets:
            arrived[cell] += parts
    results = [total(x._cell, arrived[x._cell]) for x in inputs]
    for x, result in zip(inputs, results, strict=True) if bind_grad_output else ():
        x.grad = result.data
    return results
