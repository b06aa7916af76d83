"""What a reduction combines its terms with: an elementwise function's name, or a user's formula."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from kroton.core.dtypes import ALL_FLOATS
from kroton.core.kernel.expr import Expr, scalar
from kroton.core.traversal import postorder


def operands(dtype: str) -> tuple[Expr, Expr]:
    """What stands for the two operands in a formula."""
    return Expr("operand", dtype, payload=0), Expr("operand", dtype, payload=1)


@dataclass(frozen=True)
class Formula:
    """An associative and commutative expression of `operands`, with its identity, a constant."""

    value: Expr
    identity: Expr

    def __str__(self) -> str:
        return "combine"

    @functools.cached_property
    def steps(self) -> list[Expr]:
        """Every expression but the operands, after those that it is made of."""
        return [expr for expr in postorder([self.value], lambda e: e.args) if expr.op != "operand"]

    def given(self, a: object, b: object) -> dict:
        return dict(zip(operands(self.value.dtype), (a, b), strict=True))


Combiner: TypeAlias = str | Formula


def combined(combiner: Combiner, a: Expr, b: Expr) -> Expr:
    if isinstance(combiner, str):
        return scalar(combiner, a, b)
    new = combiner.given(a, b)
    for expr in combiner.steps:
        new[expr] = Expr(expr.op, expr.dtype, tuple(new[arg] for arg in expr.args), expr.payload)
    return new[combiner.value]


def identity(combiner: Combiner, dtype: str) -> int | float:
    if isinstance(combiner, Formula):
        return combiner.identity.number
    if combiner in ("add", "bitwise_or", "multiply", "bitwise_and"):
        return int(combiner in ("multiply", "bitwise_and"))
    if dtype in ALL_FLOATS:
        return -np.inf if combiner == "maximum" else np.inf
    limits = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return limits[combiner == "minimum"]
