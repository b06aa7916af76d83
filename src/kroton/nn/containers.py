"""Noticing that an array has taken a variable's place in a module's list or dict.

Those are plain containers, so an assignment to one cannot be refused. But whoever assigns must
first read the container from the module, and what it holds is noted then.
"""

from __future__ import annotations

import functools
import weakref
from typing import Any

import numpy as np

from kroton.core.shared import SharedVariable
from kroton.errors import ArgumentError

Place = tuple[Any, ...]  # An attribute's name, and the keys within it.
_DEEPEST = 4

# By `id`, since a module need not have a hash. As an attribute it would be pickled.
_noted: dict[int, set[Place]] = {}


def _places(place: Place, item: Any) -> list[Place]:
    """Those of variables. The search ends at other data, which may be a whole vocabulary."""
    if isinstance(item, SharedVariable):
        return [place]
    found: list[Place] = []
    if isinstance(item, list | tuple | dict) and len(place) <= _DEEPEST:
        for key, part in item.items() if isinstance(item, dict) else enumerate(item):
            found += _places((*place, key), part)
            if not found:
                break
    return found


def note_contents(module: object, name: str, container: Any) -> None:
    if places := _places((name,), container):
        if id(module) not in _noted:
            weakref.finalize(module, _noted.pop, id(module), None)
        _noted.setdefault(id(module), set()).update(places)


def _item(container: Any, key: Any) -> Any:
    """None if the container has been rearranged, so that it has no such item."""
    if isinstance(container, list | tuple):
        return container[key] if key in range(len(container)) else None
    return container.get(key) if isinstance(container, dict) else None


def check_contents(module: object) -> None:
    for name, *keys in _noted.get(id(module), ()):
        if isinstance(functools.reduce(_item, keys, vars(module).get(name)), np.ndarray):
            path = name + "".join(f"[{key!r}]" for key in keys)
            raise ArgumentError(
                f"an array has replaced the variable `{path}` of {type(module).__name__}, and "
                f"would be neither trained nor saved. Write {path}.set_value(array), or put "
                "nn.Parameter(array) or kt.shared(array) there"
            )
