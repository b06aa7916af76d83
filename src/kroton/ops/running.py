"""Running totals, and products, whose derivatives are made of them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kroton.core.constraints import ShapeConstraints
from kroton.core.kernel.expr import Expr, scalar
from kroton.core.op import Inferred
from kroton.core.variable import Variable
from kroton.ops.broadcast import Reduce
from kroton.ops.lowering import At, Reader, Sweep
from kroton.ops.slicing import Pad, reverse, spans
from kroton.ops.views import Dim, restore_axes


def delayed(x: Variable, axis: int, first: float) -> Variable:
    """`x` moved one place along `axis`, with `first` in front."""
    return spans(Pad((axis,), first)(x, 1, 0), {axis: (0, Dim(axis)(x))})


@dataclass(frozen=True)
class Product(Reduce):
    @property
    def combiner(self) -> str:
        return "multiply"

    def reference(self, x: np.ndarray) -> np.ndarray:
        return x.prod(self.axes, dtype=x.dtype)

    def vjp(self, g: Variable, out: Variable, x: Variable) -> list[Variable]:
        # The product of all the others, with no division, so that zeros are safe to any order.
        slope = restore_axes(g, self.axes)
        for axis in self.axes:
            before = CumProd(axis)(delayed(x, axis, 1))
            after = reverse(CumProd(axis)(delayed(reverse(x, [axis]), axis, 1)), [axis])
            slope = slope * before * after
            x = restore_axes(Product((axis,))(x), [axis])
        return [slope]


@dataclass(frozen=True)
class CumSum(Sweep):
    axis: int
    linear = True

    def infer(self, need: ShapeConstraints, x: Variable) -> Inferred:
        return x.dtype, x.sizes

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.cumsum(x, self.axis, dtype=x.dtype)

    def vjp(self, g: Variable, out: Variable, x: Variable) -> list[Variable]:
        return [reverse(self(reverse(g, [self.axis])), [self.axis])]

    def step(self, k: Reader, at: At, previous: Expr, x: Variable) -> Expr:
        return scalar("add", previous, k.read(x, at))


@dataclass(frozen=True)
class CumProd(Sweep):
    axis: int

    @property
    def start(self) -> int:
        return 1

    def infer(self, need: ShapeConstraints, x: Variable) -> Inferred:
        return x.dtype, x.sizes

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.cumprod(x, self.axis, dtype=x.dtype)

    def vjp(self, g: Variable, out: Variable, x: Variable) -> list[Variable]:
        return [Recurrence(self.axis).backwards(x, g) * delayed(out, self.axis, 1)]

    def step(self, k: Reader, at: At, previous: Expr, x: Variable) -> Expr:
        return scalar("multiply", previous, k.read(x, at))


@dataclass(frozen=True)
class Recurrence(Sweep):
    """`y[i] = scale[i] * y[i - 1] + x[i]`, for operands of one shape: the slope of `CumProd`."""

    axis: int

    def infer(self, need: ShapeConstraints, scale: Variable, x: Variable) -> Inferred:
        return x.dtype, x.sizes

    def reference(self, scale: np.ndarray, x: np.ndarray) -> np.ndarray:
        scale, y = np.moveaxis(scale, self.axis, 0), np.moveaxis(x, self.axis, 0).copy()
        for i in range(1, len(y)):
            y[i] += scale[i] * y[i - 1]
        return np.moveaxis(y, 0, self.axis)

    def backwards(self, scale: Variable, g: Variable) -> Variable:
        """`s[i] = scale[i + 1] * s[i + 1] + g[i]`."""
        axes = [self.axis]
        return reverse(self(delayed(reverse(scale, axes), self.axis, 0), reverse(g, axes)), axes)

    def vjp(self, g: Variable, out: Variable, scale: Variable, x: Variable) -> list[Variable]:
        flowing = self.backwards(scale, g)
        return [flowing * delayed(out, self.axis, 0), flowing]

    def step(self, k: Reader, at: At, previous: Expr, scale: Variable, x: Variable) -> Expr:
        return scalar("add", scalar("multiply", k.read(scale, at), previous), k.read(x, at))
