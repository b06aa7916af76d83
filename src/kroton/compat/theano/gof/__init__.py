"""The parts that graphs are made of."""

from . import cmodule, compilelock, fg, graph, link, null_type, op, type, utils
from .cmodule import local_bitwidth, python_int_bitwidth
from .fg import MissingInputError
from .graph import Apply, Constant, Variable
from .op import Op, PureOp
from .type import Type, generic
from .utils import MethodNotDefined
