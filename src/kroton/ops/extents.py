"""Sizes as a graph is built, which stay Python integers wherever they are known."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from kroton.core.op import Extent
from kroton.core.variable import Variable
from kroton.ops.functions import maximum, minimum
from kroton.ops.views import Dim


def extent(x: Variable, axis: int) -> Extent:
    """The size of an axis, as a Python integer if that is known."""
    size = x.sizes[axis]
    return size if isinstance(size, int) else Dim(axis % x.ndim)(x)


def extents(x: Variable, axes: Iterable[int] | None = None) -> list[Extent]:
    return [extent(x, axis) for axis in (range(x.ndim) if axes is None else axes)]


def is_number(value: Any, number: float) -> bool:
    return isinstance(value, int | float) and value == number


def product(sizes: Iterable[Extent]) -> Extent:
    total: Extent = 1
    for size in sizes:
        total = size if is_number(total, 1) else total if is_number(size, 1) else total * size
    return total


def larger(a: Extent, b: Extent) -> Extent:
    return max(a, b) if isinstance(a, int) and isinstance(b, int) else maximum(a, b)


def smaller(a: Extent, b: Extent) -> Extent:
    return min(a, b) if isinstance(a, int) and isinstance(b, int) else minimum(a, b)
