"""The base of what was one operation in Theano, and is a few of the engine's here."""

from __future__ import annotations

from typing import Any

from kroton.autodiff import Lop
from kroton.graph.types import FLOATS
from kroton.graph.variable import Apply, Variable
from kroton.ops.views import Identity

from ..._door import door
from ...gradient import DisconnectedType
from .. import _composed


class Composed(_composed.Composed):
    """Its attributes are its options."""

    @staticmethod
    def _base() -> type:
        return Composed

    def make_node(self, *inputs: Any) -> Apply:
        result = self(*inputs)
        return (
            super().make_node(*inputs) if isinstance(result, list) else Identity().make_node(result)
        )

    @door
    def grad(self, inputs: Any, output_grads: Any) -> list[Variable]:
        """For callers that differentiate by hand. The copies keep each operand's share apart."""
        floats = (i for i, x in enumerate(inputs) if getattr(x, "dtype", None) in FLOATS)
        copies = {i: Identity()(inputs[i]) for i in floats}
        outputs = self(*(copies.get(i, x) for i, x in enumerate(inputs)), return_list=True)
        found = Lop(outputs, [*copies.values()], list(output_grads), disconnected_inputs="ignore")
        shares = dict(zip(copies, found, strict=True))
        return [shares.get(i, DisconnectedType()()) for i in range(len(inputs))]

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(type(self))
