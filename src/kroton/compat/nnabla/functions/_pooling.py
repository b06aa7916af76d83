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

    def rule(x: Tensor) -> Tensor:
        if ignore_border:
            return pool(x, kernel, stride, pad)
        # There is a window for every start that is not past the data.
        axes = zip(shape_of(x)[-len(kernel) :], kernel, stride, pad, strict=True)
        margins = [(p, max((n + p - 1) // s * s + k - n - p, 0)) for n, k, s, p in axes]
        return pool(x, kernel, stride, margins)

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
        if including_pad and not ignore_border:
            # The padding counts, but not what a last window covers beyond it.
            zeros = [(p, min(p, after)) for p, after in margins]
            x = kt.pad(x, [(0, 0)] * (x.ndim - len(zeros)) + zeros)
            margins = [(0, max(after - p, 0)) for p, after in margins]
        return kt.avg_pool(
            x, kernel, stride, margins, count_padding=including_pad and ignore_border
        )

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
    require(x.ndim == 4, "the input must have four axes")
    return kt.mean(x, (2, 3), keepdims=True)


@declare("Unpooling")
def unpooling(x: Tensor, kernel: Ints, channel_last: bool = False) -> Tensor:
    return on_spatial_axes(lambda x: kt.upsample(x, kernel), x, len(kernel), channel_last)
