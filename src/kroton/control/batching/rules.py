"""How each primitive acts on a batch. Products and subscripts have files of their own."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

from kroton.autodiff.absent import Fill
from kroton.control.batching.operands import Operand, varying_shape
from kroton.control.state import Follows
from kroton.fft import _Transform
from kroton.graph.op import Primitive
from kroton.graph.variable import Variable
from kroton.linalg.factorizations import _Factorization
from kroton.linalg.primitives import _OnMatrices
from kroton.ops.annotations import Indexed
from kroton.ops.broadcast import Broadcast, Reduce
from kroton.ops.choice import Chosen
from kroton.ops.composite import Normalize, Relu, Weighted, _OverAxes
from kroton.ops.elemwise import Elemwise
from kroton.ops.gather import Require, WrapIndex
from kroton.ops.loop import Skipped
from kroton.ops.lowering import Sweep
from kroton.ops.promotion import Cast
from kroton.ops.reduce import ArgExtremum, Logical
from kroton.ops.search import ArgSort, Nonzero, SearchSorted
from kroton.ops.slicing import Concat, Pad
from kroton.ops.views import Declare, Dim, DimShuffle, Identity, Reshape, shuffle
from kroton.ops.window import Unwindow, Window
from kroton.tensor.arguments import Extent


@functools.singledispatch
def rule(op: Any, size: Extent, *operands: Operand) -> Any:
    """The results of `op` for `size` examples, given operands of which at least one is mapped.

    A result that lacks the new axis is shared by all the examples. None means there is no rule.
    """
    return None


def _applied(op: Primitive, tensors: list[Variable], operands: tuple[Operand, ...]) -> Variable:
    """`op` of `tensors`, and of the sizes that follow them. No dtype is chosen anew."""
    return Primitive.__call__(op, *tensors, *(x.value for x in operands[len(tensors) :]))


def _shifted(op: Any) -> Primitive:
    if "axis" in op.__match_args__:
        return replace(op, axis=op.axis + 1)
    return replace(op, axes=tuple(axis + 1 for axis in op.axes))


@rule.register(Elemwise | Cast | Relu | Identity | Window | Unwindow | _OnMatrices)
@rule.register(Skipped | Weighted | WrapIndex)
def ignoring_first_axes(op: Primitive, size: Extent, *operands: Operand) -> Variable:
    return _applied(op, [x.lifted for x in operands[: op.tensors]], operands)


@rule.register(Reduce | ArgExtremum | _OverAxes | Chosen | _Transform | Pad)
@rule.register(Sweep | ArgSort | Concat)
def _along_axes(op: Primitive, size: Extent, *operands: Operand) -> Variable:
    return _applied(_shifted(op), [x.stretched(size) for x in operands[: op.tensors]], operands)


@rule.register(Broadcast | Reshape)
def _to_sizes(op: Primitive, size: Extent, x: Operand, *sizes: Operand) -> Variable:
    plain = Reshape(op.exact) if isinstance(op, Reshape) else op
    return plain(x.value, size, *(n.value for n in sizes))


@rule.register
def _dim(op: Dim, size: Extent, x: Operand) -> Variable:
    return Dim(op.axis + 1)(x.value)


@rule.register
def _shuffle(op: DimShuffle, size: Extent, x: Operand) -> Variable:
    return shuffle(x.value, [0, *(None if axis is None else axis + 1 for axis in op.order)])


@rule.register
def _declare(op: Declare, size: Extent, x: Operand) -> Variable:
    return Declare((None, *op.shape))(x.value)


@rule.register
def _indexed(op: Indexed, size: Extent, x: Operand) -> Variable:
    return x.value  # The steps that it counts are no longer those that lead to `x`.


@rule.register
def _follows(op: Follows, size: Extent, x: Operand, *others: Operand) -> Variable:
    """What is batched here is a derivative's copy: `vmap` has taken the markers that it built."""
    return Follows()(x.value, *(other.value for other in others))


@rule.register
def _fill(op: Fill, size: Extent, *operands: Operand) -> Variable:
    return op(*(x.value for x in operands))


@rule.register
def _require(op: Require, size: Extent, x: Operand, holds: Operand) -> Variable:
    return op(x.value, Logical((0,), "all")(holds.value) if holds.mapped else holds.value)


@rule.register
def _normalize(op: Normalize, size: Extent, x: Operand, *others: Operand) -> Variable:
    shifted, tensors = _shifted(op), [x.stretched(size), *(other.lifted for other in others)]
    return shifted.expand(*tensors) if others[-1].mapped else shifted(*tensors)  # type: ignore[return-value]


@rule.register
def _search(op: SearchSorted, size: Extent, ordered: Operand, values: Operand) -> Variable | None:
    return None if ordered.mapped else op(ordered.value, values.value)


@rule.register
def _nonzero(op: Nonzero, size: Extent, x: Operand) -> Variable:
    raise varying_shape("nonzero, a boolean subscript or a function that is made of them")


@rule.register
def _factor(op: _Factorization, size: Extent, a: Operand, *settings: Operand) -> Any:
    if any(x.mapped for x in settings):
        return None
    return op(a.value, *(x.value for x in settings))
