"""Making, reshaping, joining, reducing and sorting tensors."""

from __future__ import annotations

from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.compile.ops import DeepCopyOp, TypeCastingOp
from pytensor.tensor import basic, extra_ops
from pytensor.tensor.elemwise import CAReduce, DimShuffle
from pytensor.tensor.math import Argmax, ProdWithoutZeros
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.sort import ArgSortOp, SortOp
from pytensor.tensor.special import LogSoftmax, LogSumExp, Softmax

import kroton as kt
from kroton.errors import UnsupportedError
from kroton.extend.shapes import as_extent, as_shape, extent, extents, product
from kroton.extend.types import INTEGERS
from kroton.pytensor.translation import SHORT, Rule, cast, rule

_REDUCTIONS: dict[type, Rule] = {
    ps.Add: kt.sum,
    ps.Mul: kt.prod,
    ps.Maximum: kt.max,
    ps.Minimum: kt.min,
    ps.AND: kt.all,
    ps.OR: kt.any,
}

# Each takes the op and its operands.
_FUNCTIONS: dict[type, Rule] = {
    TypeCastingOp: lambda op, x, *others: x,
    basic.TensorFromScalar: lambda op, x: x,
    basic.ScalarFromTensor: lambda op, x: x,
    extra_ops.CpuContiguous: lambda op, x: x,
    basic.Alloc: lambda op, x, *sizes: kt.broadcast_to(x, sizes),
    basic.AllocEmpty: lambda op, *sizes: kt.empty(sizes, op.dtype),
    basic.Eye: lambda op, n, m, k: kt.eye(n, m, k, op.dtype),
    basic.ExtractDiag: lambda op, x: kt.diagonal(x, op.offset, op.axis1, op.axis2),
    basic.Nonzero: lambda op, x: kt.nonzero(x),
    basic.Choose: lambda op, a, choices: kt.choose(a, choices, op.mode),
    basic.Split: lambda op, x, sizes: kt.split_sizes(x, as_shape(sizes, op.len_splits), op.axis),
    DimShuffle: lambda op, x: kt.dimshuffle(x, op.new_order),
    SpecifyShape: lambda op, x, *sizes: kt.specify_shape(x, sizes),
    Reshape: lambda op, x, sizes: kt.reshape(x, sizes, op.ndim),
    Argmax: lambda op, x: kt.argmax(x, op.axis),
    Softmax: lambda op, x: kt.softmax(x, op.axis),
    LogSoftmax: lambda op, x: kt.log_softmax(x, op.axis),
    LogSumExp: lambda op, x: kt.logsumexp(x, op.axis),
    SortOp: lambda op, x: kt.sort(x, op.axis),
    ArgSortOp: lambda op, x: kt.argsort(x, op.axis),
    extra_ops.CumOp: lambda op, x: (kt.cumsum if op.mode == "add" else kt.cumprod)(x, op.axis),
    extra_ops.Repeat: lambda op, x, counts: kt.repeat(x, counts, op.axis),
    extra_ops.SearchsortedOp: lambda op, x, v, *order: kt.searchsorted(x, v, op.side, *order),
    extra_ops.Bartlett: lambda op, count: kt.bartlett(count, "float64"),
    extra_ops.UnravelIndex: lambda op, at, sizes: kt.unravel_index(at, sizes, op.order),
}


def _without_node(function: Rule) -> Rule:
    return lambda op, node, *operands: function(op, *operands)


for _kind, _function in _FUNCTIONS.items():
    rule(_kind)(_without_node(_function))


@rule(DeepCopyOp)
def _copy(op: Any, node: Any, x: Any) -> kt.Variable:
    """The arrays that a function of kroton gives are always new."""
    if not isinstance(getattr(x, "type", None), kt.TensorType):
        raise UnsupportedError(f"only Python can copy {x!r}")
    return x


@rule(Shape, Shape_i)
def _shape(op: Any, node: Any, x: kt.Variable) -> kt.Variable:
    if kt.sparse.issparse(x) or None in x.static_shape:
        return x.shape[op.i] if isinstance(op, Shape_i) else x.shape
    return kt.constant(x.static_shape[op.i] if isinstance(op, Shape_i) else x.static_shape, "int64")


@rule(basic.ARange)
def _range(op: Any, node: Any, *bounds: kt.Variable) -> kt.Variable:
    """A short range is a constant, so that the positions that are computed from it are too."""
    is_whole = op.dtype in INTEGERS and all(x.dtype in INTEGERS for x in bounds)
    start, stop, step = map(as_extent, bounds) if is_whole else bounds
    if isinstance(start, int) and isinstance(stop, int) and isinstance(step, int) and step:
        numbers = range(start, stop, step)
        if len(numbers) <= SHORT:
            return kt.constant(np.array(numbers, op.dtype))
    return kt.arange(start, stop, step, op.dtype)


@rule(basic.MakeVector)
def _vector(op: Any, node: Any, *items: kt.Variable) -> kt.Variable:
    return kt.stack([cast(x, op.dtype) for x in items]) if items else kt.zeros(0, op.dtype)


@rule(basic.Join)
def _join(op: Any, node: Any, *parts: kt.Variable) -> kt.Variable:
    return kt.concatenate([cast(x, node.outputs[0].dtype) for x in parts], op.axis)


@rule(JoinDims)
def _join_axes(op: Any, node: Any, x: kt.Variable) -> kt.Variable:
    sizes, start, stop = extents(x), op.start_axis, op.start_axis + op.n_axes
    return kt.reshape(x, [*sizes[:start], product(sizes[start:stop]), *sizes[stop:]])


@rule(SplitDims)
def _split_axis(op: Any, node: Any, x: kt.Variable, parts: kt.Variable) -> kt.Variable:
    sizes, new = extents(x), as_shape(parts, node.outputs[0].ndim - x.ndim + 1)
    return kt.reshape(x, [*sizes[: op.axis], *new, *sizes[op.axis + 1 :]])


@rule(extra_ops.FillDiagonal)
def _fill_diagonal(op: Any, node: Any, x: kt.Variable, value: kt.Variable) -> kt.Variable:
    if x.ndim != 2:
        raise UnsupportedError("kroton fills only the diagonal of a matrix")
    return kt.where(kt.eye(extent(x, 0), extent(x, 1), dtype="bool"), cast(value, x.dtype), x)


@rule(CAReduce)
def _reduce(op: Any, node: Any, x: kt.Variable) -> kt.Variable:
    dtype, kind = node.outputs[0].dtype, type(op.scalar_op)
    if isinstance(op, ProdWithoutZeros):
        nonzero = kt.where(kt.equal(x, 0), 1, cast(x, dtype))
        return kt.where(kt.any(x, op.axis), kt.prod(nonzero, op.axis), 0)
    if kind not in _REDUCTIONS or (kind in (ps.AND, ps.OR) and dtype != "bool"):
        raise UnsupportedError(f"{op} has no counterpart in kroton")
    if getattr(op, "initial", False):  # An empty axis then has an extremum.
        axes = range(x.ndim) if op.axis is None else op.axis
        may_be_empty = [not isinstance(n := extent(x, a), int) or n == 0 for a in range(x.ndim)]
        margins = [(0, int(a in axes and may_be_empty[a])) for a in range(x.ndim)]
        x = kt.pad(x, margins, constant_values=op.initial_value(dtype)) if x.ndim else x
    is_wider = kind in (ps.Add, ps.Mul) and kt.can_cast(x.dtype, dtype)
    axis = op.axis if x.ndim else None  # PyTensor lets a scalar have the axis 0.
    return _REDUCTIONS[kind](cast(x, dtype) if is_wider else x, axis)
