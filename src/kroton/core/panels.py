"""How a weight lies once it is packed, and the way back."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided


class Panels(NamedTuple):
    """A view that has each element of an array once, with its last axis cut into panels.

    The panels follow one another. Each is in C order, and the last is padded to the full width.
    """

    shape: tuple[int, ...]  # Of the array.
    sizes: tuple[int, ...]
    strides: tuple[int, ...]  # In elements.
    width: int

    def unpack(self, packed: np.ndarray) -> np.ndarray:
        """The array that was packed, bit for bit."""
        array, (*outer, columns) = np.empty(self.shape, packed.dtype), self.sizes
        view = as_strided(array, self.sizes, [n * array.itemsize for n in self.strides])
        starts = range(0, columns, self.width)
        panels = packed[: len(starts) * math.prod(outer) * self.width]
        for left, panel in zip(starts, panels.reshape(-1, *outer, self.width), strict=True):
            view[..., left : left + self.width] = panel[..., : columns - left]
        return array
