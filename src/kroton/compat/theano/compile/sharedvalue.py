"""`theano.shared`."""

from __future__ import annotations

from typing import Any

from kroton.graph.shared import SharedVariable
from kroton.graph.shared import shared as native_shared

from .._door import door, only_default

__all__ = ["SharedVariable", "shared"]


@door
def shared(
    value: Any,
    name: str | None = None,
    strict: bool = False,
    allow_downcast: bool | None = None,
    *,
    borrow: bool = False,
    broadcastable: Any = None,
    target: str = "cpu",
) -> SharedVariable:
    only_default("target", target, "cpu")
    shape = None if broadcastable is None else tuple(map(bool, broadcastable))
    return native_shared(
        value, name, shape=shape, borrow=borrow, strict=strict, allow_downcast=allow_downcast
    )
