"""A symbolic tensor compiler: build a graph, differentiate it, run it as native code."""

import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING

from kroton import errors, fft, linalg, nn, optim, random, sparse, tensor
from kroton.compiler.profile import Profile
from kroton.config import config
from kroton.core import idioms as _idioms
from kroton.core import migration as _migration
from kroton.core import serial as _serial
from kroton.core.serial import _unpickle as _unpickle  # Every pickle names it here, for good.
from kroton.core.shared import SharedVariable, shared
from kroton.core.types import TensorType
from kroton.core.variable import Apply, Constant, Variable
from kroton.debug import Print, check_grad, debugprint, draw, pprint
from kroton.extend import primitive_as_op as _primitive_as_op  # noqa: F401 (it registers itself)
from kroton.extend.from_function import as_op
from kroton.extend.op import Op
from kroton.functional import Jitted, grad, hessian, jacobian, jit, update, value_and_grad
from kroton.nn.attention import dot_product_attention, rotary
from kroton.nn.ctc import ctc_loss
from kroton.nn.gates import gru_step, lstm_step
from kroton.nn.spectrogram import istft, stft
from kroton.ops.cloning import clone
from kroton.random import RandomStream
from kroton.runtime import evaluating as _evaluating  # noqa: F401 (it binds `Variable.eval`)
from kroton.runtime.function import Function, function
from kroton.runtime.signature import In, Out
from kroton.tensor import *  # noqa: F403
from kroton.tensor import dtypes as _dtypes
from kroton.transforms.autodiff import (
    Lop,
    Rop,
    custom_vjp,
    disconnected_grad,
    grad_clip,
    grad_scale,
    subgraph_grad,
    undefined_grad,
    zero_grad,
)
from kroton.transforms.control import (
    OpFromGraph,
    checkpoint,
    cond,
    ifelse,
    reduce,
    scan,
    vectorize,
    vmap,
    while_loop,
)
from kroton.transforms.solvers import find_root, fixed_point, odeint

if TYPE_CHECKING:
    from kroton import data as data
    from kroton import distributed as distributed
    from kroton import io as io
    from kroton import train as train

    # A type checker cannot follow how these get into `tensor.__all__`.
    from kroton.ops.functions import *  # noqa: F403
    from kroton.ops.special import *  # noqa: F403

__version__ = "0.1.0"
__array_api_version__ = _dtypes.ARRAY_API_VERSION
__array_namespace_info__ = _dtypes.NamespaceInfo

# These five are not in `__all__`: `import *` must not hide Python's own `bool` and `io`.
bool = "bool"
_IMPORTED_ON_USE = ("data", "distributed", "io", "train")


def _array_namespace(x: Variable, *, api_version: str | None = None) -> ModuleType:
    if api_version not in (None, "2021.12", "2022.12", "2023.12", "2024.12", __array_api_version__):
        raise errors.ConfigError(
            f"kroton follows the Array API up to {__array_api_version__}, not {api_version!r}"
        )
    return sys.modules[__name__]


Variable.__array_namespace__ = _array_namespace  # type: ignore[attr-defined]


def __getattr__(name: str) -> ModuleType:
    if name not in _IMPORTED_ON_USE:
        _idioms.refuse("module 'kroton'", name, _idioms.OF_KROTON)
    return importlib.import_module(f"kroton.{name}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_IMPORTED_ON_USE})


__all__ = [
    "Apply",
    "Constant",
    "Function",
    "In",
    "Jitted",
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
    "checkpoint",
    "clone",
    "cond",
    "config",
    "ctc_loss",
    "custom_vjp",
    "debugprint",
    "disconnected_grad",
    "dot_product_attention",
    "draw",
    "errors",
    "fft",
    "find_root",
    "fixed_point",
    "function",
    "grad",
    "grad_clip",
    "grad_scale",
    "gru_step",
    "hessian",
    "ifelse",
    "istft",
    "jacobian",
    "jit",
    "linalg",
    "lstm_step",
    "nn",
    "odeint",
    "optim",
    "pprint",
    "random",
    "reduce",
    "rotary",
    "scan",
    "shared",
    "sparse",
    "stft",
    "subgraph_grad",
    "undefined_grad",
    "update",
    "value_and_grad",
    "vectorize",
    "vmap",
    "while_loop",
    "zero_grad",
]
__all__ += tensor.__all__

_serial.registered("Config")(type(config))
_serial.publish(errors.__name__, __name__)
_serial.publish(*(x.__name__ for x in (fft, linalg, nn, nn.init, optim, random, sparse)))
_migration.keep_old_paths(__name__)
