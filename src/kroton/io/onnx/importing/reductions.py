"""Reductions, running totals and softmaxes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from kroton import tensor as kt
from kroton.core.dtypes import ALL_FLOATS
from kroton.core.variable import Variable
from kroton.io.onnx.importing.table import RULES, Node, fixed_axes, rule
from kroton.ops.extents import extent, extents, product
from kroton.ops.functions import equal, log
from kroton.ops.views import iota_along


def limits(dtype: str) -> tuple[Any, Any]:
    """The least and the greatest value."""
    if dtype in ALL_FLOATS:
        return -np.inf, np.inf
    return (False, True) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _extremum(function: Callable[..., Variable], side: int) -> Callable[..., Variable]:
    """ONNX defines it for no elements too, so an axis that may be empty gets a neutral one."""

    def reduce(x: Variable, axes: list[int], keepdims: bool) -> Variable:
        widths = [(0, int(a in axes and not x.static_shape[a])) for a in range(x.ndim)]
        padded = kt.pad(x, widths, constant_values=limits(x.dtype)[side]) if x.ndim else x
        return function(padded, axes, keepdims=keepdims)

    return reduce


_REDUCTIONS: dict[str, Callable[..., Variable]] = {
    "ReduceL1": lambda x, axes, keepdims: kt.sum(abs(x), axes, keepdims=keepdims),
    "ReduceL2": lambda x, axes, keepdims: kt.norm(x, 2, axes, keepdims),
    "ReduceLogSum": lambda x, axes, keepdims: log(kt.sum(x, axes, keepdims=keepdims)),
    "ReduceLogSumExp": kt.logsumexp,
    "ReduceMax": _extremum(kt.max, 0),
    "ReduceMean": kt.mean,
    "ReduceMin": _extremum(kt.min, 1),
    "ReduceProd": kt.prod,
    "ReduceSum": kt.sum,
    "ReduceSumSquare": lambda x, axes, keepdims: kt.sum(x * x, axes, keepdims=keepdims),
}


def _reduction(function: Callable[..., Variable]) -> Callable[..., Variable]:
    def reduce(
        node: Node, x: Variable, axes: Any = (), *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Variable:
        axes = fixed_axes(axes, x.ndim) or ([] if noop_with_empty_axes else list(range(x.ndim)))
        return kt.astype(function(x, sorted(set(axes)), keepdims=bool(keepdims)), x.dtype)

    return reduce


def _position(function: Callable[..., Variable]) -> Callable[..., Variable]:
    def position(
        node: Node, x: Variable, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Variable:
        if select_last_index:
            return extent(x, axis) - 1 - function(kt.flip(x, axis), axis, bool(keepdims))
        return function(x, axis, bool(keepdims))

    return position


def _running(function: Callable[..., Variable]) -> Callable[..., Variable]:
    def running(
        node: Node, x: Variable, axis: Any, *, exclusive: int = 0, reverse: int = 0
    ) -> Variable:
        (axis,) = fixed_axes(axis, x.ndim)
        line = kt.flip(x, axis) if reverse else x
        totals = function(line, axis=axis, dtype=x.dtype, include_initial=bool(exclusive))
        totals = kt.split_sizes(totals, [extent(x, axis), 1], axis)[0] if exclusive else totals
        return kt.flip(totals, axis) if reverse else totals

    return running


def _hardmax(x: Variable, axes: list[int]) -> Variable:
    sizes, first = extents(x), axes[0]
    lines = kt.reshape(x, [*sizes[:first], product(extents(x, axes)), *sizes[axes[-1] + 1 :]])
    is_first = equal(iota_along(lines, first), kt.argmax(lines, first, keepdims=True))
    return kt.reshape(kt.astype(is_first, x.dtype), sizes)


def _normalized(function: Callable[..., Variable]) -> Callable[..., Variable]:
    def normalize(node: Node, x: Variable, *, axis: int | None = None) -> Variable:
        if node.opset >= 13:
            return function(x, fixed_axes(-1 if axis is None else axis, x.ndim))
        return function(x, list(range(x.ndim)[1 if axis is None else axis :]))

    return normalize


RULES.update({name: _reduction(function) for name, function in _REDUCTIONS.items()})
RULES.update(ArgMax=_position(kt.argmax), ArgMin=_position(kt.argmin))
RULES.update(CumSum=_running(kt.cumulative_sum), CumProd=_running(kt.cumulative_prod))
RULES.update(
    Softmax=_normalized(kt.softmax),
    LogSoftmax=_normalized(kt.log_softmax),
    Hardmax=_normalized(_hardmax),
)


@rule("GlobalAveragePool")
def global_average(node: Node, x: Variable) -> Variable:
    return kt.mean(x, range(2, x.ndim), keepdims=True)


@rule("GlobalMaxPool")
def global_max(node: Node, x: Variable) -> Variable:
    return kt.max(x, range(2, x.ndim), keepdims=True)


@rule("GlobalLpPool")
def global_norm(node: Node, x: Variable, *, p: int = 2) -> Variable:
    return kt.norm(x, p, range(2, x.ndim), keepdims=True)
