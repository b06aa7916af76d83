"""The parts that graphs are made of."""

from . import (
    cmodule,
    compilelock,
    fg,
    graph,
    link,
    null_type,
    op,
    opt,
    optdb,
    params_type,
    toolbox,
    type,
    utils,
    vm,
)
from .cmodule import local_bitwidth, python_int_bitwidth
from .fg import FunctionGraph, InconsistencyError, MissingInputError
from .graph import Apply, Constant, Variable, view_roots
from .link import (
    CLinker,
    Container,
    Linker,
    LocalLinker,
    OpWiseCLinker,
    PerformLinker,
    WrapLinker,
    WrapLinkerMany,
)
from .op import COp, Op, OpenMPOp, PureOp
from .opt import (
    EquilibriumOptimizer,
    LocalOptGroup,
    LocalOptimizer,
    MergeOptimizer,
    NavigatorOptimizer,
    OpKeyOptimizer,
    OpRemove,
    OpSub,
    Optimizer,
    PatternSub,
    SeqOptimizer,
    TopoOptimizer,
    inplace_optimizer,
    local_optimizer,
    optimizer,
)
from .optdb import DB, EquilibriumDB, LocalGroupDB, Query, SequenceDB
from .params_type import Params, ParamsType
from .toolbox import Bookkeeper, Feature, History, ReplaceValidate, Validator
from .type import EnumList, EnumType, Generic, Type, generic
from .utils import MethodNotDefined, hashtype, object2
