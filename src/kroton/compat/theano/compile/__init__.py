"""Functions, shared variables and modes."""

from .builders import OpFromGraph
from .function_module import Function, UnusedInputError, function
from .io import In, Out, Param
from .mode import FAST_COMPILE, FAST_RUN, Mode, get_default_mode, get_mode, predefined_modes
from .ops import ViewOp, as_op, view_op
from .sharedvalue import SharedVariable, shared
