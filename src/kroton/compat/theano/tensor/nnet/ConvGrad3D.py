"""The gradient of `conv3D` for its filters."""

from __future__ import annotations

from typing import Any

import kroton as kt
from kroton import Variable
from kroton.extend.shapes import as_shape

from ._composed import Composed
from .Conv3D import channels_first, covered


class ConvGrad3D(Composed):
    def build(self, V: Any, d: Any, WShape: Any, dCdH: Any) -> Variable:
        top, strides, shape = channels_first(dCdH), as_shape(d, 3), as_shape(WShape, 5)
        seen = channels_first(V)[(..., *map(slice, covered(top, shape[1:4], strides)))]
        filters = kt.conv_filter_grad(seen, top, shape[1:4], stride=strides)
        return kt.specify_shape(kt.moveaxis(filters, 1, 4), shape)


convGrad3D = ConvGrad3D()
