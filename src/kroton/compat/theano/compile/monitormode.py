"""The mode that calls the user's functions around each operation."""

from __future__ import annotations

from typing import Any

from kroton import Apply

from ..gof.link import PerformLinker
from .mode import Mode
from .nanguardmode import contains_nan


class MonitorMode(Mode):
    """Each function takes `(i, node, fn)`. `fn.inputs` and `fn.outputs` hold cells of values."""

    def __init__(
        self,
        pre_func: Any = None,
        post_func: Any = None,
        optimizer: Any = "default",
        linker: Any = None,
    ) -> None:
        self.pre_func, self.post_func = pre_func, post_func
        super().__init__(PerformLinker(wrapper=self.eval), optimizer)

    def eval(self, i: int, node: Apply, fn: Any) -> None:
        if self.pre_func:
            self.pre_func(i, node, fn)
        fn()
        if self.post_func:
            self.post_func(i, node, fn)


def detect_nan(i: int, node: Apply, fn: Any) -> None:
    inputs, outputs = ([cell[0] for cell in cells] for cells in (fn.inputs, fn.outputs))
    if any(map(contains_nan, outputs)):
        print(f"*** NaN detected ***\n{node}\nInputs : {inputs}\nOutputs: {outputs}")
