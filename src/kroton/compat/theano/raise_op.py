"""An operation that fails when it runs."""

from __future__ import annotations

from typing import Any

from kroton import Apply, Op, Variable


class Raise(Op):
    __props__ = ("msg", "exc")

    def __init__(self, msg: str = "", exc: type[Exception] = NotImplementedError) -> None:
        self.msg, self.exc = msg, exc

    def make_node(self, x: Variable) -> Apply:
        return Apply(self, [x], [x.type()])

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        raise self.exc(self.msg)
