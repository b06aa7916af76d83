"""Primitives that say something about a value, and pass it on unchanged."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kroton.graph.op import Batched, Extent, Inferred
from kroton.graph.requirements import Needs
from kroton.graph.sizes import Size
from kroton.graph.variable import Variable
from kroton.ops.views import Identity


@dataclass(frozen=True)
class Indexed(Identity):
    """The last `steps` operations on the way to `x` are one subscript, such as `a[1:, rows]`.

    `set_subtensor` undoes that many. `masked` says that the subscript is one boolean mask.
    """

    steps: int
    masked: bool = False

    def batch(self, size: Extent, x: Batched) -> Variable:
        return x.value  # The steps that it counts are no longer those that lead to `x`.


@dataclass(frozen=True)
class SizesAgree(Identity):
    """`SizesAgree(action, problem)(x, a, b)` is `x`, if the sizes `a` and `b` are equal.

    The error reads "cannot {action} {x}: {problem}", with `problem` a template over both sizes.
    """

    action: str
    problem: str
    unhashed_fields = ("action", "problem")  # They quote the names of variables.

    @property
    def verb(self) -> str:
        return self.action

    def infer(self, need: Needs, x: Variable, *sizes: Size) -> Inferred:
        need.equal(sizes[0], sizes[1], self.problem)
        return x.dtype, x.sizes

    def reference(self, x: np.ndarray, *sizes: int) -> np.ndarray:
        return x

    def vjp(self, g: Variable, out: Variable, x: Variable, *sizes: Variable) -> list[Variable]:
        return [g]

    def expand(self, x: Variable, *sizes: Variable) -> Variable:
        return x
