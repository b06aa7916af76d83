"""Noticing that an array has taken a variable's place in a module's list or dict.

Those are plain containers, so an assignment to one cannot be refused. But whoever assigns must
first read the container from the module, and what it holds is noted then.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Container, Iterator
from typing import Any, NamedTuple

import numpy as np

from kroton.core.shared import SharedVariable
from kroton.errors import ArgumentError

Place = tuple[tuple[Any, int], ...]  # Each key on the way, with the length of what it indexes.
_DEEPEST, _LONGEST, _MOST_LEAVES = 4, 256, 1024  # A container may hold a whole vocabulary.


class _Note(NamedTuple):
    """It holds no object, since that might lead back to the module and keep it alive."""

    container: tuple[int, int]  # Its `id` and its length.
    variables: dict[Place, weakref.ref[SharedVariable]]


# By `id`, since a module need not have a hash. As an attribute it would be pickled.
_notes: dict[int, dict[str, _Note]] = {}


def _leaves(item: Any, place: Place = ()) -> Iterator[tuple[Place, Any]]:
    if isinstance(item, list | tuple | dict) and len(place) < _DEEPEST and len(item) <= _LONGEST:
        for key, part in item.items() if isinstance(item, dict) else enumerate(item):
            yield from _leaves(part, (*place, (key, len(item))))
    else:
        yield place, item


def _first_leaves(container: Any) -> Iterator[tuple[Place, Any]]:
    return itertools.islice(_leaves(container), _MOST_LEAVES)


def note_contents(module: object, name: str, container: Any, *, anew: bool = False) -> None:
    if id(module) not in _notes:
        weakref.finalize(module, _notes.pop, id(module), None)
    notes, state = _notes.setdefault(id(module), {}), (id(container), len(container))
    if anew or name not in notes or notes[name].container != state:
        leaves = _first_leaves(container)
        found = {place: weakref.ref(x) for place, x in leaves if isinstance(x, SharedVariable)}
        notes[name] = _Note(state, found)


def check_contents(module: object, kept: Container[SharedVariable]) -> None:
    """A variable that is among those `kept` has only moved."""
    for name, note in list(_notes.get(id(module), {}).items()):
        if not isinstance(container := vars(module).get(name), list | dict):
            continue
        for place, item in _first_leaves(container) if note.variables else ():
            old = note.variables.get(place)
            if old and isinstance(item, np.ndarray) and old() not in kept:
                path = name + "".join(f"[{key!r}]" for key, _ in place)
                raise ArgumentError(
                    f"an array has replaced the variable `{path}` of {type(module).__name__}, and "
                    f"would be neither trained nor saved. Write {path}.set_value(array), or put "
                    "nn.Parameter(array) or kt.shared(array) there"
                )
        note_contents(module, name, container, anew=True)
