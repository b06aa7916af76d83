"""Sorting. It is always stable, which satisfies every `kind`, and `topk` is always sorted."""

from __future__ import annotations

from typing import Any

import kroton as kt
from kroton import Variable, ifelse
from kroton.errors import ShapeError
from kroton.extend.shapes import along, as_extent

from .._door import door, only_default
from ._composed import op_class
from .shapes import on_axis


@door
def sort(a: Any, axis: Any = -1, kind: str = "quicksort", order: Any = None) -> Variable:
    only_default("order", order or None)
    return on_axis(lambda fixed: kt.sort(a, fixed), axis, a)


@door
def argsort(a: Any, axis: Any = -1, kind: str = "quicksort", order: Any = None) -> Variable:
    only_default("order", order or None)
    return on_axis(lambda fixed: kt.argsort(a, fixed), axis, a)


@door
def topk_and_argtopk(
    x: Any, kth: Any, axis: int | None = -1, sorted: bool = True, idx_dtype: str = "int64"
) -> list[Variable]:
    """A negative `kth` asks for the smallest elements."""
    (x, axis), count = along(x, axis), as_extent(kth)
    if isinstance(count, int) and not count:
        raise ShapeError("kth cannot be zero")
    if isinstance(count, int):
        values, positions = kt.topk(x, abs(count), axis, largest=count > 0)
    else:
        count = kt.require(count, kt.not_equal(count, 0), "kth cannot be zero")
        ends = [kt.topk(x, abs(count), axis, largest=largest) for largest in (True, False)]
        values, positions = ifelse(count > 0, *ends)
    return [values, kt.astype(positions, idx_dtype)]


def topk(
    x: Any, kth: Any, axis: int | None = -1, sorted: bool = True, idx_dtype: str = "int64"
) -> Variable:
    return topk_and_argtopk(x, kth, axis, sorted, idx_dtype)[0]


def argtopk(
    x: Any, kth: Any, axis: int | None = -1, sorted: bool = True, idx_dtype: str = "int64"
) -> Variable:
    return topk_and_argtopk(x, kth, axis, sorted, idx_dtype)[1]


SortOp = op_class("SortOp", sort, kind="quicksort", order=None)
ArgSortOp = op_class("ArgSortOp", argsort, kind="quicksort", order=None)


def _top(
    x: Any,
    kth: Any,
    axis: Any,
    sorted: bool,
    idx_dtype: str,
    return_values: bool,
    return_indices: bool,
) -> Any:
    both = topk_and_argtopk(x, kth, axis, sorted, idx_dtype)
    return both if return_values and return_indices else both[return_indices]


TopKOp = op_class(
    "TopKOp", _top, axis=-1, sorted=True, idx_dtype="int64", return_values=True, return_indices=True
)
