"""Broadcasting an axis whose size turns out to be 1, as Theano does in subscripts."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kroton.core.constraints import ShapeConstraints
from kroton.core.op import Batched, Extent, Inferred, Primitive, size_of
from kroton.core.sizes import UNKNOWN, Size
from kroton.core.variable import Variable
from kroton.ops.batching import always
from kroton.ops.broadcast import Broadcast, Sum
from kroton.ops.views import Dim, dims, restore_axes, with_pattern


@dataclass(frozen=True)
class _AlongAxis(Primitive):
    """A program is made for one case or the other, so the usual one compiles to nothing."""

    axis: int
    tensors = 1
    linear = True
    batches_steps = always

    def _with_size(self, x: Variable, size: Size) -> Inferred:
        return x.dtype, [size if axis == self.axis else n for axis, n in enumerate(x.sizes)]

    def batch(self, size: Extent, x: Batched, length: Batched) -> Variable:
        return replace(self, axis=self.axis + 1)(x.value, length.value)


@dataclass(frozen=True)
class Stretch(_AlongAxis):
    """`Stretch(axis)(x, size)` is `x`, repeated `size` times along `axis` if it has size 1."""

    rearranges = True

    def infer(self, need: ShapeConstraints, x: Variable, size: Size) -> Inferred:
        own = x.sizes[self.axis]
        return self._with_size(x, size if own != size and need.is_one(own) else own)

    def reference(self, x: np.ndarray, size: int) -> np.ndarray:
        return x.repeat(size, self.axis) if x.shape[self.axis] == 1 else x

    def vjp(self, g: Variable, out: Variable, x: Variable, size: Variable) -> list[Variable]:
        return [with_pattern(Unstretch(self.axis)(g, Dim(self.axis)(x)), x.broadcastable)]

    def expand(self, x: Variable, size: Variable) -> Variable:
        if x.sizes[self.axis] != 1:
            return x
        return Broadcast()(x, *(size if axis == self.axis else n for axis, n in enumerate(dims(x))))


@dataclass(frozen=True)
class Unstretch(_AlongAxis):
    """`Unstretch(axis)(x, size)` is `x`, summed along `axis` if `size` is 1."""

    def infer(self, need: ShapeConstraints, x: Variable, size: Size) -> Inferred:
        own = x.sizes[self.axis]
        if own != size and need.is_one(size):
            return self._with_size(x, 1)
        if size is UNKNOWN:
            return self._with_size(x, size)
        return self._with_size(x, need.equal(own, size, f"axis {self.axis} is {{}}, not {{}}"))

    def reference(self, x: np.ndarray, size: int) -> Any:
        return np.expand_dims(Sum((self.axis,)).reference(x), self.axis) if size == 1 else x

    def vjp(self, g: Variable, out: Variable, x: Variable, size: Variable) -> list[Variable]:
        return [with_pattern(Stretch(self.axis)(g, Dim(self.axis)(x)), x.broadcastable)]

    def expand(self, x: Variable, size: Variable) -> Variable:
        if size_of(size) != 1:
            return x
        return restore_axes(Sum((self.axis,))(x), [self.axis])


def stretched_like(x: Variable, like: Variable) -> Variable:
    """`x`, with the sizes of `like` on those axes that may turn out to have size 1 and do."""
    for axis, size in enumerate(x.sizes):
        if size is UNKNOWN and not like.broadcastable[axis]:
            x = Stretch(axis)(x, Dim(axis)(like))
    return x
