"""Python 2's files, which did not tell text from bytes."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable
from typing import Any

from kroton.compat.launcher.py2.strings import OldBytes, as_bytes, as_text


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

    def __repr__(self) -> str:
        return repr(self._stream)

    def write(self, data: Any) -> int:
        return self._stream.write(as_bytes(data))

    def writelines(self, lines: Iterable[Any]) -> None:
        self._stream.writelines(map(as_bytes, lines))


def binary_mode(mode: str) -> str:
    return ("".join(letter for letter in mode if letter not in "Ubt") or "r") + "b"


def open_file(name: Any, mode: str = "r", buffering: int = -1, **options: Any) -> Any:
    if options:  # Code for both Pythons that has chosen an encoding.
        return open(name, mode, buffering, **options)
    size = 0 if buffering in (0, 1) and "r" not in mode else -1
    return File(open(as_text(name), binary_mode(mode), size), mode)


def old_opener(opener: Callable[..., Any]) -> Callable[..., File]:
    """The same for a compressed file."""

    def open_compressed(filename: Any = None, mode: str = "rb", *args: Any, **options: Any) -> File:
        return File(opener(filename, binary_mode(mode), *args, **options), "b")

    return open_compressed


def string_file(initial: Any = "") -> File:
    stream = io.BytesIO(as_bytes(initial))
    file = File(stream, "b" if isinstance(initial, bytes) else "")
    vars(file)["getvalue"] = lambda: OldBytes(stream.getvalue())
    return file
