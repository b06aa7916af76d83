"""Bind NVIDIA's libraries directly, since CuPy offers neither of them inside a captured graph."""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from kroton.errors import DeviceError
from kroton.targets.cuda.device import INSTALL

TYPES: dict[str, Any] = {"i": ctypes.c_int, "l": ctypes.c_int64, "z": ctypes.c_size_t}
TYPES["p"] = ctypes.c_void_p
_MOST_REMEMBERED = 1024  # Shapes, for each handle.

K = TypeVar("K")
V = TypeVar("V")


@functools.cache
def open_library(folder: str, file: str) -> Any:
    """From NVIDIA's wheel, or else from the system."""
    wheels = (Path(entry, "nvidia", folder, "lib", file) for entry in sys.path)
    try:
        return ctypes.CDLL(str(next(filter(Path.is_file, wheels), file)))
    except OSError as error:
        raise DeviceError(f"this function needs {file}: {INSTALL} ({error})") from None


class Library:
    """`prototypes` gives each function's parameters as letters of `TYPES`. All return a status."""

    def __init__(
        self,
        place: Sequence[str],
        prototypes: Mapping[str, str],
        describer: str,
        full: Sequence[int],
    ) -> None:
        self._dll, self._full = open_library(*place), full
        for name, letters in prototypes.items():
            getattr(self._dll, name).argtypes = [TYPES[letter] for letter in letters]
        self._describe = getattr(self._dll, describer)
        self._describe.argtypes, self._describe.restype = [ctypes.c_int], ctypes.c_char_p

    def status(self, name: str, *arguments: Any) -> int:
        return getattr(self._dll, name)(*arguments)

    def call(self, name: str, *arguments: Any) -> None:
        if status := self.status(name, *arguments):
            kind = MemoryError if status in self._full else DeviceError
            raise kind(f"{name} failed with {self._describe(status).decode()}")

    def create(self, name: str) -> int | None:
        handle = ctypes.c_void_p()
        self.call(name, ctypes.byref(handle))
        return handle.value


def remembered(store: dict[K, V], key: K, make: Callable[[], V]) -> V:
    """What `make` gave for this key. The store forgets what has gone unused for longest."""
    store[key] = value = store.pop(key) if key in store else make()
    while len(store) > _MOST_REMEMBERED:
        del store[next(iter(store))]
    return value


def one_and_zero(dtype: str) -> list[Any]:
    """The scales of a result and of what it overwrites. They are read when the call is made."""
    kind = ctypes.c_float if dtype == "float32" else ctypes.c_double
    return [ctypes.pointer(kind(number)) for number in (1, 0)]
