"""Python 2's built-in names. Translated modules import those that Python 3 lacks."""

from __future__ import annotations

import builtins
import functools
import importlib
import itertools
import sys
from collections.abc import Callable
from types import MethodType, SimpleNamespace
from typing import Any

import numpy as np

from kroton.compat.launcher.py2.arithmetic import old_hash, old_round, old_sum
from kroton.compat.launcher.py2.attributes import ATTRIBUTES, attribute
from kroton.compat.launcher.py2.files import File, open_file
from kroton.compat.launcher.py2.formatting import old_format, old_repr, old_str
from kroton.compat.launcher.py2.ordering import cmp, old_max, old_min, old_sorted
from kroton.compat.launcher.py2.strings import as_unicode, decode, is_unicode, old_chr, old_ord
from kroton.compat.launcher.shims import Overlay

# `install_python2` gives it the functions that translate, which are built on this module.
compiler = SimpleNamespace()


def _execfile(path: str, names: Any = None, local_names: Any = None) -> None:
    if names is None:
        names, local_names = sys._getframe(1).f_globals, sys._getframe(1).f_locals
    exec(compiler.compile_file(str(path)), names, local_names)


def _hasattr(owner: Any, name: str) -> bool:
    """Any error meant no, and a string had no `__iter__`."""
    if name == "__iter__" and isinstance(owner, str | bytes):
        return False
    try:
        (attribute if name in ATTRIBUTES else getattr)(owner, name)
    except Exception:
        return False
    return True


def _filter(function: Any, items: Any) -> Any:
    kept = list(builtins.filter(function, items))
    return (
        "".join(kept) if isinstance(items, str) else tuple(kept) if type(items) is tuple else kept
    )


def _input(prompt: Any = "") -> Any:
    frame = sys._getframe(1)
    return compiler.run(eval, (), builtins.input(prompt), frame.f_globals, frame.f_locals)


def _map(function: Any, *sequences: Any) -> list[Any]:
    if function is not None and len(sequences) == 1:
        return [*builtins.map(old_str if function is str else function, *sequences)]
    rows = itertools.zip_longest(*sequences)
    if function is None:
        return list(rows if len(sequences) > 1 else sequences[0])
    return list(itertools.starmap(function, rows))


def _xrange(*bounds: Any) -> range:
    try:
        return builtins.range(*bounds)
    except TypeError:
        whole = (int(np.ravel(n)[0]) if np.size(n) == 1 and _is_number(n) else n for n in bounds)
        return builtins.range(*whole)


def _is_number(value: Any) -> bool:
    return isinstance(value, float | np.floating | np.ndarray)


class _Alias(type):
    """The metaclass of a type that has another's instances, and its own way to make them."""

    kinds: Any
    make: Callable[..., Any]
    test: Callable[[Any], bool] | None

    def __instancecheck__(cls, instance: Any) -> bool:
        return cls.test(instance) if cls.test else isinstance(instance, cls.kinds)

    def __call__(cls, *args: Any, **keywords: Any) -> Any:
        return cls.make(*args, **keywords)

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.kinds

    def __hash__(cls) -> int:
        return hash(cls.kinds)

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls.kinds, name)


def alias(name: str, kinds: Any, make: Callable[..., Any], test: Any = None) -> type:
    return _Alias(name, (), {"kinds": kinds, "make": staticmethod(make), "test": test})


def _method(function: Any, instance: Any, cls: Any = None) -> Any:
    """With no instance it was unbound, as a plain function now is."""
    return function if instance is None else MethodType(function, instance)


def _unicode(value: Any = "", encoding: str | None = None, errors: str = "strict") -> str:
    if encoding or errors != "strict":
        return decode(value, encoding or "ascii", errors)
    own = hasattr(type(value), "__unicode__")
    return as_unicode(value.__unicode__() if own else old_str(value))


BUILTINS = {
    "StandardError": Exception,
    "apply": lambda function, args=(), keywords=None: function(*args, **keywords or {}),
    "basestring": alias("basestring", (str, bytes), str),
    "buffer": memoryview,
    "chr": old_chr,
    "cmp": cmp,
    "execfile": _execfile,
    "file": alias("file", File, open_file),
    "filter": _filter,
    "format": old_format,
    "hasattr": _hasattr,
    "hash": old_hash,
    "input": _input,
    "intern": sys.intern,
    "long": int,
    "map": _map,
    "max": old_max,
    "min": old_min,
    "open": open_file,
    "ord": old_ord,
    "range": lambda *bounds: list(_xrange(*bounds)),
    "raw_input": lambda prompt="": builtins.input(prompt),
    "reduce": functools.reduce,
    "reload": lambda module: module if isinstance(module, Overlay) else importlib.reload(module),
    "repr": old_repr,
    "round": old_round,
    "sorted": old_sorted,
    "sum": old_sum,
    "unichr": chr,
    "unicode": alias("unicode", str, _unicode, is_unicode),
    "xrange": alias("xrange", range, _xrange),
    "zip": lambda *sequences: list(builtins.zip(*sequences, strict=False)),
}

# Those of the module `types` that have more than a new name.
TYPES = {
    **{"FileType": BUILTINS["file"], "StringTypes": (str, bytes), "XRangeType": BUILTINS["xrange"]},
    **dict.fromkeys(("MethodType", "UnboundMethodType"), alias("MethodType", MethodType, _method)),
}


def __getattr__(name: str) -> Any:
    if name not in BUILTINS:
        raise AttributeError(name)
    return BUILTINS[name]
