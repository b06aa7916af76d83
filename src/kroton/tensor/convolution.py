"""Convolutions over any number of axes, and their transposes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from kroton.core.op import Extent, as_tensor
from kroton.core.variable import Variable
from kroton.errors import GraphTypeError, ShapeError
from kroton.ops.contraction import Conv, MatMul
from kroton.ops.extents import extent, extents, is_number, larger, product
from kroton.ops.slicing import reverse
from kroton.ops.views import restore_axes, shuffle
from kroton.ops.window import Unwindow, Window
from kroton.tensor.arguments import known_integer, per_axis
from kroton.tensor.shapes import reshape, specify_shape
from kroton.tensor.structure import pad_axes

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


class _Strided(NamedTuple):
    """A convolution. If a stride is symbolic, `op` visits every position and some are dropped."""

    op: Conv
    strides: list[Extent]

    @property
    def is_fixed(self) -> bool:
        return all(isinstance(step, int) for step in self.strides)

    def padding(self, padding: Any, image: Sequence[Extent], kernel: Sequence[Extent]) -> Padding:
        return as_padding(padding, image, self.op.spans(kernel), self.strides)

    def thinned(self, y: Variable) -> Variable:
        if self.is_fixed:
            return y
        rank = len(self.strides)
        return shuffle(Window(rank)(y, *[1] * rank, *self.strides), range(y.ndim))

    def spread(
        self, y: Variable, pairs: Padding, image: Sequence[Extent], kernel: Sequence[Extent]
    ) -> Variable:
        """The transpose of `thinned`."""
        if self.is_fixed:
            return y
        axes = zip(pairs, image, self.op.spans(kernel), strict=True)
        lengths = [before + length + after - span + 1 for (before, after), length, span in axes]
        windows = restore_axes(y, range(y.ndim, y.ndim + len(lengths)))
        return Unwindow(len(lengths))(windows, *lengths, *self.strides)


def _operation(
    role: Literal["result", "images", "filters"],
    a: Variable,
    b: Variable,
    stride: Any,
    dilation: Any,
    groups: int,
) -> _Strided:
    if a.ndim < 3 or a.ndim != b.ndim:
        raise GraphTypeError(
            f"cannot convolve {a!r} and {b!r}: both need a leading axis, a channel axis "
            "and the same number of spatial axes"
        )
    strides = per_axis(stride, a.ndim - 2, "stride")
    fixed = tuple(step for step in strides if isinstance(step, int))
    steps = fixed if len(fixed) == len(strides) else (1,) * len(strides)
    op = Conv(role, steps, _dilations(dilation, a), known_integer(groups, "groups"))
    return _Strided(op, strides)


def _dilations(dilation: Any, x: Variable) -> tuple[int, ...]:
    return tuple(known_integer(n, "a dilation") for n in per_axis(dilation, x.ndim - 2, "dilation"))


def _spatial(x: Variable) -> list[Extent]:
    return extents(x, range(2, x.ndim))


def _flipped(filters: Variable, flip: bool) -> Variable:
    return reverse(filters, range(2, filters.ndim)) if flip else filters


def _amounts(pairs: Padding) -> list[Extent]:
    return [pair[side] for side in (0, 1) for pair in pairs]


def _surplus(output_padding: Extent, stride: Extent, dilation: int) -> int:
    """The whole strides in `output_padding`, which would make room for more results than exist."""
    if not (isinstance(output_padding, int) and isinstance(stride, int)):
        return 0
    if not 0 <= output_padding < max(stride, dilation):
        raise ShapeError(
            f"output_padding must be at least 0, and less than the stride ({stride}) "
            f"or the dilation ({dilation}), not {output_padding}"
        )
    return output_padding - output_padding % stride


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
    strided = _operation("result", x, filters, stride, dilation, groups)
    pairs = strided.padding(padding, _spatial(x), _spatial(filters))
    return strided.thinned(strided.op(x, _flipped(filters, flip), *_amounts(pairs)))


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
    output_padding: Any = 0,
) -> Variable:
    """The transpose of `conv` with the same filters and options, which maps results to images.

    With a stride, several image sizes give the same result. `size` picks the spatial sizes; the
    default is `stride` times those of `y` for "same" padding, and otherwise the smallest.
    `output_padding`, which must be less than the stride or the dilation, is added to them.
    """
    y, filters = as_tensor(y), as_tensor(filters)
    strided = _operation("images", y, filters, stride, dilation, groups)
    kernel = _spatial(filters)
    image = [n * step for n, step in zip(_spatial(y), strided.strides, strict=True)]
    if size is not None:
        image = per_axis(size, y.ndim - 2, "size")
    elif not (isinstance(padding, str) and padding == "same"):
        pairs = strided.padding(padding, image, kernel)
        axes = zip(image, strided.strides, strided.op.spans(kernel), pairs, strict=True)
        image = [n - step + span - before - after for n, step, span, (before, after) in axes]
    extras = per_axis(output_padding, y.ndim - 2, "output_padding")
    surpluses = list(map(_surplus, extras, strided.strides, strided.op.dilations))
    image = [n if is_number(more, 0) else n + more for n, more in zip(image, extras, strict=True)]
    pairs = strided.padding(padding, image, kernel)
    zeros: dict[int, tuple[Extent, Extent]] = {}
    for axis, surplus in enumerate(surpluses):
        if surplus:  # It uncovers the padding at the end, and no filter reaches beyond that.
            before, after = pairs[axis]
            beyond = larger(surplus - after, 0)
            pairs[axis], image[axis] = (before, larger(after - surplus, 0)), image[axis] - beyond
            zeros[axis + 2] = (0, beyond)
    y = strided.spread(y, pairs, image, kernel)
    images = strided.op(y, _flipped(filters, flip), *_amounts(pairs), *image)
    return pad_axes(images, zeros)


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
    strided = _operation("filters", x, y, stride, dilation, groups)
    kernel = per_axis(size, x.ndim - 2, "size")
    pairs = strided.padding(padding, _spatial(x), kernel)
    y = strided.spread(y, pairs, _spatial(x), kernel)
    return _flipped(strided.op(x, y, *_amounts(pairs), *kernel), flip)


def local_conv(
    x: Any,
    filters: Any,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    flip: bool = False,
) -> Variable:
    """`conv` with other filters at each place: `(filters, *positions, channels / groups, ...)`.

    >>> local_conv([[[1.0, 2, 3]]], [[[[1.0, 1]], [[0, 10]]]]).eval()
    array([[[ 3., 30.]]], dtype=float32)
    """
    x, filters = as_tensor(x), as_tensor(filters)
    rank = x.ndim - 2
    if rank < 1 or filters.ndim != 2 * rank + 2:
        raise GraphTypeError(
            f"cannot convolve {x!r} and {filters!r}: unshared filters need a leading axis, a "
            "channel axis and two axes for each spatial axis of the images"
        )
    strided = _operation("result", x, x, stride, dilation, groups)
    taps = range(rank + 2, filters.ndim)
    kernel, dilations = extents(filters, taps), strided.op.dilations
    margins = dict(enumerate(strided.padding(padding, _spatial(x), kernel), 2))
    windows = Window(rank)(pad_axes(x, margins, 0), *strided.op.spans(kernel), *strided.strides)
    windows = windows[(..., *(slice(None, None, step) for step in dilations))]
    batch, positions = extent(x, 0), extents(windows, range(2, x.ndim))
    count, channels = extent(filters, 0), extent(filters, rank + 1)
    windows = specify_shape(windows, [None, channels * groups, *[None] * (2 * rank)])
    filters = specify_shape(filters, [None, *positions, *[None] * (rank + 1)])
    places, depth = product(positions), product([channels, *kernel])
    rows = shuffle(windows, [0, *range(2, x.ndim), 1, *taps])
    rows = reshape(rows, (batch, places, groups, depth))
    columns = reverse(filters, taps) if flip else filters
    columns = reshape(columns, (groups, count // groups, places, depth))
    products = MatMul()(shuffle(rows, [1, 2, 0, 3]), shuffle(columns, [2, 0, 3, 1]))
    return reshape(shuffle(products, [2, 1, 3, 0]), (batch, count, *positions))
