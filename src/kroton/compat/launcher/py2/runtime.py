"""What translated modules import: Python 2's built-in names, and its operators."""

from __future__ import annotations

import builtins
import functools
import importlib
import itertools
import math
import numbers
import operator
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from kroton.compat.launcher.py2.attributes import attribute, sort_key
from kroton.compat.launcher.py2.files import File, OldBytes, open_file
from kroton.compat.launcher.shims import Overlay

__all__ = ["attribute", "divide", "divide_in_place", "old_comparisons", "order", "subscripts"]


def _is_whole(x: Any) -> bool:
    """Arrays of integers count, and so do symbolic ones, which Theano also divided that way."""
    if type(x) in (list, tuple):
        return all(builtins.map(_is_whole, x))
    dtype = getattr(x, "dtype", None)
    if isinstance(dtype, str):
        return dtype.startswith(("int", "uint", "bool"))
    return isinstance(x, int) or getattr(dtype, "kind", "f") in "biu"


def _floors(a: Any, b: Any) -> bool:
    return _is_whole(a) and _is_whole(b) and not type(a).__module__.startswith("pandas")


def divide(a: Any, b: Any) -> Any:
    return a // b if _floors(a, b) else a / b


def divide_in_place(a: Any, b: Any) -> Any:
    return (operator.ifloordiv if _floors(a, b) else operator.itruediv)(a, b)


class _Subscripts:
    def __getitem__(self, index: Any) -> Any:
        return index


subscripts = _Subscripts()


def order(comparison: str, a: Any, b: Any) -> Any:
    if a is None or b is None:
        a, b = a is not None, b is not None
    return getattr(operator, comparison)(a, b)


def old_comparisons(cls: Any) -> Any:
    """`__cmp__` gave all six comparisons, and `__eq__` left a class hashable."""

    def from_cmp(test: Callable[[int, int], bool]) -> Callable[[Any, Any], Any]:
        def compare(self: Any, other: Any) -> Any:
            sign = self.__cmp__(other)
            return sign if sign is NotImplemented else test(sign, 0)

        return compare

    for name in ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"):
        if "__cmp__" in vars(cls) and name not in vars(cls):
            setattr(cls, name, from_cmp(getattr(operator, name)))
    if cls.__hash__ is None:
        cls.__hash__ = cls.__mro__[1].__hash__
    return cls


def _cmp(a: Any, b: Any) -> int:
    return 0 if a == b else -1 if order("lt", a, b) else 1


# `install_modules` gives it the `compile_file` that translates, which is built on this module.
compiler = SimpleNamespace()


def _execfile(path: str, names: Any = None, local_names: Any = None) -> None:
    if names is None:
        names, local_names = sys._getframe(1).f_globals, sys._getframe(1).f_locals
    exec(compiler.compile_file(str(path)), names, local_names)


def _filter(function: Any, items: Any) -> Any:
    kept = list(builtins.filter(function, items))
    return (
        "".join(kept) if isinstance(items, str) else tuple(kept) if type(items) is tuple else kept
    )


def _input(prompt: Any = "") -> Any:
    return eval(builtins.input(prompt), sys._getframe(1).f_globals, sys._getframe(1).f_locals)


def _map(function: Any, *sequences: Any) -> list[Any]:
    rows = itertools.zip_longest(*sequences)
    if function is None:
        return list(rows if len(sequences) > 1 else sequences[0])
    return list(itertools.starmap(function, rows))


def _round(number: Any, ndigits: int = 0) -> Any:
    """Gives a float, and takes halves away from zero."""
    if not isinstance(number, numbers.Real) and not hasattr(number, "__float__"):
        return builtins.round(number, ndigits)
    value = float(number)
    if math.isfinite(value):
        top, bottom = value.as_integer_ratio()
        if (
            2 * top * 10 ** max(ndigits, 0) % (2 * (unit := bottom * 10 ** max(-ndigits, 0)))
            == unit
        ):
            value = math.nextafter(value, math.copysign(math.inf, value))
    return builtins.round(value, ndigits)


def _sorted(items: Any, cmp: Any = None, key: Any = None, reverse: bool = False) -> list[Any]:
    return builtins.sorted(items, key=sort_key(cmp, key), reverse=bool(reverse))


def _whole_bounds(bounds: Any) -> list[int]:
    return [int(bound) if isinstance(bound, float) else bound for bound in bounds]


class _Alias(type):
    """The metaclass of a type that has another's instances, and its own way to make them."""

    kinds: Any
    make: Callable[..., Any]

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, cls.kinds)

    def __call__(cls, *args: Any, **keywords: Any) -> Any:
        return cls.make(*args, **keywords)

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.kinds

    def __hash__(cls) -> int:
        return hash(cls.kinds)

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls.kinds, name)


def _alias(name: str, kinds: Any, make: Callable[..., Any]) -> type:
    return _Alias(name, (), {"kinds": kinds, "make": staticmethod(make)})


def _unicode(value: Any = "", encoding: str | None = None, errors: str = "strict") -> str:
    if encoding or isinstance(value, bytes):
        return attribute(value, "decode")(encoding or "utf-8", errors)
    return value.__unicode__() if hasattr(value, "__unicode__") else str(value)


BUILTINS = {
    "StandardError": Exception,
    "apply": lambda function, args=(), keywords=None: function(*args, **keywords or {}),
    "basestring": _alias("basestring", (str, OldBytes), str),
    "buffer": memoryview,
    "cmp": _cmp,
    "execfile": _execfile,
    "file": _alias("file", File, open_file),
    "filter": _filter,
    "input": _input,
    "intern": sys.intern,
    "long": int,
    "map": _map,
    "open": open_file,
    "range": lambda *bounds: list(builtins.range(*bounds)),
    "raw_input": lambda prompt="": builtins.input(prompt),
    "reduce": functools.reduce,
    "reload": lambda module: module if isinstance(module, Overlay) else importlib.reload(module),
    "round": _round,
    "sorted": _sorted,
    "unichr": chr,
    "unicode": _alias("unicode", str, _unicode),
    "xrange": _alias("xrange", range, lambda *bounds: builtins.range(*_whole_bounds(bounds))),
    "zip": lambda *sequences: list(builtins.zip(*sequences, strict=False)),
}


def __getattr__(name: str) -> Any:
    if name not in BUILTINS:
        raise AttributeError(name)
    return BUILTINS[name]
