"""Convolutions and their transposes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import kroton as kt

from .._declare import require
from . import _vision as vision
from ._common import (
    Given,
    Tensor,
    along,
    axis_of,
    channels_back,
    channels_first,
    declare,
    has_shape,
    shape_of,
)


def _per_spatial_axis(value: int) -> Callable[[Given], tuple[int, ...]]:
    def repeated(given: Given) -> tuple[int, ...]:
        rank, base = len(given["x"].shape), given["base_axis"]
        return (value,) * (rank - (base + rank if base < 0 else base) - 1)

    return repeated


SLIDING: Given = {
    "pad": _per_spatial_axis(0),
    "stride": _per_spatial_axis(1),
    "dilation": _per_spatial_axis(1),
}


def _batched(x: Tensor, base_axis: int) -> Tensor:
    """`x` with exactly one axis before `base_axis`."""
    shape, base = shape_of(x), axis_of(x, base_axis)
    return x if base == 1 else kt.reshape(x, (math.prod(shape[:base]), *shape[base:]))


def _finished(
    y: Tensor, x: Tensor, bias: Tensor | None, base_axis: int, channel_last: bool = False
) -> Tensor:
    """Add the bias to channels-first `y`, and give it the layout of `x`."""
    has_shape(bias, shape_of(y)[1:2], "the bias")
    y = channels_back(y if bias is None else y + along(bias, y, 1), channel_last)
    batch = shape_of(x)[: axis_of(x, base_axis)]
    return y if len(batch) == 1 else kt.reshape(y, (*batch, *shape_of(y)[1:]))


@declare("Convolution", inputs=3, unset=SLIDING)
def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    base_axis: int = 1,
    pad: Any = None,
    stride: Any = None,
    dilation: Any = None,
    group: int = 1,
    channel_last: bool = False,
) -> Tensor:
    images, filters = (channels_first(a, channel_last) for a in (_batched(x, base_axis), weight))
    if any(amount < 0 for amount in pad):
        images = images[(..., *(slice(-n, n) if n < 0 else slice(None) for n in pad))]
        pad = [max(amount, 0) for amount in pad]
    y = kt.conv(images, filters, stride=stride, padding=pad, dilation=dilation, groups=group)
    return _finished(y, x, bias, base_axis, channel_last)


@declare("DepthwiseConvolution", inputs=3, unset=SLIDING)
def depthwise_convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    base_axis: int = 1,
    pad: Any = None,
    stride: Any = None,
    dilation: Any = None,
    multiplier: int = 1,
) -> Tensor:
    channels = shape_of(x)[axis_of(x, base_axis)]
    has_shape(weight, (channels * multiplier, *shape_of(weight)[1:]), "the weight")
    return convolution.build(x, weight[:, None], bias, base_axis, pad, stride, dilation, channels)


@declare("Deconvolution", inputs=3, unset={**SLIDING, "output_padding": SLIDING["pad"]})
def deconvolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    base_axis: int = 1,
    pad: Any = None,
    stride: Any = None,
    dilation: Any = None,
    group: int = 1,
    channel_last: bool = False,
    output_padding: Any = None,
) -> Tensor:
    images, filters = (channels_first(a, channel_last) for a in (_batched(x, base_axis), weight))
    options = {"stride": stride, "padding": pad, "dilation": dilation, "groups": group}
    y = kt.conv_transpose(images, filters, **options)
    if any(output_padding):
        require(len(output_padding) == y.ndim - 2, "output_padding needs a size for each axis")
        size = [n + extra for n, extra in zip(shape_of(y)[2:], output_padding, strict=True)]
        y = kt.conv_transpose(images, filters, size, **options)
    return _finished(y, x, bias, base_axis, channel_last)


@declare("DepthwiseDeconvolution", inputs=3, unset=SLIDING)
def depthwise_deconvolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    base_axis: int = 1,
    pad: Any = None,
    stride: Any = None,
    dilation: Any = None,
    divisor: int = 1,
) -> Tensor:
    groups = shape_of(x)[axis_of(x, base_axis)] // divisor
    sliding = (pad, stride, dilation)
    return deconvolution.build(x, weight[:, None], bias, base_axis, *sliding, groups, False, ())


@declare("DeformableConvolution", inputs=5, unset=SLIDING)
def deformable_convolution(
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    mask: Tensor | None = None,
    bias: Tensor | None = None,
    base_axis: int = 1,
    pad: Any = None,
    stride: Any = None,
    dilation: Any = None,
    group: int = 1,
    deformable_group: int = 1,
    channel_last: bool = False,
) -> Tensor:
    """`offset` and `mask` have the spatial size of `x`, and are read at every `stride`."""
    images = channels_first(_batched(x, base_axis), channel_last)
    filters = channels_first(weight, channel_last)
    require(images.ndim == 4, "the images must have two spatial axes")
    options = {"stride": stride, "padding": pad, "dilation": dilation, "groups": group}
    size = shape_of(kt.conv(images, filters, **options))[2:]
    taps = (shape_of(images)[0], deformable_group, *shape_of(filters)[2:])

    def per_tap(field: Tensor, *more: int) -> Tensor:
        field = channels_first(_batched(field, base_axis), channel_last)
        read = field[..., :: stride[0], :: stride[1]][..., : size[0], : size[1]]
        return kt.reshape(read, (*taps, *more, *size))

    shares = 1 if mask is None else per_tap(mask)
    y = vision.deformable_conv(images, filters, per_tap(offset, 2), shares, **options)
    return _finished(y, x, bias, base_axis, channel_last)


@declare("AdaptiveSeparableConvolution", inputs=3)
def adaptive_separable_convolution(
    x: Tensor, vertical_kernel: Tensor, horizontal_kernel: Tensor
) -> Tensor:
    return vision.adaptive_separable_conv(x, vertical_kernel, horizontal_kernel)
