"""The base of the custom calls that sort and search."""

from __future__ import annotations

from typing import Any

from kroton.core.variable import Variable
from kroton.ops.lowering import CustomCall, Layout


class OnLines(CustomCall):
    """It takes the lines along the last axis of one dense tensor. Only frozen graphs hold it."""

    tensors = 1

    def layouts(self, out: Variable, x: Variable, *sizes: Any) -> dict[int, Layout]:
        return {0: Layout(tuple(range(x.ndim)))}
