"""The base of what was one operation in Theano, and is a few of the engine's here."""

from __future__ import annotations

from kroton import Apply, Variable
from kroton.extend.primitives import Identity

from .. import _composed


class Composed(_composed.Composed):
    """Its attributes are its options."""

    def _engine_node(self, outputs: list[Variable]) -> Apply:
        return super()._engine_node(outputs) if outputs[1:] else Identity().make_node(*outputs)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(type(self))
