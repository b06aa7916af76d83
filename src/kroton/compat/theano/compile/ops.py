"""The identity, and operations made from Python functions."""

from __future__ import annotations

from dataclasses import dataclass

from kroton.ops.from_function import FromFunctionOp, as_op
from kroton.ops.views import Identity


@dataclass(frozen=True)
class ViewOp(Identity):
    pass


view_op = ViewOp()
