"""Reductions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import kroton as kt
from kroton.extend.types import ALL_FLOATS

from ._arrays import float_, ndarray
from ._plans import operation, plain

__all__ = ["amax", "amin", "argmax", "argmin", "max", "mean", "min", "sum"]


def _reduced(
    x: kt.Variable, function: Callable[..., Any], axis: Any, dtype: Any, keepdims: bool
) -> kt.Variable:
    if dtype is None and function is kt.mean and x.dtype not in ALL_FLOATS:
        dtype = float_
    if dtype is None or function in (kt.argmax, kt.argmin):
        return function(x, axis, keepdims=keepdims)
    return kt.astype(function(kt.astype(x, dtype), axis, keepdims=keepdims), dtype)


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    plain_cases = {axis: operation(_reduced, function, axis, None, False) for axis in (None, 0, 1)}

    def reduce(
        a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False
    ) -> Any:
        is_plain = type(a) is ndarray and dtype is None and keepdims is False
        if is_plain and (axis is None or (type(axis) is int and axis in plain_cases)):
            return plain_cases[axis](a, out)
        axis = tuple(axis) if isinstance(axis, list) else axis
        a = a if isinstance(a, np.ndarray) else np.asarray(plain(a))
        return operation(_reduced, function, axis, dtype, keepdims)(a, out)

    return reduce


sum, mean = _reduction(kt.sum), _reduction(kt.mean)
argmax, argmin = _reduction(kt.argmax), _reduction(kt.argmin)
max = amax = _reduction(kt.max)
min = amin = _reduction(kt.min)
