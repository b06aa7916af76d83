"""Primitives that say something about a value, and pass it on unchanged."""

from __future__ import annotations

from dataclasses import dataclass

from kroton.core.constraints import ShapeConstraints
from kroton.core.op import Batched, Extent
from kroton.core.sizes import Size
from kroton.core.variable import Variable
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

    def check(self, need: ShapeConstraints, x: Variable, a: Size, b: Size) -> None:
        need.equal(a, b, self.problem)
