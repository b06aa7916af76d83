"""A set that remembers the order of insertion."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, MutableSet
from typing import Any


class OrderedSet(MutableSet[Any]):
    def __init__(self, iterable: Iterable[Any] | None = None) -> None:
        self._items = dict.fromkeys(iterable or ())

    def __contains__(self, key: object) -> bool:
        return key in self._items

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __reversed__(self) -> Iterator[Any]:
        return reversed(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return f"OrderedSet({list(self)})"

    def add(self, key: Any) -> None:
        self._items[key] = None

    def discard(self, key: Any) -> None:
        self._items.pop(key, None)

    def pop(self, last: bool = True) -> Any:
        if not self:
            raise KeyError("the set is empty")
        self.discard(key := next(reversed(self) if last else iter(self)))
        return key

    def update(self, iterable: Iterable[Any]) -> None:
        self._items.update(dict.fromkeys(iterable))

    def copy(self) -> OrderedSet:
        return OrderedSet(self)

    def union(self, iterable: Iterable[Any]) -> OrderedSet:
        return OrderedSet([*self, *iterable])
