"""The identity, and operations made from Python functions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from kroton.core.op import as_tensor
from kroton.core.variable import Apply, Variable
from kroton.extend.from_function import FromFunctionOp, as_op
from kroton.ops.views import Identity

from .._door import RUNNING, door, refuse_overrides


@dataclass(frozen=True)
class ViewOp(Identity):
    @door
    def make_node(self, *operands: Any) -> Apply:
        refuse_overrides(self, ViewOp, RUNNING[1:])
        return super().make_node(*operands)


view_op = ViewOp()
DeepCopyOp, deep_copy_op = ViewOp, view_op  # No value is ever overwritten, so a view is a copy.


@dataclass(frozen=True)
class Shape_i:
    i: int

    def __call__(self, x: Any) -> Variable:
        return as_tensor(x).shape[self.i]


def shape_i(var: Any, i: int, fgraph: Any = None) -> Variable:
    return Shape_i(i)(var)


def shape(x: Any) -> Variable:
    return as_tensor(x).shape
