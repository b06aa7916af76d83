"""Reads Python 2's pickles, whose strings are text in most places and bytes inside arrays."""

from __future__ import annotations

import contextlib
import io
import pickle
import pickletools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from kroton.compat.launcher.py2.strings import OldBytes, as_bytes, with_text

_STRINGS = {"STRING", "BINSTRING", "SHORT_BINSTRING"}
_PUTS = {"PUT", "BINPUT", "LONG_BINPUT"}
_TAKE_BYTES = {
    *(("datetime", name) for name in ("date", "datetime", "time")),
    ("numpy.core.multiarray", "scalar"),
}


def _with_bytes(function: Any, *args: Any) -> Any:
    return with_text(function(*map(as_bytes, args)))


def array_state(state: Any) -> Any:
    """An object's state, with its data as bytes if it is that of an array or a masked array."""
    match state:
        case (int() as version, tuple() as shape, np.dtype(kind="S") as dtype, fortran, data):
            text = with_text(np.frombuffer(as_bytes(data), dtype))
            return version, shape, text.dtype, fortran, text.tobytes()
        case (int(), tuple(), dtype, bool(), _, *_) if hasattr(type(dtype), "itemsize"):
            return (*state[:4], *map(as_bytes, state[4:6]), *state[6:])
    return state


def _through_array_state(slot: int) -> bytes:
    """Opcodes that pass the top of the stack through `array_state`, using a slot of the memo."""
    index, function = slot.to_bytes(4, "little"), f"{__name__}\narray_state\n".encode()
    store = pickle.LONG_BINPUT + index + pickle.POP
    fetch = pickle.LONG_BINGET + index
    return store + pickle.GLOBAL + function + fetch + pickle.TUPLE1 + pickle.REDUCE


class _Copying:
    """A file for `pickletools.genops`, which copies what is read from it."""

    def __init__(self, file: Any, copy: io.BytesIO) -> None:
        self._file, self._copy = file, copy

    def read(self, size: int) -> bytes:
        self._copy.write(data := self._file.read(size))
        return data

    def readline(self) -> bytes:
        self._copy.write(line := self._file.readline())
        return line.replace(b"\\x", b"xx")  # `genops` refuses a string that is not ASCII.


class Unpickler(pickle.Unpickler):
    """Reads every string as text, from a copy of the pickle in which arrays ask for bytes."""

    def __init__(self, file: Any, find: Callable[[str, str], Any] | None = None) -> None:
        self._source, self._copy, self._free_slot = file, io.BytesIO(), 0
        self._find = find or super().find_class
        super().__init__(self._copy, encoding="ascii", errors="surrogateescape")

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, "array_state"):
            return array_state
        found = self._find(module, name)
        return partial(_with_bytes, found) if (module, name) in _TAKE_BYTES else found

    def load(self) -> Any:
        self._copy.seek(0)
        self._copy.truncate()
        with contextlib.suppress(ValueError):  # The unpickler reports damage in its own way.
            self._copy_one_pickle()
        self._copy.seek(0)
        return super().load()

    def _copy_one_pickle(self) -> None:
        source: Any = _Copying(self._source, self._copy)
        from_python2 = False
        for opcode, argument, _ in pickletools.genops(source):
            from_python2 |= opcode.name in _STRINGS
            if opcode.name in _PUTS:
                self._free_slot = max(self._free_slot, int(argument or 0) + 1)
            elif opcode.name == "BUILD" and from_python2:
                self._copy.seek(-1, io.SEEK_CUR)
                self._copy.write(_through_array_state(self._free_slot) + pickle.BUILD)


class _HoldsBytes(Exception):
    """A pickle has an array of strings."""


def _numeric_dtype(code: Any, *args: Any) -> np.dtype:
    if str(code).startswith("S"):
        raise _HoldsBytes
    return np.dtype(code, *args)


class _QuickUnpickler(pickle.Unpickler):
    """Reads a pickle directly, and gives up at anything that `Unpickler` would read otherwise."""

    def find_class(self, module: str, name: str) -> Any:
        dtype = (module, name) == ("numpy", "dtype")
        return _numeric_dtype if dtype else super().find_class(module, name)


def load(file: Any, **options: Any) -> Any:
    if options:
        return pickle.load(file, **options)
    if hasattr(file, "seekable") and file.seekable():
        start = file.tell()
        try:
            return _QuickUnpickler(file).load()
        except (UnicodeDecodeError, _HoldsBytes):
            file.seek(start)
    return Unpickler(file).load()


def loads(data: Any, **options: Any) -> Any:
    return load(io.BytesIO(as_bytes(data)), **options)


def dumps(obj: Any, protocol: int | None = None) -> OldBytes:
    return OldBytes(pickle.dumps(obj, protocol))
