"""Broadcasting and summing, each the transpose of the other."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kroton.core.constraints import ShapeConstraints
from kroton.core.dtypes import TABLE
from kroton.core.kernel.expr import Expr
from kroton.core.op import Batched, Extent, Inferred, as_tensor
from kroton.core.sizes import Size
from kroton.core.variable import Variable, constant
from kroton.ops.batching import (
    along_shifted_axes,
    always,
)
from kroton.ops.lowering import At, Fold, Map, Reader
from kroton.ops.views import dims, pad_rank, require_fit, require_sizes, restore_axes


@dataclass(frozen=True)
class Broadcast(Map):
    """`Broadcast()(x, *sizes)` broadcasts `x` to those sizes."""

    tensors = 1
    rearranges = True
    is_view = True
    linear = True

    @property
    def verb(self) -> str:
        return "broadcast"

    def is_weak(self, inputs: Sequence[Variable]) -> bool:
        return False

    def prepare(self, x: Any, *sizes: Any) -> list[Variable]:
        return super().prepare(pad_rank(as_tensor(x), len(sizes)), *sizes)

    def infer(self, need: ShapeConstraints, x: Variable, *sizes: Size) -> Inferred:
        require_sizes(need, sizes)
        require_fit(need, x, sizes)
        return x.dtype, sizes

    def reference(self, x: np.ndarray, *sizes: int) -> np.ndarray:
        return np.broadcast_to(x, sizes)

    def vjp(self, g: Variable, out: Variable, x: Variable, *sizes: Variable) -> list[Variable]:
        return [sum_to(g, x)]

    def batch(self, size: Extent, x: Batched, *sizes: Batched) -> Variable:
        return self(x.value, size, *(n.value for n in sizes))

    def element(self, k: Reader, at: At, out: Variable, x: Variable, *sizes: Size) -> Expr:
        return k.read(x, at)


def broadcast_like(value: Any, x: Variable) -> Variable:
    return Broadcast()(value, *dims(x))


def filled_like(x: Variable, number: Any, dtype: str | None = None) -> Variable:
    return broadcast_like(constant(number, dtype or x.dtype), x)


@dataclass(frozen=True)
class Reduce(Fold):
    """Combine the elements along `axes` (ascending), which the result lacks. The dtype is kept."""

    axes: tuple[int, ...]
    batch = along_shifted_axes
    batches_steps = always
    is_costly = True

    def infer(self, need: ShapeConstraints, x: Variable) -> Inferred:
        return x.dtype, [size for axis, size in enumerate(x.sizes) if axis not in self.axes]

    def is_weak(self, inputs: Sequence[Variable]) -> bool:
        return inputs[0].weak and inputs[0].dtype == "int64"

    def extents(self, out: Variable, x: Variable) -> list[Size]:
        return [x.sizes[axis] for axis in self.axes]

    def term(self, k: Reader, at: At, inner: At, out: Variable, x: Variable) -> Expr:
        kept, reduced = iter(at), iter(inner)
        return k.read(x, [next(reduced if a in self.axes else kept) for a in range(x.ndim)])


@dataclass(frozen=True)
class Sum(Reduce):
    """Narrow floats are summed in a wider one, so that a long sum keeps its digits."""

    linear = True

    def accumulator(self, dtype: str) -> str:
        return TABLE[dtype].accumulator

    def reference(self, x: np.ndarray) -> np.ndarray:
        dtype = x.dtype.name  # An oracle may pass long doubles, which have no row.
        return x.sum(self.axes, dtype=self.accumulator(dtype) if dtype in TABLE else dtype)

    def vjp(self, g: Variable, out: Variable, x: Variable) -> list[Variable]:
        return [broadcast_like(restore_axes(g, self.axes), x)]


def sum_to(g: Variable, x: Variable) -> Variable:
    """Sum `g` over the axes along which `x` was broadcast."""
    axes = tuple(a for a in range(x.ndim) if x.broadcastable[a] and not g.broadcastable[a])
    return restore_axes(Sum(axes)(g), axes) if axes else g
