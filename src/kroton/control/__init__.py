"""Loops, branches and reusable graphs, with their derivatives."""

from kroton.control import scan_grad  # noqa: F401 (it registers the derivatives of loops)
from kroton.control.branches import cond, ifelse
from kroton.control.call import OpFromGraph
from kroton.control.jacobians import hessian, jacobian
from kroton.control.loops import scan, while_loop
from kroton.control.mapping import vmap

__all__ = ["OpFromGraph", "cond", "hessian", "ifelse", "jacobian", "scan", "vmap", "while_loop"]
