"""Theano 1.0's interface on kroton's engine. Import it as `theano`, after `compat.install()`."""

import sys

from . import (
    _door,
    compat,
    compile,
    configdefaults,
    configparser,
    gof,
    gradient,
    ifelse,
    misc,
    printing,
    scalar,
    scan_module,
    tensor,
)
from .compile import In, Mode, OpFromGraph, Out, Param, as_op, function, shared
from .configdefaults import config
from .configparser import change_flags
from .gof import Apply, Constant, Op, Type, Variable
from .gof.graph import clone_output as clone
from .gradient import Lop, Rop, grad, subgraph_grad
from .misc.safe_asarray import _asarray
from .printing import pp, pprint
from .scan_module import foldl, foldr, map, reduce, scan, scan_checkpoints
from .tensor import dot, get_scalar_constant_value
from .updates import OrderedUpdates

__version__ = "1.0.5"

theano = sys.modules[__name__]
