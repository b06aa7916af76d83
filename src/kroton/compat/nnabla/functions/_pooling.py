"""Pooling over the last axes, or over those before the last."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import kroton as kt

from .._declare import require
from ._common import Given, Ints, Tensor, declare, has_shape, shape_of

_UNSET: Given = {
    "stride": lambda given: given["kernel"],
    "pad": lambda given: (0,) * len(given["kernel"]),
}


def on_spatial_axes(
    rule: Callable[[Tensor], Tensor], x: Tensor, rank: int, channel_last: bool
) -> Tensor:
    """Apply a rule for the last `rank` axes, which with `channel_last` are before the last."""
    if not channel_last:
        return rule(x)
    return kt.moveaxis(rule(kt.moveaxis(x, -1, -rank - 1)), -rank - 1, -1)


def _margins(length: int, size: int, stride: int, pad: int, ignore_border: bool) -> tuple[int, int]:
    """The padding that gives NNabla's number of windows."""
    if not ignore_border:
        # There is a window for every start that is not past the data.
        return pad, max((length + pad - 1) // stride * stride + size - length - pad, 0)
    # A window that lacks less than a stride is kept if it is the only one.
    lacking = size - length - 2 * pad
    return pad, pad + (lacking if 0 < lacking < stride else 0)


def _pooled(
    pool: Callable[..., Tensor],
    x: Tensor,
    kernel: Ints,
    stride: Ints,
    ignore_border: bool,
    pad: Ints,
    channel_last: bool,
) -> Tensor:
    fits = len(kernel) == len(stride) == len(pad) <= x.ndim - channel_last
    require(fits, "kernel, stride and pad must have one entry for each pooled axis")

    require(min(*kernel, *stride) > 0, "kernel and stride must be positive")

    def rule(x: Tensor) -> Tensor:
        axes = zip(shape_of(x)[-len(kernel) :], kernel, stride, pad, strict=True)
        return pool(x, kernel, stride, [_margins(*axis, ignore_border) for axis in axes])

    return on_spatial_axes(rule, x, len(kernel), channel_last)


def _plain(type_name: str, name: str, pool: Callable[..., Tensor]) -> Any:
    @declare(type_name, name=name, unset=_UNSET)
    def pooling(
        x: Tensor,
        kernel: Ints,
        stride: Any = None,
        ignore_border: bool = True,
        pad: Any = None,
        channel_last: bool = False,
    ) -> Tensor:
        return _pooled(pool, x, kernel, stride, ignore_border, pad, channel_last)

    return pooling


max_pooling = _plain("MaxPooling", "max_pooling", kt.max_pool)
sum_pooling = _plain("SumPooling", "sum_pooling", kt.sum_pool)


@declare("AveragePooling", unset=_UNSET)
def average_pooling(
    x: Tensor,
    kernel: Ints,
    stride: Any = None,
    ignore_border: bool = True,
    pad: Any = None,
    channel_last: bool = False,
    including_pad: bool = True,
) -> Tensor:
    def pool(x: Tensor, kernel: Ints, stride: Ints, margins: Any) -> Tensor:
        if not including_pad or all(before == after for before, after in margins):
            return kt.avg_pool(x, kernel, stride, margins, count_padding=including_pad)
        # The padding counts, but not what a last window covers beyond it.
        zeros = [(p, min(p, after)) for p, after in margins]
        beyond = [(0, max(after - p, 0)) for p, after in margins]
        padded = kt.pad(x, [(0, 0)] * (x.ndim - len(zeros)) + zeros)
        return kt.avg_pool(padded, kernel, stride, beyond, count_padding=False)

    return _pooled(pool, x, kernel, stride, ignore_border, pad, channel_last)


@declare("MaxPoolingBackward", inputs=2, unset=_UNSET)
def max_pooling_backward(
    dy: Tensor,
    x: Tensor,
    kernel: Ints,
    stride: Any = None,
    ignore_border: bool = True,
    pad: Any = None,
    channel_last: bool = False,
) -> Tensor:
    y = max_pooling.build(x, kernel, stride, ignore_border, pad, channel_last)
    has_shape(dy, shape_of(y), "dy")
    return kt.Lop(y, x, dy)


@declare("GlobalAveragePooling")
def global_average_pooling(x: Tensor) -> Tensor:
    """The mean of each channel, always as (batch, channels, 1, 1)."""
    require(x.ndim >= 2, "the input needs a batch axis and a channel axis")
    return kt.mean(x, tuple(range(2, x.ndim)))[..., None, None]


@declare("Unpooling")
def unpooling(x: Tensor, kernel: Ints, channel_last: bool = False) -> Tensor:
    return on_spatial_axes(lambda x: kt.upsample(x, kernel), x, len(kernel), channel_last)
