"""The lazy choice between two tensors."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from kroton.core import sizes as sz
from kroton.core.constraints import ShapeConstraints
from kroton.core.evaluation import Choice
from kroton.core.op import Inferred, as_tensor
from kroton.core.sizes import UNKNOWN, Size
from kroton.core.variable import Variable, users_line
from kroton.errors import GraphTypeError
from kroton.ops.broadcast import filled_like
from kroton.ops.lowering import Lowered
from kroton.ops.promotion import cast


def as_condition(value: Any) -> Variable:
    """A scalar as a bool, which is true unless the scalar is zero."""
    condition = as_tensor(value)
    if condition.ndim:
        raise GraphTypeError(
            f"a condition must be a scalar, not {condition!r}.\n  built at {users_line()}"
            "\n  Reduce it with .any() or .all(), or choose element by element with where."
        )
    return cast(condition, "bool")


@dataclass(frozen=True)
class IfElse(Lowered, Choice):
    """`IfElse()(then, otherwise, condition)`, for a scalar condition. The sides may differ in size.

    What only one side needs runs, and is checked, only if that side is taken. Nodes that are given
    the very same condition variable share that work. As a size, the condition is 0 or 1.
    """

    tensors = 2

    @property
    def only_copies(self) -> bool:
        return True

    def prepare(self, then: Any, otherwise: Any, condition: Any) -> list[Variable]:
        then, otherwise, condition = map(as_tensor, (then, otherwise, condition))
        if condition.ndim or condition.dtype != "bool":
            raise GraphTypeError(f"a condition must be a bool scalar, not {condition!r}")
        if (then.dtype, then.ndim) != (otherwise.dtype, otherwise.ndim):
            raise GraphTypeError(
                f"the branches give {then!r} and {otherwise!r}; they need one dtype and rank"
            )
        return [then, otherwise, condition]

    def infer(
        self, need: ShapeConstraints, then: Variable, otherwise: Variable, taken: Size
    ) -> Inferred:
        pairs = zip(then.sizes, otherwise.sizes, strict=True)
        if taken is UNKNOWN:
            return then.dtype, [a if a == b else UNKNOWN for a, b in pairs]
        return then.dtype, [sz.if_negative(taken - 1, b, a) for a, b in pairs]

    def reference(self, then: np.ndarray, otherwise: np.ndarray, taken: int) -> np.ndarray:
        return then if taken else otherwise

    def jvp(self, tangents: list[Any], out: Variable, *inputs: Variable) -> Variable:
        sides = zip(inputs[:2], tangents, strict=False)
        return self(*(filled_like(x, 0) if t is None else t for x, t in sides), inputs[2])
