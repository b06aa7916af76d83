"""Sizes and axes as a graph is built. A size stays a Python integer wherever it is known."""

from kroton.core.op import Extent
from kroton.ops.extents import extent, extents, larger
from kroton.tensor.arguments import as_axes, as_shape

__all__ = ["Extent", "as_axes", "as_shape", "extent", "extents", "larger"]
