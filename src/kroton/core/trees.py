"""Nested tuples, lists and dicts, taken apart into their leaves and put together again."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from kroton.core.serial import class_reference, registered
from kroton.errors import ArgumentError


@registered("Structure")
@dataclass(frozen=True)
class Structure:
    """The nesting of a tree without its leaves. `kind` is None for a leaf."""

    kind: Any = None
    keys: tuple[Any, ...] = ()
    children: tuple[Structure, ...] = ()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"kind": class_reference(self.kind)}

    @property
    def is_leaf(self) -> bool:
        return self.kind is None

    @property
    def is_flat(self) -> bool:
        return all(child.is_leaf for child in self.children)

    def rebuild(self, leaves: Iterable[Any]) -> Any:
        return self._filled(iter(leaves))

    def _filled(self, leaves: Iterator[Any]) -> Any:
        if self.kind is None:
            return next(leaves)
        items = [child._filled(leaves) for child in self.children]
        if issubclass(self.kind, dict):
            return self.kind(zip(self.keys, items, strict=True))
        return self.kind(*items) if hasattr(self.kind, "_fields") else self.kind(items)

    def leaves_of(self, tree: Any, label: str) -> list[Any]:
        """What `tree` holds where this structure has leaves. Lists and tuples are alike."""
        if self.kind is None:
            return [tree]
        if issubclass(self.kind, dict):
            if not isinstance(tree, Mapping) or set(tree) != set(self.keys):
                wanted = f"a dict with the keys {list(self.keys)}"
                raise ArgumentError(f"{label} must be {wanted}, not {_described(tree)}")
        elif not isinstance(tree, list | tuple) or len(tree) != len(self.keys):
            wanted = f"a list or tuple of {len(self.keys)}"
            raise ArgumentError(f"{label} must be {wanted}, not {_described(tree)}")
        parts = zip(self.keys, self.children, strict=True)
        return [x for key, part in parts for x in part.leaves_of(tree[key], f"{label}[{key!r}]")]

    def paths(self) -> list[str]:
        """How each leaf is reached, such as `['weights'][0]`."""
        if self.kind is None:
            return [""]
        parts = zip(self.keys, self.children, strict=True)
        return [f"[{key!r}]{path}" for key, part in parts for path in part.paths()]


_LEAF = Structure()


def _described(tree: Any) -> str:
    if isinstance(tree, Mapping):
        return f"one with the keys {list(tree)}"
    size = f" of {len(tree)}" if isinstance(tree, list | tuple) else ""
    return f"a {type(tree).__name__}{size}"


def _structure(tree: Any, leaves: list[Any]) -> Structure:
    kind: type
    if isinstance(tree, Mapping):
        kind, keys = OrderedDict if isinstance(tree, OrderedDict) else dict, tuple(tree)
    elif isinstance(tree, list | tuple):
        plain = list if isinstance(tree, list) else tuple
        kind, keys = type(tree) if hasattr(tree, "_fields") else plain, tuple(range(len(tree)))
    else:
        leaves.append(tree)
        return _LEAF
    return Structure(kind, keys, tuple(_structure(tree[key], leaves) for key in keys))


class Flattened(NamedTuple):
    leaves: list[Any]
    structure: Structure


def flatten(tree: Any) -> Flattened:
    """The leaves of `tree`, in order, and the structure that rebuilds it.

    >>> leaves, structure = flatten({"a": (1, 2), "b": [3]})
    >>> structure.rebuild(10 * leaf for leaf in leaves)
    {'a': (10, 20), 'b': [30]}
    """
    leaves: list[Any] = []
    return Flattened(leaves, _structure(tree, leaves))


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    leaves, structure = flatten(tree)
    return structure.rebuild([function(leaf) for leaf in leaves])
