"""NNabla 1.39's interface on kroton's engine. Import it as `nnabla`, after `compat.install()`."""

import importlib
from typing import Any

from . import _errors, _operators, function, functions, parameter, random
from ._init import (
    add_available_context,
    array_classes,
    available_contexts,
    prefer_cached_array,
    reset_array_preference,
)
from ._nd_array import NdArray
from ._variable import Variable, forward_all
from ._version import __version__
from .auto_forward import auto_forward, get_auto_forward, set_auto_forward
from .callback import (
    set_function_post_hook,
    set_function_pre_hook,
    set_solver_post_hook,
    set_solver_pre_hook,
    unset_function_post_hook,
    unset_function_pre_hook,
    unset_solver_post_hook,
    unset_solver_pre_hook,
)
from .context import Context, context_scope, get_current_context, set_default_context
from .grad import grad
from .logger import logger
from .parameter import (
    clear_parameters,
    get_current_parameter_scope,
    get_parameters,
    load_parameters,
    no_grad,
    parameter_scope,
    save_parameters,
)
from .random import seed
from .recompute import recompute, recompute_fn, set_global_recompute

# Names whose modules are imported when they are first used.
_LATER = {
    "Module": "core.module",
    "Sequential": "core.sequential",
}


def __getattr__(name: str) -> Any:
    if name in _LATER:
        return getattr(importlib.import_module(f"nnabla.{_LATER[name]}"), name)
    module = f"nnabla.{name}"
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not module.startswith(str(error.name)):
            raise
    raise AttributeError(f"kroton does not provide nnabla.{name}")
