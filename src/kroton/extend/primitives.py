"""The classes of built-in operations, for telling what a node does.

Build graphs with the public functions, which choose among these.
"""

from kroton.ops.broadcast import Reduce
from kroton.ops.contraction import Conv
from kroton.ops.gather import WrapIndex
from kroton.ops.views import Dim, DimShuffle, Identity, Reshape
from kroton.transforms.autodiff.absent import Fill

__all__ = [
    "Conv",
    "Dim",
    "DimShuffle",
    "Fill",
    "Identity",
    "Reduce",
    "Reshape",
    "WrapIndex",
]
