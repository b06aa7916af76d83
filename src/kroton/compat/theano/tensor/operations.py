"""Theano's classes of operations, for code that calls them or looks for them in a graph."""

from __future__ import annotations

import typing

import kroton as kt
from kroton import Variable
from kroton.errors import UnsupportedError
from kroton.extend import primitives
from kroton.extend.protocol import provide_attributes

from . import _labelled, creation, reductions, shapes
from ._composed import op_class

_TOTAL = {"axis": None, "dtype": None, "acc_dtype": None}
_REDUCERS: dict[typing.Any, typing.Any] = {
    kt.add: kt.sum,
    kt.multiply: kt.prod,
    kt.maximum: kt.max,
    kt.minimum: kt.min,
    kt.bitwise_and: kt.all,
    kt.bitwise_or: kt.any,
}


def _reduced(x: typing.Any, scalar_op: typing.Any, axis: typing.Any) -> Variable:
    x, reducer = kt.asarray(x), _REDUCERS.get(scalar_op)
    if reducer is None or (reducer in (kt.all, kt.any) and x.dtype != "bool"):
        raise UnsupportedError(f"kroton cannot reduce {x!r} with {scalar_op}")
    return kt.astype(reducer(x, axis), x.dtype)


def _split(x: typing.Any, axis: typing.Any, splits: typing.Any, len_splits: int) -> typing.Any:
    return shapes.split(x, splits, len_splits, axis)


def _join(axis: typing.Any, *tensors: typing.Any, view: int) -> Variable:
    return shapes.join(axis, *tensors)


def _product_without_zeros(x: typing.Any, **options: typing.Any) -> Variable:
    """The product of the elements that are not zero, or zero if there is none."""
    is_zero = kt.equal(x, 0)
    product = reductions.prod(kt.where(is_zero, kt.ones_like(x), x), **options)
    return kt.where(kt.all(is_zero, options["axis"]), kt.zeros_like(product), product)


All = op_class("All", kt.all, axis=None)
Alloc = op_class("Alloc", creation.alloc, primitives.Broadcast)
Any = op_class("Any", kt.any, axis=None)
ARange = op_class("ARange", creation.arange, primitives.Iota, dtype=None)
Argmax = op_class("Argmax", kt.argmax, primitives.ArgExtremum, axis=None)
CAReduce = op_class("CAReduce", _reduced, primitives.Reduce, scalar_op=None, axis=None)
Choose = op_class("Choose", shapes.choose, mode="raise")
Dot = op_class("Dot", reductions.dot, primitives.MatMul)
Eye = op_class("Eye", creation.eye, dtype=None)
Flatten = op_class("Flatten", shapes.flatten, outdim=1)
Join = op_class("Join", _join, primitives.Concat, _labelled.Join, view=-1)
MaxAndArgmax = op_class("MaxAndArgmax", reductions.max_and_argmax, primitives.Extremum, axis=None)
Mean = op_class("Mean", lambda x, axis: kt.mean(x, axis, "float64"), axis=None)
Nonzero = op_class("Nonzero", lambda a: shapes.nonzero(a, True), primitives.Nonzero)
PermuteRowElements = op_class("PermuteRowElements", shapes.permute_row_elements)
Prod = op_class("Prod", reductions.prod, primitives.Product, **_TOTAL, no_zeros_in_input=False)
ProdWithoutZeros = op_class("ProdWithoutZeros", _product_without_zeros, **_TOTAL)
Reshape = op_class("Reshape", shapes.reshape, primitives.Reshape, ndim=None)
ScalarFromTensor = op_class("ScalarFromTensor", creation.as_tensor_variable)
Shape = op_class("Shape", shapes.shape)
SpecifyShape = op_class("SpecifyShape", kt.specify_shape)
Split = op_class("Split", _split, len_splits=None)
Sum = op_class("Sum", reductions.sum, primitives.Sum, **_TOTAL)
TensorFromScalar = op_class("TensorFromScalar", creation.as_tensor_variable)
Tile = op_class("Tile", shapes.tile, ndim=None)
Tri = op_class("Tri", creation.tri, dtype=None)

provide_attributes(primitives.Reduce, axis=lambda op: op.axes)
