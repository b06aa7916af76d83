"""A copy that rewrites cannot see through, and that waits for other values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kroton.core.op import Batched, Extent
from kroton.core.variable import Apply, Variable
from kroton.ops.lowering import Layout
from kroton.ops.pass_through import PassThrough


@dataclass(frozen=True)
class Barrier(PassThrough):
    """`Barrier()(x, *awaited)` is `x`, copied once the awaited values have been computed.

    So work on the copy neither merges with the same work on `x`, nor runs early.
    """

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[position == 0] for position in range(len(node.inputs))]

    def jvp(self, tangents: Sequence[Any], out: Variable, *inputs: Variable) -> Variable:
        return self(tangents[0], *inputs[1:])

    def expand(self, *inputs: Variable) -> None:
        return None

    def layouts(self, out: Variable, *operands: Variable) -> dict[int, Layout]:
        return dict.fromkeys(range(1, len(operands)), Layout())

    def batch(self, size: Extent, *operands: Batched) -> Variable:
        return self(*(x.value for x in operands))
