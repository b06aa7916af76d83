"""The transpose of `FilterActs` in its filters."""

from __future__ import annotations

from typing import Any

import kroton as kt
from kroton.extend.shapes import extents, per_axis

from ._c01b import batch_first, batch_last
from .base_acts import BaseActs


class WeightActs(BaseActs):
    """The second result was scratch space for partial sums, and here holds a single one."""

    def build(self, images: Any, hid_grads: Any, output_shape: Any) -> list[kt.Variable]:
        x, kernel = batch_first(images), per_axis(output_shape, 2, "output_shape")
        acts, padding = self._covering(batch_first(hid_grads), extents(x, (2, 3)), kernel)
        w = batch_last(kt.conv_filter_grad(x, acts, kernel, stride=self.stride, padding=padding))
        return [w, w[None]]

    def flops(self, inputs: Any, outputs: Any) -> int:
        return self._flops(inputs[1], outputs[0])
