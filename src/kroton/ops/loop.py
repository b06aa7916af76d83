"""The primitives that the body of an opened loop is joined to its surroundings with."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kroton.core.constraints import ShapeConstraints
from kroton.core.evaluation import ShapeOnly
from kroton.core.kernel.expr import Expr, Index
from kroton.core.op import Inferred, Primitive
from kroton.core.sizes import Size
from kroton.core.variable import Variable
from kroton.ops.batching import (
    over_leading_axes,
)
from kroton.ops.broadcast import filled_like
from kroton.ops.lowering import At, Map, Reader


@dataclass(frozen=True)
class Row(Map):
    """`Row()(xs, position, count)` is one of the first `count` rows. The position is trusted."""

    tensors = 1
    rearranges = True

    @property
    def verb(self) -> str:
        return "loop over"

    def infer(self, need: ShapeConstraints, xs: Variable, position: Size, count: Size) -> Inferred:
        need.at_most(count, xs.sizes[0], "there are {} steps to take and only {} rows")
        return xs.dtype, xs.sizes[1:]

    def reference(self, xs: np.ndarray, position: int, count: int) -> np.ndarray:
        return xs[position]

    def element(
        self, k: Reader, at: At, out: Variable, xs: Variable, position: Size, count: Size
    ) -> Expr:
        return k.read(xs, [Index(offset=position), *at])


@dataclass(frozen=True)
class Skipped(Primitive, ShapeOnly):
    """`Skipped()(stack, runs)` is a loop's stack for the calls in which `runs` is false.

    It has no rows then, so it is made from the sizes of `stack`, which it does not compute.
    """

    tensors = 1
    batch = over_leading_axes

    def prepare(self, stack: Variable, runs: Variable) -> list[Variable]:
        return [stack, runs]

    def infer(self, need: ShapeConstraints, stack: Variable, runs: Size) -> Inferred:
        return stack.dtype, stack.sizes

    def reference(self, stack: np.ndarray, runs: int) -> np.ndarray:
        return np.zeros_like(stack)

    def vjp(self, g: Variable, out: Variable, *inputs: Variable) -> list[Variable]:
        return []

    def expand(self, stack: Variable, runs: Variable) -> Variable:
        return filled_like(stack, 0)
