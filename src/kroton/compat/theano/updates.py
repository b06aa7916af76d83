"""A dictionary of updates that refuses two different values for one variable."""

from __future__ import annotations

from collections import OrderedDict
from typing import Any

from kroton import SharedVariable
from kroton.errors import GraphTypeError


class OrderedUpdates(OrderedDict[SharedVariable, Any]):
    def __setitem__(self, key: SharedVariable, value: Any) -> None:
        if not isinstance(key, SharedVariable):
            raise GraphTypeError(f"only a shared variable can be updated, and {key!r} is not")
        super().__setitem__(key, value)

    def update(self, other: Any = None) -> None:
        for key, value in dict(other or ()).items():
            if self.get(key, value) is not value:
                raise KeyError(f"{key!r} already has another update")
            self[key] = value

    def __add__(self, other: Any) -> OrderedUpdates:
        joined = OrderedUpdates(self)
        joined.update(other)
        return joined

    def __radd__(self, other: Any) -> OrderedUpdates:
        return OrderedUpdates(other) + self
