"""The parts that graphs are made of."""

from . import fg, graph, link, null_type, op, type, utils
from .fg import MissingInputError
from .graph import Apply, Constant, Variable
from .op import Op, PureOp
from .type import Type, generic
from .utils import MethodNotDefined
