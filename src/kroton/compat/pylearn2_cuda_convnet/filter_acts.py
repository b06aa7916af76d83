"""Correlation of images with filters (channel, row, column, filter)."""

from __future__ import annotations

from typing import Any

import kroton as kt
from kroton.extend.shapes import extents

from ._c01b import batch_first, batch_last
from .base_acts import BaseActs
from .img_acts import ImageActs
from .weight_acts import WeightActs

__all__ = ["FilterActs", "ImageActs", "WeightActs"]


class FilterActs(BaseActs):
    """Sizes round up: a last window reads zeros beyond the padding."""

    def build(self, images: Any, filters: Any) -> kt.Variable:
        x, w = batch_first(images), batch_first(filters)
        pad, most = self.pad, self.stride - 1
        padding = [
            (pad, pad + most - (length + 2 * pad - span + most) % self.stride if most else pad)
            for length, span in zip(extents(x, (2, 3)), extents(w, (2, 3)), strict=True)
        ]
        return batch_last(kt.conv(x, w, stride=self.stride, padding=padding))

    def flops(self, inputs: Any, outputs: Any) -> int:
        return self._flops(outputs[0], inputs[1])
