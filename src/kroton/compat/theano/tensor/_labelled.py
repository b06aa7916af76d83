"""Nodes that look as Theano's did, for code that undoes them by reading the graph.

Each turns into the engine's own operation when a function is compiled.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import kroton as kt
from kroton import Variable
from kroton.config import config
from kroton.extend import primitives
from kroton.extend.primitives import Concat, Inferred, Operation, Primitive, ShapeConstraints, Slice
from kroton.extend.types import as_tensor


@dataclass(frozen=True)
class Join(Primitive):
    """Its first operand only repeats the axis."""

    concat: Concat

    def __str__(self) -> str:
        return "Join"

    @property
    def verb(self) -> str:
        return "concatenate, after the axis,"

    def prepare(self, axis: Any, *pieces: Any) -> list[Variable]:
        return [as_tensor(axis), *self.concat.prepare(*pieces)]

    def infer(self, need: ShapeConstraints, axis: Variable, *pieces: Variable) -> Inferred:
        return self.concat.infer(need, *pieces)

    def reference(self, axis: Any, *pieces: Any) -> Any:
        return self.concat.reference(*pieces)

    def vjp(self, g: Variable, out: Variable, axis: Variable, *pieces: Variable) -> list[Any]:
        return [None, *self.concat.vjp(g, out, *pieces)]

    def jvp(self, tangents: list[Any], out: Variable, axis: Variable, *pieces: Variable) -> Any:
        pairs = zip(pieces, tangents[1:], strict=True)
        return self.concat(*(kt.zeros_like(x) if t is None else t for x, t in pairs))

    def expand(self, axis: Variable, *pieces: Variable) -> Variable:
        return self.concat(*pieces)


@dataclass(frozen=True)
class Reshape(primitives.Reshape):
    ndim: int = 0

    def __str__(self) -> str:
        return f"Reshape{{{self.ndim}}}"

    def expand(self, *operands: Any) -> Variable:
        return primitives.Reshape(self.exact)(*operands)


@dataclass(frozen=True)
class Subtensor(Slice):
    def expand(self, *operands: Any) -> Variable:
        return Slice(self.cuts)(*operands)


def sliced(y: Variable, x: Variable) -> Variable:
    """`y`, which has just been cut from `x`."""
    if y.owner and y is not x and type(y.owner.op) is Slice:
        y.owner.op = Subtensor(y.owner.op.cuts)
    return y


def joined(y: Variable, pieces: Any) -> Variable:
    """Vectors stay as they are, because the engine reads shapes out of them."""
    op = y.producer
    if not isinstance(op, Concat) or y.ndim < 2 or y is pieces[0]:
        return y
    return Join(op)(op.axis, *y.operands)


def reshaped(y: Variable, x: Any) -> Variable:
    op = y.producer
    return (
        Reshape(op.exact, y.ndim)(*y.operands)
        if type(op) is primitives.Reshape and y is not x
        else y
    )
