"""Sorting and searching."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from kroton.core.constraints import ShapeConstraints
from kroton.core.dtypes import COMPLEXES, NATIVE_DTYPES, TABLE
from kroton.core.op import Batched, Extent, Inferred, Primitive
from kroton.core.sizes import UNKNOWN, Size
from kroton.core.variable import Variable
from kroton.ops.batching import along_shifted_axes, over_leading_axes, varying_shape
from kroton.ops.broadcast import Sum, filled_like
from kroton.ops.functions import isnan
from kroton.ops.gather import Gather, Scatter
from kroton.ops.lines import OnLines
from kroton.ops.lowering import CustomCall, Layout
from kroton.ops.promotion import Cast, cast
from kroton.ops.slicing import reverse, spans
from kroton.ops.views import Dim, iota_along, restore_axes, shuffle

_LONGEST_LINE = 2**32 - 1  # A position and half of a key share one word.


def _order(x: np.ndarray, axis: int, descending: bool) -> np.ndarray:
    if not descending:
        return np.argsort(x, axis, kind="stable")
    return x.shape[axis] - 1 - np.flip(_order(np.flip(x, axis), axis, False), axis)


def _require_sortable(need: ShapeConstraints, length: Size) -> None:
    need.at_most(length, _LONGEST_LINE, "it has {} elements on that axis, and the limit is {}")


def _indices(x: Variable, positions: Variable, axis: int) -> list[Variable]:
    return [positions if other == axis else iota_along(x, other) for other in range(x.ndim)]


def picked(x: Variable, positions: Variable, axis: int) -> Variable:
    """The elements of `x` at positions along `axis` that are known to be in range."""
    return Gather(checked=True)(x, *_indices(x, positions, axis))


def _precedes(a: Variable, b: Variable) -> Variable:
    return (a < b) | (isnan(b) & ~isnan(a))


def _on_last_axis(function: Callable[[Variable], Variable], x: Variable, axis: int) -> Variable:
    order = [*(other for other in range(x.ndim) if other != axis), axis]
    return shuffle(function(shuffle(x, order)), [order.index(a) for a in range(x.ndim)])


@dataclass(frozen=True)
class SortLines(OnLines):
    descending: bool
    batch = over_leading_axes

    def infer(self, need: ShapeConstraints, x: Variable) -> Inferred:
        return x.dtype, x.sizes

    def reference(self, x: np.ndarray) -> np.ndarray:
        return Sort(x.ndim - 1, self.descending).reference(x)


@dataclass(frozen=True)
class RankLines(OnLines):
    """`RankLines(descending)(x, k)`: the first `k` of the positions that sort each line."""

    descending: bool
    batch = over_leading_axes

    def infer(self, need: ShapeConstraints, x: Variable, k: Size) -> Inferred:
        return "int64", (*x.sizes[:-1], k)

    def reference(self, x: np.ndarray, k: int) -> np.ndarray:
        return _order(x, -1, self.descending)[..., :k]


@dataclass(frozen=True)
class ArgSort(Primitive):
    """The positions that sort `x` along `axis`. Equal elements keep their order."""

    axis: int
    descending: bool = False
    batch = along_shifted_axes

    def infer(self, need: ShapeConstraints, x: Variable) -> Inferred:
        _require_sortable(need, x.sizes[self.axis])
        return "int64", x.sizes

    def reference(self, x: np.ndarray) -> np.ndarray:
        return _order(x, self.axis, self.descending)

    def vjp(self, g: Variable, out: Variable, x: Variable) -> list[Variable]:
        return []

    def expand(self, x: Variable) -> Variable | None:
        if not self.descending:
            return None
        backwards = ArgSort(self.axis)(reverse(x, [self.axis]))
        return Dim(self.axis)(x) - 1 - reverse(backwards, [self.axis])

    def decompose(self, x: Variable) -> Variable | None:
        return TopK(self.axis, self.descending).decompose(x, Dim(self.axis)(x))


@dataclass(frozen=True)
class TopK(Primitive):
    """`TopK(axis, descending)(x, k)`: the first `k` of the positions that `ArgSort` gives."""

    axis: int
    descending: bool
    tensors = 1
    batch = along_shifted_axes

    @property
    def verb(self) -> str:
        return "take the top elements of"

    def infer(self, need: ShapeConstraints, x: Variable, k: Size) -> Inferred:
        length = x.sizes[self.axis]
        _require_sortable(need, length)
        need.at_most(0, k, "k is {}", k)
        need.at_most(k, length, f"k is {{}}, and axis {self.axis} has only {{}} elements")
        return "int64", [k if axis == self.axis else n for axis, n in enumerate(x.sizes)]

    def reference(self, x: np.ndarray, k: int) -> np.ndarray:
        return _order(x, self.axis, self.descending).take(np.arange(k), self.axis)

    def vjp(self, g: Variable, out: Variable, *inputs: Variable) -> list[Variable]:
        return []

    def expand(self, x: Variable, k: Variable) -> Variable:
        return spans(ArgSort(self.axis, self.descending)(x), {self.axis: (0, k)})

    def decompose(self, x: Variable, k: Variable) -> Variable | None:
        if x.dtype in COMPLEXES:
            return None
        x = cast(x, TABLE[x.dtype].arithmetic)
        return _on_last_axis(lambda lines: RankLines(self.descending)(lines, k), x, self.axis)


@dataclass(frozen=True)
class Sort(Primitive):
    """The elements of `x` in the order that `ArgSort` gives."""

    axis: int
    descending: bool
    batch = along_shifted_axes

    @property
    def only_copies(self) -> bool:
        return True

    @property
    def vjp_is_adjoint(self) -> bool:
        return True

    def infer(self, need: ShapeConstraints, x: Variable) -> Inferred:
        return x.dtype, x.sizes

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.take_along_axis(x, _order(x, self.axis, self.descending), self.axis)

    def _positions(self, x: Variable) -> Variable:
        return ArgSort(self.axis, self.descending)(x)

    def vjp(self, g: Variable, out: Variable, x: Variable) -> list[Variable]:
        indices = _indices(x, self._positions(x), self.axis)
        return [Scatter(accumulate=True, checked=True)(filled_like(x, 0, g.dtype), g, *indices)]

    def jvp(self, tangents: Sequence[Any], out: Variable, x: Variable) -> Variable:
        return picked(tangents[0], self._positions(x), self.axis)

    def expand(self, x: Variable) -> Variable:
        return picked(x, self._positions(x), self.axis)

    def decompose(self, x: Variable) -> Variable | None:
        if x.dtype in COMPLEXES:
            return None
        wide = cast(x, TABLE[x.dtype].arithmetic)
        return cast(_on_last_axis(SortLines(self.descending), wide, self.axis), x.dtype)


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

    def measured_first(self, x: Variable) -> Variable:
        mask = Cast("bool")(x)
        return CountedNonzero()(mask, Sum(tuple(range(mask.ndim)))(Cast("int64")(mask)))


@dataclass(frozen=True)
class CountedNonzero(OnLines):
    """`CountedNonzero()(mask, count)` is `Nonzero()(mask)`, given how many elements are true."""

    def infer(self, need: ShapeConstraints, mask: Variable, count: Size) -> Inferred:
        return "int64", (mask.ndim, count)

    def reference(self, mask: np.ndarray, count: int) -> np.ndarray:
        return Nonzero().reference(mask)


@dataclass(frozen=True)
class SearchSorted(Primitive):
    """`SearchSorted(side)(ordered, values)`: where each value would go in an ascending vector.

    Any other axes of `ordered` come first, in `values` too, and each line is searched alone.
    """

    side: Literal["left", "right"]

    def infer(self, need: ShapeConstraints, ordered: Variable, values: Variable) -> Inferred:
        for lines, searches in zip(ordered.sizes[:-1], values.sizes, strict=False):
            need.equal(lines, searches, "there are {} lines for {} sets of values")
        return "int64", values.sizes

    def reference(self, ordered: np.ndarray, values: np.ndarray) -> np.ndarray:
        places = np.empty(values.shape, "int64")
        for at in np.ndindex(ordered.shape[:-1]):
            places[at] = np.searchsorted(ordered[at], values[at], self.side)
        return places

    def vjp(self, g: Variable, out: Variable, *inputs: Variable) -> list[Variable]:
        return []

    def expand(self, ordered: Variable, values: Variable) -> Variable | None:
        """Libraries search only one vector. For several, count what lies before each value."""
        if ordered.ndim == 1:
            return None
        line = restore_axes(ordered, range(ordered.ndim - 1, values.ndim))
        value = restore_axes(values, [values.ndim])
        before = _precedes(line, value) if self.side == "left" else ~_precedes(value, line)
        return Sum((values.ndim,))(cast(before, "int64"))

    def decompose(self, ordered: Variable, values: Variable) -> Variable | None:
        is_native = {ordered.dtype, values.dtype} <= set(NATIVE_DTYPES)
        return BisectLines(self.side)(ordered, values) if is_native else None

    def batch(self, size: Extent, ordered: Batched, values: Batched) -> Variable:
        if not ordered.mapped and ordered.value.ndim == 1:
            return self(ordered.value, values.value)
        return self(ordered.stretched(size), values.stretched(size))


@dataclass(frozen=True)
class BisectLines(CustomCall):
    side: Literal["left", "right"]

    def infer(self, need: ShapeConstraints, ordered: Variable, values: Variable) -> Inferred:
        return "int64", values.sizes

    def reference(self, ordered: np.ndarray, values: np.ndarray) -> np.ndarray:
        return SearchSorted(self.side).reference(ordered, values)

    def layouts(self, out: Variable, *operands: Variable) -> dict[int, Layout]:
        return {i: Layout(tuple(range(x.ndim))) for i, x in enumerate(operands)}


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
