"""Reads Python 2's pickles, whose strings are text in most places and bytes inside arrays."""

from __future__ import annotations

import io
import pickle
from functools import partial
from typing import Any, ClassVar

from kroton.compat.launcher.py2.files import OldBytes, as_bytes, as_text

_BUILD: Any = pickle._Unpickler.dispatch[pickle.BUILD[0]]
_TAKE_BYTES = {
    *(("datetime", name) for name in ("date", "datetime", "time")),
    ("numpy.core.multiarray", "scalar"),
}


def _with_bytes(function: Any, *args: Any) -> Any:
    return function(*map(as_bytes, args))


class Unpickler(pickle._Unpickler):
    """Only the unpickler that is written in Python lets the two kinds of string be told apart."""

    dispatch: ClassVar[dict[int, Any]] = dict(pickle._Unpickler.dispatch)
    stack: list[Any]

    def _decode_string(self, value: bytes) -> str:
        return as_text(value)

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return partial(_with_bytes, found) if (module, name) in _TAKE_BYTES else found

    def _build(self) -> None:
        target, state = self.stack[-2:]
        if hasattr(type(target), "__array_interface__") and isinstance(state, tuple):
            self.stack[-1] = (*state[:4], *map(as_bytes, state[4:6]), *state[6:])
        _BUILD(self)

    dispatch[pickle.BUILD[0]] = _build


def load(file: Any, **options: Any) -> Any:
    if options:
        return pickle.load(file, **options)
    if hasattr(file, "seekable") and file.seekable():
        start = file.tell()
        try:
            return pickle.load(file)
        except UnicodeDecodeError:
            file.seek(start)
    return Unpickler(file).load()


def loads(data: Any, **options: Any) -> Any:
    return load(io.BytesIO(as_bytes(data)), **options)


def dumps(obj: Any, protocol: int | None = None) -> OldBytes:
    return OldBytes(pickle.dumps(obj, protocol))
