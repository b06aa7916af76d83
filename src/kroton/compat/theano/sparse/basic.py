"""Theano's names for `kroton.sparse`, with its choices of which gradients are structured."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import kroton as kt
from kroton import Variable, sparse
from kroton.extend import types
from kroton.extend.types import as_tensor

from .. import tensor
from .._door import door, dtype_or, only_default
from ..tensor._composed import op_class
from ..tensor.type import (
    complex_dtypes,
    continuous_dtypes,
    float_dtypes,
    int_dtypes,
    integer_dtypes,
    uint_dtypes,
)
from .type import SparseConstant, SparseType, SparseVariable, _is_sparse

all_dtypes, discrete_dtypes = SparseType.dtype_set, integer_dtypes
sparse_formats = ["csc", "csr"]
csc_dmatrix, csr_dmatrix = (SparseType(format, "float64") for format in sparse_formats)
csc_fmatrix, csr_fmatrix = (SparseType(format, "float32") for format in sparse_formats)


@door
def matrix(format: str, name: str | None = None, dtype: Any = None) -> Variable:
    return sparse.matrix(name, format=format, dtype=dtype_or(dtype))


csc_matrix, csr_matrix = (functools.partial(matrix, format) for format in sparse_formats)
constant = door(sparse.constant)


def as_sparse_variable(x: Any, name: str | None = None) -> Variable:
    return types.as_sparse(x) if isinstance(x, Variable) else constant(x, name)


as_sparse = as_sparse_variable


def as_sparse_or_tensor_variable(x: Any, name: str | None = None) -> Variable:
    return (as_sparse if sparse.issparse(x) else tensor.as_tensor_variable)(x, name)


def _is_sparse_variable(x: Any) -> bool:
    return isinstance(x, Variable) and sparse.issparse(x)


def _is_dense_variable(x: Any) -> bool:
    return isinstance(getattr(x, "type", None), tensor.TensorType)


def _is_dense(x: Any) -> bool:
    return isinstance(x, np.ndarray)


@door
def csm_properties(csm: Any) -> list[Variable]:
    return [*sparse.compressed(csm), kt.astype(as_sparse(csm).shape, "int32")]


def _property(position: int) -> Callable[[Any], Variable]:
    return lambda csm: csm_properties(csm)[position]


csm_data, csm_indices, csm_indptr, csm_shape = map(_property, range(4))


@door
def cast(variable: Any, dtype: Any) -> Variable:
    return sparse.astype(variable, dtype_or(dtype))


def _compressed(data: Any, indices: Any, indptr: Any, shape: Any, format: str, kmap: Any) -> Any:
    only_default("kmap", kmap)
    return sparse.from_compressed(data, indices, indptr, shape, format)


CSM = op_class("CSM", _compressed, format=None, kmap=None)
Cast = op_class("Cast", lambda x, out_type: cast(x, out_type), out_type=None)
DenseFromSparse = op_class("DenseFromSparse", sparse.to_dense, structured=True)
SparseFromDense = op_class("SparseFromDense", sparse.from_dense, format=None)
CSC, CSR = map(CSM, sparse_formats)
csc_from_dense, csr_from_dense = map(SparseFromDense, sparse_formats)
bcast, wcast, icast, lcast, fcast, dcast, ccast, zcast = map(Cast, int_dtypes + continuous_dtypes)
dense_from_sparse = DenseFromSparse()

transpose, neg, diag = door(sparse.transpose), door(sparse.negative), door(sparse.diagonal)
mul = mul_s_s = mul_s_d = mul_s_v = door(sparse.multiply)
remove0 = clean = door(sparse.eliminate_zeros)
ensure_sorted_indices = door(sparse.astype)
square_diagonal = door(functools.partial(sparse.diag, format="csc"))


@door
def add(x: Any, y: Any) -> Variable:
    if sparse.issparse(x) and sparse.issparse(y):
        return sparse.add(x, y)
    return dense_from_sparse(x) + y if sparse.issparse(x) else x + dense_from_sparse(y)


@door
def sub(x: Any, y: Any) -> Variable:
    return add(x, neg(y) if sparse.issparse(y) else -as_tensor(y))


add_s_s = add_s_d = add_s_s_data = add


@door
def col_scale(x: Any, s: Any) -> Variable:
    return sparse.multiply(x, as_tensor(s)[None, :])


@door
def row_scale(x: Any, s: Any) -> Variable:
    return sparse.multiply(x, as_tensor(s)[:, None])


@door
def sp_sum(x: Any, axis: int | None = None, sparse_grad: bool = False) -> Variable:
    x = as_sparse(x)  # The copy makes the gradient a sparse matrix, even if it is full.
    total = sparse.sum(x if sparse_grad else sparse.astype(x), axis, structured=sparse_grad)
    return kt.astype(total, x.dtype)


def _joined(axis: int, blocks: Sequence[Any], format: Any = None, dtype: Any = None) -> Variable:
    joined = sparse.concatenate(blocks, axis, format=format or "csc")
    return joined if dtype is None else cast(joined, dtype)


vstack, hstack = (functools.partial(_joined, axis) for axis in (0, 1))


def _dense(x: Variable) -> Variable:
    return sparse.to_dense(x) if sparse.issparse(x) else x


@door
def dot(x: Any, y: Any) -> Variable:
    return _dense(sparse.matmul(x, y))


@door
def structured_dot(x: Any, y: Any) -> Variable:
    return sparse.matmul(x, y, structured=True)


@door
def true_dot(x: Any, y: Any, grad_preserves_dense: bool = True) -> Variable:
    """The gradient for a dense operand is always dense."""
    x, y = (sparse.astype(z) if sparse.issparse(z) else as_tensor(z) for z in (x, y))
    result = sparse.matmul(x, y)
    format = (x if sparse.issparse(x) else y).format
    return result if sparse.issparse(result) else sparse.from_dense(result, format)


@door
def sampling_dot(x: Any, y: Any, p: Any) -> Variable:
    return sparse.sampled_matmul(x, as_tensor(y).T, p)


@door
def usmm(alpha: Any, x: Any, y: Any, z: Any) -> Variable:
    return alpha * dot(x, y) + z


@door
def structured_add_s_v(x: Any, y: Any) -> Variable:
    x = as_sparse(x)
    return sparse.add(x, sparse.multiply(sp_ones_like(remove0(x)), y))


@door
def construct_sparse_from_list(x: Any, values: Any, ilist: Any) -> Variable:
    x, values = as_tensor(x), as_tensor(values)
    rows, columns = kt.meshgrid(ilist, kt.arange(values.shape[1]), indexing="ij")
    return sparse.from_entries(values.ravel(), rows.ravel(), columns.ravel(), x.shape, "csc")


@door
def get_item_2d(x: Any, index: Any) -> Variable:
    return as_sparse(x)[tuple(index)]


get_item_scalar = get_item_2d


def get_item_list(x: Any, index: Any) -> Variable:
    return get_item_2d(x, [index])


def get_item_2lists(x: Any, ind1: Any, ind2: Any) -> Variable:
    return get_item_2d(x, [ind1, ind2])


def _comparison(function: Callable[..., Variable]) -> Callable[[Any, Any], Variable]:
    @door
    def compare(x: Any, y: Any) -> Variable:
        x, y = map(as_sparse_or_tensor_variable, (x, y))
        result = kt.astype(function(_dense(x), _dense(y)), "uint8")
        both = sparse.issparse(x) and sparse.issparse(y)
        return sparse.from_dense(result, x.format) if both else result

    return compare


eq, neq, lt, le, gt, ge = map(
    _comparison, (kt.equal, kt.not_equal, kt.less, kt.less_equal, kt.greater, kt.greater_equal)
)


def structured_monoid(tensor_op: Callable[..., Any]) -> Callable[..., Any]:
    """A decorator that replaces a function by `tensor_op` on the stored values."""

    @door
    def on_values(x: Any, *others: Any) -> Variable:
        return sparse.map_values(lambda values: tensor_op(values, *others), x)

    return lambda replaced: on_values


def _on_values(function: Callable[..., Any]) -> Callable[..., Variable]:
    return structured_monoid(function)(None)


sp_ones_like = _on_values(kt.ones_like)
structured_sigmoid, rint = _on_values(kt.sigmoid), _on_values(kt.rint)
for _name in ["exp", "log", "pow", "minimum", "maximum", "add"]:
    globals()[f"structured_{_name}"] = _on_values(getattr(tensor, _name))
_ZERO_AT_ZERO = """arcsin arcsinh arctan arctanh ceil conj deg2rad expm1 floor log1p rad2deg sgn
    sin sinh sqr sqrt tan tanh trunc"""
globals().update({name: _on_values(getattr(tensor, name)) for name in _ZERO_AT_ZERO.split()})


def sp_zeros_like(x: Any) -> Variable:
    return as_sparse(x).zeros_like()


HStack = op_class("HStack", lambda *xs, **options: hstack(xs, **options), format=None, dtype=None)
VStack = op_class("VStack", lambda *xs, **options: vstack(xs, **options), format=None, dtype=None)
SpSum = op_class("SpSum", sp_sum, axis=None, sparse_grad=True)
TrueDot = op_class("TrueDot", true_dot, grad_preserves_dense=True)
_CLASSES: dict[str, Any] = {
    "CSMProperties": csm_properties,
    "Diag": diag,
    "Dot": dot,
    "GetItem2Lists": get_item_2lists,
    "GetItemList": get_item_list,
    "Remove0": remove0,
    "SamplingDot": sampling_dot,
    "SquareDiagonal": square_diagonal,
    "StructuredDot": structured_dot,
    "Transpose": transpose,
    "Usmm": usmm,
}
globals().update({name: op_class(name, function) for name, function in _CLASSES.items()})
