"""Sorting. It is always stable, which satisfies every `kind`, and `topk` is always sorted."""

from __future__ import annotations

from typing import Any

import kroton.tensor as kt
from kroton.errors import ShapeError
from kroton.graph.variable import Variable
from kroton.tensor.arguments import as_extent
from kroton.tensor.shapes import along

from .._door import door, only_default


@door
def sort(a: Any, axis: Any = -1, kind: str = "quicksort", order: Any = None) -> Variable:
    only_default("order", order or None)
    return kt.sort(a, axis)


@door
def argsort(a: Any, axis: Any = -1, kind: str = "quicksort", order: Any = None) -> Variable:
    only_default("order", order or None)
    return kt.argsort(a, axis)


@door
def topk_and_argtopk(
    x: Any, kth: Any, axis: int | None = -1, sorted: bool = True, idx_dtype: str = "int64"
) -> list[Variable]:
    """A negative `kth` asks for the smallest elements. A symbolic one must be positive."""
    (x, axis), count = along(x, axis), as_extent(kth)
    if isinstance(count, int) and not count:
        raise ShapeError("kth cannot be zero")
    largest = not isinstance(count, int) or count > 0
    values, positions = kt.topk(x, count if largest else -count, axis, largest=largest)
    return [values, kt.astype(positions, idx_dtype)]


def topk(
    x: Any, kth: Any, axis: int | None = -1, sorted: bool = True, idx_dtype: str = "int64"
) -> Variable:
    return topk_and_argtopk(x, kth, axis, sorted, idx_dtype)[0]


def argtopk(
    x: Any, kth: Any, axis: int | None = -1, sorted: bool = True, idx_dtype: str = "int64"
) -> Variable:
    return topk_and_argtopk(x, kth, axis, sorted, idx_dtype)[1]
