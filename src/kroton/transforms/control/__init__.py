"""Loops, branches and reusable graphs, with their derivatives."""

from kroton.transforms.control import scan_grad  # noqa: F401 (it registers the derivatives of loops)
from kroton.transforms.control.branches import cond, ifelse
from kroton.transforms.control.call import OpFromGraph
from kroton.transforms.control.jacobians import hessian, jacobian
from kroton.transforms.control.loops import scan, while_loop
from kroton.transforms.control.mapping import vmap
from kroton.transforms.control.reducing import reduce
from kroton.transforms.control.rematerialization import checkpoint
from kroton.transforms.control.vectorizing import vectorize

__all__ = [
    "OpFromGraph",
    "checkpoint",
    "cond",
    "hessian",
    "ifelse",
    "jacobian",
    "reduce",
    "scan",
    "vectorize",
    "vmap",
    "while_loop",
]
