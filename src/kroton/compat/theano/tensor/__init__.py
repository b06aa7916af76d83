"""Symbolic tensors. The functions `sort` and `var` hide the modules of those names."""

from ..configdefaults import config
from ..gof import Apply, Constant, Op, Variable
from ..gradient import (
    Lop,
    Rop,
    consider_constant,
    grad,
    hessian,
    jacobian,
    subgraph_grad,
    verify_grad,
)
from . import (
    basic,
    elemwise,
    extra_ops,
    nlinalg,
    nnet,
    opt,
    sharedvar,
    signal,
    slinalg,
    subtensor,
    xlogx,
)
from .basic import *
from .extra_ops import (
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
from .sort import argsort, argtopk, sort, topk, topk_and_argtopk
from .subtensor import (
    AdvancedSubtensor,
    AdvancedSubtensor1,
    Subtensor,
    advanced_inc_subtensor1,
    advanced_set_subtensor1,
    advanced_subtensor1,
    inc_subtensor,
    set_subtensor,
    take,
)
