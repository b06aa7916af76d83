"""Functions, shared variables and modes. `function` and `pfunc` hide the modules of those names."""

from ..configdefaults import config
from .builders import OpFromGraph
from .debugmode import DebugMode
from .function import function, function_dump
from .function_module import Function, UnusedInputError
from .io import In, Out, Param, SymbolicInput, SymbolicOutput
from .mode import (
    FAST_COMPILE,
    FAST_RUN,
    OPT_FAST_COMPILE,
    OPT_FAST_RUN,
    OPT_MERGE,
    OPT_NONE,
    OPT_STABILIZE,
    Mode,
    get_default_mode,
    get_mode,
    optdb,
    predefined_linkers,
    predefined_modes,
    predefined_optimizers,
    register_linker,
    register_mode,
    register_optimizer,
)
from .monitormode import MonitorMode
from .nanguardmode import NanGuardMode
from .ops import (
    DeepCopyOp,
    FromFunctionOp,
    Shape_i,
    ViewOp,
    as_op,
    deep_copy_op,
    register_deep_copy_op_c_code,
    register_rebroadcast_c_code,
    register_shape_c_code,
    register_shape_i_c_code,
    register_specify_shape_c_code,
    register_view_op_c_code,
    shape,
    view_op,
)
from .pfunc import pfunc, rebuild_collect_shared
from .profiling import ProfileStats
from .sharedvalue import SharedVariable, shared, shared_constructor
