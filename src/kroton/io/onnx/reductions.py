"""Reductions, running totals, sorting and searching."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from kroton.core import sizes as sz
from kroton.io.onnx.control import Step, loop
from kroton.io.onnx.convolution import pooled
from kroton.io.onnx.graph import Builder, Value
from kroton.io.onnx.rules import Sizes, ordered, rule, signed
from kroton.ops.broadcast import Sum
from kroton.ops.composite import LogSoftmax, Peak, SafeSoftmax, Softmax
from kroton.ops.norms import EuclideanNorm
from kroton.ops.reduce import ArgExtremum, Extremum, Logical
from kroton.ops.running import CumProd, CumSum, Product, Recurrence
from kroton.ops.search import ArgSort, Nonzero, SearchSorted, SliceRanks

_LONGEST_SINGLE_SUM = 2**13  # ONNX Runtime adds in the operand's dtype, at worst one by one.


def _lines(x: Value, axes: Sequence[int]) -> Value:
    """`x`, with `axes` moved to the end and taken as one."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    sizes = (*(x.sizes[axis] for axis in kept), sz.product(x.sizes[axis] for axis in axes))
    moved = x.transpose([*kept, *axes])
    return replace(moved if len(axes) == 1 else moved.reshape(sizes), sizes=sizes)


def _reduced(x: Value, kind: str, axes: Sequence[int]) -> Value:
    return x.along(kind, axes, keepdims=0)


def _any(x: Value, axes: Sequence[int]) -> Value:
    return _reduced(x.cast("float32"), "ReduceSum", axes) > 0


def _sweep(
    g: Builder, axis: int, first: int, combine: Callable[..., Value], *operands: Value
) -> tuple[Value, Value]:
    """The last of `combine(previous, *rows)` along `axis`, and all of them."""
    sizes = operands[0].sizes
    row = sizes[:axis] + sizes[axis + 1 :]

    def step(number: Value, previous: Value) -> Step:
        rows = (x.apply("Gather", number, axis=axis) for x in operands)
        following = replace(combine(previous, *rows), sizes=row)
        return Step([following], [following])

    init = replace(g.literal(np.array(first), operands[0].dtype).expand(row), sizes=row)
    (last,), (stack,), _ = loop(g, sizes[axis], [init], step)
    return last, stack.transpose([*range(1, axis + 1), 0, *range(axis + 1, len(sizes))])


@rule(Sum)
def _sum(g: Builder, op: Sum, sizes: Sizes, x: Value) -> Value:
    if x.is_float:
        terms = sz.product(x.sizes[axis] for axis in op.axes)
        short = isinstance(terms, int) and terms <= _LONGEST_SINGLE_SUM
        pool = pooled(g, x, op.axes, "AveragePool")
        return pool or _reduced(x if short else x.cast(g.stored("float64")), "ReduceSum", op.axes)
    # ONNX Runtime reduces integers as floats, but its running totals are exact.
    lines = _lines(x, op.axes)
    padded = signed(lines).pad([*[(0, 0)] * len(sizes), (1, 0)])
    return padded.apply("CumSum", g.size(-1)).apply("Gather", g.size(-1), axis=-1)


@rule(Product)
def _product(g: Builder, op: Product, sizes: Sizes, x: Value) -> Value:
    if x.is_float:
        return _reduced(x, "ReduceProd", op.axes)
    return _sweep(g, len(sizes), 1, lambda total, row: total * row, _lines(x, op.axes))[0]


@rule(Logical, widens=False)
def _logical(g: Builder, op: Logical, sizes: Sizes, x: Value) -> Value:
    return _any(x, op.axes) if op.which == "any" else ~_any(~x, op.axes)


def _position(lines: Value, which: str) -> Value:
    kind = "ArgMax" if which == "maximum" else "ArgMin"
    return ordered(lines).apply(kind, axis=lines.ndim - 1, keepdims=0)


@rule(Extremum)
def _extremum(g: Builder, op: Extremum, sizes: Sizes, x: Value) -> Value:
    if not x.is_float:
        lines = _lines(x, op.axes)
        places = _position(lines, op.which).along("Unsqueeze", [-1])
        return lines.apply("GatherElements", places, axis=-1).along("Squeeze", [-1])
    if op.which == "maximum" and (pool := pooled(g, x, op.axes, "MaxPool")):
        return pool
    best = _reduced(x, "ReduceMax" if op.which == "maximum" else "ReduceMin", op.axes)
    return _any(x.apply("IsNaN"), op.axes).where(np.nan, best)


@rule(ArgExtremum)
def _arg_extremum(g: Builder, op: ArgExtremum, sizes: Sizes, x: Value) -> Value:
    lines = _lines(x, op.axes)
    best = _position(lines, op.which)
    if not x.is_float:
        return best
    nans = replace(lines.apply("IsNaN").cast("float32"), sizes=lines.sizes)
    return _any(nans, [len(sizes)]).where(_position(nans, "maximum"), best)


@rule(Peak)
def _peak(g: Builder, op: Peak, sizes: Sizes, x: Value) -> Value:
    return _reduced(x, "ReduceMax", op.axes)


@rule(Softmax, LogSoftmax)
def _softmax(g: Builder, op: Softmax | LogSoftmax, sizes: Sizes, x: Value) -> Value | None:
    if len(op.axes) != 1 or x.dtype != "float32":
        return None
    return x.apply("Softmax" if isinstance(op, Softmax) else "LogSoftmax", axis=op.axes[0])


@rule(SafeSoftmax)
def _safe_softmax(g: Builder, op: SafeSoftmax, sizes: Sizes, x: Value) -> Value | None:
    if len(op.axes) != 1 or x.dtype != "float32":
        return None
    hidden = ~_any(~x.equals(-np.inf), op.axes)
    return hidden.along("Unsqueeze", op.axes).where(0, x.apply("Softmax", axis=op.axes[0]))


@rule(EuclideanNorm)
def _length(g: Builder, op: EuclideanNorm, sizes: Sizes, x: Value) -> Value | None:
    """The expansion needs the range of float64. Without that, the largest element is the unit."""
    if not g.float32:
        return None
    largest = _reduced(abs(x), "ReduceMax", op.axes)
    unit = (largest.equals(0) | largest.apply("IsInf")).where(1, largest)
    shares = x / unit.along("Unsqueeze", op.axes)
    return unit * _reduced(shares * shares, "ReduceSum", op.axes).apply("Sqrt")


@rule(CumSum)
def _cumsum(g: Builder, op: CumSum, sizes: Sizes, x: Value) -> Value:
    return signed(x).apply("CumSum", g.size(op.axis))


@rule(CumProd)
def _cumprod(g: Builder, op: CumProd, sizes: Sizes, x: Value) -> Value:
    return _sweep(g, op.axis, 1, lambda total, row: total * row, x)[1]


@rule(Recurrence)
def _recurrence(g: Builder, op: Recurrence, sizes: Sizes, scale: Value, x: Value) -> Value:
    return _sweep(g, op.axis, 0, lambda total, factor, row: factor * total + row, scale, x)[1]


@rule(ArgSort)
def _argsort(g: Builder, op: ArgSort, sizes: Sizes, x: Value) -> Value | None:
    if op.descending:
        return None

    def order(keys: Value) -> Value:
        operands = [keys, g.vector([sizes[op.axis]])]
        return g.node("TopK", operands, [keys.dtype, "int64"], axis=op.axis, largest=0)[1]

    if not x.is_float:
        return order(ordered(x))
    nans = x.apply("IsNaN")  # `TopK` gives them no place, so a second pass moves them to the end.
    first = order(nans.where(np.inf, x))
    second = order(nans.cast("float32").apply("GatherElements", first, axis=op.axis))
    return first.apply("GatherElements", second, axis=op.axis)


@rule(Nonzero, widens=False)
def _nonzero(g: Builder, op: Nonzero, sizes: Sizes, x: Value) -> Value:
    return x.cast("bool").apply("NonZero")


@rule(SearchSorted)
def _search(
    g: Builder, op: SearchSorted, sizes: Sizes, table: Value, values: Value
) -> Value | None:
    """Bisection. Each answer lies from `count` to `count + width`."""
    if len(table.sizes) > 1:
        return None
    dtype = g.stored(np.result_type(table.dtype, values.dtype).name)
    length, table, values = table.sizes[0], table.cast(dtype), values.cast(dtype)

    def precedes(a: Value, b: Value) -> Value:
        return (a < b) | (b.apply("IsNaN") & ~a.apply("IsNaN")) if a.is_float else a < b

    def step(_: Value, count: Value, width: Value) -> Step:
        half = (width + 1) / 2
        probe = table.apply("Gather", count + (half - 1))
        beyond = precedes(probe, values) if op.side == "left" else ~precedes(values, probe)
        return Step([beyond.where(count + half, count), width - half], stop=width.equals(half))

    inits = [replace(g.size(0).expand(sizes), sizes=sizes), g.size(length)]
    return loop(g, length, inits, step)[0][0]


@rule(SliceRanks)
def _slice_ranks(g: Builder, op: SliceRanks, sizes: Sizes, x: Value) -> Value:
    keys = ordered(x)
    return g.node("Unique", [keys], [keys.dtype, "int64", "int64"], axis=op.axis)[2]
