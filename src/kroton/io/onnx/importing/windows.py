"""Convolutions and poolings."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from kroton import tensor as kt
from kroton.core.op import Extent
from kroton.core.variable import Variable
from kroton.io.onnx.importing.reductions import limits
from kroton.io.onnx.importing.table import Node, along, option, rule
from kroton.ops.extents import extent, extents, larger, product, smaller
from kroton.ops.views import iota_along
from kroton.tensor.convolution import Padding, as_padding

Numbers = Sequence[int] | None


class _Sliding(NamedTuple):
    """How a window moves over the spatial axes."""

    kernel: Sequence[Extent]
    strides: Sequence[int]
    dilations: Sequence[int]
    padding: Padding

    @property
    def spans(self) -> list[Extent]:
        return [(n - 1) * step + 1 for n, step in zip(self.kernel, self.dilations, strict=True)]

    @property
    def is_dense(self) -> bool:
        return all(step == 1 for step in self.dilations)

    @property
    def taps(self) -> tuple[Any, ...]:
        """The subscript that thins patches of `spans` to the kernel's elements."""
        return (..., *(slice(None, None, step) for step in self.dilations))


def _sliding(
    lengths: Sequence[Extent],
    kernel: Sequence[Extent],
    strides: Numbers,
    dilations: Numbers,
    pads: Numbers,
    auto_pad: str = "NOTSET",
) -> _Sliding:
    rank = len(kernel)
    pads = pads if pads and auto_pad == "NOTSET" else [0] * (2 * rank)
    pairs: Padding = list(zip(pads[:rank], pads[rank:], strict=True))
    sliding = _Sliding(kernel, strides or [1] * rank, dilations or [1] * rank, pairs)
    orders = {"NOTSET": 0, "VALID": 0, "SAME_UPPER": 1, "SAME_LOWER": -1}
    if order := option(orders, auto_pad, "padding"):
        same = as_padding("same", lengths, sliding.spans, sliding.strides)
        return sliding._replace(padding=[(pair[::order][0], pair[::order][1]) for pair in same])
    return sliding


def _spatial(x: Variable) -> list[Extent]:
    return extents(x)[2:]


def _biased(y: Variable, bias: Variable | None) -> Variable:
    return y if bias is None else y + along(bias, 1, y.ndim)


@rule("Conv")
def conv(
    node: Node,
    x: Variable,
    filters: Variable,
    bias: Variable | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Numbers = None,
    group: int = 1,
    kernel_shape: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Variable:
    s = _sliding(_spatial(x), _spatial(filters), strides, dilations, pads, auto_pad)
    y = kt.conv(x, filters, stride=s.strides, padding=s.padding, dilation=s.dilations, groups=group)
    return _biased(y, bias)


@rule("ConvTranspose")
def conv_transpose(
    node: Node,
    x: Variable,
    filters: Variable,
    bias: Variable | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Numbers = None,
    group: int = 1,
    kernel_shape: Numbers = None,
    output_padding: Numbers = None,
    output_shape: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Variable:
    lengths = _spatial(x)
    s = _sliding(lengths, _spatial(filters), strides, dilations, pads)
    padding, zeros = [], [(0, 0), (0, 0)]
    for axis, (before, after) in enumerate(s.padding):
        step, extra = s.strides[axis], output_padding[axis] if output_padding else 0
        if output_shape or auto_pad.startswith("SAME"):
            total = s.spans[axis] - step + extra
            if output_shape:
                total += lengths[axis] * step - output_shape[axis - len(lengths)]
            before = larger(total // 2 if auto_pad == "SAME_UPPER" else total - total // 2, 0)
            after = total - before
        padding.append((before, larger(after - extra, 0)))
        zeros.append((0, larger(extra - after, 0)))  # type: ignore[arg-type]
    options: dict[str, Any] = {"stride": s.strides, "dilation": s.dilations, "groups": group}
    return _biased(kt.pad(kt.conv_transpose(x, filters, padding=padding, **options), zeros), bias)


def _patches(x: Variable, s: _Sliding, ragged: int, fill: Any, beyond: Any) -> Variable:
    """Each window along one last axis. `fill` pads, and `beyond` completes a ragged window."""
    overhangs: Padding = []
    axes = zip(_spatial(x), s.spans, s.strides, s.padding, strict=True)
    for length, span, step, (before, after) in axes:
        padded = before + length + after
        last = smaller((padded - span + step - 1) // step, (before + length - 1) // step)
        overhangs.append((0, larger(last * step + span - padded, 0) if ragged else 0))
    x = kt.pad(x, [(0, 0), (0, 0), *s.padding], constant_values=fill)
    x = kt.pad(x, [(0, 0), (0, 0), *overhangs], constant_values=beyond)
    return kt.flatten(kt.patches(x, s.spans, s.strides)[s.taps], x.ndim + 1)


@rule("MaxPool")
def max_pool(
    node: Node,
    x: Variable,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Numbers = None,
    pads: Numbers = None,
    storage_order: int = 0,
    strides: Numbers = None,
) -> Any:
    s = _sliding(_spatial(x), kernel_shape, strides, dilations, pads, auto_pad)
    if s.is_dense and node.outputs == 1:
        return kt.max_pool(
            x, s.kernel, s.strides, s.padding, ragged=bool(ceil_mode), allow_empty=True
        )
    lowest = limits(x.dtype)[0]
    windows = _patches(x, s, ceil_mode, lowest, lowest)
    places = iota_along(x, 0) * extent(x, 1) + iota_along(x, 1)
    for axis in range(2, x.ndim)[:: -1 if storage_order else 1]:
        places = places * extent(x, axis) + iota_along(x, axis)
    places, peaks = _patches(places, s, ceil_mode, -1, -1), kt.max(windows, -1)
    # Padding ties with the lowest value, and must not win.
    best = kt.argmax((places >= 0) & ~(windows < peaks[..., None]), -1, keepdims=True)
    return peaks, kt.take_along_axis(places, best)[..., 0]


@rule("AveragePool")
def average_pool(
    node: Node,
    x: Variable,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Variable:
    s = _sliding(_spatial(x), kernel_shape, strides, dilations, pads, auto_pad)
    if s.is_dense:
        options = {"ragged": bool(ceil_mode), "count_padding": bool(count_include_pad)}
        return kt.avg_pool(x, s.kernel, s.strides, s.padding, **options, allow_empty=True)
    counted = _patches(kt.ones((1, 1, *_spatial(x)), x.dtype), s, ceil_mode, count_include_pad, 0)
    return kt.sum(_patches(x, s, ceil_mode, 0, 0), -1) / kt.sum(counted, -1)


@rule("LpPool")
def norm_pool(
    node: Node,
    x: Variable,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Numbers = None,
    p: int = 2,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Variable:
    s = _sliding(_spatial(x), kernel_shape, strides, dilations, pads, auto_pad)
    return kt.norm(_patches(x, s, ceil_mode, 0, 0), p, -1)


@rule("MaxUnpool")
def max_unpool(
    node: Node,
    x: Variable,
    places: Variable,
    shape: Variable | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Numbers = None,
    strides: Numbers = None,
) -> Variable:
    """The places count through the result, as in ONNX Runtime and PyTorch."""
    s = _sliding(_spatial(x), kernel_shape, strides, None, pads)
    axes = zip(_spatial(x), s.strides, s.kernel, s.padding, strict=True)
    lengths = [(n - 1) * step + span - before - after for n, step, span, (before, after) in axes]
    sizes = [*extents(x)[:2], *lengths] if shape is None else node.extents(shape)
    return kt.reshape(kt.set_subtensor(kt.zeros([product(sizes)], x.dtype)[places], x), sizes)


@rule("Col2Im")
def fold(
    node: Node,
    columns: Variable,
    image: Variable,
    block: Variable,
    *,
    dilations: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Variable:
    lengths = node.extents(image)
    s = _sliding(lengths, node.extents(block), strides, dilations, pads)
    rank, padded = len(lengths), [n + a + b for n, (a, b) in zip(lengths, s.padding, strict=True)]
    counts = [(n - span) // k + 1 for n, span, k in zip(padded, s.spans, s.strides, strict=True)]
    leading = extent(columns, 0), extent(columns, 1) // product(s.kernel)
    blocks = kt.reshape(columns, (*leading, *s.kernel, *counts))
    blocks = kt.moveaxis(blocks, range(2, 2 + rank), range(-rank, 0))
    if not s.is_dense:
        spread = kt.zeros((*leading, *counts, *s.spans), columns.dtype)
        blocks = kt.set_subtensor(spread[s.taps], blocks)
    inside = (slice(before, before + n) for n, (before, _) in zip(lengths, s.padding, strict=True))
    return kt.fold_patches(blocks, padded, s.strides)[(..., *inside)]
