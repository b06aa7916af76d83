"""Python 2's `str`, which held bytes.

It becomes Python 3's `str` with one character for each byte: ASCII as itself, and the rest as the
surrogates that "surrogateescape" uses. So lengths, slices, case and white space are those of the
bytes, and no byte is ever lost. Python 2's `unicode` is a `str` of real characters.
"""

from __future__ import annotations

import codecs
import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

_FIRST_ESCAPE = 0xDC00
_ESCAPED = re.compile("[\udc80-\udcff]")


def as_bytes(data: Any) -> Any:
    return data.encode(errors="surrogateescape") if isinstance(data, str) else data


def as_text(data: Any) -> Any:
    return data.decode("ascii", "surrogateescape") if isinstance(data, bytes) else data


def as_old_bytes(data: Any) -> Any:
    return OldBytes(data) if type(data) is bytes else data


def as_unicode(data: str | bytes) -> str:
    return as_bytes(data).decode(errors="surrogateescape")


def is_unicode(value: Any) -> bool:
    """ASCII counts, since it reads the same either way."""
    return isinstance(value, str) and not _ESCAPED.search(value)


def old_chr(byte: int) -> str:
    return as_text(bytes([byte]))


def old_ord(character: Any) -> int:
    code = ord(character)
    return code - _FIRST_ESCAPE if 0xDC80 <= code <= 0xDCFF else code


def with_text(value: Any) -> Any:
    """What a library has read from a file, with text for its bytes, also inside an array."""
    if type(value) is not np.ndarray:
        return as_text(value)
    if value.dtype.names:
        fields = {name: with_text(value[name]) for name in value.dtype.names}
        if all(field.dtype.kind != "U" for field in fields.values()):
            return value
        layout = [(name, x.dtype, x.shape[value.ndim :]) for name, x in fields.items()]
        records = np.empty(value.shape, layout)
        for name, field in fields.items():
            records[name] = field
        return records
    if value.dtype.kind == "O" and value.size and isinstance(value.flat[0], bytes):
        return np.vectorize(as_text, "O")(value)
    if value.dtype.kind != "S":
        return value
    codes = np.frombuffer(value.tobytes(), np.uint8).astype(np.uint32)
    codes[codes > 127] += _FIRST_ESCAPE
    return codes.view(f"U{value.itemsize}").reshape(value.shape)


def on_bytes(function: Callable[..., Any], skipped: int = 0) -> Callable[..., Any]:
    """`function`, taking text for bytes in all but its first `skipped` arguments."""

    @functools.wraps(function, updated=())
    def converting(*args: Any, **keywords: Any) -> Any:
        result = function(*args[:skipped], *map(as_bytes, args[skipped:]), **keywords)
        return tuple(map(as_old_bytes, result)) if type(result) is tuple else as_old_bytes(result)

    return converting


def _codec(encoding: str) -> tuple[str, bool]:
    """Its name today, and whether it turns bytes into bytes."""
    name = codecs.lookup(re.sub("string.escape", "unicode_escape", encoding)).name
    return name, name in ("base64", "bz2", "hex", "quopri", "uu", "zlib")


def decode(text: str | bytes, encoding: str = "utf-8", errors: str = "strict") -> Any:
    decoded = codecs.decode(as_bytes(text), _codec(encoding)[0], errors)
    return as_text(decoded.encode("latin1") if encoding.startswith("string") else decoded)


def encode(text: str | bytes, encoding: str = "utf-8", errors: str = "strict") -> OldBytes:
    name, binary = _codec(encoding)
    if binary:
        return OldBytes(codecs.encode(as_bytes(text), name))
    if encoding.startswith("string"):
        return OldBytes(as_bytes(text).decode("latin1").encode(name).replace(b"'", b"\\'"))
    return OldBytes(as_unicode(text).encode(name, errors))


class OldBytes(bytes):
    """Binary data, which libraries take for bytes and the program can take for text."""

    def __hash__(self) -> int:
        return hash(as_text(self))

    def __str__(self) -> str:
        return as_text(self)

    def __repr__(self) -> str:
        return bytes.__repr__(self)[1:]

    def __format__(self, spec: str) -> str:
        return format(as_text(self), spec)

    def __iter__(self) -> Iterator[Any]:
        return iter(as_text(self))

    def __getitem__(self, index: Any) -> Any:
        part = bytes.__getitem__(self, index)
        return OldBytes(part) if isinstance(index, slice) else old_chr(part)

    def __radd__(self, other: Any) -> OldBytes:
        return OldBytes(b"".join([as_bytes(other), self]))

    def __reduce__(self) -> tuple[Any, ...]:
        return bytes, (b"".join([self, b""]),)


def _on_text(name: str) -> Callable[..., Any]:
    def method(self: OldBytes, *args: Any) -> Any:
        if any(type(argument) is bytes for argument in args):
            return getattr(bytes, name)(self, *args)
        return getattr(as_text(self), name)(*map(as_text, args))

    return method


for _name in ("add", "contains", "eq", "ge", "gt", "le", "lt", "mul", "ne", "rmul"):
    setattr(OldBytes, f"__{_name}__", on_bytes(getattr(bytes, f"__{_name}__")))
for _name in (
    *("count", "endswith", "find", "index", "ljust", "lower", "lstrip", "partition", "replace"),
    *("rfind", "rindex", "rjust", "rpartition", "rsplit", "rstrip", "split", "splitlines"),
    *("startswith", "strip", "upper"),
):
    setattr(OldBytes, _name, _on_text(_name))
