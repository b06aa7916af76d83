"""The transpose of `FilterActs` in its images."""

from __future__ import annotations

from typing import Any

import kroton as kt
from kroton.errors import ShapeError
from kroton.extend.shapes import extents, per_axis

from ._c01b import batch_first, batch_last
from .base_acts import BaseActs


class ImageActs(BaseActs):
    def build(self, hid_acts: Any, filters: Any, output_shape: Any = None) -> kt.Variable:
        acts, w = batch_first(hid_acts), batch_first(filters)
        kernel = extents(w, (2, 3))
        if output_shape is None:
            if self.stride != 1:
                raise ShapeError("ImageActs needs an output_shape unless its stride is 1")
            pairs = zip(extents(acts, (2, 3)), kernel, strict=True)
            output_shape = [count + span - 2 * self.pad - 1 for count, span in pairs]
        image = per_axis(output_shape, 2, "output_shape")
        acts, padding = self._covering(acts, image, kernel)
        return batch_last(kt.conv_transpose(acts, w, image, stride=self.stride, padding=padding))

    def flops(self, inputs: Any, outputs: Any) -> int:
        return self._flops(inputs[0], inputs[1])
