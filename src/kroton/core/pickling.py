"""Pickling and deep copying of graphs, without recursion and in linear time.

The first variable that a pickler meets stands for its whole graph: all that is reachable is written
first as empty shells, and then as their states, which so refer only to objects already written.
The pickler's own memo keeps identity with variables that it meets later.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Self

from kroton.core.serial import Reduction, Registered, loader, name_of, reduction

_local = threading.local()
_TRANSIENT = ("_evaluators", "_subscript_of")  # Copies and pickles leave these out.


class GraphObject(Registered):
    """The base of variables and applications."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _TRANSIENT}

    def __copy__(self) -> Self:
        return _filled(_shell(type(self)), self.__getstate__())

    def __reduce_ex__(self, protocol: Any) -> Reduction:
        writer = _current_writer()
        if id(self) in writer.awaited:
            writer.awaited.remove(id(self))
            name = name_of(type(self))
            return reduction(name) if name else reduction("shell", type(self))
        batch: list[GraphObject] = []
        shells = _Later(lambda: writer.collect(self, batch))
        return reduction("graph", writer, shells, _Later(lambda: writer.states(batch)))


class _Writer:
    """What one pickler has written. Only that pickler's memo keeps it alive."""

    def __init__(self) -> None:
        self.written: set[int] = set()
        self.awaited: set[int] = set()

    def __reduce__(self) -> Reduction:
        # A pickler asks this once, so being asked again means that another has started.
        self.written.clear()
        return reduction("start")

    def collect(self, root: GraphObject, batch: list[GraphObject]) -> list[GraphObject]:
        batch.append(root)
        self.written.add(id(root))
        for item in batch:
            for neighbour in _neighbours(item):
                if id(neighbour) not in self.written:
                    self.written.add(id(neighbour))
                    batch.append(neighbour)
        self.awaited = set(map(id, batch))
        return batch

    def states(self, batch: list[GraphObject]) -> list[Any]:
        """None for an object that the pickler did not ask for, because it already had one."""
        skipped, self.awaited = self.awaited, set()
        return [None if id(item) in skipped else item.__getstate__() for item in batch]


def _current_writer() -> _Writer:
    writer = _local.writer() if hasattr(_local, "writer") else None
    if writer is None:
        writer = _Writer()
        _local.writer = weakref.ref(writer)
    return writer


def _neighbours(item: GraphObject) -> Iterator[GraphObject]:
    for value in vars(item).values():
        for candidate in value if isinstance(value, list) else (value,):
            if isinstance(candidate, GraphObject):
                yield candidate


class _Later:
    """Pickles as a list that is worked out only when the pickler gets this far."""

    def __init__(self, produce: Callable[[], list[Any]]) -> None:
        self._produce = produce

    def __reduce__(self) -> Reduction:
        return list, (self._produce(),)


def _filled(shell: Any, state: Any) -> Any:
    if hasattr(shell, "__setstate__"):
        shell.__setstate__(state)
    else:
        vars(shell).update(state)
    return shell


@loader("start")
def _start() -> None:
    """A writer leaves nothing behind."""


@loader("shell")
def _shell(kind: type) -> Any:
    return object.__new__(kind)


def restore(started: None, shells: list[Any], states: list[Any]) -> Any:
    for shell, state in zip(shells, states, strict=True):
        if state is not None:
            _filled(shell, state)
    return shells[0]
