"""Optimisers by name and tag, from which a mode selects."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from kroton.errors import ArgumentError

from ..configdefaults import config
from . import opt


@dataclass
class Query:
    """Selects what has some tag of `include`, every one of `require`, and none of `exclude`."""

    include: Any
    require: Any = None
    exclude: Any = None
    subquery: Any = None
    position_cutoff: float = float("inf")
    extra_optimizations: Any = ()  # Pairs of an optimiser and its position.

    def __post_init__(self) -> None:
        tags = (frozenset(group or ()) for group in (self.include, self.require, self.exclude))
        self.include, self.require, self.exclude = tags

    def including(self, *tags: str) -> Query:
        return replace(self, include=self.include.union(tags))

    def excluding(self, *tags: str) -> Query:
        return replace(self, exclude=self.exclude.union(tags))

    def requiring(self, *tags: str) -> Query:
        return replace(self, require=self.require.union(tags))

    def register(self, *optimizations: Any) -> Query:
        return replace(self, extra_optimizations=(*self.extra_optimizations, *optimizations))

    def selects(self, tags: set[str]) -> bool:
        return bool(self.include & tags) and self.require <= tags and not self.exclude & tags


class DB:
    name: str | None = None

    def __init__(self) -> None:
        self._entries: dict[str, Any] = {}
        self._tags: dict[str, set[str]] = {}

    def register(self, name: str, obj: Any, *tags: str, use_db_name_as_tag: bool = True) -> None:
        if not isinstance(obj, DB | opt.Optimizer | opt.LocalOptimizer):
            raise ArgumentError(f"only optimisers can be registered, and {obj!r} is not one")
        if name in self._entries:
            raise ValueError(f"an optimiser called {name!r} is registered already")
        obj.name = name  # type: ignore[union-attr]
        self._entries[name], self._tags[name] = obj, {name, type(obj).__name__, *tags}
        if self.name and use_db_name_as_tag:
            self.add_tags(name, self.name)

    def add_tags(self, name: str, *tags: str) -> None:
        self._tags[name].update(tags)

    def remove_tags(self, name: str, *tags: str) -> None:
        self._tags[name].difference_update(tags)

    def __getitem__(self, name: str) -> Any:
        return self._entries[name]

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def is_empty(self) -> bool:
        return all(isinstance(item, DB) and item.is_empty() for item in self._entries.values())

    def query(self, *tags: Any) -> Any:
        """Takes a `Query`, or tags that begin with + (include), & (require) or - (exclude)."""
        if len(tags) == 1 and isinstance(tags[0], Query):
            (wanted,) = tags
        else:
            plus, both, minus = ([tag[1:] for tag in tags if tag[0] == sign] for sign in "+&-")
            wanted = Query(plus, both, minus)
        found: dict[str, Any] = {}
        for name, item in self._entries.items():
            if not isinstance(item, DB):
                found |= {name: item} if wanted.selects(self._tags[name]) else {}
            elif not item.is_empty() and not wanted.exclude & self._tags[name]:
                inner = replace(wanted, extra_optimizations=())
                found[name] = item.query((wanted.subquery or {}).get(name, inner))
        return self._combined(found, wanted)

    def _combined(self, found: dict[str, Any], wanted: Query) -> Any:
        return list(found.values())


class EquilibriumDB(DB):
    def __init__(self, ignore_newtrees: bool = True, tracks_on_change_inputs: bool = False) -> None:
        super().__init__()

    def register(self, name: str, obj: Any, *tags: str, **options: Any) -> None:
        """Everything runs until nothing changes, so `final_opt` and `cleanup` need no place."""
        super().register(
            name, obj, *tags, use_db_name_as_tag=options.get("use_db_name_as_tag", True)
        )

    def _combined(self, found: dict[str, Any], wanted: Query) -> Any:
        return opt.EquilibriumOptimizer(found.values(), opt.NavigatorOptimizer.warn_inplace)


class LocalGroupDB(DB):
    def _combined(self, found: dict[str, Any], wanted: Query) -> Any:
        return opt.LocalOptGroup(list(found.values()))


class SequenceDB(DB):
    def __init__(self, failure_callback: Any = opt.SeqOptimizer.warn) -> None:
        super().__init__()
        self.failure_callback = failure_callback
        self._positions: dict[str, float] = {}

    def register(self, name: str, obj: Any, position: Any, *tags: str) -> None:  # type: ignore[override]
        last = max(self._positions.values(), default=-1)
        position = last + 1 if position == "last" else float(position)
        super().register(name, obj, *tags)
        self._positions[name] = position

    def _combined(self, found: dict[str, Any], wanted: Query) -> Any:
        placed: Iterable[Any] = [(item, self._positions[name]) for name, item in found.items()]
        placed = sorted([*placed, *wanted.extra_optimizations], key=lambda pair: pair[1])
        cutoff = min(wanted.position_cutoff, config.optdb.position_cutoff)
        steps = [item for item, position in placed if position < cutoff]
        return opt.SeqOptimizer(steps, failure_callback=self.failure_callback)
