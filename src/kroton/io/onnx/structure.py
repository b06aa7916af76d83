"""Views, slices, and reading and writing at computed positions."""

from __future__ import annotations

from collections.abc import Sequence

from kroton.core import sizes as sz
from kroton.core.sizes import Size
from kroton.io.onnx.graph import Builder, Value
from kroton.io.onnx.rules import Sizes, rule, signed
from kroton.ops.broadcast import Broadcast
from kroton.ops.gather import Gather, Require, Scatter, WrapIndex
from kroton.ops.slicing import WHOLE, Concat, Cut, Pad, Slice, SliceUpdate
from kroton.ops.views import Dim, DimShuffle, Iota, Reshape

_FIRST, _LAST = -(2**63), 2**63 - 1


@rule(Dim, widens=False)
def _dim(g: Builder, op: Dim, sizes: Sizes, x: Value) -> Value:
    return g.size(x.sizes[op.axis])


@rule(Iota)
def _iota(g: Builder, op: Iota, sizes: Sizes, length: Size) -> Value:
    return g.count(length)


@rule(DimShuffle, widens=False)
def _shuffle(g: Builder, op: DimShuffle, sizes: Sizes, x: Value) -> Value:
    kept = [axis for axis in op.order if axis is not None]
    x = x.along("Squeeze", [axis for axis in range(x.ndim) if axis not in kept])
    x = x.transpose([sorted(kept).index(axis) for axis in kept])
    return x.along("Unsqueeze", [i for i, axis in enumerate(op.order) if axis is None])


@rule(Reshape, widens=False)
def _reshape(g: Builder, op: Reshape, sizes: Sizes, x: Value, *wanted: Size) -> Value:
    return x if sizes == x.sizes else x.reshape(sizes)


@rule(Broadcast, widens=False)
def _broadcast(g: Builder, op: Broadcast, sizes: Sizes, x: Value, *wanted: Size) -> Value:
    return x if sizes == x.sizes else x.expand(sizes)


@rule(Concat, widens=False)
def _concat(g: Builder, op: Concat, sizes: Sizes, *pieces: Value) -> Value:
    return g.op("Concat", *pieces, axis=op.axis)


def margins_of(op: Pad, ndim: int, amounts: Sequence[Size]) -> list[tuple[Size, Size]]:
    around = dict(zip(op.axes, zip(amounts[::2], amounts[1::2], strict=True), strict=True))
    return [around.get(axis, (0, 0)) for axis in range(ndim)]


@rule(Pad)
def _pad(g: Builder, op: Pad, sizes: Sizes, x: Value, *amounts: Size) -> Value:
    return x.pad(margins_of(op, x.ndim, amounts), op.fill)


def _python_slice(
    n: Size, start: Size | None, stop: Size | None, step: Size | None
) -> tuple[Size, Size, Size]:
    step = 1 if step is None else step
    if stop is None:
        stop = sz.if_negative(step, _FIRST, _LAST)
    else:  # ONNX Runtime takes the largest integers to mean "the end", in either direction.
        stop = sz.if_negative(step, sz.minimum(stop, n), stop)
    if start is None:
        return sz.if_negative(step, -1, 0), stop, step
    # Backwards from before the first element, Python takes nothing and ONNX takes that element.
    return (
        start,
        sz.if_negative(step, sz.if_negative(sz.minimum(start, 0) + n, 0, stop), stop),
        step,
    )


def _sliced(x: Value, sizes: Sizes, cuts: Sequence[Cut], operands: Sequence[Size]) -> Value:
    ranges: dict[int, tuple[Size, Size, Size]] = {}
    remaining, picks = iter(operands), {}
    for axis, cut in enumerate(cuts):
        bounds: list = [next(remaining) if given else None for given in cut.given]
        if cut.kind == "index":
            picks[axis] = bounds[0]
        elif cut.kind == "span":
            ranges[axis] = (bounds[0], bounds[0] + bounds[1], 1)
        elif cut != WHOLE:
            ranges[axis] = _python_slice(sizes[axis], *bounds)
    x = x.cut(ranges)
    for axis in reversed(picks):
        x = x.apply("Gather", x.builder.size(picks[axis]), axis=axis)
    return x


@rule(Slice, widens=False)
def _slice(g: Builder, op: Slice, sizes: Sizes, x: Value, *bounds: Size) -> Value:
    return _sliced(x, x.sizes, op.cuts, bounds)


def scattered(x: Value, places: Value, update: Value, accumulate: bool) -> Value:
    """`ScatterND` would do, but ONNX Runtime's threads race in it where a place repeats."""
    reduction = "add" if accumulate else "none"
    return signed(x).apply("ScatterElements", places, signed(update), axis=0, reduction=reduction)


@rule(SliceUpdate)
def _update_slice(
    g: Builder, op: SliceUpdate, sizes: Sizes, x: Value, update: Value, *bounds: Size
) -> Value:
    total = sz.product(sizes)
    places = _sliced(g.count(total).reshape(sizes), sizes, op.cuts, bounds)
    update = update.apply("Expand", places.apply("Shape"))
    places, update = (y.apply("Reshape", g.vector([-1])) for y in (places, update))
    return scattered(x.reshape([total]), places, update, op.accumulate).reshape(sizes)


def _as_int64(index: Value) -> Value:
    """A huge unsigned index stays out of range, and does not wrap round to count from the end."""
    narrow = index.cast("int64")
    return (narrow < 0).where(_LAST, narrow) if index.dtype == "uint64" else narrow


def _position(g: Builder, index: Value, size: Size) -> Value:
    """Counted from 0, by a look-up that fails if the index is out of range."""
    return g.count(size).apply("Gather", _as_int64(index))


@rule(WrapIndex)
def _wrap_index(g: Builder, op: WrapIndex, sizes: Sizes, index: Value, size: Size) -> Value:
    if op.labels:
        index = (index.cast("int64") < 0).where(_LAST, index.cast("int64"))
    return _position(g, index, size)


def _rows(g: Builder, x: Value, indices: Sequence[Value]) -> Value:
    """Positions among the leading axes, taken as one."""
    rows = _position(g, indices[0], x.sizes[0])
    for index, size in zip(indices[1:], x.sizes[1:], strict=False):
        rows = rows * g.size(size) + _position(g, index, size)
    return rows


@rule(Gather, widens=False)
def _gather(g: Builder, op: Gather, sizes: Sizes, x: Value, *indices: Value) -> Value:
    count = len(indices)
    if count == 1:
        return x.apply("Gather", _as_int64(indices[0]))
    table = x.reshape([sz.product(x.sizes[:count]), *x.sizes[count:]])
    return table.apply("Gather", _rows(g, x, indices))


@rule(Scatter)
def _scatter(
    g: Builder, op: Scatter, sizes: Sizes, x: Value, update: Value, *indices: Value
) -> Value:
    count, rank = len(indices), indices[0].ndim
    columns = [[index.sizes[axis] for index in indices] for axis in range(rank)]
    picked = [next((size for size in column if size != 1), 1) for column in columns]
    writes, width = sz.product(picked), sz.product(sizes[count:])
    places = _rows(g, x, indices).reshape([writes, 1]).expand([writes, width])
    update = update.expand([*picked, *sizes[count:]]).reshape([writes, width])
    table = x.reshape([sz.product(sizes[:count]), width])
    return scattered(table, places, update, op.accumulate).reshape(sizes)


@rule(Require, widens=False)
def _require(g: Builder, op: Require, sizes: Sizes, x: Value, condition: Value) -> Value:
    return x if condition.uniform else x.only_if(condition, op.message)
