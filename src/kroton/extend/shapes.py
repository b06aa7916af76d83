"""Sizes and axes as a graph is built. A size stays a Python integer wherever it is known."""

from kroton.core.op import Extent
from kroton.ops.extents import extent, extents, is_number, larger, product, smaller
from kroton.ops.views import dims, pad_rank, sizes_agree, with_pattern
from kroton.tensor.arguments import as_axes, as_extent, as_shape, known_integer, per_axis
from kroton.tensor.shapes import along

__all__ = [
    "Extent",
    "along",
    "as_axes",
    "as_extent",
    "as_shape",
    "dims",
    "extent",
    "extents",
    "is_number",
    "known_integer",
    "larger",
    "pad_rank",
    "per_axis",
    "product",
    "sizes_agree",
    "smaller",
    "with_pattern",
]
