"""Matrix products, convolutions, windows and pooling."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

from kroton.graph import sizes as sz
from kroton.graph.requirements import Needs
from kroton.graph.sizes import Size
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


def _correlated(images: Value, filters: Value, shape: Geometry, **attributes: Any) -> Value:
    amounts = (*shape.before, *shape.after)
    if _are_fixed(amounts):
        return images.apply("Conv", filters, pads=amounts, **attributes)
    padded = images.pad([*_LEADING, *zip(shape.before, shape.after, strict=True)])
    return padded.apply("Conv", filters, **attributes)


def _transposed(op: Conv, result: Value, filters: Value, shape: Geometry) -> Value:
    """The windows reach over `reach` elements, which may end before the images do."""
    axes = zip(shape.result, op.strides, op.spans(shape.kernel), strict=True)
    reach = [(count - 1) * stride + span for count, stride, span in axes]
    beyond = [r - b - n for r, b, n in zip(reach, shape.before, shape.image, strict=True)]
    attributes = {"strides": op.strides, "dilations": op.dilations, "group": op.groups}
    if _are_fixed([*shape.before, *beyond]):
        pads, extra = (*shape.before, *(max(n, 0) for n in beyond)), [max(-n, 0) for n in beyond]
        return result.apply(
            "ConvTranspose", filters, pads=pads, output_padding=(*extra,), **attributes
        )
    full = result.apply("ConvTranspose", filters, **attributes)
    full = full.pad([*_LEADING, *((0, stride - 1) for stride in op.strides)])
    starts = enumerate(zip(shape.before, shape.image, strict=True), 2)
    return full.cut({axis: (start, start + length, 1) for axis, (start, length) in starts})


@rule(Conv)
def _conv(g: Builder, op: Conv, sizes: Sizes, a: Value, b: Value, *given: Size) -> Value:
    shape, groups = op.geometry(Needs(), a.sizes, b.sizes, given), op.groups
    if op.role == "result":
        return _correlated(a, b, shape, strides=op.strides, dilations=op.dilations, group=groups)
    if op.role == "images":
        return _transposed(op, a, b, shape)
    # For the filters, the batch and a group's channels change places, as do stride and dilation.
    swap, each = [1, 0, *range(2, a.ndim)], shape.channels // groups
    split = a.reshape([shape.batch, groups, each, *shape.image])
    images = split.transpose([2, 1, 0, *range(3, a.ndim + 1)])
    images = images.reshape([each, groups * shape.batch, *shape.image])
    taps = _correlated(
        images, b.transpose(swap), shape, strides=op.dilations, dilations=op.strides, group=groups
    )
    return taps.transpose(swap).cut({i: (0, size, 1) for i, size in enumerate(shape.kernel, 2)})


def _places(g: Builder, count: Size, span: Size, stride: Size) -> Value:
    """Where each element of each window lies along one axis."""
    return (g.count(count) * g.size(stride)).along("Unsqueeze", [1]) + g.count(span)


@rule(Window, widens=False, linear=True)
def _window(g: Builder, op: Window, sizes: Sizes, x: Value, *given: Size) -> Value:
    n, lead = op.rank, x.ndim - op.rank
    for i in reversed(range(n)):
        x = x.apply("Gather", _places(g, sizes[lead + i], given[i], given[n + i]), axis=lead + i)
    return x.transpose([*range(lead), *range(lead, len(sizes), 2), *range(lead + 1, len(sizes), 2)])


@rule(Unwindow, linear=True)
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
    pool = x.apply(kind, kernel_shape=spans, strides=tuple(given[rank:]), pads=pads)
    if op.allow_empty:  # ONNX Runtime would keep a window that does not fit.
        counts = enumerate(windows.sizes[2 : 2 + rank], 2)
        pool = pool.cut({a: (0, n, 1) for a, n in counts if not (isinstance(n, int) and n)})
    return pool if kind == "MaxPool" else pool * math.prod(spans)


def _without_padding(padded: Source, spans: Sequence[int]) -> tuple[Value, Any] | None:
    """What was padded, and the amounts, if `MaxPool` can add them itself."""
    x, *amounts = padded.arguments
    margins = margins_of(padded.op, x.ndim, amounts)
    pads: Any = tuple(pair[side] for side in (0, 1) for pair in margins[2:])
    if padded.op.fill != -math.inf or margins[:2] != _LEADING or not _are_fixed(pads):
        return None
    return (x, pads) if all(map(operator.lt, pads, [*spans, *spans])) else None
