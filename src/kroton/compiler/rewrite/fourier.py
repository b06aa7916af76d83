"""Rules that prune Fourier transforms: lines that are dropped, or are all zeros, are left out.

    fft(x, axis=0)[:, :m]              ->    fft(x[:, :m], axis=0)
    fft(pad(x, axis=1), axis=0)        ->    pad(fft(x, axis=0), axis=1)

So a transform over several axes does less when only its low frequencies count.
"""

from __future__ import annotations

from typing import Any

from kroton.compiler.rewrite.frozen_ops import are_read_once, size_variable
from kroton.core import sizes as sz
from kroton.core.op import active_builder
from kroton.core.patterns import Rules, uniform_value
from kroton.core.variable import Variable
from kroton.ops.fourier import FourierPass
from kroton.ops.functions import add
from kroton.ops.slicing import SPAN, Pad, Range, Slice, SliceUpdate, ranges_of, spans

rules = Rules()

_MOST_PIECES = 16  # It keeps the pass linear.


def _ranges(x: Variable) -> list[Range]:
    """Of a slice, or of a slice's update."""
    op = x.producer
    return ranges_of(op.cuts, x.operands[0], op.arguments(x.operands)[op.tensors :])


def _are_spans(ranges: list[Range]) -> bool:
    return all(length is not None and step == 1 for _, length, step in ranges)


def _spans(ranges: dict[int, Range]) -> dict[int, Any]:
    return {
        axis: [size_variable(n) for n in found[:2] if n is not None]
        for axis, found in ranges.items()
    }


def _is_zero(x: Variable) -> bool:
    return uniform_value(x) == 0


@rules.on(Slice)
def slice_before_transforming(out: Variable, x: Variable, *bounds: Variable) -> Variable | None:
    """If others read the transform too, this adds to the work, so then it must drop most lines."""
    if x.producer == add and _is_zero(x.operands[0]):  # A transform's zeros have no set sign.
        x = x.operands[1]
    op = x.producer
    if not isinstance(op, FourierPass) or x.sizes != out.operands[0].sizes:
        return None
    if not _are_spans(ranges := _ranges(out)):
        return None
    cut = {
        a: found for a, found in enumerate(ranges) if a != op.axis and found.length != x.sizes[a]
    }
    if not cut:
        return None
    builder: Any = active_builder.get()
    kept, all_lines = (sz.product(y.sizes[axis] for axis in cut) for y in (out, x))
    if not (are_read_once(x) or builder.estimate.choose(lambda a, b: 2 * a <= b, kept, all_lines)):
        return None
    source, length = x.operands
    return spans(op(spans(source, _spans(cut)), length), _spans({op.axis: ranges[op.axis]}))


@rules.on(FourierPass)
def pad_after_transforming(out: Variable, x: Variable, length: Variable) -> Variable | None:
    op, pad = out.producer, x.producer
    if not isinstance(pad, Pad) or pad.fill != 0 or pad.axes == (op.axis,):
        return None
    inner, *margins = x.operands
    around = {axis: margins[2 * i : 2 * i + 2] for i, axis in enumerate(pad.axes)}
    if op.axis in around:
        inner = Pad((op.axis,))(inner, *around.pop(op.axis))
    return Pad(tuple(around))(op(inner, length), *(n for pair in around.values() for n in pair))


@rules.on(FourierPass)
def skip_lines_of_zeros(out: Variable, x: Variable, length: Variable) -> Variable | None:
    """Slices that are written into zeros, as their gradients are, may all cover the same lines."""
    op, pieces, base = out.producer, list[Variable](), x
    while isinstance(base.producer, SliceUpdate) and len(pieces) < _MOST_PIECES:
        pieces.append(base)
        base = base.operands[0]
    ranges = list(map(_ranges, pieces))
    if not pieces or not _is_zero(base) or not all(map(_are_spans, ranges)):
        return None
    shared = {
        axis: first
        for axis, (first, *others) in enumerate(zip(*ranges, strict=True))
        if axis != op.axis and first.length != x.sizes[axis] and set(others) <= {first}
    }
    if not shared:
        return None
    narrow = spans(base, _spans(shared))
    for piece, own in zip(pieces[::-1], ranges[::-1], strict=True):
        within = [found._replace(start=0) if a in shared else found for a, found in enumerate(own)]
        bounds = (n for pair in _spans(dict(enumerate(within))).values() for n in pair)
        narrow = SliceUpdate((SPAN,) * x.ndim, piece.producer.accumulate)(
            narrow, piece.operands[1], *bounds
        )
    margins = (n for a, (at, count, _) in shared.items() for n in (at, x.sizes[a] - at - count))
    return Pad(tuple(shared))(op(narrow, length), *map(size_variable, margins))
