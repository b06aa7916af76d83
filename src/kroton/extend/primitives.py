"""The classes of built-in operations, for telling what a node does, and their bases.

Build graphs with the public functions, which choose among these.
"""

from kroton.core.constraints import ShapeConstraints
from kroton.core.evaluation import Choice
from kroton.core.op import Inferred, Opaque, Operation, Primitive
from kroton.linalg.primitives import Cholesky, Determinant, Inverse
from kroton.ops.branch import IfElse
from kroton.ops.broadcast import Broadcast, Reduce, Sum
from kroton.ops.composite import LogSoftmax, Softmax
from kroton.ops.contraction import Conv, MatMul
from kroton.ops.elemwise import Elemwise
from kroton.ops.functions import round_away
from kroton.ops.gather import Gather, Scatter, WrapIndex
from kroton.ops.pass_through import PassThrough
from kroton.ops.promotion import Cast
from kroton.ops.reduce import ArgExtremum, Extremum
from kroton.ops.running import CumProd, CumSum, Product
from kroton.ops.search import Nonzero
from kroton.ops.slicing import Concat, Slice, SliceUpdate
from kroton.ops.views import Dim, DimShuffle, Identity, Iota, Reshape
from kroton.ops.with_gradient import WithGradient
from kroton.transforms.autodiff.absent import Fill
from kroton.transforms.autodiff.markers import (
    DisconnectedGrad,
    GradClip,
    GradScale,
    UndefinedGrad,
    ZeroGrad,
)
from kroton.transforms.control.scan_op import Scan

__all__ = [
    "ArgExtremum",
    "Broadcast",
    "Cast",
    "Choice",
    "Cholesky",
    "Concat",
    "Conv",
    "CumProd",
    "CumSum",
    "Determinant",
    "Dim",
    "DimShuffle",
    "DisconnectedGrad",
    "Elemwise",
    "Extremum",
    "Fill",
    "Gather",
    "GradClip",
    "GradScale",
    "Identity",
    "IfElse",
    "Inferred",
    "Inverse",
    "Iota",
    "LogSoftmax",
    "MatMul",
    "Nonzero",
    "Opaque",
    "Operation",
    "PassThrough",
    "Primitive",
    "Product",
    "Reduce",
    "Reshape",
    "Scan",
    "Scatter",
    "ShapeConstraints",
    "Slice",
    "SliceUpdate",
    "Softmax",
    "Sum",
    "UndefinedGrad",
    "WithGradient",
    "WrapIndex",
    "ZeroGrad",
    "round_away",
]
