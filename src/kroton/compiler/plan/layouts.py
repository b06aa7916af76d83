"""Which axes of each value lie outermost, so that a layout flows from one operation to the next."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kroton.core.kernel.expr import Expr, Index, literal
from kroton.core.variable import Variable
from kroton.ops.lowering import At, Fold, Map, Write

Order = tuple[int, ...]


class Use(NamedTuple):
    """How a node reads one operand: for each of the operand's axes, the loop axes that move it."""

    operand: Variable
    movers: Sequence[int]
    repeated: bool  # Some loop axis does not move it at all.


class _Probe:
    def __init__(self, loop_axes: int) -> None:
        self.uses: list[Use] = []
        self._loop_axes = loop_axes

    def read(self, x: Variable, at: At, mask: Expr | None = None) -> Expr:
        movers = [0 if size == 1 else i.axes for i, size in zip(at, x.sizes, strict=True)]
        moving = 0
        for axes in movers:
            moving |= axes
        self.uses.append(Use(x, movers, bool(self._loop_axes & ~moving)))
        stand_in = sum((i for i, axes in zip(at, movers, strict=True) if axes), Index())
        return Expr("probe", x.dtype, (stand_in.value,)) if moving else literal(0, x.dtype)


def is_pointwise(x: Variable) -> bool:
    return x.owner is not None and x.producer.is_elementwise


def loop_sizes(x: Variable) -> tuple:
    """The axes of `x`, followed by the inner axes if it is a fold."""
    op = x.producer
    inner = op.extents(x, *op.arguments(x.operands)) if isinstance(op, Fold) else ()
    return (*x.sizes, *inner)


def uses_of(x: Variable) -> list[Use]:
    """How a map or a fold reads its operands, found by tracing its own lowering."""
    if is_pointwise(x):
        long = sum(size != 1 for size in x.sizes)
        movers = [[(size != 1) << a for a, size in enumerate(y.sizes)] for y in x.operands]
        pairs = zip(x.operands, movers, strict=True)
        return [Use(y, moved, sum(map(bool, moved)) < long) for y, moved in pairs]
    op, sizes = x.producer, loop_sizes(x)
    at = [Index() if size == 1 else Index.of(axis) for axis, size in enumerate(sizes)]
    probe = _Probe(sum(i.axes for i in at))
    if isinstance(op, Fold):
        op.term(probe, at[: x.ndim], at[x.ndim :], x, *op.arguments(x.operands))
    elif isinstance(op, Map):
        op.element(probe, at, x, *op.arguments(x.operands))
    return probe.uses


def _following(use: Use, order: Order, count: int) -> Order:
    """The loop axes in the order that walks the operand's memory.

    One that does not move it goes with the axis before, if it lies between two that do: so a table
    of all pairs of some points is in C order, however the points lie. The others keep their places.
    """
    rank: dict[int, int] = {}
    for position, axis in enumerate(order):
        for loop_axis in range(count):
            if use.movers[axis] >> loop_axis & 1:
                rank.setdefault(loop_axis, position)
    for axis in range(min(rank, default=0), max(rank, default=0)):
        rank.setdefault(axis + 1, rank[axis])
    moved = iter(sorted(rank, key=lambda axis: (rank[axis], axis)))
    return tuple(next(moved) if axis in rank else axis for axis in range(count))


def scattered_order(x: Variable, write: Write, source: Order) -> Order | None:
    """For `x`, which is written at computed places: what lies outside them in the source, first.

    If its places are a slice with all its axes, it lies as the source does.
    """
    if not write.ordered and len(source) == x.ndim:
        return source
    if not write.ordered or write.source.sizes != tuple(write.sizes):
        return None
    shift = x.ndim - len(write.sizes)
    outside = [a + shift for a in itertools.takewhile(lambda axis: axis >= write.ordered, source)]
    return (*outside, *(axis for axis in range(x.ndim) if axis not in outside))


def with_same_innermost(x: Variable, order: Order) -> Order:
    """C order, but for the axis along which `x` is contiguous when it lies in `order`."""
    innermost = [axis for axis in order if x.sizes[axis] != 1][-1:]
    return (*(axis for axis in range(x.ndim) if axis not in innermost), *innermost)


def loop_order(x: Variable, uses: Sequence[Use], orders: Mapping[Variable, Order]) -> Order:
    """Follow the operand with the most axes. Any order wins over the plain default."""
    count = len(loop_sizes(x))
    best = plain = tuple(range(count))
    most = 1
    for use in uses if is_pointwise(x) else uses[-1:]:
        axes = sum(map(bool, use.movers))
        if axes > most or (axes == most > 1 and best == plain):
            best, most = _following(use, orders[use.operand], count), axes
    return best
