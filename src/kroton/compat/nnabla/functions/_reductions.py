"""Reductions, running totals and sorting."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from typing import Any

import kroton as kt

from .._declare import require, with_gradient
from ._arithmetic import unary
from ._common import (
    ALL_AXES,
    Tensor,
    axis_of,
    declare,
    listed_or_none,
    rows,
    shape_of,
    straight_through,
)


def _outputs(with_index: bool, only_index: bool) -> int:
    return 2 if with_index and not only_index else 1


def _with_index(value: Tensor, index: Tensor, with_index: bool, only_index: bool) -> Any:
    return index if only_index else (value, index) if with_index else value


def _total(type_name: str, rule: Callable[..., Tensor]) -> Any:
    base = declare(type_name, name=type_name.lower(), unset=ALL_AXES)(
        lambda x, axes=None, keep_dims=False: rule(x, axes, keepdims=keep_dims)
    )

    def public(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
        return base(x, listed_or_none(axis), keepdims)

    public.__name__ = public.__qualname__ = base.__name__
    return public


def _extreme(type_name: str, rule: Callable[..., Tensor], find: Callable[..., Tensor]) -> Any:
    @declare(type_name, name=type_name.lower(), unset=ALL_AXES)
    def base(
        x: Tensor,
        axes: Any = None,
        keep_dims: bool = False,
        with_index: bool = False,
        only_index: bool = False,
    ) -> Any:
        found = rule(x, axes, keep_dims), find(x, axes, keep_dims)
        return _with_index(*found, with_index, only_index)

    def public(
        x: Any,
        axis: Any = None,
        keepdims: bool = False,
        with_index: bool = False,
        only_index: bool = False,
    ) -> Any:
        count = _outputs(with_index, only_index)
        return base(x, listed_or_none(axis), keepdims, with_index, only_index, count)

    public.__name__ = public.__qualname__ = base.__name__
    return public


def _running(type_name: str, rule: Callable[..., Tensor], start: int) -> Any:
    @declare(type_name, name=type_name.lower(), unset={"axis": 0})
    def running(
        x: Tensor, axis: Any = None, exclusive: bool = False, reverse: bool = False
    ) -> Tensor:
        lines = kt.moveaxis(kt.flip(x, axis) if reverse else x, axis, 0)
        if exclusive:
            lines = kt.concatenate([kt.full_like(lines[:1], start), lines[:-1]])
        totals = kt.moveaxis(rule(lines, 0), 0, axis)
        return kt.flip(totals, axis) if reverse else totals

    return running


sum = _total("Sum", kt.sum)
mean = _total("Mean", kt.mean)
prod = _total("Prod", kt.prod)
max = _extreme("Max", kt.max, kt.argmax)
min = _extreme("Min", kt.min, kt.argmin)
cumsum = _running("CumSum", kt.cumsum, 0)
cumprod = _running("CumProd", kt.cumprod, 1)
reduce_sum = unary("ReduceSum", kt.sum, "reduce_sum")
reduce_mean = unary("ReduceMean", kt.mean, "reduce_mean")


def reduce(x: Any, op: str = "sum") -> Any:
    warnings.warn("reduce is deprecated: use sum or mean", DeprecationWarning, stacklevel=2)
    if op not in ("sum", "mean"):
        raise ValueError(f'op must be "sum" or "mean", not {op!r}')
    return reduce_sum(x) if op == "sum" else reduce_mean(x)


@declare("Norm", name="norm", unset={"p": 2.0, **ALL_AXES})
def _norm(x: Tensor, p: Any = None, axes: Any = None, keep_dims: bool = False) -> Tensor:
    require(p >= 1, f"p must be at least 1, not {p}")
    return kt.norm(x, p, axes, keep_dims)


def norm(x: Any, p: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    return _norm(x, p, listed_or_none(axis), keepdims)


@declare("Sort", name="sort")
def _sort(
    x: Tensor,
    axis: int = -1,
    reverse: bool = False,
    with_index: bool = False,
    only_index: bool = False,
) -> Any:
    order = kt.argsort(x, axis, descending=reverse)
    return _with_index(kt.take_along_axis(x, order, axis), order, with_index, only_index)


def sort(
    x: Any,
    axis: int = -1,
    reverse: bool = False,
    with_index: bool = False,
    only_index: bool = False,
) -> Any:
    return _sort(x, axis, reverse, with_index, only_index, _outputs(with_index, only_index))


def _best(lines: Tensor, k: int, by_magnitude: bool, largest: bool = True) -> Tensor:
    size = shape_of(lines)[-1]
    require(0 < k <= size, f"k must lie between 1 and the size of a sample, {size}, not {k}")
    return kt.topk(kt.abs(lines) if by_magnitude else lines, k, largest=largest)[1]


def _only_best(x: Tensor, k: int, by_magnitude: bool, base_axis: int, largest: bool) -> Tensor:
    lines = kt.reshape(x, (-1, shape_of(rows(x, base_axis))[-1]))
    places = kt.arange(shape_of(lines)[0])[:, None], _best(lines, k, by_magnitude, largest)
    return kt.reshape(kt.set_subtensor(kt.zeros_like(lines)[places], lines[places]), shape_of(x))


@declare("TopKData")
def top_k_data(
    x: Tensor,
    k: int,
    abs: bool = False,
    reduce: bool = True,
    base_axis: int = 1,
    largest: bool = True,
    with_index: bool = False,
) -> Any:
    """The best `k` of each sample, or without `reduce` the sample with zeros for the others."""
    if not reduce:
        require(not with_index, "with_index needs reduce")
        return straight_through(_only_best(x, k, abs, base_axis, largest), x)
    lines = rows(x, base_axis)
    places = _best(lines, k, abs, largest)
    return _with_index(kt.take_along_axis(lines, places), places, with_index, False)


@declare("TopKGrad")
def top_k_grad(x: Tensor, k: int, abs: bool = False, base_axis: int = 1) -> Tensor:
    """`x`, which gets only the largest `k` gradients of each sample."""
    size = math.prod(shape_of(x)[axis_of(x, base_axis) :])
    require(0 < k <= size, f"k must lie between 1 and the size of a sample, {size}, not {k}")
    return with_gradient(x, [x], lambda g, y, x: [_only_best(g, k, abs, base_axis, True)])


@declare("SearchSorted", inputs=2, unset={"right": False})
def searchsorted(sorted_sequence: Tensor, values: Tensor, right: Any = None) -> Tensor:
    """Where each value would go in the matching line of `sorted_sequence`."""
    alike = shape_of(sorted_sequence)[:-1] == shape_of(values)[:-1]
    require(alike and values.ndim > 0, "the inputs may differ only in their last axis")
    known, wanted = sorted_sequence[..., None, :], values[..., None]
    return kt.astype(kt.sum(known <= wanted if right else known < wanted, -1), values.dtype)
