"""`grad` and `R_op` for what is built from primitives, and as a subclass redefines them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from kroton.core.dtypes import DISCRETE, FLOATS
from kroton.core.variable import Apply, Variable
from kroton.ops.broadcast import filled_like
from kroton.ops.pass_through import PassThrough
from kroton.ops.views import Identity
from kroton.transforms.autodiff import Lop, Rop
from kroton.transforms.autodiff.absent import DisconnectedType
from kroton.transforms.autodiff.tape import returned

Build = Callable[..., Any]


def listed(built: Any) -> list[Variable]:
    return list(built) if isinstance(built, list | tuple) else [built]


def _applied(build: Build, inputs: Sequence[Any]) -> tuple[dict[int, Variable], list[Variable]]:
    """Copies of the float operands, which keep each one's share apart, and the results of them."""
    floats = (i for i, x in enumerate(inputs) if getattr(x, "dtype", None) in FLOATS)
    copies = {i: Identity()(inputs[i]) for i in floats}
    return copies, listed(build(*(copies.get(i, x) for i, x in enumerate(inputs))))


def gradients(build: Build, inputs: Sequence[Any], output_grads: Any) -> list[Variable]:
    copies, outputs = _applied(build, inputs)
    pairs = zip(outputs, output_grads, strict=True)
    known = {y: g for y, g in pairs if not isinstance(getattr(g, "type", None), DisconnectedType)}
    found = Lop([*known], [*copies.values()], [*known.values()], disconnected_inputs="ignore")
    shares = dict(zip(copies, found, strict=True))
    return [shares.get(i, DisconnectedType()()) for i in range(len(inputs))]


def tangents(build: Build, inputs: Sequence[Any], eval_points: Any) -> list[Any]:
    copies, outputs = _applied(build, inputs)
    moving = {x: eval_points[i] for i, x in copies.items() if eval_points[i] is not None}
    if not moving:
        return [None] * len(outputs)
    return Rop(outputs, [*moving], [*moving.values()], disconnected_outputs="ignore")


@dataclass(frozen=True)
class Redefined(PassThrough, serial_name="theano:Redefined"):
    """Its first operand, differentiated as `op` says of the others, from which it was built."""

    op: Any = field(compare=False)  # Values are equal whatever their derivatives are.
    changes_gradient = True

    def __str__(self) -> str:
        return type(self.op).__name__

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        inputs = node.inputs[1:]
        if not hasattr(self.op, "connection_pattern"):
            return [[False], *([x.dtype not in DISCRETE] for x in inputs)]
        return [
            [False],
            *self.op.connection_pattern(Apply(self.op, inputs, [node.outputs[0].type()])),
        ]

    def vjp(self, g: Variable, out: Variable, value: Variable, *inputs: Variable) -> list[Any]:
        terms = self.op.L_op(list(inputs), [out], [g])
        return [None, *self._checked_terms(terms, inputs, out, "grad")]

    def jvp(self, moves: list[Any], out: Variable, value: Variable, *inputs: Variable) -> Any:
        pairs = zip(inputs, moves[1:], strict=True)
        points = [filled_like(x, 0) if t is None else t for x, t in pairs]
        terms = self.op.R_op(list(inputs), points)
        (term,) = self._checked_terms(terms, [out], out, "R_op")
        return filled_like(out, 0) if term is None else term

    @staticmethod
    def _checked_terms(terms: Any, likes: Sequence[Variable], out: Any, method: str) -> Any:
        returned(terms, likes, out.owner, method)
        return terms
