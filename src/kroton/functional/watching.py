"""Notice that the modules which a trace looked at have changed, without slowing every call.

Python compares lists and dicts by identity first. So one comparison of the modules' own dicts and
lists with copies of them, which runs in C, shows that nothing has changed.
"""

from __future__ import annotations

import contextlib
import copy
import inspect
from collections.abc import Callable, Hashable, Iterable
from types import CellType, CodeType
from typing import Any

from kroton.core.shared import SharedVariable
from kroton.nn.module import Module, Parameter
from kroton.optim.base import Optimizer

_PLAIN = (type(None), bool, int, float, complex, str, bytes)
_STATEFUL = (Module, Optimizer, SharedVariable)


class ByIdentity:
    """A key that holds an object, and equals only another that holds the very same."""

    def __init__(self, item: Any) -> None:
        self.item = item

    def __hash__(self) -> int:
        return id(self.item)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ByIdentity) and other.item is self.item


def _global_names(code: CodeType) -> set[str]:
    inner = (_global_names(item) for item in code.co_consts if isinstance(item, CodeType))
    return set(code.co_names).union(*inner)


def _holds_state(cell: CellType) -> bool:
    with contextlib.suppress(ValueError):  # It is empty.
        return isinstance(cell.cell_contents, _STATEFUL)
    return False


class _Snapshot:
    """A description of some objects, and the containers in them that could change."""

    def __init__(self, named: Iterable[Any], modules: Iterable[Module]) -> None:
        self.containers: dict[int, Any] = {}
        self.description = (*map(self._describe, named), *map(self._describe_module, modules))

    def _describe_module(self, module: Module) -> Hashable:
        attributes = self.containers[id(vars(module))] = vars(module)
        everything = {"training": module.training, **attributes}  # The default is its class's.
        return frozenset((name, self._describe(value)) for name, value in everything.items())

    def _describe(self, item: Any) -> Hashable:
        if type(item) in _PLAIN:
            return repr(item)  # It also tells 1 from 1.0 and True.
        if isinstance(item, Parameter):
            self.containers[id(vars(item))] = vars(item)
            return ByIdentity(item), item.trainable
        if isinstance(item, tuple):
            return tuple(map(self._describe, item))
        if not isinstance(item, list | dict) or id(item) in self.containers:
            return ByIdentity(item)
        self.containers[id(item)] = item
        pairs = item.items() if isinstance(item, dict) else enumerate(item)
        return tuple((key, self._describe(value)) for key, value in pairs)


class Watch:
    """Some modules, and the names by which a function finds modules, optimisers and state."""

    def __init__(self, function: Callable[..., Any], modules: Iterable[Module]) -> None:
        function = inspect.unwrap(function)
        self._modules = list(modules)
        self._cells = list(filter(_holds_state, getattr(function, "__closure__", None) or ()))
        self._globals = getattr(function, "__globals__", {})
        names = _global_names(function.__code__) if self._globals else ()
        self._names = [name for name in names if isinstance(self._globals.get(name), _STATEFUL)]
        traced = self._snapshot()
        self._description = traced.description
        self._keep_copies(traced)

    def _snapshot(self) -> _Snapshot:
        enclosed = (cell.cell_contents if _holds_state(cell) else None for cell in self._cells)
        return _Snapshot([*enclosed, *map(self._globals.get, self._names)], self._modules)

    def _keep_copies(self, snapshot: _Snapshot) -> None:
        containers, cells = snapshot.containers.values(), self._cells
        self._live = [*containers, *cells]
        self._copies = [*map(copy.copy, containers), *(CellType(x.cell_contents) for x in cells)]
        self._bindings = {name: self._globals[name] for name in self._names}.items()

    def is_quiet(self) -> bool:
        """True only if all is as it was traced. Assigning an equal value may make it false."""
        try:
            return self._live == self._copies and self._bindings <= self._globals.items()
        except Exception:  # An object that was replaced may refuse to be compared.
            return False

    def is_as_traced(self) -> bool:
        snapshot = self._snapshot()
        if snapshot.description != self._description:
            return False
        self._keep_copies(snapshot)
        return True
