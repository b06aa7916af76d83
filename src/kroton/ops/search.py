"""Sorting and searching, which run on the host."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from kroton.core.constraints import ShapeConstraints
from kroton.core.op import Batched, Extent, Inferred, Primitive
from kroton.core.sizes import UNKNOWN
from kroton.core.variable import Variable
from kroton.ops.batching import (
    along_shifted_axes,
    varying_shape,
)


@dataclass(frozen=True)
class ArgSort(Primitive):
    """The positions that sort `x` along `axis`. Equal elements keep their order."""

    axis: int
    batch = along_shifted_axes

    def infer(self, need: ShapeConstraints, x: Variable) -> Inferred:
        return "int64", x.sizes

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.argsort(x, self.axis, kind="stable")

    def vjp(self, g: Variable, out: Variable, x: Variable) -> list[Variable]:
        return []


@dataclass(frozen=True)
class Nonzero(Primitive):
    """The indices of the elements that are not zero: one row for each axis of `x`."""

    def infer(self, need: ShapeConstraints, x: Variable) -> Inferred:
        return "int64", (x.ndim, UNKNOWN)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.array(np.nonzero(x))

    def vjp(self, g: Variable, out: Variable, x: Variable) -> list[Variable]:
        return []

    def batch(self, size: Extent, x: Batched) -> Variable:
        raise varying_shape("nonzero, a boolean subscript or a function that is made of them")


@dataclass(frozen=True)
class SearchSorted(Primitive):
    """`SearchSorted(side)(ordered, values)`: where each value would go in an ascending vector."""

    side: Literal["left", "right"]

    def infer(self, need: ShapeConstraints, ordered: Variable, values: Variable) -> Inferred:
        return "int64", values.sizes

    def reference(self, ordered: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.searchsorted(ordered, values, self.side)

    def vjp(self, g: Variable, out: Variable, *inputs: Variable) -> list[Variable]:
        return []

    def batch(self, size: Extent, ordered: Batched, values: Batched) -> Variable | None:
        return None if ordered.mapped else self(ordered.value, values.value)


@dataclass(frozen=True)
class SliceRanks(Primitive):
    """For each slice along `axis`, how many distinct ones come before it in dictionary order."""

    axis: int

    def infer(self, need: ShapeConstraints, x: Variable) -> Inferred:
        return "int64", [x.sizes[self.axis]]

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.unique(x, return_inverse=True, axis=self.axis)[1].ravel()

    def vjp(self, g: Variable, out: Variable, x: Variable) -> list[Variable]:
        return []
