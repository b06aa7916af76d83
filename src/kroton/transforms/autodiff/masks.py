"""Cotangents that remember where `where` zeroed them, so that `0 * nan` never gets through.

Takes a node and the masked cotangent of its result. Gives those of its operands, which keep the
mask so that it can be applied again after the arithmetic.

    where(x > 0, sqrt(x), 0), with the cotangent g    ->    where(x > 0, g / (2 * sqrt(x)), 0)
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kroton.core.variable import Apply, Constant, Variable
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
from kroton.transforms.autodiff.absent import ZERO, Zero, classified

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
        """The elements of `x` that were broadcast to any element of this mask."""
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


class MaskedCotangent(NamedTuple):
    """A cotangent that is zero outside `mask`, though `value` itself may hold NaN there."""

    value: Variable
    mask: Mask | None = None
    may_hold_nan: bool = False

    def cleaned(self) -> Variable:
        return self.mask.apply(self.value) if self.mask and self.may_hold_nan else self.value


def merged(parts: Sequence[MaskedCotangent]) -> MaskedCotangent:
    if len(parts) == 1:
        return parts[0]
    mask = functools.reduce(_union, [masked.mask for masked in parts])
    if all(masked.mask is mask for masked in parts):
        may_hold_nan = any(masked.may_hold_nan for masked in parts)
        return MaskedCotangent(
            functools.reduce(operator.add, [masked.value for masked in parts]), mask, may_hold_nan
        )
    return MaskedCotangent(
        functools.reduce(operator.add, [masked.cleaned() for masked in parts]), mask
    )


def _preserves_zero(node: Apply, position: int) -> bool:
    if node.op in _ZERO_PRESERVING:
        return True
    if node.op != multiply and (node.op, position) != (divide, 0):
        return False
    factor = node.inputs[1 - position]
    if not isinstance(factor, Constant):
        return False
    return bool(np.isfinite(factor.data).all() and (node.op == multiply or factor.data.all()))


def _elementwise(
    node: Apply, masked: MaskedCotangent, wanted: Sequence[bool]
) -> list[MaskedCotangent | Zero | None]:
    terms = node.op.pullback(masked.value, node.outputs[0], *node.inputs)
    results: list[MaskedCotangent | Zero | None] = [None] * len(terms)
    for position, (term, x) in enumerate(zip(terms, node.inputs, strict=True)):
        if not wanted[position] or (term is None and node.op != where):
            continue
        if term is None or classified(term) is ZERO:
            results[position] = ZERO
            continue
        mask = masked.mask
        may_hold_nan = mask is not None and (
            masked.may_hold_nan or not _preserves_zero(node, position)
        )
        if node.op == where:
            mask = Mask(node.inputs[0], position == 1, mask)
        result = MaskedCotangent(term, mask, may_hold_nan)
        if term.broadcastable != x.broadcastable:
            result = MaskedCotangent(sum_to(result.cleaned(), x), mask and mask.summed_to(x))
        results[position] = result
    return results


def masked_vjp(
    node: Apply, masked: MaskedCotangent, wanted: Sequence[bool]
) -> Sequence[MaskedCotangent | Zero | None] | None:
    """The cotangents of the inputs of a node that keeps masks; None for any other node."""
    op, out = node.primitive, node.outputs[0]
    if isinstance(op, Elemwise | Weighted):
        return _elementwise(node, masked, wanted)
    if type(op) is Cast or op == Identity():
        return [masked._replace(value=op.vjp(masked.value, out, *node.inputs)[0])]
    if isinstance(op, DimShuffle) and None in op.order and masked.mask:  # It is about to broadcast.
        value, kept = (op.vjp(x, out, *node.inputs)[0] for x in (masked.value, masked.mask.kept))
        return [MaskedCotangent(value, Mask(kept, True), masked.may_hold_nan)]
    if isinstance(op, LogSumExp) and masked.mask:
        mask = Mask(restore_axes(masked.mask.kept, op.axes), True)
        return [
            MaskedCotangent(op.vjp(masked.value, out, *node.inputs)[0], mask, may_hold_nan=True)
        ]
    return None
