"""Rules that merge views, and move broadcasts after the arithmetic so that it runs on less.

Each takes a node as it is built, and gives an equal value, or None to decline.

    x.T.T                      ->    x
    exp(broadcast_to(x, n))    ->    broadcast_to(exp(x), n)

A replacement may have size 1 on any axis: the builder broadcasts it.
"""

from __future__ import annotations

import operator

from kroton.compiler.rewrite.frozen_ops import (
    are_read_once,
    broadcast,
    long_axes,
    reshaped,
    size_variable,
)
from kroton.core.dtypes import TABLE
from kroton.core.op import choose_by_size, size_of
from kroton.core.patterns import Rules, uniform_value
from kroton.core.sizes import product
from kroton.core.traversal import are_same
from kroton.core.variable import Variable
from kroton.ops.broadcast import Broadcast, Reduce
from kroton.ops.elemwise import Elemwise
from kroton.ops.functions import add
from kroton.ops.lowering import Map
from kroton.ops.promotion import Cast
from kroton.ops.slicing import Pad, Slice, SliceUpdate, ranges_of
from kroton.ops.views import DimShuffle, Reshape, shuffle

rules = Rules()
_LONGEST_SUM = 32  # How far a rule looks into one, which keeps the pass linear.


def without_broadcast(x: Variable) -> Variable:
    return x.operands[0] if isinstance(x.producer, Broadcast) else x


def _with_axes_of(out: Variable, x: Variable) -> Variable:
    """`x`, with axes of size 1 added and dropped to match `out`."""
    long = iter(long_axes(x))
    return shuffle(x, [None if size == 1 else next(long) for size in out.sizes])


@rules.on(Elemwise)
@rules.on(Cast)
@rules.on(DimShuffle)
def broadcast_afterwards(out: Variable, *operands: Variable) -> Variable | None:
    small = [without_broadcast(x) for x in operands]
    return out.owner.op(*small) if out.owner and not are_same(small, operands) else None


@rules.on(Elemwise)
@rules.on(Cast)
def compute_before_reshaping(out: Variable, *operands: Variable) -> Variable | None:
    """A reshape puts its operand in memory, so elementwise work joins the pass before.

    Each operand is one number or a reshape from the same sizes, and then one value is stored.
    """
    large = [x for x in operands if long_axes(x)]
    if not all(isinstance(x.producer, Reshape) and x.sizes == out.sizes for x in large):
        return None
    inner = [x.operands[0] for x in large]
    if len({x.sizes for x in inner}) != 1 or not are_read_once(*large):
        return None
    computed = [x for x in inner if x.owner and x.producer.is_elementwise and are_read_once(x)]
    widens = isinstance(out.producer, Cast) and TABLE[out.dtype].bits > TABLE[inner[0].dtype].bits
    if not computed or widens:
        return None
    ndim = inner[0].ndim
    moved = (x.operands[0] if long_axes(x) else shuffle(x, [None] * ndim) for x in operands)
    return reshaped(out.producer(*moved), out.sizes)


@rules.on(Broadcast)
def merge_broadcasts(out: Variable, x: Variable, *sizes: Variable) -> Variable | None:
    return without_broadcast(x) if x.sizes == out.sizes or without_broadcast(x) is not x else None


@rules.on(Map)
def rearrange_one_value(out: Variable, *operands: Variable) -> Variable | None:
    op = out.producer
    if isinstance(op, Map) and op.rearranges and not isinstance(op, Broadcast | DimShuffle):
        value = without_broadcast(operands[0])
        if not long_axes(value):
            return shuffle(value, [None] * out.ndim)
    return None


@rules.on(DimShuffle)
def merge_shuffles(out: Variable, x: Variable) -> Variable | None:
    assert isinstance(out.producer, DimShuffle)
    order = out.producer.order
    if isinstance(x.producer, DimShuffle):
        inner = x.producer.order
        return shuffle(x.operands[0], [None if axis is None else inner[axis] for axis in order])
    plain = tuple(None if size == 1 else a for a, size in zip(order, out.sizes, strict=True))
    if out.sizes == x.sizes and all(a in (None, place) for place, a in enumerate(plain)):
        return x
    return None if plain == order else DimShuffle(plain)(x)


@rules.on(Reshape)
def simplify_reshape(out: Variable, x: Variable, *sizes: Variable) -> Variable | None:
    if [size for size in x.sizes if size != 1] == [size for size in out.sizes if size != 1]:
        return _with_axes_of(out, x)
    return reshaped(x.operands[0], out.sizes) if isinstance(x.producer, Reshape) else None


@rules.on(Slice)
def drop_whole_slice(out: Variable, x: Variable, *bounds: Variable) -> Variable | None:
    assert isinstance(out.producer, Slice)
    stepped = any(cut.kind == "slice" and cut.given[2] for cut in out.producer.cuts)
    return x if out.sizes == x.sizes and not stepped else None


@rules.on(SliceUpdate)
def update_whole_slice(
    out: Variable, x: Variable, update: Variable, *bounds: Variable
) -> Variable | None:
    op = out.producer
    assert isinstance(op, SliceUpdate)
    ranges = ranges_of(op.cuts, x, list(map(size_of, bounds)))
    if ranges != [(0, size, 1) for size in x.sizes]:
        return None
    return x + update if op.accumulate else update


@rules.on(Pad)
def drop_empty_padding(out: Variable, x: Variable, *margins: Variable) -> Variable | None:
    return x if out.sizes == x.sizes else None


def _is_summed_from_zero(x: Variable) -> bool:
    """Such a value is never -0.0, so adding 0.0 to it changes nothing."""
    for _ in range(_LONGEST_SUM):
        op = x.producer
        if op != add and not (isinstance(op, SliceUpdate) and op.accumulate):
            break
        x = x.operands[0]
    zero = uniform_value(x)
    return zero == 0 and not any(zero.tobytes())


def _is_short(elements: int) -> bool:
    return elements < 64


@rules.on(SliceUpdate)
def pad_a_wide_increment(out: Variable, x: Variable, *rest: Variable) -> Variable | None:
    """The gradient of a stencil then gathers its terms in one pass, and not one for each."""
    op = out.producer
    assert isinstance(op, SliceUpdate)
    if not op.accumulate or not _is_summed_from_zero(x):
        return None
    update, *bounds = op.arguments([x, *rest])[1:]
    ranges = ranges_of(op.cuts, x, bounds)
    counts = [count for _, count, step in ranges if count is not None and step == 1]
    sizes = 4 * product(counts), 3 * product(x.sizes)
    if len(counts) < x.ndim or not choose_by_size(operator.ge, *sizes):
        return None
    if isinstance(x.producer, SliceUpdate) and choose_by_size(_is_short, product(x.sizes)):
        return None  # It is in memory anyway, and a pass of its own would cost more than it saves.
    margins = {
        axis: (start, size - start - count)
        for axis, ((start, _, _), count, size) in enumerate(
            zip(ranges, counts, x.sizes, strict=True)
        )
        if count != size
    }
    widths = (size_variable(width) for pair in margins.values() for width in pair)
    return x + Pad(tuple(margins))(broadcast(update, counts), *widths)


@rules.on(Reduce)
def drop_reduction_of_one(out: Variable, x: Variable) -> Variable | None:
    assert isinstance(out.producer, Reduce)
    return None if set(out.producer.axes) & set(long_axes(x)) else _with_axes_of(out, x)


@rules.on(Cast)
def drop_cast_to_same(out: Variable, x: Variable) -> Variable | None:
    return x if x.dtype == out.dtype else None
