"""Find the bounds that a nest tests, so that its kernel can leave them out away from the edges.

y[i] = x[i - 1] if 0 <= i - 1 < n else 0     ->     if all lanes pass: y[i] = x[i - 1]; else: ...
"""

from __future__ import annotations

from typing import NamedTuple

from kroton.core.kernel.expr import Expr, Index
from kroton.core.kernel.nest import Nest

_FEWEST_STEPS = 3  # Of the lane loop. Two of them are likely to touch an edge.
_MOST_EXPRESSIONS = 240  # Of a nest whose body is worth emitting twice.


class Interior(NamedTuple):
    """Where each position lies below its limit and is not negative, all that is `implied` holds."""

    bounds: list[tuple[Index, Index]]
    implied: set[Expr]


def _bound(expr: Expr) -> tuple[Index, Index] | None:
    """The position and the limit, if `Index.below` made this of plain positions."""
    if expr.op != "less" or any(x.op != "cast" or x.dtype != "uint64" for x in expr.args):
        return None
    sides = [x.args[0] for x in expr.args]
    if any(side.op != "index" for side in sides):
        return None
    position, limit = (side.payload for side in sides)
    return None if position.computed or limit.terms else (position, limit)


def interior_of(nest: Nest, step_lanes: int) -> Interior | None:
    """None unless the bounds mask loads along the lanes, and the lanes run far."""
    axis = nest.lane_axis
    if axis is None or len(nest.expressions) > _MOST_EXPRESSIONS:
        return None
    if isinstance(length := nest.sizes[axis], int) and length < _FEWEST_STEPS * step_lanes:
        return None
    interior = Interior([], set())
    for expr in nest.expressions:
        if bound := _bound(expr):
            interior.bounds.append(bound)
            interior.implied.add(expr)
        elif expr.op == "bitwise_and" and interior.implied.issuperset(expr.args):
            interior.implied.add(expr)
    masks = (mask for load in nest.loads for mask in load.args)
    return interior if any(m in interior.implied and m.axes >> axis & 1 for m in masks) else None
