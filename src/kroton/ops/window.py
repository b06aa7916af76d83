"""Sliding windows and their transpose. Pooling is a reduction over windows."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from kroton.core import sizes as sz
from kroton.core.constraints import ShapeConstraints
from kroton.core.kernel.expr import Expr, all_of, literal, scalar
from kroton.core.op import Inferred
from kroton.core.sizes import Size
from kroton.core.variable import Variable
from kroton.ops.batching import (
    over_leading_axes,
)
from kroton.ops.lowering import At, Fold, Map, Reader
from kroton.ops.views import dims

_FEW_TAPS = 9


def count_windows(
    need: ShapeConstraints, length: Size, span: Size, stride: Size, allow_empty: bool = False
) -> Size:
    need.at_most(1, span, "a window must cover at least one element, not {1}")
    need.at_most(1, stride, "a stride must be at least 1, not {1}")
    if allow_empty:
        return sz.quotient(sz.maximum(length - span + stride, 0), stride)
    need.at_most(span, length, "a window of {} does not fit in {}, padding included")
    return sz.quotient(length - span, stride) + 1


@dataclass(frozen=True)
class Window(Map):
    """`Window(n)(x, *window, *strides)` slides over the last `n` axes.

    The result has the leading axes, then `n` axes of positions, then `n` axes within the window.
    With `allow_empty`, a window that does not fit has no positions, and is not an error.
    """

    rank: int
    allow_empty: bool = False
    tensors = 1
    rearranges = True
    rereads = True
    is_view = True
    linear = True
    batch = over_leading_axes

    @property
    def verb(self) -> str:
        return "slide a window over"

    def infer(self, need: ShapeConstraints, x: Variable, *sizes: Size) -> Inferred:
        n = self.rank
        axes = zip(x.sizes[-n:], sizes[:n], sizes[n:], strict=True)
        counts = [count_windows(need, *axis, self.allow_empty) for axis in axes]
        return x.dtype, [*x.sizes[:-n], *counts, *sizes[:n]]

    def reference(self, x: np.ndarray, *sizes: int) -> np.ndarray:
        n = self.rank
        if any(span > length for span, length in zip(sizes, x.shape[-n:], strict=False)):
            axes = zip(x.shape[-n:], sizes[:n], sizes[n:], strict=True)
            counts: list[Any] = [
                count_windows(ShapeConstraints(), *axis, allow_empty=True) for axis in axes
            ]
            return np.empty((*x.shape[:-n], *counts, *sizes[:n]), x.dtype)
        windows: Any = sliding_window_view(x, sizes[:n], tuple(range(-n, 0)))
        windows = windows[(..., *(slice(None, None, s) for s in sizes[n:]), *[slice(None)] * n)]
        if math.prod(sizes[:n]) > _FEW_TAPS:
            return windows
        # NumPy is slow along short axes, and follows its operands' layout, so taps lie outermost.
        by_tap = np.moveaxis(windows, range(-n, 0), range(n)).copy()
        return np.moveaxis(by_tap, range(n), range(-n, 0))

    def vjp(self, g: Variable, out: Variable, x: Variable, *sizes: Variable) -> list[Variable]:
        n = self.rank
        return [Unwindow(n, self.allow_empty)(g, *dims(x)[-n:], *sizes[n:])]

    def element(self, k: Reader, at: At, out: Variable, x: Variable, *sizes: Size) -> Expr:
        n = self.rank
        axes = zip(at[-2 * n : -n], sizes[n:], at[-n:], strict=True)
        return k.read(x, [*at[: -2 * n], *(place * stride + tap for place, stride, tap in axes)])


@dataclass(frozen=True)
class Unwindow(Fold):
    """`Unwindow(n)(windows, *lengths, *strides)` adds every window back where it came from."""

    rank: int
    allow_empty: bool = False
    tensors = 1
    linear = True
    batch = over_leading_axes

    @property
    def verb(self) -> str:
        return "add up the windows in"

    def infer(self, need: ShapeConstraints, windows: Variable, *sizes: Size) -> Inferred:
        n = self.rank
        for length, span, stride, found in zip(
            sizes[:n], windows.sizes[-n:], sizes[n:], windows.sizes[-2 * n : -n], strict=True
        ):
            count = count_windows(need, length, span, stride, self.allow_empty)
            need.equal(found, count, "there are {} windows where {} fit")
        return windows.dtype, [*windows.sizes[: -2 * n], *sizes[:n]]

    def reference(self, windows: np.ndarray, *sizes: int) -> np.ndarray:
        n = self.rank
        total: Any = np.zeros((*windows.shape[: -2 * n], *sizes[:n]), windows.dtype)
        for tap in np.ndindex(windows.shape[-n:]):
            axes = zip(tap, windows.shape[-2 * n : -n], sizes[n:], strict=True)
            total[(..., *(slice(t, t + c * s, s) for t, c, s in axes))] += windows[(..., *tap)]
        return total

    def vjp(self, g: Variable, out: Variable, x: Variable, *sizes: Variable) -> list[Variable]:
        n = self.rank
        return [Window(n, self.allow_empty)(g, *dims(x)[-n:], *sizes[n:])]

    def extents(self, out: Variable, windows: Variable, *sizes: Size) -> list[Size]:
        """How many windows can cover one element, along each axis."""
        return list(map(sz.ceiling, windows.sizes[-self.rank :], sizes[self.rank :]))

    def term(
        self, k: Reader, at: At, inner: At, out: Variable, windows: Variable, *sizes: Size
    ) -> Expr:
        n = self.rank
        places, taps, conditions = [], [], []
        for axis, (i, back, stride) in enumerate(zip(at[-n:], inner, sizes[n:], strict=True)):
            count, span = windows.sizes[axis - 2 * n], windows.sizes[axis - n]
            last, offset = i.divide(stride)
            places.append(last - back)
            taps.append(offset + back * stride)
            conditions.append(places[-1].below(count))
            if sz.remainder(span, stride) != 0:
                conditions.append(taps[-1].below(span))
        covered = all_of(conditions)
        assert covered is not None
        value = k.read(windows, [*at[:-n], *places, *taps], covered)
        return scalar("where", covered, value, literal(0, out.dtype))
