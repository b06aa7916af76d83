"""Gives libraries their old names back, each as it is imported."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from kroton.compat.hook import find_elsewhere
from kroton.compat.launcher.old_names import LIBRARIES

_waiting: dict[str, list[str | Callable[[Any], None]]] = {}


def resolve(source: Any) -> Any:
    """What the text `module:name` or `module:` refers to. Anything else stands for itself."""
    if not isinstance(source, str) or ":" not in source:
        return source
    module, _, name = source.partition(":")
    found = importlib.import_module(module)
    return getattr(found, name) if name else found


class Overlay(ModuleType):
    """A module with some names of its own, and the rest from the modules beneath it."""

    def __init__(self, name: str, beneath: Sequence[str], own: Mapping[str, Any]) -> None:
        super().__init__(name)
        vars(self).update({key: resolve(value) for key, value in own.items()})
        vars(self).update(__beneath__=[*map(importlib.import_module, beneath)], __own__=[*own])

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            public = (getattr(m, "__all__", vars(m)) for m in self.__beneath__)
            return self.__own__ + [n for names in public for n in names if n[0] != "_"]
        for module in self.__beneath__:
            if name != "__path__" and hasattr(module, name):
                return getattr(module, name)
        message = f"kroton does not provide {self.__name__}.{name}"
        raise AttributeError(message, name=name, obj=self)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self) or name.startswith("__") or not self.__beneath__:
            vars(self)[name] = value
        else:
            setattr(self.__beneath__[0], name, value)


class OverlayLoader:
    def __init__(self, name: str, beneath: Sequence[str], own: Mapping[str, Any]) -> None:
        self._parts = name, beneath, own

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return Overlay(*self._parts)

    def exec_module(self, module: ModuleType) -> None:
        pass


class _ThenRepair:
    """Stands in for a module's loader until the module has been run."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        for repair in _waiting.pop(module.__name__, ()):
            resolve(repair)(module)


class _Finder:
    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        beneath = LIBRARIES[name].beneath if name in LIBRARIES else None
        if name not in _waiting and beneath is None:
            return None
        spec: Any = find_elsewhere(cls, name, path)
        if spec is None and beneath is not None:
            loader: Any = OverlayLoader(name, beneath, LIBRARIES[name].names)
            spec = ModuleSpec(name, loader)
        if spec and spec.loader and name in _waiting:
            spec.loader = _ThenRepair(spec.loader)
        return spec


def after_import(name: str, repair: str | Callable[[Any], None]) -> None:
    if name in sys.modules:
        resolve(repair)(sys.modules[name])
    else:
        _waiting.setdefault(name, []).append(repair)


def _add_names(module: Any, names: Mapping[str, Any]) -> None:
    """Serve the old names on demand, so that what lists a module's contents sees no change."""
    before = vars(module).get("__getattr__")

    def lookup(name: str) -> Any:
        if name in names:
            return vars(module).setdefault(name, resolve(names[name]))
        if before:
            return before(name)
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

    module.__getattr__ = lookup


def _with_old_signature(function: Any, keywords: str, positions: str, is_method: bool) -> Any:
    renamed = dict(entry.split("=") for entry in keywords.split())
    parameters = positions.split()

    @functools.wraps(function)
    def call(*args: Any, **given: Any) -> Any:
        kept = 1 + is_method  # The first parameter has had several names.
        if kept < len(args) <= len(parameters) + is_method:
            given = dict(**dict(zip(parameters[1:], args[kept:], strict=False)), **given)
            args = args[:kept]
        current = {renamed.get(name, name): value for name, value in given.items()}
        current.pop("", None)
        return function(*args, **current)

    return call


def _restore(name: str, module: Any) -> None:
    old = LIBRARIES[name]
    if old.names and not isinstance(module, Overlay):
        _add_names(module, old.names)
    for path in {*old.keywords, *old.positions}:
        *classes, last = path.split(".")
        owner = functools.reduce(getattr, classes, module)
        signature = old.keywords.get(path, ""), old.positions.get(path, ""), bool(classes)
        setattr(owner, last, _with_old_signature(getattr(owner, last), *signature))
    if old.repair:
        resolve(old.repair)(module)


def install_shims() -> None:
    if _Finder in sys.meta_path:
        return
    sys.meta_path.insert(0, _Finder)
    for name, old in LIBRARIES.items():
        if old.names or old.keywords or old.positions or old.repair:
            after_import(name, functools.partial(_restore, name))
