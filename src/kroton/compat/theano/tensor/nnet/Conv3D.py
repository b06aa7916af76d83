"""Correlation of videos (batch, rows, columns, time, channels), which Theano had until 0.9."""

from __future__ import annotations

from typing import Any

import kroton as kt
from kroton import Variable
from kroton.errors import GraphTypeError
from kroton.extend.shapes import Extent, as_shape, extents
from kroton.extend.types import as_tensor

from ._composed import Composed


def channels_first(x: Any) -> Variable:
    if as_tensor(x).ndim != 5:
        raise GraphTypeError(f"{x!r} does not have five axes")
    return kt.moveaxis(x, 4, 1)


def covered(top: Variable, kernel: list[Extent], strides: list[Extent]) -> list[Extent]:
    """How much of each axis of a video the filters saw, to give `top` with its channels first."""
    axes = zip(extents(top)[2:], strides, kernel, strict=True)
    return [(count - 1) * step + span for count, step, span in axes]


class Conv3D(Composed):
    def build(self, V: Any, W: Any, b: Any, d: Any) -> Variable:
        top = kt.conv(channels_first(V), channels_first(W), stride=as_shape(d, 3))
        return kt.moveaxis(top, 1, 4) + b


conv3D = Conv3D()
