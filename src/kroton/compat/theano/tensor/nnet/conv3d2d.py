"""Convolution of tensors whose time axis comes before the channels."""

from __future__ import annotations

from typing import Any

import kroton as kt
from kroton import Variable
from kroton.extend.shapes import extent
from kroton.extend.windows import as_padding

from ..._door import door
from ._composed import Composed
from .abstract_conv import AbstractConv3d


@door
def conv3d(
    signals: Any,
    filters: Any,
    signals_shape: Any = None,
    filters_shape: Any = None,
    border_mode: Any = "valid",
) -> Variable:
    """`border_mode` is one name, or one for each of time, rows and columns."""
    x, kernels = kt.swapaxes(signals, 1, 2), kt.swapaxes(filters, 1, 2)
    if not isinstance(border_mode, str):
        border_mode = [
            as_padding(name, [extent(x, axis)], [extent(kernels, axis)], [1])[0]
            for axis, name in enumerate(border_mode, 2)
        ]
    return kt.swapaxes(AbstractConv3d(border_mode=border_mode)(x, kernels), 1, 2)


def _stripe(x: Any, axes: tuple[int, int]) -> Variable:
    moved = kt.moveaxis(x, axes, (0, 1))
    rows, columns = extent(moved, 0), extent(moved, 1)
    across = kt.arange(columns)
    return moved[kt.arange(columns - 1, rows)[:, None] - across, across]


class _OnStripe(Composed):
    def __init__(self, inplace: bool = False) -> None:
        self.inplace = inplace


class DiagonalSubtensor(_OnStripe):
    """On the two axes given, element (i, j) is `x[i + columns - 1 - j, j]`."""

    def build(self, x: Any, i0: int, i1: int) -> Variable:
        return kt.moveaxis(_stripe(x, (i0, i1)), (0, 1), (i0, i1))


class IncDiagonalSubtensor(_OnStripe):
    def build(self, x: Any, i0: int, i1: int, amt: Any) -> Variable:
        axes = (i0, i1)
        bumped = kt.inc_subtensor(_stripe(x, axes), kt.moveaxis(amt, axes, (0, 1)))
        return kt.moveaxis(bumped, (0, 1), axes)


diagonal_subtensor, inc_diagonal_subtensor = DiagonalSubtensor(), IncDiagonalSubtensor()
