"""Matrix products, convolutions, windows and pooling."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from kroton.core import sizes as sz
from kroton.core.constraints import ShapeConstraints
from kroton.core.sizes import Size
from kroton.io.onnx.control import Step, branch, loop
from kroton.io.onnx.graph import Builder, Source, Value
from kroton.io.onnx.rules import Sizes, rule, signed
from kroton.io.onnx.structure import margins_of, scattered
from kroton.ops.contraction import Conv, Geometry, MatMul
from kroton.ops.slicing import Pad
from kroton.ops.window import Unwindow, Window

_LEADING = [(0, 0), (0, 0)]  # The batch and the channels have no padding.


def _are_fixed(sizes: Sequence[Size]) -> bool:
    return all(isinstance(size, int) for size in sizes)


@rule(MatMul)
def _matmul(g: Builder, op: MatMul, sizes: Sizes, a: Value, b: Value) -> Value:
    return signed(a).apply("MatMul", signed(b))


def _tap_by_tap(
    padded: Value, filters: Value, sizes: Sizes, strides: Sizes, dilations: Sizes, groups: int
) -> Value:
    """A `Conv` without padding, as a loop of products. ONNX Runtime has only a float32 one."""
    g, (batch, units, *counts), (_, each, *kernel) = padded.builder, sizes, filters.sizes
    taps, positions = sz.product(kernel), sz.product(counts)
    weights = filters.reshape([groups, units // groups, each, taps])
    grouped = (batch, groups, units // groups, positions)

    def step(number: Value, total: Value) -> Step:
        under, rest = padded, number
        for i in reversed(range(len(kernel))):
            tap, rest = rest.apply("Mod", g.size(kernel[i])), rest / g.size(kernel[i])
            places = g.count(counts[i]) * strides[i] + tap * dilations[i]
            under = under.apply("Gather", places, axis=2 + i)
        under = under.reshape([batch, groups, each, positions])
        return Step([total + weights.apply("Gather", number, axis=3).apply("MatMul", under)])

    zeros = replace(g.size(0).cast(padded.dtype).expand(grouped), sizes=grouped)
    return loop(g, taps, [zeros], step)[0][0].reshape(sizes)


def _correlated(
    images: Value,
    filters: Value,
    shape: Geometry,
    sizes: Sizes,
    strides: Sizes,
    dilations: Sizes,
    groups: int,
) -> Value:
    """At least the leading part of the result that has these `sizes`."""
    amounts = (*shape.before, *shape.after)
    attributes = {"strides": strides, "dilations": dilations, "group": groups}
    if images.dtype == "float32" and _are_fixed(amounts):
        return images.apply("Conv", filters, pads=amounts, **attributes)
    padded = images.pad([*_LEADING, *zip(shape.before, shape.after, strict=True)])
    if images.dtype == "float32":
        return padded.apply("Conv", filters, **attributes)
    return _tap_by_tap(padded, filters, sizes, strides, dilations, groups)


def _spread(op: Conv, result: Value, filters: Value, shape: Geometry) -> Value:
    """A `ConvTranspose` that ends in a stride's worth of zeros, made by flipping the filters."""
    (batch, units, *counts), each = result.sizes, filters.sizes[1]
    spans, rank = op.spans(shape.kernel), len(counts)
    apart = result.along("Unsqueeze", range(3, 3 + 2 * rank, 2))
    apart = apart.pad([*_LEADING, *(pair for n in op.strides for pair in ((0, 0), (0, n - 1)))])
    lengths = list(map(operator.mul, counts, op.strides))
    padded = apart.reshape([batch, units, *lengths])
    padded = padded.pad([*_LEADING, *((span - 1, span - 1) for span in spans)])

    flipped = filters.cut({2 + i: (-1, -(2**63), -1) for i in range(rank)})
    flipped = flipped.reshape([op.groups, units // op.groups, each, *shape.kernel])
    turned = (op.groups * each, units // op.groups, *shape.kernel)
    flipped = flipped.transpose([0, 2, 1, *range(3, rank + 3)]).reshape(turned)
    sizes = (batch, turned[0], *(n + span - 1 for n, span in zip(lengths, spans, strict=True)))
    options = (1,) * rank, op.dilations, op.groups
    return _tap_by_tap(padded, replace(flipped, sizes=turned), sizes, *options)


def _transposed(op: Conv, result: Value, filters: Value, shape: Geometry) -> Value:
    """The windows reach over `reach` elements, which may end before the images do."""
    axes = zip(shape.result, op.strides, op.spans(shape.kernel), strict=True)
    reach = [(count - 1) * stride + span for count, stride, span in axes]
    beyond = [r - b - n for r, b, n in zip(reach, shape.before, shape.image, strict=True)]
    attributes = {"strides": op.strides, "dilations": op.dilations, "group": op.groups}
    # ONNX Runtime fails where `pads` leave nothing, as they may of a single window.
    least = zip(shape.image, op.spans(shape.kernel), shape.before, beyond, strict=True)
    never_empty = all(
        sz.is_nonnegative(length - 1) or sz.is_nonnegative(span - before - after - 1)
        for length, span, before, after in least
    )
    if result.dtype != "float32":
        full = _spread(op, result, filters, shape)
    elif never_empty and _are_fixed([*shape.before, *beyond]):
        pads, extra = (*shape.before, *(max(n, 0) for n in beyond)), [max(-n, 0) for n in beyond]
        return result.apply(
            "ConvTranspose", filters, pads=pads, output_padding=(*extra,), **attributes
        )
    else:
        full = result.apply("ConvTranspose", filters, **attributes)
        full = full.pad([*_LEADING, *((0, stride - 1) for stride in op.strides)])
    starts = enumerate(zip(shape.before, shape.image, strict=True), 2)
    return full.cut({axis: (start, start + length, 1) for axis, (start, length) in starts})


@rule(Conv)
def _conv(g: Builder, op: Conv, sizes: Sizes, a: Value, b: Value, *given: Size) -> Value:
    shape, groups = op.geometry(ShapeConstraints(), a.sizes, b.sizes, given), op.groups
    if op.role == "result":
        return _correlated(a, b, shape, sizes, op.strides, op.dilations, groups)
    if op.role == "images":
        return _transposed(op, a, b, shape)
    # For the filters, the batch and a group's channels change places, as do stride and dilation.
    swap, each = [1, 0, *range(2, a.ndim)], shape.channels // groups
    split = a.reshape([shape.batch, groups, each, *shape.image])
    images = split.transpose([2, 1, 0, *range(3, a.ndim + 1)])
    images = images.reshape([each, groups * shape.batch, *shape.image])
    filters = replace(b.transpose(swap), sizes=tuple(b.sizes[axis] for axis in swap))
    swapped = tuple(sizes[axis] for axis in swap)
    taps = _correlated(images, filters, shape, swapped, op.dilations, op.strides, groups)
    return taps.transpose(swap).cut({i: (0, size, 1) for i, size in enumerate(shape.kernel, 2)})


def _places(g: Builder, count: Size, span: Size, stride: Size) -> Value:
    """Where each element of each window lies along one axis."""
    return (g.count(count) * g.size(stride)).along("Unsqueeze", [1]) + g.count(span)


@rule(Window, widens=False)
def _window(g: Builder, op: Window, sizes: Sizes, x: Value, *given: Size) -> Value:
    n, lead = op.rank, x.ndim - op.rank
    for i in reversed(range(n)):
        x = x.apply("Gather", _places(g, sizes[lead + i], given[i], given[n + i]), axis=lead + i)
    return x.transpose([*range(lead), *range(lead, len(sizes), 2), *range(lead + 1, len(sizes), 2)])


@rule(Unwindow)
def _unwindow(g: Builder, op: Unwindow, sizes: Sizes, windows: Value, *given: Size) -> Value:
    n, lead = op.rank, len(sizes) - op.rank
    places = g.size(0)
    for i in range(n):
        count, span = windows.sizes[lead + i], windows.sizes[lead + n + i]
        own = _places(g, count, span, given[n + i])
        others = [axis for axis in range(2 * n) if axis % n != i]
        places = places * g.size(given[i]) + own.along("Unsqueeze", others)
    writes, width = sz.product(windows.sizes[lead:]), sz.product(sizes[:lead])
    places = places.reshape([writes, 1]).expand([writes, width])
    zeros = g.size(0).cast(windows.dtype).expand([sz.product(given[:n]), width])
    total = scattered(zeros, places, windows.reshape([width, writes]).transpose([1, 0]), True)
    return total.transpose([1, 0]).reshape(sizes)


def pooled(g: Builder, windows: Value, axes: Sequence[int], kind: str) -> Value | None:
    """The maximum or the sum over `axes`, if that is what a `MaxPool` or an `AveragePool` does."""
    if not windows.source or not isinstance(windows.source.op, Window):
        return None
    op, (x, *given) = windows.source
    rank = op.rank
    fits = rank <= 3 and x.ndim == rank + 2 and list(axes) == [*range(x.ndim, windows.ndim)]
    has_kernel = x.dtype == "float32" or (x.dtype, kind) == ("float64", "MaxPool")
    if not (fits and has_kernel and _are_fixed(given)):
        return None
    spans, pads = tuple(given[:rank]), (0,) * 2 * rank
    if kind == "MaxPool" and x.source and isinstance(x.source.op, Pad):
        if x.source.op.fill == 0:  # ONNX Runtime would make of these zeros padding that never wins.
            return None
        x, pads = _without_padding(x.source, spans) or (x, pads)
    attributes = {"kernel_shape": spans, "strides": tuple(given[rank:]), "pads": pads}
    pool = x.apply(kind, **attributes)
    if kind == "MaxPool":
        pool = _mended(pool, x, attributes)
    if op.allow_empty:  # ONNX Runtime would keep a window that does not fit.
        counts = enumerate(windows.sizes[2 : 2 + rank], 2)
        pool = pool.cut({a: (0, n, 1) for a, n in counts if not (isinstance(n, int) and n)})
    return pool if kind == "MaxPool" else pool * math.prod(spans)


def _mended(pool: Value, x: Value, attributes: dict[str, Any]) -> Value:
    """`MaxPool` may skip a NaN, and gives a finite maximum for a window of -inf.

    Finding such windows is slow, so it is done only if the sum of `x` is not finite.
    """

    def side(suspect: bool) -> list[Value]:
        nans, numbers = (
            flags.cast("float32").apply("MaxPool", **attributes) > 0
            for flags in (x.apply("IsNaN"), x > -math.inf)
        )
        exact = nans.where(math.nan, numbers.where(pool, -math.inf))
        return [replace(exact if suspect else pool, sizes=x.sizes)]

    total = x.apply("ReduceSum", keepdims=0)
    return branch(x.builder, total.apply("IsNaN") | total.apply("IsInf"), side)[0]


def _without_padding(padded: Source, spans: Sequence[int]) -> tuple[Value, Any] | None:
    """What was padded, and the amounts, if `MaxPool` can add them itself."""
    x, *amounts = padded.arguments
    margins = margins_of(padded.op, x.ndim, amounts)
    pads: Any = tuple(pair[side] for side in (0, 1) for pair in margins[2:])
    if padded.op.fill != -math.inf or margins[:2] != _LEADING or not _are_fixed(pads):
        return None
    return (x, pads) if all(map(operator.lt, pads, [*spans, *spans])) else None
