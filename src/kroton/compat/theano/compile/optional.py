"""`default`, and the arguments that may be None because of it."""

from __future__ import annotations

from typing import Any

import numpy as np

import kroton as kt
from kroton import Apply, Op, TensorType, Variable
from kroton.errors import ArgumentError
from kroton.extend.graph import ancestors
from kroton.extend.types import as_tensor

from .._door import door
from ..gof.type import Type


class OptionalTensorType(Type):
    """Holds None, or a value of the type `tensor`."""

    def __init__(self, tensor: TensorType) -> None:
        self.tensor = tensor

    def filter(self, value: Any, strict: bool = False, allow_downcast: bool | None = None) -> Any:
        rounds = allow_downcast or type(value) is float or None
        return None if value is None else self.tensor.filter(value, strict, rounds)


class IsAbsent(Op):
    __props__ = ()

    def make_node(self, x: Variable) -> Apply:
        return Apply(self, [x], [TensorType("bool", ())()])

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        output_storage[0][0] = np.array(inputs[0] is None)

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False]]


class Present(Op):
    """The tensor that an optional argument holds."""

    __props__ = ()

    def make_node(self, x: Any) -> Apply:
        return Apply(self, [x], [x.type.tensor()])

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        if inputs[0] is None:
            raise ArgumentError(f"{node.inputs[0]} is None, but is also used outside `default`")
        output_storage[0][0] = inputs[0].copy()


@door
def default(x: Any, default: Any) -> Variable:
    """`x`, or `default` in a call that passes None for the input `x`."""
    x = as_tensor(x)
    return kt.ifelse(IsAbsent()(x), default, x)


def with_optional_inputs(inputs: Any, results: list[Variable]) -> tuple[Any, list[Any]]:
    """`inputs` with stand-ins for those that `default` reads, and the `givens` that link them."""
    tests = [y for y in ancestors(results) if y.owner and isinstance(y.owner.op, IsAbsent)]
    if not tests:
        return inputs, []
    read = {y.operands[0] for y in tests}
    listed = [x for x in inputs if isinstance(x, Variable) and x in read]
    optional = {x: OptionalTensorType(x.type)(x.name) for x in listed}
    givens = [(x, Present()(new)) for x, new in optional.items()]
    givens += [(y, IsAbsent()(optional[x])) for y in tests if (x := y.operands[0]) in optional]
    return [optional.get(x, x) if isinstance(x, Variable) else x for x in inputs], givens
