"""The standard library's interfaces that now insist on either text or bytes."""

from __future__ import annotations

import codecs
import functools
import io
import json
import re
import struct
import subprocess
import tempfile
from collections.abc import Callable
from typing import Any

from kroton.compat.launcher.py2.files import File, binary_mode
from kroton.compat.launcher.py2.strings import OldBytes, as_bytes, as_text, as_unicode


class BytesIO(io.BytesIO):
    def __init__(self, initial_bytes: Any = b"") -> None:
        super().__init__(as_bytes(initial_bytes))

    def __next__(self) -> Any:
        return as_text(super().__next__())


def _pack(layout: Any, *values: Any) -> OldBytes:
    """A float could stand for an integer."""
    try:
        return OldBytes(struct.pack(layout, *map(as_bytes, values)))
    except struct.error:
        whole = (int(v) if isinstance(v, float) and v.is_integer() else v for v in values)
        return OldBytes(struct.pack(layout, *map(as_bytes, whole)))


STRUCT = {"pack": _pack}


class Popen(subprocess.Popen):
    def __init__(self, args: Any, bufsize: int = 0, *more: Any, **options: Any) -> None:
        super().__init__(args, bufsize or -1, *more, **options)
        for name in ("stdin", "stdout", "stderr"):
            if isinstance(stream := getattr(self, name), io.BufferedIOBase):
                setattr(self, name, (_Pipe if bufsize in (0, 1) else File)(stream, ""))

    def communicate(self, input: Any = None, timeout: float | None = None) -> Any:
        data = as_bytes(input) if isinstance(self.stdin, File) else input
        return tuple(map(as_text, super().communicate(data, timeout)))


class _Pipe(File):
    """What is written reaches the other process at once."""

    def write(self, data: Any) -> int:
        count = super().write(data)
        self.flush()
        return count


def check_output(*args: Any, **options: Any) -> str:
    return as_text(subprocess.check_output(*args, **options))


def _temporary(make: Callable[..., Any]) -> Callable[..., File]:
    def open_temporary(mode: str = "w+b", bufsize: int = -1, *names: Any, **options: Any) -> Any:
        if "encoding" in options:
            return make(mode, bufsize, *names, **options)
        options.update(zip(("suffix", "prefix", "dir", "delete"), names, strict=False))
        options.setdefault("buffering", 0 if bufsize == 0 else -1)
        return File(make(mode=binary_mode(mode), **options), mode)

    return open_temporary


TEMPFILE = {
    name: _temporary(getattr(tempfile, name)) for name in ("NamedTemporaryFile", "TemporaryFile")
}


def _on_buffer(find: Callable[[str], Any]) -> Callable[[str], Any]:
    """For `codecs.getwriter("utf8")(sys.stdout)`."""
    return lambda encoding: (
        lambda stream, errors="strict": find(encoding)(getattr(stream, "buffer", stream), errors)
    )


CODECS = {name: _on_buffer(getattr(codecs, name)) for name in ("getreader", "getwriter")}


def _with_unicode(value: Any) -> Any:
    if isinstance(value, str | bytes):
        return as_unicode(value)
    if isinstance(value, dict):
        return {_with_unicode(key): _with_unicode(item) for key, item in value.items()}
    return [*map(_with_unicode, value)] if isinstance(value, list | tuple) else value


def _dumps(obj: Any, *, encoding: str = "utf-8", **options: Any) -> str:
    return json.dumps(_with_unicode(obj), **options)


def _loads(s: Any, encoding: str | None = None, **options: Any) -> Any:
    return json.loads(as_bytes(s).decode(encoding) if encoding else as_unicode(s), **options)


JSON = {
    "dump": lambda obj, fp, **options: fp.write(_dumps(obj, **options)) and None,
    "dumps": _dumps,
    "load": lambda fp, *args, **options: _loads(fp.read(), *args, **options),
    "loads": _loads,
}


@functools.lru_cache(512)
def _compile(pattern: Any, flags: int = 0) -> re.Pattern[str]:
    """Classes of characters were ASCII unless asked, and flags could stand anywhere."""
    if isinstance(pattern, re.Pattern):
        return pattern
    text, inline = as_text(pattern), r"(?<!\\)\(\?([imsux]+)\)"
    if letters := "".join(re.findall(inline, text)):
        text = f"(?{letters})" + re.sub(inline, "", text)
    unicode = flags & re.UNICODE or "u" in letters
    return re.compile(text, flags & ~re.LOCALE | (0 if unicode else re.ASCII))


def _searching(name: str) -> Callable[..., Any]:
    return lambda pattern, string, flags=0: getattr(_compile(pattern, flags), name)(as_text(string))


def _replacing(name: str) -> Callable[..., Any]:
    return lambda pattern, repl, string, count=0, flags=0: getattr(_compile(pattern, flags), name)(
        as_text(repl), as_text(string), count
    )


def _split(pattern: Any, string: Any, maxsplit: int = 0, flags: int = 0) -> list[Any]:
    """An empty match split nothing, so `(\\W+)?` gave words and not letters."""
    text, start = as_text(string), 0
    parts: list[Any] = []
    matches = [found for found in _compile(pattern, flags).finditer(text) if found[0]]
    for found in matches[: maxsplit or None]:
        parts += [text[start : found.start()], *found.groups()]
        start = found.end()
    return [*parts, text[start:]]


RE = {
    **{name: _searching(name) for name in ("findall", "finditer", "match", "search")},
    **{name: _replacing(name) for name in ("sub", "subn")},
    "compile": _compile,
    "split": _split,
}
