"""Python 2's files, which did not tell text from bytes.

Its `str` becomes Python 3's, read as UTF-8 with any other bytes escaped, so no byte is ever lost.
"""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable
from typing import Any


def as_bytes(data: Any) -> Any:
    return data.encode(errors="surrogateescape") if isinstance(data, str) else data


def as_text(data: Any) -> Any:
    return data.decode(errors="surrogateescape") if isinstance(data, bytes) else data


class OldBytes(bytes):
    """Bytes that also pass for the text that they spell."""

    def __eq__(self, other: object) -> bool:
        return bytes.__eq__(self, as_bytes(other))

    def __ne__(self, other: object) -> bool:
        return bytes.__ne__(self, as_bytes(other))

    def __hash__(self) -> int:
        return hash(as_text(self))

    def __str__(self) -> str:
        return as_text(self)

    def __format__(self, spec: str) -> str:
        return format(as_text(self), spec)

    def __contains__(self, part: Any) -> bool:
        return bytes.__contains__(self, as_bytes(part))

    def __getitem__(self, index: Any) -> Any:
        part = bytes.__getitem__(self, index)
        return OldBytes(part if isinstance(index, slice) else [part])

    def __add__(self, other: Any) -> OldBytes:
        return OldBytes(b"".join([self, as_bytes(other)]))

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


for _name in (
    *("count", "endswith", "find", "lower", "lstrip", "partition", "replace", "rsplit", "rstrip"),
    *("split", "splitlines", "startswith", "strip", "upper"),
):
    setattr(OldBytes, _name, _on_text(_name))


@io.BufferedIOBase.register
class File:
    """A binary stream that takes text too, and whose lines are text.

    Libraries get bytes from `read` and `readline`. Translated code is led to `read_old` instead.
    """

    def __init__(self, stream: Any, mode: str) -> None:
        self._stream, self._binary, self._universal = stream, "b" in mode, "U" in mode

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_stream"), name)

    def __enter__(self) -> File:
        return self

    def __exit__(self, *details: object) -> None:
        self._stream.close()

    def __iter__(self) -> File:
        return self

    def __next__(self) -> str:
        line = self.read_old_line()
        if not line:
            raise StopIteration
        return line

    def _text(self, data: bytes) -> str:
        return as_text(data.replace(b"\r\n", b"\n") if self._universal else data)

    def read_old(self, size: int = -1) -> str | OldBytes:
        data = self._stream.read(size)
        return OldBytes(data) if self._binary else self._text(data)

    def read_old_line(self, size: int = -1) -> str:
        return self._text(self._stream.readline(size))

    def write(self, data: Any) -> int:
        return self._stream.write(as_bytes(data))

    def writelines(self, lines: Iterable[Any]) -> None:
        self._stream.writelines(map(as_bytes, lines))


def _binary(mode: str) -> str:
    return ("".join(letter for letter in mode if letter not in "Ubt") or "r") + "b"


def open_file(name: Any, mode: str = "r", buffering: int = -1, **options: Any) -> Any:
    if options:  # Code for both Pythons that has chosen an encoding.
        return open(name, mode, buffering, **options)
    return File(
        open(name, _binary(mode), 0 if buffering in (0, 1) and "r" not in mode else -1), mode
    )


def old_opener(opener: Callable[..., Any]) -> Callable[..., File]:
    """The same for a compressed file."""

    def open_compressed(filename: Any = None, mode: str = "rb", *args: Any, **options: Any) -> File:
        return File(opener(filename, _binary(mode), *args, **options), "b")

    return open_compressed


def string_file(initial: Any = "") -> File:
    stream = io.BytesIO(as_bytes(initial))
    file = File(stream, "b" if isinstance(initial, bytes) else "")
    vars(file)["getvalue"] = lambda: OldBytes(stream.getvalue())
    return file
