"""Symbolic tensors. The functions `sort` and `var` hide the modules of those names."""

from ..compile.optional import default
from ..configdefaults import config
from ..gof import Apply, Constant, Op, Variable
from ..gradient import (
    Lop,
    Rop,
    consider_constant,
    grad,
    hessian,
    jacobian,
    numeric_grad,
    subgraph_grad,
    verify_grad,
)
from . import (
    basic,
    elemwise,
    extra_ops,
    nlinalg,
    nnet,
    operations,
    opt,
    sharedvar,
    signal,
    slinalg,
    subtensor,
    type_other,
    xlogx,
)
from .basic import *
from .extra_ops import (
    DiffOp,
    bartlett,
    bincount,
    cumprod,
    cumsum,
    fill_diagonal,
    fill_diagonal_offset,
    ravel_multi_index,
    repeat,
    squeeze,
    unravel_index,
)
from .io import LoadFromDisk, load
from .sharedvar import tensor_constructor as _shared
from .sort import argsort, argtopk, sort, topk, topk_and_argtopk
from .subtensor import (
    AdvancedBooleanIncSubtensor,
    AdvancedBooleanSubtensor,
    AdvancedIncSubtensor,
    AdvancedIncSubtensor1,
    AdvancedIndexingError,
    AdvancedSubtensor,
    AdvancedSubtensor1,
    IncSubtensor,
    Subtensor,
    advanced_inc_subtensor,
    advanced_inc_subtensor1,
    advanced_set_subtensor,
    advanced_set_subtensor1,
    advanced_subtensor,
    advanced_subtensor1,
    inc_subtensor,
    set_subtensor,
    take,
)
from .type_other import MakeSlice, NoneConst, SliceType, make_slice, slicetype

setdefault = default

# Theano defined the reductions beside `Elemwise`, and here they come after it.
for _name in ("All", "Any", "CAReduce", "Prod", "ProdWithoutZeros", "Sum"):
    setattr(elemwise, _name, getattr(operations, _name))
