"""Pooling, patches and upsampling over the last axes of a tensor."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from kroton.core.dtypes import INTEGERS
from kroton.core.op import Extent, as_tensor
from kroton.core.variable import Variable, constant
from kroton.errors import GraphTypeError, ShapeError
from kroton.ops.extents import extent, extents, is_number, larger, product, smaller
from kroton.ops.functions import floor, maximum, minimum
from kroton.ops.promotion import cast
from kroton.ops.slicing import Concat, spans, stack
from kroton.ops.views import Iota, Reshape, restore_axes
from kroton.ops.window import Unwindow, Window
from kroton.tensor import reductions
from kroton.tensor.arguments import as_axis, as_shape, per_axis
from kroton.tensor.convolution import as_padding
from kroton.tensor.elementwise import as_float, clip
from kroton.tensor.indexing import take
from kroton.tensor.shapes import repeat_axes
from kroton.tensor.structure import pad_axes

_MOST_PHASES = 8


class _Slide(NamedTuple):
    """How a window moves along one axis. `overhang` is what a ragged last window lacks."""

    length: Extent
    window: Extent
    stride: Extent
    before: Extent
    after: Extent
    overhang: Extent = 0

    def ragged(self) -> _Slide:
        """Add a last window that is cut short, if one would start inside the data."""
        padded = self.before + self.length + self.after
        covering = (larger(padded - self.window, 0) + self.stride - 1) // self.stride
        last = smaller(covering, (self.before + self.length - 1) // self.stride)
        return self._replace(overhang=larger(last * self.stride + self.window - padded, 0))

    def covered(self, positions: Extent, count_padding: bool) -> Extent:
        """How many elements each window holds: one size, or a vector of them."""
        margins = [self.overhang] if count_padding else [self.before, self.after, self.overhang]
        if all(is_number(margin, 0) for margin in margins):
            return self.window
        start, end = self.before, self.before + self.length
        if count_padding:
            start, end = 0, end + self.after
        first = Iota()(positions) * self.stride
        return maximum(minimum(first + self.window, end) - maximum(first, start), 0)


def _per_spatial_axis(x: Variable, sizes: Any, what: str) -> list[Extent]:
    """One size means every axis after the batch and the channels; several, that many last axes."""
    found = as_shape(sizes) if as_tensor(sizes).ndim else per_axis(sizes, x.ndim - 2, what)
    if not 1 <= len(found) <= x.ndim:
        raise ShapeError(f"{what} {sizes} does not fit {x!r}; give a size for each last axis")
    return found


def _slides(x: Variable, window: Any, stride: Any, padding: Any, ragged: bool) -> list[_Slide]:
    spans = _per_spatial_axis(x, window, "the window")
    strides = spans if stride is None else per_axis(stride, len(spans), "stride")
    if any(isinstance(size, int) and size < 1 for size in (*spans, *strides)):
        raise ShapeError(f"a window and its stride must be at least 1, not {spans} and {strides}")
    lengths = extents(x, range(x.ndim - len(spans), x.ndim))
    axes = zip(lengths, spans, strides, as_padding(padding, lengths, spans, strides), strict=True)
    slides = [_Slide(length, span, step, *margins) for length, span, step, margins in axes]
    return [slide.ragged() for slide in slides] if ragged else slides


def _windows(
    x: Variable, slides: list[_Slide], fill: float = 0, allow_empty: bool = False
) -> tuple[Variable, range]:
    """The windows, and the axes that lie within one."""
    first = x.ndim - len(slides)
    margins = {a: (s.before, s.after + s.overhang) for a, s in enumerate(slides, first)}
    sizes = [*(slide.window for slide in slides), *(slide.stride for slide in slides)]
    windows = Window(len(slides), allow_empty)(pad_axes(x, margins, fill), *sizes)
    return windows, range(x.ndim, windows.ndim)


def patches(x: Any, window: Any, stride: Any = None, padding: Any = 0) -> Variable:
    """Every window that `max_pool` would see, with its elements along new last axes.

    >>> kt.patches([1, 2, 3, 4], (3,), stride=1).eval()
    array([[1, 2, 3],
           [2, 3, 4]])
    """
    x = as_tensor(x)
    return _windows(x, _slides(x, window, stride, padding, ragged=False))[0]


def fold_patches(windows: Any, size: Any, stride: Any = None) -> Variable:
    """The transpose of `patches`: add each back into last axes of this `size`."""
    windows, lengths = as_tensor(windows), as_shape(size)
    rank = len(lengths)
    if not 1 <= rank <= windows.ndim // 2:
        raise ShapeError(f"{windows!r} does not hold patches over {rank} axes")
    spans = extents(windows, range(windows.ndim - rank, windows.ndim))
    strides = spans if stride is None else per_axis(stride, rank, "stride")
    return Unwindow(rank)(windows, *lengths, *strides)


def max_pool(
    x: Any,
    window: Any,
    stride: Any = None,
    padding: Any = 0,
    *,
    ragged: bool = False,
    allow_empty: bool = False,
) -> Variable:
    """The largest element in each window. Padding never wins.

    `window` has a size for each of the last axes; a single number covers all axes after the first
    two. `stride` is by default the window, and `padding` is as for `conv`. All may be symbolic.
    With `ragged`, a last window that runs off the end is kept. With `allow_empty`, a window that
    is larger than the data gives an empty result, not an error.

    >>> kt.max_pool([1, 5, 2, 0, 7], (2,), ragged=True).eval()
    array([5, 2, 7])
    """
    x = as_tensor(x)
    lowest = np.iinfo(x.dtype).min if x.dtype in INTEGERS else 0 if x.dtype == "bool" else -np.inf
    slides = _slides(x, window, stride, padding, ragged)
    return reductions.max(*_windows(x, slides, lowest, allow_empty))


def sum_pool(
    x: Any,
    window: Any,
    stride: Any = None,
    padding: Any = 0,
    *,
    ragged: bool = False,
    allow_empty: bool = False,
) -> Variable:
    """The sum of each window. The options are those of `max_pool`."""
    x = as_tensor(x)
    return reductions.sum(*_windows(x, _slides(x, window, stride, padding, ragged), 0, allow_empty))


def avg_pool(
    x: Any,
    window: Any,
    stride: Any = None,
    padding: Any = 0,
    *,
    ragged: bool = False,
    count_padding: bool = True,
    allow_empty: bool = False,
) -> Variable:
    """The mean of each window. The options are those of `max_pool`.

    Padding counts as zeros, or without `count_padding` not at all. What a ragged window lacks
    never counts.
    """
    x = as_float(x)
    slides = _slides(x, window, stride, padding, ragged)
    total = reductions.sum(*_windows(x, slides, 0, allow_empty))
    counts = []
    for later, slide in enumerate(reversed(slides)):
        count = slide.covered(extent(total, x.ndim - 1 - later), count_padding)
        varies = isinstance(count, Variable) and count.ndim
        counts.append(restore_axes(as_tensor(count), range(1, later + 1)) if varies else count)
    return total / cast(product(counts), x.dtype)


def interpolate(x: Any, positions: Any, axis: int = -1) -> Variable:
    """Read `x` at a vector of fractional positions along `axis`, linearly between neighbours.

    Beyond either end, the value is that of the end.
    """
    x, positions = as_float(x), as_float(positions)
    axis = as_axis(axis, x.ndim)
    if positions.ndim != 1:
        raise GraphTypeError(f"positions must be a vector, not {positions!r}")
    last = extent(x, axis) - 1
    inside = clip(positions, 0, cast(last, positions.dtype))
    lower = cast(floor(inside), "int64")
    share = restore_axes(cast(inside - floor(inside), x.dtype), range(1, x.ndim - axis))
    return take(x, lower, axis) * (1 - share) + take(x, minimum(lower + 1, last), axis) * share


def _enlarged_by_phases(x: Variable, axis: int, times: int) -> Variable:
    """Every `times`-th element blends its neighbours in the same shares, so nothing is gathered."""
    sizes = extents(x)
    length, edge = sizes[axis], smaller(sizes[axis], 1)
    ends = (spans(x, {axis: (start, edge)}) for start in (0, length - edge))
    padded = Concat(axis)(next(ends), x, next(ends))
    before, after = (spans(padded, {axis: (start, length)}) for start in (0, 2 * edge))
    phases = []
    for phase in range(times):
        shift = (phase + 0.5) / times - 0.5
        near, far = (constant(share, x.dtype) for share in (1 - abs(shift), abs(shift)))
        phases.append(x * near + (before if shift < 0 else after) * far if shift else x)
    return Reshape()(stack(phases, axis + 1), *sizes[:axis], length * times, *sizes[axis + 1 :])


def upsample(x: Any, factor: Any, mode: str = "nearest") -> Variable:
    """Enlarge the last axes by whole factors, given as the window of `max_pool` is.

    "nearest" repeats each element. "linear" interpolates between the centres of elements.

    >>> kt.upsample([0.0, 4.0], (2,), "linear").eval()
    array([0., 1., 3., 4.], dtype=float32)
    """
    x = as_tensor(x)
    sizes = _per_spatial_axis(x, factor, "the factor")
    factors = dict(enumerate(sizes, x.ndim - len(sizes)))
    if any(isinstance(times, int) and times < 1 for times in sizes):
        raise ShapeError(f"a factor must be at least 1, not {factor}")
    if mode == "nearest":
        return repeat_axes(x, factors, whole=False)
    if mode != "linear":
        raise GraphTypeError(f'mode must be "nearest" or "linear", not {mode!r}')
    x = as_float(x)
    for axis, times in reversed(factors.items()):
        if isinstance(times, int) and times <= _MOST_PHASES:
            x = _enlarged_by_phases(x, axis, times)
            continue
        centres = cast(Iota()(extent(x, axis) * times), "float64") + 0.5
        x = interpolate(x, centres / cast(times, "float64") - 0.5, axis)
    return x
