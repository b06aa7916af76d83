"""The identity, and operations made from Python functions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from kroton import Apply, Variable, as_op
from kroton.extend.primitives import Identity
from kroton.extend.protocol import FromFunctionOp
from kroton.extend.types import as_tensor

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


def _register_c_code(type: Any, code: str, version: Any = (), check_input: Any = None) -> None:
    """Views, copies and shapes of a user's own types need no C code here."""


register_deep_copy_op_c_code = register_rebroadcast_c_code = _register_c_code
register_shape_c_code = register_shape_i_c_code = _register_c_code
register_specify_shape_c_code = register_view_op_c_code = _register_c_code
