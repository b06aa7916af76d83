"""Convolutions over any number of axes, and their transposes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from kroton.errors import GraphTypeError, ShapeError
from kroton.graph.dialect import native
from kroton.graph.op import as_tensor
from kroton.graph.variable import Variable
from kroton.ops.contraction import Conv
from kroton.ops.slicing import reverse
from kroton.tensor.arguments import Extent, extents, is_number, known_integer, larger, per_axis

Padding = list[tuple[Extent, Extent]]


def _named_padding(name: str, length: Extent, span: Extent, stride: Extent) -> tuple[Any, Any]:
    if name == "same":
        total = span - 1 if is_number(stride, 1) else larger(span - 1 - (length - 1) % stride, 0)
        return total // 2, total - total // 2
    if name not in ("valid", "half", "full"):
        raise ShapeError(f'padding must be numbers, "valid", "same", "half" or "full": {name!r}')
    amount = 0 if name == "valid" else span // 2 if name == "half" else span - 1
    return amount, amount


def as_padding(
    padding: Any, lengths: Sequence[Extent], spans: Sequence[Extent], strides: Sequence[Extent]
) -> Padding:
    """A (before, after) pair for each axis along which a window of `spans` slides."""
    if isinstance(padding, str):
        return [_named_padding(padding, *a) for a in zip(lengths, spans, strides, strict=True)]
    listed = isinstance(padding, Sequence) or (isinstance(padding, np.ndarray) and padding.ndim)
    entries = list(padding) if listed else per_axis(padding, len(spans), "padding")
    if len(entries) != len(spans):
        raise ShapeError(f"padding needs one entry for each of {len(spans)} axes, not {padding}")
    pairs = [per_axis(entry, 2, "the padding of an axis") for entry in entries]
    if any(isinstance(amount, int) and amount < 0 for pair in pairs for amount in pair):
        raise ShapeError(f"padding cannot be negative, as in {padding}")
    return [(before, after) for before, after in pairs]


def _operation(
    role: Literal["result", "images", "filters"],
    a: Variable,
    b: Variable,
    stride: Any,
    dilation: Any,
    groups: int,
) -> Conv:
    if a.ndim < 3 or a.ndim != b.ndim:
        raise GraphTypeError(
            f"cannot convolve {a!r} and {b!r}: both need a leading axis, a channel axis "
            "and the same number of spatial axes"
        )
    strides, dilations = (
        tuple(known_integer(n, f"a {what}") for n in per_axis(value, a.ndim - 2, what))
        for what, value in (("stride", stride), ("dilation", dilation))
    )
    return Conv(role, strides, dilations, known_integer(groups, "groups"))


def _spatial(x: Variable) -> list[Extent]:
    return extents(x, range(2, x.ndim))


def _flipped(filters: Variable, flip: bool) -> Variable:
    return reverse(filters, range(2, filters.ndim)) if flip else filters


def _amounts(
    op: Conv, padding: Any, image: Sequence[Extent], kernel: Sequence[Extent]
) -> list[Extent]:
    pairs = as_padding(padding, image, op.spans(kernel), op.strides)
    return [pair[side] for side in (0, 1) for pair in pairs]


@native
def conv(
    x: Any,
    filters: Any,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    flip: bool = False,
) -> Variable:
    """Slide filters (filters, channels / groups, ...) over images (batch, channels, ...).

    This is correlation, as in most network libraries, unless `flip` is set. `stride`, `dilation`
    and `padding` are one number, or one for each spatial axis. An axis's padding may also be a
    (before, after) pair. For a dilated filter that spans `s` elements, the named paddings are:

    - "valid": none
    - "same": enough for `ceil(length / stride)` positions, with any odd one out after
    - "half": `s // 2` on each side
    - "full": `s - 1` on each side

    >>> kt.conv([[[1.0, 2, 3, 4]]], [[[1.0, -1]]], padding="same").eval()
    array([[[-1., -1., -1.,  4.]]], dtype=float32)
    """
    x, filters = as_tensor(x), as_tensor(filters)
    op = _operation("result", x, filters, stride, dilation, groups)
    return op(x, _flipped(filters, flip), *_amounts(op, padding, _spatial(x), _spatial(filters)))


@native
def conv_transpose(
    y: Any,
    filters: Any,
    size: Any = None,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    flip: bool = False,
) -> Variable:
    """The transpose of `conv` with the same filters and options, which maps results to images.

    With a stride, several image sizes give the same result. `size` picks the spatial sizes; the
    default is `stride` times those of `y` for "same" padding, and otherwise the smallest.
    """
    y, filters = as_tensor(y), as_tensor(filters)
    op = _operation("images", y, filters, stride, dilation, groups)
    kernel = _spatial(filters)
    image = [n * step for n, step in zip(_spatial(y), op.strides, strict=True)]
    if size is not None:
        image = per_axis(size, y.ndim - 2, "size")
    elif not (isinstance(padding, str) and padding == "same"):
        spans = op.spans(kernel)
        axes = zip(
            image, op.strides, spans, as_padding(padding, image, spans, op.strides), strict=True
        )
        image = [n - step + span - before - after for n, step, span, (before, after) in axes]
    return op(y, _flipped(filters, flip), *_amounts(op, padding, image, kernel), *image)


@native
def conv_filter_grad(
    x: Any,
    y: Any,
    size: Any,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    flip: bool = False,
) -> Variable:
    """The gradient of `(conv(x, filters) * y).sum()` for filters of the spatial `size`."""
    x, y = as_tensor(x), as_tensor(y)
    op = _operation("filters", x, y, stride, dilation, groups)
    kernel = per_axis(size, x.ndim - 2, "size")
    return _flipped(op(x, y, *_amounts(op, padding, _spatial(x), kernel), *kernel), flip)
