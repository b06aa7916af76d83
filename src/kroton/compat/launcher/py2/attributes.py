"""The methods that Python 2's own types had, or that gave something else."""

from __future__ import annotations

import array
import hashlib
import hmac
import io
import operator
import re
import socket
import struct
import sys
import tarfile
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from types import FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np

from kroton.compat.launcher.eras import may_be_old
from kroton.compat.launcher.py2.files import File
from kroton.compat.launcher.py2.formatting import format_method, write_text
from kroton.compat.launcher.py2.ordering import old_sorted
from kroton.compat.launcher.py2.strings import (
    OldBytes,
    as_bytes,
    as_text,
    decode,
    encode,
    on_bytes,
)

# The name that `encode` is given in a file that cannot be encoding for Python 3's sake.
ENCODE_AS_TEXT = "encode as text"


def _is_users(cls: type) -> bool:
    module = sys.modules.get(cls.__module__)
    if path := getattr(module, "__file__", None):
        return may_be_old(path)
    return cls.__module__.partition(".")[0] not in sys.stdlib_module_names


class _Inherited(NamedTuple):
    """A method as a library defines it, since the program's override may be what is calling."""

    name: str
    convert: Callable[[Any], Any] | None = None
    takes_bytes: bool = False

    def of(self, kind: type) -> Callable[..., Any] | None:
        owners = (c for c in kind.__mro__ if self.name in vars(c) and not _is_users(c))
        if (owner := next(owners, None)) is None:
            return None
        method, convert = getattr(owner, self.name), self.convert
        if convert:
            return lambda *args, **keywords: convert(method(*args, **keywords))
        return on_bytes(method, 1) if self.takes_bytes else method


def _sort(items: list[Any], /, *args: Any, **keywords: Any) -> None:
    list.__setitem__(items, slice(None), old_sorted(list.__iter__(items), *args, **keywords))


def _join(separator: str | bytes, parts: Any) -> Any:
    if type(parts) is not list:
        parts = list(parts)
    if isinstance(separator, bytes):
        return OldBytes(bytes.join(separator, map(as_bytes, parts)))
    try:
        return str.join(separator, parts)
    except TypeError:
        return str.join(separator, map(as_text, parts))


def _translate(text: str | bytes, table: Any, deleted: str = "") -> str:
    kept = str.translate(as_text(text), dict.fromkeys(map(ord, deleted)))
    return kept.translate(table or {})


def _on_text(name: str) -> Callable[..., Any]:
    return lambda pattern, *args, **keywords: getattr(pattern, name)(
        *map(as_text, args), **keywords
    )


def _as_file(stream: Any) -> File | None:
    return stream and File(stream, "b")


def _itself(owner: Any) -> Any:
    return owner


_BINARY_STREAMS = io.BufferedIOBase | io.RawIOBase
_HASHES = tuple({type(hashlib.new(name)) for name in hashlib.algorithms_guaranteed} | {hmac.HMAC})
_TAKE_BYTES: list[tuple[Any, str]] = [
    (_BINARY_STREAMS, "getvalue read write"),
    (_HASHES, "digest update"),
    (socket.socket, "recv send sendall"),
    (struct.Struct, "pack pack_into unpack unpack_from"),
    ((type(zlib.compressobj()), type(zlib.decompressobj())), "compress decompress"),
]

# A name, the types that it has changed on, and what it was for them. The first row that fits holds.
_ROWS: list[tuple[str, Any, Any]] = [
    *(
        (prefix + name, Mapping, _Inherited(name, convert))
        for prefix, convert in (("", list), ("iter", iter), ("view", None))
        for name in ("items", "keys", "values")
    ),
    ("has_key", Mapping, _Inherited("__contains__")),
    ("sort", list, _sort),
    ("next", Iterator, next),
    ("decode", str | bytes, decode),
    ("encode", str | bytes, encode),
    (ENCODE_AS_TEXT, str | bytes, lambda *args, **keywords: as_text(encode(*args, **keywords))),
    ("format", str | bytes, format_method),
    ("join", str | bytes, _join),
    ("translate", str | bytes, _translate),
    *((name, re.Pattern, _on_text(name)) for name in ("findall", "finditer", "match", "search")),
    ("sub", re.Pattern, _on_text("sub")),
    ("read", File, File.read_old),
    ("readline", File, File.read_old_line),
    ("readline", _BINARY_STREAMS, _Inherited("readline", as_text)),
    ("readlines", _BINARY_STREAMS, lambda stream, hint=-1: [*map(as_text, stream)]),
    ("xreadlines", File, _itself),
    ("write", File, File.write),
    ("write", io.TextIOWrapper | io.StringIO, write_text),
    *(
        (name, kinds, _Inherited(name, takes_bytes=True))
        for kinds, names in _TAKE_BYTES
        for name in names.split()
    ),
    ("extractfile", tarfile.TarFile, _Inherited("extractfile", _as_file)),
    ("open", zipfile.ZipFile, _Inherited("open", _as_file)),
    ("read", zipfile.ZipFile, _Inherited("read", OldBytes)),
    ("fromstring", array.array, on_bytes(array.array.frombytes)),
    ("tostring", array.array | np.ndarray, _Inherited("tobytes", OldBytes)),
    ("message", BaseException, property(lambda e: e.args[0] if len(e.args) == 1 else "")),
    *(
        (
            f"func_{name}",
            FunctionType | MethodType,
            property(operator.attrgetter(f"__{name}__")),
        )
        for name in ("closure", "code", "defaults", "dict", "doc", "globals", "name")
    ),
    ("im_class", MethodType, property(lambda method: type(method.__self__))),
    ("im_func", MethodType, property(lambda method: method.__func__)),
    ("im_func", FunctionType, property(_itself)),  # It was an unbound method.
    ("im_self", MethodType, property(lambda method: method.__self__)),
]
ATTRIBUTES = frozenset(name for name, _, _ in _ROWS)


def old_meaning(kind: type, name: str, bases: tuple[type, ...]) -> Any:
    """The row for a type, or None if there is none or one of `bases` has a meaning of its own.

    Only types are inspected, so no `__getattr__` of the program's runs.
    """
    rows = ((kinds, old) for row, kinds, old in _ROWS if row == name and issubclass(kind, kinds))
    kinds, old = next(rows, (None, None))
    definer = next((base for base in bases if name.split()[0] in vars(base)), None)
    if definer and definer not in (File, OldBytes, np.ndarray):
        standard = definer.__module__.partition(".")[0] in sys.stdlib_module_names
        if not (standard or kinds is Mapping) or _is_users(definer):
            return None
    return old.of(kind) if isinstance(old, _Inherited) else old


_meanings: dict[str, dict[type, Any]] = defaultdict(dict)


def attribute(owner: Any, name: str) -> Any:
    """`owner.name`. What the instance holds, or a class of the program defines, comes first."""
    kind, target = type(owner), owner
    try:
        old = _meanings[name][kind]
    except KeyError:
        if kind is super:
            target, bases = owner.__self__, owner.__self_class__.__mro__
            old = old_meaning(type(target), name, bases[bases.index(owner.__thisclass__) + 1 :])
        else:
            old = _meanings[name][kind] = old_meaning(kind, name, kind.__mro__)
    if old is None or (kind.__dictoffset__ and name in object.__getattribute__(owner, "__dict__")):
        return getattr(owner, "encode" if name == ENCODE_AS_TEXT else name)
    return old.__get__(target) if type(old) is property else MethodType(old, target)
