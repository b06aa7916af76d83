"""The names under which objects are stored, which stay the same when modules move.

A pickle calls one function, `kroton._unpickle(format, name, *arguments)`, and `name` chooses what
rebuilds the object. Beside that, it refers only to what the manual shows, by the manual's path:

    Sum(axes=(1,))    ->    kroton._unpickle(2, "Sum"), and then the state {"axes": (1,)}
    nn.Linear         ->    kroton.nn.Linear

A name of the form "package:Name" is registered when that package is imported.
"""

from __future__ import annotations

import copyreg
import functools
import importlib
import inspect
import itertools
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from kroton.errors import DataError

FORMAT = 2

Reduction = tuple[Any, ...]
_C = TypeVar("_C", bound=type)
_F = TypeVar("_F", bound=Callable[..., Any])

CLASSES: dict[str, type] = {}
LOADERS: dict[str, Callable[..., Any]] = {}
_names: dict[type, str] = {}
_published: set[Any] = set()


def unknown_format(version: Any) -> DataError:
    return DataError(
        f"this was pickled in format {version}, and this kroton reads the formats 1 to {FORMAT}; "
        "load it with the version that saved it"
    )


def _unpickle(version: int, name: str, *arguments: Any) -> Any:
    if version != FORMAT:
        raise unknown_format(version)
    if name not in LOADERS and ":" in name:
        importlib.import_module(name.partition(":")[0])
    if name not in LOADERS:
        raise DataError(
            f"this pickle holds a {name}, which this kroton does not have; "
            "load it with the version that saved it"
        )
    return LOADERS[name](*arguments)


_unpickle.__module__ = "kroton"


def reduction(name: str, *arguments: Any) -> Reduction:
    """What a `__reduce__` returns to have the loader `name` called with `arguments`."""
    return _unpickle, (FORMAT, name, *arguments)


def loader(name: str) -> Callable[[_F], _F]:
    """A decorator for the function that `reduction(name, ...)` stands for.

    Such names are in lower case, apart from those of classes.
    """

    def register(function: _F) -> _F:
        LOADERS[name] = function
        return function

    return register


def loader_call(item: Any) -> tuple[Any, ...] | None:
    """The name and arguments, if a class of kroton's stores `item` by a `reduction` of its own."""
    if not type(item).__module__.startswith("kroton.") or "__reduce__" not in vars(type(item)):
        return None
    function, arguments = item.__reduce__()[:2]
    return arguments[1:] if function is _unpickle else None


def name_of(kind: type) -> str | None:
    """The registered name of this very class. A user's subclass has none."""
    return _names.get(kind)


@functools.cache
def _cached_properties(kind: type) -> frozenset[str]:
    members = (item for base in kind.__mro__ for item in vars(base).items())
    return frozenset(name for name, x in members if isinstance(x, functools.cached_property))


def fields_of(item: Any) -> Any:
    """What is stored of an instance of a registered class, by name. Caches are left out."""
    if isinstance(item, tuple):
        return item._asdict()  # type: ignore[attr-defined]
    state = item.__getstate__() or {}
    kind: type = type(item)
    if cached := _cached_properties(kind):
        return {name: value for name, value in state.items() if name not in cached}
    return state


def _reduce(item: Any) -> Reduction:
    """The fields come after the empty instance, so that they may refer back to it."""
    return _unpickle, (FORMAT, _names[type(item)]), fields_of(item)


def _reduce_named_tuple(item: Any) -> Reduction:
    return reduction(_names[type(item)], fields_of(item))


def _register(kind: type, name: str) -> None:
    other = CLASSES.get(name, kind)  # A module that is reloaded defines its classes again.
    if (other.__module__, other.__qualname__) != (kind.__module__, kind.__qualname__):
        raise TypeError(
            f"{other} and {kind} would both be stored as {name!r}; "
            f"name the new one otherwise, as in `class {kind.__name__}(Op, serial_name=...)`"
        )
    if issubclass(kind, tuple):
        LOADERS[name] = lambda fields: kind(**fields)
    else:
        LOADERS[name] = functools.partial(object.__new__, kind)
    CLASSES[name], _names[kind] = kind, name


def registered(name: str) -> Callable[[_C], _C]:
    """A decorator for a private class whose instances pickles reach."""

    def register(kind: _C) -> _C:
        _register(kind, name)
        copyreg.pickle(kind, _reduce_named_tuple if issubclass(kind, tuple) else _reduce)
        return kind

    return register


class _ClassReference:
    def __init__(self, name: str) -> None:
        self.name = name

    def __reduce__(self) -> Reduction:
        return reduction("class", self.name)


loader("class")(CLASSES.__getitem__)


def class_reference(kind: Any) -> Any:
    """What to store for a field that holds a class, which Python would store by its module."""
    return _ClassReference(_names[kind]) if kind in _names else kind


def default_name(module: str, name: str) -> str | None:
    """None for a user's class, and for one that has the path which Theano gave it."""
    path = module.split(".")
    if path[0] == "kroton":
        return name
    if path[0] == "theano" and any(part.startswith("_") for part in [*path, name]):
        public = itertools.takewhile(lambda part: not part.startswith("_"), path)
        return f"{'.'.join(public)}:{name}"
    return None


class Registered:
    """A base whose subclasses in kroton are stored under their class names, or a `serial_name`."""

    def __init_subclass__(cls, serial_name: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if name := serial_name or default_name(cls.__module__, cls.__name__):
            _register(cls, name)

    def __reduce_ex__(self, protocol: Any) -> str | Reduction:
        return _reduce(self) if type(self) in _names else super().__reduce_ex__(protocol)


def _publish_members(kind: type, package: str) -> None:
    """Annotations are looked up in the class's module, so they are resolved before it changes."""
    if annotations := inspect.get_annotations(kind, eval_str=True):
        kind.__annotations__ = annotations
    for method in (getattr(member, "__func__", member) for member in vars(kind).values()):
        if inspect.isfunction(method) and method.__qualname__.startswith(f"{kind.__name__}."):
            method.__module__ = package


def publish(*packages: str) -> None:
    """Let the functions and classes in each `__all__` go by that path, which pickles then hold.

    Python stores them by their `__module__`, and has no hook for it. The first path is kept.
    """
    for package in packages:
        module = sys.modules[package]
        for name in module.__all__:
            item = getattr(module, name)
            if not (inspect.isfunction(item) or inspect.isclass(item)) or item.__name__ != name:
                continue
            if not item.__module__.startswith("kroton.") or item in _published:
                continue
            if inspect.isclass(item):
                _publish_members(item, package)
            item.__module__, item.__qualname__ = package, name
            _published.add(item)
