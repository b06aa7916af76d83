"""The one way in which a primitive passes a value on unchanged."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from kroton.core.constraints import ShapeConstraints
from kroton.core.kernel.expr import Expr
from kroton.core.op import Inferred
from kroton.core.variable import Variable
from kroton.ops.lowering import At, Map, Reader


class PassThrough(Map):
    """Its result is the operand at position `passed`, and it leaves no trace in compiled code.

    A subclass states only what it adds: a requirement on sizes in `check`, another derivative in
    `vjp`, a note in its fields, or further operands that then count as used.
    """

    passed: ClassVar[int] = 0

    @property
    def only_copies(self) -> bool:
        return True

    def check(self, need: ShapeConstraints, *operands: Any) -> None:
        """Give `need` what must hold of the operands' sizes."""

    def infer(self, need: ShapeConstraints, *operands: Any) -> Inferred:
        self.check(need, *operands)
        return operands[self.passed].dtype, operands[self.passed].sizes

    def reference(self, *values: Any) -> Any:
        return values[self.passed]

    def vjp(self, g: Variable, out: Variable, *inputs: Any) -> Sequence[Variable | None]:
        return [*[None] * self.passed, g]

    def expand(self, *inputs: Any) -> Variable | None:
        return inputs[self.passed]

    def element(self, k: Reader, at: At, out: Variable, *operands: Any) -> Expr:
        return k.read(operands[self.passed], at)
