"""A loop's output as Theano gave it: a slice of a tensor that starts with the first state."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from kroton.graph.op import Inferred, Primitive
from kroton.graph.requirements import Needs
from kroton.graph.variable import Apply, Variable


@dataclass(frozen=True)
class AfterInitial(Primitive):
    """`rows`, which end `history`. That costs nothing unless it is taken out, as by Blocks."""

    def __str__(self) -> str:
        return "Subtensor{int64::}"

    def infer(self, need: Needs, history: Variable, rows: Variable) -> Inferred:
        return rows.dtype, rows.sizes

    def reference(self, history: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return rows

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False], [True]]

    def vjp(self, g: Variable, out: Variable, history: Variable, rows: Variable) -> list[Any]:
        return [None, g]

    def jvp(self, tangents: list[Any], out: Variable, history: Variable, rows: Variable) -> Any:
        return tangents[1]

    def expand(self, history: Variable, rows: Variable) -> Variable:
        return rows
