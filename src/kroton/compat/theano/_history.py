"""A loop's output as Theano gave it: a slice of a tensor that starts with the first state."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from kroton import Apply, Variable
from kroton.extend.primitives import PassThrough


@dataclass(frozen=True)
class AfterInitial(PassThrough):
    """`rows`, which end `history`. That costs nothing unless it is taken out, as by Blocks."""

    passed = 1

    def __str__(self) -> str:
        return "Subtensor{int64::}"

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False], [True]]

    def jvp(self, tangents: list[Any], out: Variable, history: Variable, rows: Variable) -> Any:
        return tangents[1]
