"""Updates through subscripts. No operand is ever overwritten, whatever `inplace` permits."""

from __future__ import annotations

from typing import Any

import kroton as kt
from kroton import Variable
from kroton.errors import UnsupportedError
from kroton.extend.primitives import Gather, Scatter, Slice, SliceUpdate

from .._door import StandIn, door
from .._history import AfterInitial
from ._composed import op_class


class Subtensor(Slice, metaclass=StandIn):
    """For `isinstance`. Only a subscript makes one."""

    lookalikes = (AfterInitial,)

    def __new__(cls, idx_list: Any) -> Any:
        raise UnsupportedError("kroton cannot build a Subtensor from a list; write x[...] instead")


AdvancedSubtensor1 = AdvancedSubtensor = AdvancedBooleanSubtensor = Gather
IncSubtensor = SliceUpdate
AdvancedIndexingError, AdvancedBooleanIndexingError = TypeError, TypeError


@door
def set_subtensor(
    x: Any, y: Any, inplace: bool = False, tolerate_inplace_aliasing: bool = False
) -> Variable:
    return kt.set_subtensor(x, y)


@door
def inc_subtensor(
    x: Any,
    y: Any,
    inplace: bool = False,
    set_instead_of_inc: bool = False,
    tolerate_inplace_aliasing: bool = False,
) -> Variable:
    return (kt.set_subtensor if set_instead_of_inc else kt.inc_subtensor)(x, y)


@door
def take(a: Any, indices: Any, axis: int | None = None, mode: str = "raise") -> Variable:
    return kt.take(a, indices, axis, mode)


def advanced_subtensor1(x: Any, ilist: Any) -> Variable:
    return take(x, ilist, 0)


def advanced_set_subtensor1(x: Any, y: Any, ilist: Any) -> Variable:
    return set_subtensor(take(x, ilist, 0), y)


def advanced_inc_subtensor1(x: Any, y: Any, ilist: Any) -> Variable:
    return inc_subtensor(take(x, ilist, 0), y)


@door
def advanced_subtensor(x: Any, *index: Any) -> Variable:
    return kt.asarray(x)[index]


def _updated(x: Any, y: Any, *index: Any, inplace: bool, set_instead_of_inc: bool) -> Variable:
    return inc_subtensor(advanced_subtensor(x, *index), y, inplace, set_instead_of_inc)


_FLAGS = {"inplace": False, "set_instead_of_inc": False}
AdvancedIncSubtensor = op_class("AdvancedIncSubtensor", _updated, Scatter, **_FLAGS)
AdvancedIncSubtensor1 = AdvancedBooleanIncSubtensor = AdvancedIncSubtensor
advanced_inc_subtensor = AdvancedIncSubtensor()
advanced_set_subtensor = AdvancedIncSubtensor(set_instead_of_inc=True)
