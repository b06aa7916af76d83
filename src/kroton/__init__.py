"""A symbolic tensor compiler: build a graph, differentiate it, run it as native code."""

from kroton import errors, fft, linalg, nn, optim, random, sparse, tensor
from kroton.autodiff import (
    Lop,
    Rop,
    disconnected_grad,
    grad,
    grad_clip,
    grad_scale,
    subgraph_grad,
    undefined_grad,
    zero_grad,
)
from kroton.backends.profile import Profile
from kroton.config import config
from kroton.control import OpFromGraph, cond, hessian, ifelse, jacobian, scan, while_loop
from kroton.debug import Print, check_grad, debugprint, draw, pprint
from kroton.function import Function, function
from kroton.graph.op import Op
from kroton.graph.shared import SharedVariable, shared
from kroton.graph.types import TensorType
from kroton.graph.variable import Apply, Constant, Variable
from kroton.ops.cloning import clone
from kroton.ops.from_function import as_op
from kroton.random import RandomStream
from kroton.signature import In, Out
from kroton.tensor import *  # noqa: F403

__version__ = "0.1.0"

__all__ = [
    "Apply",
    "Constant",
    "Function",
    "In",
    "Lop",
    "Op",
    "OpFromGraph",
    "Out",
    "Print",
    "Profile",
    "RandomStream",
    "Rop",
    "SharedVariable",
    "TensorType",
    "Variable",
    "as_op",
    "check_grad",
    "clone",
    "cond",
    "config",
    "debugprint",
    "disconnected_grad",
    "draw",
    "errors",
    "fft",
    "function",
    "grad",
    "grad_clip",
    "grad_scale",
    "hessian",
    "ifelse",
    "jacobian",
    "linalg",
    "nn",
    "optim",
    "pprint",
    "random",
    "scan",
    "shared",
    "sparse",
    "subgraph_grad",
    "undefined_grad",
    "while_loop",
    "zero_grad",
]
__all__ += tensor.__all__
