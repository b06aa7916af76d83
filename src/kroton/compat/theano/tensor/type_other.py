"""None and slices among the inputs of a node."""

from __future__ import annotations

from typing import Any

import numpy as np

from kroton import Apply, Op, TensorType, Variable
from kroton.errors import ArgumentError, GraphTypeError
from kroton.extend.types import INTEGERS, as_tensor

from .._door import door
from ..gof import Constant, Generic
from ..gof.type import SingletonType

_BEYOND_ANY_END = 2**62


class NoneTypeT(Generic):
    pass


none_type_t = NoneTypeT()
NoneConst = Constant(none_type_t, None, name="NoneConst")


class SliceType(SingletonType):
    def filter(self, value: Any, strict: bool = False, allow_downcast: bool | None = None) -> Any:
        if not isinstance(value, slice):
            raise ArgumentError(f"expected a slice, not {value!r}")
        return value


slicetype = SliceType()


@door
def as_int_none_variable(x: Any) -> Variable:
    if x is None or x is NoneConst:
        return NoneConst
    x = as_tensor(x)
    if x.ndim or x.dtype not in INTEGERS:
        raise GraphTypeError(f"a slice's bound is an integer or None, not {x!r}")
    return x


class MakeSlice(Op):
    __props__ = ()

    def make_node(self, slc: Any, stop: Any = None, step: Any = None) -> Apply:
        parts = (slc.start, slc.stop, slc.step) if isinstance(slc, slice) else (slc, stop, step)
        return Apply(self, list(map(as_int_none_variable, parts)), [slicetype()])

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        output_storage[0][0] = slice(*(None if x is None else int(x) for x in inputs))

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False]] * 3


make_slice = MakeSlice()


class SliceBounds(Op):
    """The start, stop and step of a slice, as integers that pick the same elements."""

    __props__ = ()

    def make_node(self, x: Variable) -> Apply:
        return Apply(self, [x], [TensorType("int64", ())() for _ in range(3)])

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        given = inputs[0].start, inputs[0].stop, inputs[0].step
        end = -_BEYOND_ANY_END if (given[2] or 1) < 0 else _BEYOND_ANY_END
        for cell, bound, usual in zip(output_storage, given, (-end, end, 1), strict=True):
            cell[0] = np.array(usual if bound is None else bound, "int64")


def as_subscript(item: Any) -> Any:
    """A variable that holds a slice becomes a slice of variables."""
    holds_slice = isinstance(item, Variable) and isinstance(item.type, SliceType)
    return slice(*SliceBounds()(item)) if holds_slice else item
