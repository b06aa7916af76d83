"""Arithmetic in which a constant zero stays zero, even beside an infinity or a NaN.

PyTensor's gradients rely on this. The side of a `switch` that is not chosen gets a zero, which is
then multiplied by a slope that may not exist there.

    where(c, 0, g) / x    ->    where(c, 0, g / x)
"""

from __future__ import annotations

from collections.abc import Callable

import kroton as kt
from kroton.extend.evaluation import uniform_value
from kroton.extend.primitives import Broadcast, DimShuffle, Identity
from kroton.extend.shapes import pad_rank
from kroton.extend.types import FLOATS

_REACH = 8  # Looking no further keeps the translation linear.


def _masked(x: kt.Variable, condition: kt.Variable, keeps: bool) -> kt.Variable:
    return kt.where(condition, x, 0) if keeps else kt.where(condition, 0, x)


def _as_masked(x: kt.Variable) -> tuple[kt.Variable, bool, kt.Variable] | None:
    """The condition, whether it keeps the value, and the value, if `x` is that or else zero."""
    views: list[kt.Variable] = []
    while isinstance(x.producer, Broadcast | DimShuffle | Identity) and len(views) < _REACH:
        views.insert(0, x)
        x = x.operands[0]
    if x.producer != kt.where or x.dtype not in FLOATS:
        return None
    condition, first, second = x.operands
    keeps = uniform_value(second) == 0
    if not keeps and uniform_value(first) != 0:
        return None
    value = first if keeps else second
    if value.broadcastable != x.broadcastable:
        value = kt.broadcast_arrays(value, *x.operands)[0]
    condition = pad_rank(condition, x.ndim)
    for view in views:
        assert view.owner is not None
        value = view.owner.op(value, *view.operands[1:])
        if isinstance(view.producer, DimShuffle):
            condition = view.owner.op(condition)
    return condition, keeps, value


def kept_by(
    function: Callable[..., kt.Variable], x: kt.Variable, *others: kt.Variable
) -> kt.Variable:
    """`function(x, *others)`, but zero where `x` is a constant zero."""
    masks: list[tuple[kt.Variable, bool]] = []
    while len(masks) < _REACH and (masked := _as_masked(x)) is not None:
        condition, keeps, x = masked
        masks.append((condition, keeps))
    result = function(x, *others)
    if uniform_value(x) == 0:
        result = kt.zeros_like(result)
    for condition, keeps in reversed(masks):
        result = _masked(result, condition, keeps)
    return result


def multiply(a: kt.Variable, b: kt.Variable) -> kt.Variable:
    return kept_by(lambda x: kept_by(lambda y: x * y, b), a)


def add(a: kt.Variable, b: kt.Variable) -> kt.Variable:
    """A gradient adds zeros for what it does not depend on, and a sum would hide a mask."""
    for zero, x in ((a, b), (b, a)):
        if uniform_value(zero) == 0:
            fits = x.ndim == zero.ndim and all(zero.broadcastable)
            return x if fits else kt.broadcast_arrays(x, zero)[0]
    return _sum(a, b, _REACH)


def _sum(a: kt.Variable, b: kt.Variable, depth: int) -> kt.Variable:
    """A mask that both terms have goes outside their sum."""
    first, second = (_as_masked(x) if depth else None for x in (a, b))
    if first and second and first[0] is second[0] and first[1] == second[1]:
        return _masked(_sum(first[2], second[2], depth - 1), *first[:2])
    return a + b
