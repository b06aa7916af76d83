"""Derivatives that are not ordinary tensors: disconnected, certainly zero, or undefined."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Any

import numpy as np

from kroton.core.constraints import ShapeConstraints
from kroton.core.dtypes import DISCRETE
from kroton.core.op import Batched, Extent, Inferred, Primitive
from kroton.core.op import is_discrete as is_discrete
from kroton.core.types import TensorType, Type
from kroton.core.variable import Apply, Constant, Variable
from kroton.errors import ArgumentError, UnsupportedError
from kroton.ops.broadcast import Broadcast, filled_like


class DisconnectedType(Type):
    """The type of the gradient of a variable that the cost does not depend on."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DisconnectedType)

    def __hash__(self) -> int:
        return hash(DisconnectedType)

    def __repr__(self) -> str:
        return "DisconnectedType"

    def filter(self, value: Any, strict: bool = False, allow_downcast: bool | None = None) -> Any:
        raise ArgumentError("a disconnected gradient has no value")


class NullType(Type):
    """The type of a gradient that is undefined or not implemented. `why_null` says which."""

    def __init__(self, why_null: str = "no reason was given") -> None:
        self.why_null = why_null

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NullType)

    def __hash__(self) -> int:
        return hash(NullType)

    def __repr__(self) -> str:
        return "NullType"

    def filter(self, value: Any, strict: bool = False, allow_downcast: bool | None = None) -> Any:
        raise ArgumentError(f"a null gradient has no value: {self.why_null}")


def _null(state: str, op: Any, position: int, x: Variable, comment: str) -> Variable:
    reason = f"the gradient of {op} for its input {position} ({x}) is {state}"
    return NullType(f"{reason}: {comment}" if comment else reason)()


def grad_undefined(op: Any, x_pos: int, x: Variable, comment: str = "") -> Variable:
    """What an op's `grad` returns for an input that has no derivative."""
    return _null("undefined", op, x_pos, x, comment)


def grad_not_implemented(op: Any, x_pos: int, x: Variable, comment: str = "") -> Variable:
    """What an op's `grad` returns for an input whose derivative has not been written."""
    return _null("not implemented", op, x_pos, x, comment)


class Zero(enum.Enum):
    """A derivative that is connected, and zero whatever the values are."""

    ZERO = 0


ZERO = Zero.ZERO

# None is a disconnected one.
Derivative = Variable | Zero | NullType | None


def classified(term: Variable) -> Derivative:
    if isinstance(term.type, DisconnectedType):
        return None
    if isinstance(term.type, NullType):
        return term.type
    if isinstance(term.producer, Fill) and term.producer.number == 0:
        return ZERO
    filling = term.operands[0] if isinstance(term.producer, Broadcast) else None
    return ZERO if isinstance(filling, Constant) and not filling.data.any() else term


@dataclass(frozen=True)
class Fill(Primitive):
    """`Fill(number, dtype)(x, *others)` is one number in the shape of `x`.

    Its operands are never computed for it, but they count as used. So a function of a gradient
    takes the same inputs as its cost, even where the gradient is a constant.
    """

    number: int
    dtype: str

    def infer(self, need: ShapeConstraints, x: Variable, *others: Variable) -> Inferred:
        return self.dtype, x.sizes

    def reference(self, x: np.ndarray, *others: np.ndarray) -> np.ndarray:
        return np.full(x.shape, self.number, self.dtype)

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False] for _ in node.inputs]

    def batch(self, size: Extent, *operands: Batched) -> Variable:
        return self(*(x.value for x in operands))

    def expand(self, x: Variable, *others: Variable) -> Variable:
        return filled_like(x, self.number, self.dtype)


def zeros_for(x: Variable, *others: Variable) -> Variable:
    """The derivative of `x` that is all zeros. It is a float even if `x` is not."""
    if hasattr(x.type, "zero_derivative"):
        return x.type.zero_derivative(x)
    if not isinstance(x.type, TensorType):
        raise UnsupportedError(f"cannot make a zero derivative for {x}, whose type is {x.type}")
    return Fill(0, x.dialect.default_float if x.dtype in DISCRETE else x.dtype)(x, *others)
