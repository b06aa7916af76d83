"""Lists whose items have one type. Their operations run in Python, and have no gradient."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from kroton import Apply, Constant, Op, TensorType, Variable
from kroton.errors import ArgumentError, GraphTypeError
from kroton.extend.types import as_size, as_tensor

from .gof import graph
from .gof.type import Type, generic


class TypedListType(Type):
    """A list of `ttype` or, with a `depth`, lists nested that much further."""

    def __init__(self, ttype: Type, depth: int = 0) -> None:
        if not isinstance(ttype, Type) or depth < 0:
            raise GraphTypeError(f"a list needs a type and a depth from 0, not {ttype!r}, {depth}")
        self.ttype: Any = TypedListType(ttype, depth - 1) if depth else ttype

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TypedListType) and other.ttype == self.ttype

    def __hash__(self) -> int:
        return hash((TypedListType, self.ttype))

    def __repr__(self) -> str:
        return f"TypedList <{self.ttype}>"

    def make_variable(self, name: str | None = None) -> Variable:
        return TypedListVariable(self, name=name)

    def filter(self, value: Any, strict: bool = False, allow_downcast: bool | None = None) -> Any:
        if not isinstance(value, list | tuple):
            raise ArgumentError(f"expected a list, got a {type(value).__name__}")
        return [self.ttype.filter(item, strict, allow_downcast) for item in value]

    def get_depth(self) -> int:
        return self.ttype.get_depth() + 1 if isinstance(self.ttype, TypedListType) else 0

    def values_eq(self, a: list[Any], b: list[Any]) -> bool:
        return len(a) == len(b) and all(map(self.ttype.values_eq, a, b))


@dataclass(frozen=True)
class _ListOp(Op):
    """Applies one of `_ACTIONS`, which get the type of the items and then the operands."""

    action: str
    result: Type

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, inputs, [self.result()])

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        kind = getattr(node.inputs[0].type, "ttype", None)
        output_storage[0][0] = copy.deepcopy(_ACTIONS[self.action](kind, *inputs))


def _positions(kind: Any, items: list[Any], wanted: Any) -> list[int]:
    return [i for i, item in enumerate(items) if kind.values_eq(item, wanted)]


def _first(kind: Any, items: list[Any], wanted: Any) -> int:
    for position in _positions(kind, items, wanted):
        return position
    raise ValueError(f"{wanted} is not in the list")


def _without(kind: Any, items: list[Any], wanted: Any) -> list[Any]:
    found = _positions(kind, items, wanted)[:1]
    return [item for i, item in enumerate(items) if i not in found]


_ACTIONS: dict[str, Callable[..., Any]] = {
    "count": lambda *arguments: len(_positions(*arguments)),
    "extend": lambda kind, items, more: items + more,
    "getitem": lambda kind, items, i: items[i if isinstance(i, slice) else operator.index(i)],
    "index": _first,
    "insert": lambda kind, items, i, item: [*items[:i], item, *items[i:]],
    "length": lambda kind, items: len(items),
    "make": lambda kind, *items: list(items),
    "remove": _without,
}
_NUMBER: Any = TensorType("int64", ())


def make_list(a: Any) -> Variable:
    items = [x if isinstance(x, Variable) else as_tensor(x) for x in a]
    if not items or any(x.type != items[0].type for x in items):
        raise GraphTypeError(f"a list is made of one or more items of one type, not of {items}")
    return _ListOp("make", TypedListType(items[0].type))(*items)


def getitem(x: Variable, index: Any) -> Variable:
    if isinstance(index, slice):
        return _ListOp("getitem", x.type)(x, Constant(generic, index))
    return _ListOp("getitem", x.type.ttype)(x, as_size(index))


def extend(x: Variable, toAppend: Any) -> Variable:
    return _ListOp("extend", x.type)(x, x.type.filter_variable(toAppend))


def insert(x: Variable, index: Any, toInsert: Any) -> Variable:
    return _ListOp("insert", x.type)(x, as_size(index), x.type.ttype.filter_variable(toInsert))


def append(x: Variable, toAppend: Any) -> Variable:
    return insert(x, length(x), toAppend)


def reverse(x: Variable) -> Variable:
    return getitem(x, slice(None, None, -1))


def length(x: Variable) -> Variable:
    return _ListOp("length", _NUMBER)(x)


def _searching(action: str, result: Type | None) -> Callable[..., Variable]:
    return lambda x, item: _ListOp(action, result or x.type)(x, x.type.ttype.filter_variable(item))


remove, index_ = _searching("remove", None), _searching("index", _NUMBER)
count = _searching("count", _NUMBER)


class TypedListVariable(graph.Variable):
    __getitem__ = getitem
    append, count, extend, ind = append, count, extend, index_
    insert, remove, reverse = insert, remove, reverse
    ttype = property(lambda x: x.type.ttype)
