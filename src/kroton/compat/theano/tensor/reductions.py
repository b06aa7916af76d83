"""Reductions and products."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import kroton as kt
from kroton import Variable, sparse
from kroton.errors import GraphTypeError
from kroton.extend.types import DISCRETE, as_tensor

from .._door import door, dtype_or, only_default

all, any = door(kt.all), door(kt.any)
batched_dot = door(kt.batched_dot)


def _extremum(function: Callable[..., Variable]) -> Callable[..., Variable]:
    @door
    def extremum(x: Any, axis: Any = None, keepdims: bool = False) -> Variable:
        """As an axis, `NoneConst` is None."""
        is_none = isinstance(axis, kt.Constant) and axis.data is None
        return function(x, None if is_none else axis, keepdims)

    return extremum


max, min, argmax, argmin = map(_extremum, (kt.max, kt.min, kt.argmax, kt.argmin))


@door
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
) -> Variable:
    """Theano had no weights either."""
    only_default("fweights", fweights)
    only_default("aweights", aweights)
    return kt.cov(m, y, rowvar, bias, ddof)


@door
def dot(a: Any, b: Any) -> Variable:
    if sparse.issparse(a) or sparse.issparse(b):
        return sparse.matmul(a, b, structured=True)
    return kt.dot(a, b)


def _accumulated(
    reduce: Callable[..., Variable], x: Any, axis: Any, dtype: Any, keepdims: bool, acc_dtype: Any
) -> Variable:
    """Theano converts the total to `dtype`, where NumPy converts each element."""
    x, dtype, wide = as_tensor(x), dtype_or(dtype, None), dtype_or(acc_dtype, None)
    to_floats = x.dtype in DISCRETE and wide not in DISCRETE
    if wide is not None and np.result_type(x.dtype, wide) != wide and not to_floats:
        raise GraphTypeError(f"acc_dtype={wide} is too narrow to accumulate {x!r}")
    usual = reduce(x, axis, keepdims=keepdims)
    if dtype is None and wide is None:
        return usual
    wide = np.result_type(usual.dtype, wide or usual.dtype, dtype or usual.dtype)
    return kt.astype(reduce(x, axis, wide, keepdims), dtype or usual.dtype)


@door
def sum(
    input: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False, acc_dtype: Any = None
) -> Variable:
    return _accumulated(kt.sum, input, axis, dtype, keepdims, acc_dtype)


@door
def prod(
    input: Any,
    axis: Any = None,
    dtype: Any = None,
    keepdims: bool = False,
    acc_dtype: Any = None,
    no_zeros_in_input: bool = False,
) -> Variable:
    return _accumulated(kt.prod, input, axis, dtype, keepdims, acc_dtype)


@door
def mean(
    input: Any,
    axis: Any = None,
    dtype: Any = None,
    op: bool = False,
    keepdims: bool = False,
    acc_dtype: Any = None,
) -> Variable:
    if dtype_or(dtype, None) in DISCRETE:  # It is the dtype of the sum, which is then divided.
        count = kt.sum(kt.ones_like(input, "int64"), axis, keepdims=keepdims)
        return kt.astype(sum(input, axis, dtype, keepdims, acc_dtype), "float64") / count
    return _accumulated(kt.mean, input, axis, "float64" if op else dtype, keepdims, acc_dtype)


@door
def var(
    input: Any, axis: Any = None, ddof: int = 0, keepdims: bool = False, corrected: bool = False
) -> Variable:
    """`corrected` asks for less rounding error, which accumulating in float64 already gives."""
    if isinstance(ddof, bool):
        raise ValueError("the third argument is ddof; pass keepdims by name")
    return kt.var(input, axis, ddof=ddof, keepdims=keepdims)


@door
def std(
    input: Any, axis: Any = None, ddof: int = 0, keepdims: bool = False, corrected: bool = False
) -> Variable:
    return kt.sqrt(var(input, axis, ddof, keepdims, corrected))


@door
def ptp(a: Any, axis: Any = None) -> Variable:
    return kt.ptp(a, axis)


@door
def max_and_argmax(a: Any, axis: Any = None, keepdims: bool = False) -> list[Variable]:
    return [max(a, axis, keepdims), argmax(a, axis, keepdims)]


@door
def outer(x: Any, y: Any) -> Variable:
    return kt.outer(x, y)


def _axis_pair(axes: Any) -> Any:
    return list(axes) if np.iterable(axes) else axes


@door
def tensordot(a: Any, b: Any, axes: Any = 2) -> Variable:
    return kt.tensordot(a, b, _axis_pair(axes))


@door
def batched_tensordot(x: Any, y: Any, axes: Any = 2) -> Variable:
    return kt.tensordot(x, y, _axis_pair(axes), batch=1)
