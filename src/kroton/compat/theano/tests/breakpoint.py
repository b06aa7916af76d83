"""A conditional breakpoint inside a function."""

from __future__ import annotations

from typing import Any

import numpy as np

from kroton import Apply, Op, Variable
from kroton.extend.types import as_tensor

from ..gradient import disconnected_type


class PdbBreakpoint(Op):
    """Passes on what it monitors. In the debugger those values are `monitored`, and can be set."""

    __props__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name

    def make_node(self, condition: Any, *monitored_vars: Any) -> Apply:
        values = [as_tensor(x) for x in monitored_vars]
        return Apply(self, [as_tensor(condition), *values], [x.type() for x in values])

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        monitored = [np.array(value) for value in inputs[1:]]
        if inputs[0]:
            print(f"Breakpoint {self.name!r}: the values are in the list `monitored`.")
            breakpoint()
        for cell, value in zip(output_storage, monitored, strict=True):
            cell[0] = value

    def infer_shape(self, node: Apply, shapes: list[Any]) -> list[Any]:
        return shapes[1:]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        count = len(node.outputs)
        return [[i == o for o in range(count)] for i in range(-1, count)]

    def grad(self, inputs: list[Variable], output_grads: list[Variable]) -> list[Variable]:
        return [disconnected_type(), *output_grads]
