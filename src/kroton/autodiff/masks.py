"""Cotangents that remember where `where` zeroed them, so that `0 * nan` never gets through."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kroton.autodiff.absent import ZERO, Zero, classified
from kroton.graph.variable import Apply, Constant, Variable
from kroton.ops.broadcast import sum_to
from kroton.ops.composite import LogSumExp, Weighted
from kroton.ops.elemwise import Elemwise
from kroton.ops.functions import (
    add,
    divide,
    maximum,
    minimum,
    multiply,
    negative,
    subtract,
    where,
)
from kroton.ops.promotion import Cast
from kroton.ops.reduce import Logical
from kroton.ops.views import DimShuffle, Identity, restore_axes

_ZERO_PRESERVING = (add, subtract, negative, where, maximum, minimum)


class Mask:
    """The elements of `parent` (all, if None) at which `condition` is `side`."""

    def __init__(self, condition: Variable, side: bool, parent: Mask | None = None) -> None:
        self.condition, self.side, self.parent = condition, side, parent
        own = condition if side else ~condition
        self.kept: Variable = own if parent is None else parent.kept & own

    def apply(self, g: Variable) -> Variable:
        if self.parent is None and not self.side:
            return where(self.condition, 0, g)
        return where(self.kept, g, 0)

    def summed_to(self, x: Variable) -> Mask:
        """The elements of `x` that were stretched to any element of this mask."""
        pairs = enumerate(zip(x.broadcastable, self.kept.broadcastable, strict=True))
        axes = tuple(axis for axis, (summed, same) in pairs if summed and not same)
        return Mask(restore_axes(Logical(axes, "any")(self.kept), axes), True) if axes else self


def _union(a: Mask | None, b: Mask | None) -> Mask | None:
    if a is None or b is None:
        return None
    if a.condition is b.condition and a.parent is b.parent:
        return a if a.side == b.side else a.parent
    if a.parent is b or b.parent is a:
        return b if a.parent is b else a
    return Mask(a.kept | b.kept, True)


class Flow(NamedTuple):
    """A cotangent that is zero outside `mask`. If `spoilt`, `value` may hold NaN there instead."""

    value: Variable
    mask: Mask | None = None
    spoilt: bool = False

    def cleaned(self) -> Variable:
        return self.mask.apply(self.value) if self.mask and self.spoilt else self.value


def merged(flows: Sequence[Flow]) -> Flow:
    if len(flows) == 1:
        return flows[0]
    mask = functools.reduce(_union, [flow.mask for flow in flows])
    if all(flow.mask is mask for flow in flows):
        spoilt = any(flow.spoilt for flow in flows)
        return Flow(functools.reduce(operator.add, [flow.value for flow in flows]), mask, spoilt)
    return Flow(functools.reduce(operator.add, [flow.cleaned() for flow in flows]), mask)


def _preserves_zero(node: Apply, position: int) -> bool:
    if node.op in _ZERO_PRESERVING:
        return True
    if node.op != multiply and (node.op, position) != (divide, 0):
        return False
    factor = node.inputs[1 - position]
    if not isinstance(factor, Constant):
        return False
    return bool(np.isfinite(factor.data).all() and (node.op == multiply or factor.data.all()))


def _elementwise(node: Apply, flow: Flow, wanted: Sequence[bool]) -> list[Flow | Zero | None]:
    terms = node.op.pullback(flow.value, node.outputs[0], *node.inputs)
    results: list[Flow | Zero | None] = [None] * len(terms)
    for position, (term, x) in enumerate(zip(terms, node.inputs, strict=True)):
        if not wanted[position] or (term is None and node.op != where):
            continue
        if term is None or classified(term) is ZERO:
            results[position] = ZERO
            continue
        mask = flow.mask
        spoilt = mask is not None and (flow.spoilt or not _preserves_zero(node, position))
        if node.op == where:
            mask = Mask(node.inputs[0], position == 1, mask)
        result = Flow(term, mask, spoilt)
        if term.broadcastable != x.broadcastable:
            result = Flow(sum_to(result.cleaned(), x), mask and mask.summed_to(x))
        results[position] = result
    return results


def masked_vjp(
    node: Apply, flow: Flow, wanted: Sequence[bool]
) -> Sequence[Flow | Zero | None] | None:
    """The flows into the inputs of a node that keeps masks; None for any other node."""
    op, out = node.op, node.outputs[0]
    if isinstance(op, Elemwise | Weighted):
        return _elementwise(node, flow, wanted)
    if type(op) in (Cast, Identity):
        return [flow._replace(value=op.vjp(flow.value, out, *node.inputs)[0])]
    if isinstance(op, DimShuffle) and None in op.order and flow.mask:  # It is about to stretch.
        value, kept = (op.vjp(x, out, *node.inputs)[0] for x in (flow.value, flow.mask.kept))
        return [Flow(value, Mask(kept, True), flow.spoilt)]
    if isinstance(op, LogSumExp) and flow.mask:
        mask = Mask(restore_axes(flow.mask.kept, op.axes), True)
        return [Flow(op.vjp(flow.value, out, *node.inputs)[0], mask, spoilt=True)]
    return None
