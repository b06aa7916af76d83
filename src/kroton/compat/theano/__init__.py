"""Theano 1.0's interface on kroton's engine. Import it as `theano`, after `compat.install()`."""

import importlib
import sys

from kroton.extend import serial as _serial

from . import (
    _dialect,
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
    raise_op,
    scalar,
    scan_module,
    tensor,
    tests,
    version,
)
from .compile import (
    In,
    Mode,
    OpFromGraph,
    Out,
    Param,
    ProfileStats,
    SymbolicInput,
    SymbolicOutput,
    as_op,
    function,
    function_dump,
    predefined_linkers,
    predefined_modes,
    predefined_optimizers,
    shared,
)
from .configdefaults import config
from .configparser import change_flags
from .gof import (
    Apply,
    CLinker,
    Constant,
    Container,
    FunctionGraph,
    Generic,
    InconsistencyError,
    Linker,
    LocalLinker,
    Op,
    OpenMPOp,
    OpWiseCLinker,
    PerformLinker,
    Type,
    Variable,
    generic,
    object2,
    opt,
    toolbox,
    utils,
)
from .gof.graph import clone_output as clone
from .gradient import Lop, Rop, grad, subgraph_grad
from .misc.safe_asarray import _asarray
from .printing import pp, pprint
from .scan_module import foldl, foldr, map, reduce, scan, scan_checkpoints
from .tensor import dot, get_scalar_constant_value
from .updates import OrderedUpdates

__version__ = version.version

theano = sys.modules[__name__]
vars(tensor).update(compile=compile, gof=gof, theano=theano)  # ArviZ goes through `tensor.gof`.
for _home in (compile, compile.ops):  # They are built on `tensor`, which needs `compile` first.
    vars(_home).update({n: getattr(tensor, n) for n in ("Rebroadcast", "Shape", "SpecifyShape")})
    vars(_home).update(specify_shape=tensor.specify_shape)


def sparse_grad(var: Variable) -> Variable:
    """The gradient of `x[rows]` already touches only those rows wherever it is used to update."""
    return var


if config.device != "cpu":
    importlib.import_module("theano.sandbox.cuda")
    importlib.import_module("theano.gpuarray")
importlib.import_module("._old_pickles", __name__)  # Last, since it fills in missing classes.
_serial.keep_old_paths(__name__)
_serial.assume_in_format_1(_dialect.THEANO)
