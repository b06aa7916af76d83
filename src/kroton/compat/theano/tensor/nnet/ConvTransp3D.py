"""The transpose of `conv3D`."""

from __future__ import annotations

from typing import Any

import kroton as kt
from kroton import Variable
from kroton.extend.shapes import as_shape, extents

from ._composed import Composed
from .Conv3D import channels_first, covered


class ConvTransp3D(Composed):
    """`RShape` may be any size from the smallest that fits, which None and -1 stand for."""

    def build(self, W: Any, b: Any, d: Any, H: Any, RShape: Any = None) -> Variable:
        top, filters, strides = channels_first(H), channels_first(W), as_shape(d, 3)
        video = kt.conv_transpose(top, filters, stride=strides)
        sizes = [-1] if RShape is None else as_shape(RShape, 3)
        if not isinstance(sizes[0], int) or sizes[0] != -1:
            smallest = covered(top, extents(filters)[2:], strides)
            lacking = [size - least for size, least in zip(sizes, smallest, strict=True)]
            if not isinstance(sizes[0], int):
                lacking = [kt.where(kt.equal(sizes[0], -1), 0, n) for n in lacking]
            video = kt.pad(video, [(0, 0), (0, 0), *((0, n) for n in lacking)])
        return kt.moveaxis(video, 1, 4) + b


convTransp3D = ConvTransp3D()
