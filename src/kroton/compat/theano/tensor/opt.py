"""Run-time assertions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import kroton.tensor as kt
from kroton.graph.op import as_tensor
from kroton.graph.variable import Variable

from .._door import door


@dataclass(frozen=True)
class Assert:
    msg: str = "an assertion in the graph is false"

    @door
    def __call__(self, value: Any, *conds: Any) -> Variable:
        checked = as_tensor(value)
        for condition in conds:
            checked = kt.require(checked, condition, self.msg)
        return checked


assert_op = assert_ = Assert()
