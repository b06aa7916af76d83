"""How to apply each operation that Theano pickled, given its attributes `op` and its operands."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import kroton as kt
from kroton import Constant, Variable
from kroton.extend.shapes import with_pattern
from kroton.extend.types import Type

from . import tensor as T
from .ifelse import ifelse
from .tensor import nnet
from .tensor.signal.pool import pool_2d


def _subscript(entry: Any, operands: Iterator[Variable]) -> Any:
    """A type in `idx_list` stands for the next operand."""
    if isinstance(entry, slice):
        return slice(*[_subscript(e, operands) for e in (entry.start, entry.stop, entry.step)])
    return _fixed(next(operands)) if isinstance(entry, Type) else entry


def _part(op: Any, x: Variable, operands: Sequence[Variable]) -> Variable:
    rest = iter(operands)
    return x[tuple(_subscript(entry, rest) for entry in op.idx_list)]


def _fixed(x: Variable) -> Any:
    return x.data.tolist() if isinstance(x, Constant) and hasattr(x.data, "tolist") else x


def _changed(op: Any, part: Variable, y: Variable) -> Variable:
    return (T.set_subtensor if op.set_instead_of_inc else T.inc_subtensor)(part, y)


def _max_and_argmax(op: Any, x: Variable, axis: Any = None) -> list[Variable]:
    axes = op.axis if axis is None else axis.data.tolist() if hasattr(axis.data, "ndim") else None
    return [T.max(x, axes), T.argmax(x, axes)]


def _convolution(op: Any, x: Variable, filters: Variable) -> Variable:
    options = {name: getattr(op, name) for name in ("border_mode", "subsample", "filter_flip")}
    later = ("filter_dilation", "num_groups", "unshared")
    return nnet.conv2d(x, filters, **options, **{n: v for n, v in vars(op).items() if n in later})


def _pool(op: Any, x: Variable, *sizes: Variable) -> Variable:
    window, stride, pad = map(_fixed, sizes) if sizes else (op.ds, op.st, op.padding)
    return pool_2d(x, window, op.ignore_border, stride, pad, op.mode)


def _same(op: Any, x: Variable) -> Variable:
    return x


TRANSLATIONS: dict[str, Callable[..., Any]] = {
    "compile.ops.Shape": lambda op, x: x.shape,
    "compile.ops.Shape_i": lambda op, x: x.shape[op.i],
    "compile.ops.Rebroadcast": lambda op, x: with_pattern(
        x, [op.axis.get(axis, old) for axis, old in enumerate(x.broadcastable)]
    ),
    "compile.ops.SpecifyShape": lambda op, x, shape: T.specify_shape(x, shape),
    "ifelse.IfElse": lambda op, condition, *sides: ifelse(
        condition, list(sides[: op.n_outs]), list(sides[op.n_outs :])
    ),
    "scalar.basic.Cast": lambda op, x: T.cast(x, op.o_type.dtype),
    "scalar.basic.Clip": lambda op, x, low, high: T.clip(x, low, high),
    "scalar.basic.Second": lambda op, like, value: T.fill(like, value),
    "tensor.basic.Alloc": lambda op, value, *sizes: T.alloc(value, *sizes),
    "tensor.basic.ARange": lambda op, start, stop, step: T.arange(start, stop, step, op.dtype),
    "tensor.basic.Dot": lambda op, a, b: T.dot(a, b),
    "tensor.basic.Flatten": lambda op, x: T.flatten(x, op.outdim),
    "tensor.basic.Join": lambda op, axis, *parts: T.concatenate(parts, _fixed(axis)),
    "tensor.basic.MaxAndArgmax": _max_and_argmax,
    "tensor.basic.Reshape": lambda op, x, shape: T.reshape(x, shape, op.ndim),
    "tensor.basic.ScalarFromTensor": _same,
    "tensor.basic.TensorFromScalar": _same,
    "tensor.elemwise.All": lambda op, x: T.all(x, op.axis),
    "tensor.elemwise.Any": lambda op, x: T.any(x, op.axis),
    "tensor.elemwise.DimShuffle": lambda op, x: x.dimshuffle(list(op.new_order)),
    "tensor.elemwise.Prod": lambda op, x: T.prod(x, op.axis, op.dtype),
    "tensor.elemwise.Sum": lambda op, x: T.sum(x, op.axis, op.dtype),
    "tensor.nnet.abstract_conv.AbstractConv2d": _convolution,
    "tensor.nnet.nnet.Softmax": lambda op, x: nnet.softmax(x),
    "tensor.nnet.nnet.LogSoftmax": lambda op, x: nnet.logsoftmax(x),
    "tensor.nnet.nnet.CrossentropyCategorical1Hot": lambda op, p, labels: (
        nnet.categorical_crossentropy(p, labels)
    ),
    "tensor.opt.MakeVector": lambda op, *items: kt.astype(
        kt.stack(items) if items else kt.zeros(0), op.dtype
    ),
    "tensor.signal.pool.Pool": _pool,
    "tensor.subtensor.AdvancedIncSubtensor": lambda op, x, y, *at: _changed(op, x[at], y),
    "tensor.subtensor.AdvancedIncSubtensor1": lambda op, x, y, *at: _changed(op, x[at], y),
    "tensor.subtensor.AdvancedSubtensor": lambda op, x, *at: x[at],
    "tensor.subtensor.AdvancedSubtensor1": lambda op, x, *at: x[at],
    "tensor.subtensor.IncSubtensor": lambda op, x, y, *at: _changed(op, _part(op, x, at), y),
    "tensor.subtensor.Subtensor": lambda op, x, *at: _part(op, x, at),
}

# These only have to load: they are in the optimised graphs of functions, and in streams' updates.
INERT = {
    "compile.function_module": "FunctionMaker Supervisor",
    "compile.ops": "DeepCopyOp OutputGuard",
    "gof.destroyhandler": "DestroyHandler",
    "gof.opt": "ChangeTracker MergeFeature _metadict",
    "gof.toolbox": "PreserveVariableAttributes",
    "misc.ordered_set": "Link",
    "sandbox.rng_mrg": "GPU_mrg_uniform mrg_uniform",
    "scalar.basic": """float_out_nocomplex int_out_nocomplex same_out_min8 same_out_nobool
        upcast_out_min8 upcast_out_nobool InRange""",
    "tensor.nnet.bn": """AbstractBatchNormInference AbstractBatchNormTrain
        AbstractBatchNormTrainGrad""",
    "tensor.basic": "AllocEmpty Argmax",
    "tensor.blas": "Dot22 Dot22Scalar Gemm Gemv Ger",
    "tensor.blas_c": "CGemv CGer",
    "tensor.blas_scipy": "ScipyGer",
    "tensor.elemwise": "CAReduce CAReduceDtype MulWithoutZeros",
    "tensor.nnet.nnet": """CrossentropySoftmax1HotWithBiasDx SoftmaxGrad SoftmaxWithBias
        CrossentropySoftmaxArgmax1HotWithBias""",
    "tensor.opt": "ShapeFeature",
    "tensor.type": """values_eq_approx_always_true values_eq_approx_remove_inf
        values_eq_approx_remove_inf_nan values_eq_approx_remove_nan""",
}
