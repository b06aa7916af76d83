"""Inputs and outputs with options."""

from __future__ import annotations

from typing import Any

import kroton as kt
from kroton import Out, Variable
from kroton.extend.graph import conform

from .._door import door, only_default
from .sharedvalue import _Container

__all__ = ["In", "Out", "Param", "SymbolicInput", "SymbolicOutput"]


class In(kt.In):
    """With `value=f.container[x]`, it shares its default with that input of another function."""

    @door
    def __init__(
        self,
        variable: Variable,
        name: str | None = None,
        value: Any = None,
        update: Any = None,
        mutable: bool | None = None,
        strict: bool = False,
        allow_downcast: bool | None = None,
        autoname: bool = True,
        implicit: bool | None = None,
        borrow: bool | None = None,
        shared: bool = False,
    ) -> None:
        only_default("shared", shared, False)
        value = value.variable if isinstance(value, _Container) else value
        update = None if update is None else conform(update, variable, "update")
        super().__init__(variable, name, value, update, mutable=mutable, borrow=borrow)
        self.strict, self.allow_downcast = strict, allow_downcast


class Param(In):
    def __init__(
        self,
        variable: Variable,
        default: Any = None,
        name: str | None = None,
        mutable: bool = False,
        strict: bool = False,
        allow_downcast: bool | None = None,
        implicit: bool | None = None,
        borrow: bool | None = None,
    ) -> None:
        super().__init__(
            variable, name, default, None, mutable, strict, allow_downcast, True, implicit, borrow
        )


SymbolicInput, SymbolicOutput = In, Out
