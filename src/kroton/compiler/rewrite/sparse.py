"""Rules that keep the cotangent of a slice or a gather as small as the part that it touches.

Each takes arithmetic on zeros that have had a part incremented, and gives arithmetic on that part.

    w - inc_subtensor(zeros[i], g)    ->    inc_subtensor(w[i], -g)

Elements that it does not touch are left alone instead of having zero added, so -0.0 stays.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from kroton.compiler.rewrite.frozen_ops import broadcast
from kroton.core.op import size_of
from kroton.core.patterns import Rules, X, Y, uniform_value
from kroton.core.variable import Variable
from kroton.ops.functions import equal, where
from kroton.ops.gather import Scatter, WrapIndex
from kroton.ops.slicing import SliceUpdate
from kroton.ops.views import DimShuffle, Iota, iota_along, restore_axes

rules = Rules()


def _is_sparse(x: Variable) -> bool:
    op = x.producer
    adds = isinstance(op, SliceUpdate | Scatter) and op.accumulate
    return adds and uniform_value(x.operands[0]) == 0


def _onto(
    base: Variable, sparse: Variable, change: Callable[[Variable], Variable]
) -> Variable | None:
    if not _is_sparse(sparse):
        return None
    if any(size == 1 and other != 1 for size, other in zip(sparse.sizes, base.sizes, strict=True)):
        return None
    assert sparse.owner is not None
    _, update, *places = sparse.operands
    return sparse.owner.op(broadcast(base, sparse.sizes), change(update), *places)


@rules.on(X + Y)
def add_in_place(x: Variable, y: Variable) -> Variable | None:
    return _onto(x, y, lambda update: update)


@rules.on(X - Y)
def subtract_in_place(x: Variable, y: Variable) -> Variable | None:
    return _onto(x, y, lambda update: -update)


@rules.on(X * Y)
def scale_the_update(x: Variable, y: Variable) -> Variable | None:
    factor = uniform_value(x) if _is_sparse(y) else None
    if factor is None or not np.isfinite(factor):
        return None
    return _onto(y.operands[0], y, lambda update: update * factor)


def _counts(x: Variable) -> Variable | None:
    """The `Iota` that `x` is a view of."""
    source = x.operands[0] if isinstance(x.producer, DimShuffle) else x
    return source if isinstance(source.producer, Iota) else None


@rules.on(WrapIndex)
def trust_count(out: Variable, index: Variable, size: Variable) -> Variable | None:
    count = _counts(index)
    return index if count is not None and count.sizes[0] == size_of(size) else None


@rules.on(Scatter)
def pick_per_row(out: Variable, x: Variable, update: Variable, *at: Variable) -> Variable | None:
    """Adding at one column of every row is a comparison with the column number."""
    assert isinstance(out.producer, Scatter)
    if not (out.producer.checked and _is_sparse(out) and x.ndim == len(at) == 2):
        return None
    rows, columns = at
    if not isinstance(rows.producer, Iota) or rows.sizes != x.sizes[:1] or rows.sizes == (1,):
        return None
    chosen = equal(iota_along(x, 1), restore_axes(columns, [1]))
    return where(chosen, restore_axes(update, [1]), 0)
