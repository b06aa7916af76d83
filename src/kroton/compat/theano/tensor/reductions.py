"""Reductions and products."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import kroton as kt
from kroton import Variable, sparse
from kroton.errors import GraphTypeError
from kroton.extend.types import as_tensor

from .._door import door, dtype_or

all, any, max, min = door(kt.all), door(kt.any), door(kt.max), door(kt.min)
argmax, argmin = door(kt.argmax), door(kt.argmin)
batched_dot, cov = door(kt.batched_dot), door(kt.cov)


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
    if wide is not None and np.result_type(x.dtype, wide) != wide:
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
    return [kt.max(a, axis, keepdims), kt.argmax(a, axis, keepdims)]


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
