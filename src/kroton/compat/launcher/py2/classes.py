"""What Python 2's classes did differently."""

from __future__ import annotations

import contextlib
import operator
import sys
import weakref
from collections.abc import Callable
from typing import Any

_BINARY = ("add", "sub", "mul", "truediv", "pow", "radd", "rsub", "rmul", "rtruediv")
_OTHERS = ("bool", "call", "delitem", "float", "getitem", "iter", "len", "neg", "next", "setitem")
_DELEGATED = {f"__{name}__" for name in (*_BINARY, *_OTHERS)}
SPECIAL_METHODS = _DELEGATED | {"__contains__", "__enter__", "__exit__", "__repr__", "__str__"}
RENAMED_METHODS = {
    "__div__": "__truediv__",
    "__idiv__": "__itruediv__",
    "__nonzero__": "__bool__",
    "__rdiv__": "__rtruediv__",
    "next": "__next__",
}
_OLD_NAMES = {new: old for old, new in RENAMED_METHODS.items()}

_old_style: weakref.WeakSet[type] = weakref.WeakSet()
_set_on_instances: set[str] = set()


class _Forwarded:
    """A special method of an old-style class, which was looked up as any attribute is."""

    def __init__(self, cls: type, name: str) -> None:
        self._class, self._name, self._own = cls, name, vars(cls).get(name)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is not None and self._name in vars(instance):
            return vars(instance)[self._name]
        if self._own is not None:
            return self._own.__get__(instance, owner)
        try:
            return getattr(super(self._class, owner if instance is None else instance), self._name)
        except AttributeError:
            if instance is None:
                raise
        for name in filter(None, [_OLD_NAMES.get(self._name), self._name]):
            with contextlib.suppress(AttributeError):
                return owner.__getattr__(instance, name)
        if self._name == "__bool__":
            return lambda: not hasattr(instance, "__len__") or len(instance) > 0
        if self._name.strip("_") in _BINARY:
            return lambda other: NotImplemented
        raise AttributeError(f"{owner.__name__} instance has no attribute {self._name!r}")


def _forward(cls: type, names: set[str]) -> None:
    for name in names | {"__bool__"} if "__len__" in names else names:
        if not isinstance(vars(cls).get(name), _Forwarded):
            setattr(cls, name, _Forwarded(cls, name))


def expect_on_instances(*names: str) -> None:
    """Told by each module that sets special methods on objects.

    Forwarding them all, always, would make every instance look callable and iterable to libraries.
    """
    _set_on_instances.update(names)
    for cls in _old_style:
        _forward(cls, set(names))


def old_style_class(cls: type) -> type:
    """The decorator of a class that names no base."""
    _old_style.add(cls)
    return old_class(cls)


def old_class(cls: Any) -> Any:
    """The decorator of every class."""
    own = vars(cls)
    if all(base in _old_style for base in cls.__bases__):
        _old_style.add(cls)
    if cls in _old_style:
        _forward(cls, _set_on_instances | (_DELEGATED if "__getattr__" in own else set()))
    for name in ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"):
        if "__cmp__" in own and name not in own:
            setattr(cls, name, _from_cmp(getattr(operator, name)))
    if "__eq__" in own and cls.__hash__ is None:  # `__eq__` left a class hashable.
        cls.__hash__ = super(cls, cls).__hash__
    for verb in ("get", "set", "del"):
        if f"__{verb}slice__" in own:
            setattr(cls, f"__{verb}item__", _with_slices(cls, verb))
    return cls


def _from_cmp(test: Callable[[int, int], bool]) -> Callable[[Any, Any], Any]:
    def compare(self: Any, other: Any) -> Any:
        sign = self.__cmp__(other)
        return sign if sign is NotImplemented else test(sign, 0)

    return compare


def _with_slices(cls: type, verb: str) -> Callable[..., Any]:
    """`__getitem__` or its kin, passing simple slices to `__getslice__` or its kin."""
    for_items, for_slices = getattr(cls, f"__{verb}item__", None), vars(cls)[f"__{verb}slice__"]
    active: set[int] = set()  # The method for slices often goes on to call the one for items.

    def method(self: Any, index: Any, *value: Any) -> Any:
        if type(index) is not slice or index.step is not None or id(self) in active:
            if for_items is None:
                raise TypeError(f"{cls.__name__!r} object supports only slices")
            return for_items(self, index, *value)
        bounds = index.start or 0, sys.maxsize if index.stop is None else index.stop
        active.add(id(self))
        try:
            return for_slices(self, *(n + len(self) if n < 0 else n for n in bounds), *value)
        finally:
            active.discard(id(self))

    return method
