"""The geometry of the three convolutions."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from kroton import Variable
from kroton.errors import GraphTypeError, ShapeError, UnsupportedError
from kroton.extend.shapes import Extent, extents

from ._c01b import C01BOp, at_least

UnimplementedError = UnsupportedError


class BaseActs(C01BOp):
    """`partial_sum` only traded memory for speed."""

    __props__ = ("pad", "partial_sum", "stride")
    dense_connectivity = True

    def __init__(self, pad: int = 0, partial_sum: int | None = None, stride: int = 1) -> None:
        for name, value, least in (("pad", pad, 0), ("stride", stride, 1)):
            if not isinstance(value, int | np.integer):
                raise GraphTypeError(f"{name} must be an integer, not {value!r}")
            if value < least:
                raise ShapeError(f"{name} must be at least {least}, not {value}")
        self.pad, self.partial_sum, self.stride = int(pad), partial_sum, int(stride)

    def _covering(
        self, acts: Variable, image: Sequence[Extent], kernel: Sequence[Extent]
    ) -> tuple[Variable, list[tuple[Extent, Extent]]]:
        """Checked `acts`, and the padding with which an image gives as many positions as it has."""
        padding: list[tuple[Extent, Extent]] = []
        for count, length, span in zip(extents(acts, (2, 3)), image, kernel, strict=True):
            reach = (count - 1) * self.stride + span - self.pad
            problem = "its windows cover {} pixels of an axis that has {}"
            acts = at_least(acts, reach, length, f"apply {type(self).__name__} to", problem)
            padding.append((self.pad, reach - length))
        return acts, padding

    @staticmethod
    def _flops(acts: Sequence[int], filters: Sequence[int]) -> int:
        return 2 * math.prod(acts) * math.prod(filters[:3])
