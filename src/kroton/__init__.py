"""A symbolic tensor compiler: build a graph, differentiate it, run it as native code."""

from kroton import errors, tensor
from kroton.config import config
from kroton.function import function
from kroton.graph.op import Op
from kroton.graph.shared import SharedVariable, shared
from kroton.graph.types import TensorType
from kroton.graph.variable import Apply, Constant, Variable
from kroton.signature import In, Out
from kroton.tensor import *  # noqa: F403

__version__ = "0.1.0"

__all__ = [
    "Apply",
    "Constant",
    "In",
    "Op",
    "Out",
    "SharedVariable",
    "TensorType",
    "Variable",
    "config",
    "errors",
    "function",
    "shared",
]
__all__ += tensor.__all__
