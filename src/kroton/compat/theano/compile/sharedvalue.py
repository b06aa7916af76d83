"""`theano.shared`, and the constructors that it chooses among."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import kroton as kt
from kroton.extend.streams import CounterState
from kroton.extend.types import Type

from .._dialect import counterpart_of
from .._door import anything, door, only_default
from ..gof.graph import Variable
from ..gof.type import generic

__all__ = ["SharedVariable", "generic", "shared", "shared_constructor"]

_constructors: list[Callable[..., kt.SharedVariable]] = []


def shared_constructor(ctor: Callable[..., Any], remove: bool = False) -> Callable[..., Any]:
    """Have `shared` try `ctor` before the earlier ones. It declines a value by `TypeError`."""
    (_constructors.remove if remove else _constructors.append)(ctor)
    return ctor


def _is_typed(value: Any) -> bool:
    """Whether it is numbers or a random state. A variable for anything else holds any object."""
    if isinstance(value, list | tuple):
        try:
            return bool(value) and np.asarray(value).dtype.kind in "biufc"
        except ValueError:  # It is ragged.
            return False
    kinds = int | float | complex | np.random.RandomState | kt.Variable
    return isinstance(value, kinds) or hasattr(value, "__array__") or hasattr(value, "__dlpack__")


def _default_constructor(
    value: Any, *, broadcastable: Any = None, target: Any = None, **options: Any
) -> kt.SharedVariable:
    if not _is_typed(value):
        return kt.SharedVariable(generic, value, **options)
    shape = None if broadcastable is None else tuple(map(bool, broadcastable))
    return kt.shared(value, shape=shape, **options)


@door
def shared(
    value: Any,
    name: str | None = None,
    strict: bool = False,
    allow_downcast: bool | None = None,
    **kwargs: Any,
) -> kt.SharedVariable:
    """Further keywords are `borrow`, `broadcastable` and `target`."""
    options = {"name": name, "strict": strict, "allow_downcast": allow_downcast, **kwargs}
    for constructor in reversed(_constructors):
        try:
            return constructor(value, **options)
        except TypeError:
            continue
    return _default_constructor(value, **options)


vars(shared)["constructors"] = _constructors


@dataclass
class _Container:
    """`x.container.value`, `.data` and `.storage[0]` are all the stored value."""

    variable: kt.SharedVariable

    def __getitem__(self, index: int = 0) -> Any:
        return self.variable.get_value(borrow=True)

    def __setitem__(self, index: int, value: Any) -> None:
        self.variable.set_value(value, borrow=True)

    def __len__(self) -> int:
        return 1

    value = data = property(__getitem__, lambda self, value: self.__setitem__(0, value))
    storage = property(lambda self: self)


def _theano_order(
    name: Any,
    type: Type,
    value: Any,
    strict: Any,
    allow_downcast: Any = None,
    container: Any = None,
) -> dict[str, Any]:
    only_default("container", container)
    return {"name": name, "type": type, "value": value} | {
        "strict": bool(strict),
        "allow_downcast": allow_downcast,
    }


@counterpart_of(kt.SharedVariable)
class SharedVariable(Variable, kt.SharedVariable):
    admits = staticmethod(anything)
    container = property(_Container)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """Theano's constructor began with the name, and the engine's begins with the type."""
        if (args and not isinstance(args[0], Type)) or "container" in kwargs:
            args, kwargs = (), _theano_order(*args, **kwargs)
        super().__init__(*args, **kwargs)

    def zero(self, borrow: bool = False) -> None:
        self.set_value(np.zeros_like(self.get_value(borrow=True)), borrow=True)


@counterpart_of(CounterState)
class StreamState(SharedVariable, CounterState):
    """The state of a draw from `MRG_RandomStreams`."""
