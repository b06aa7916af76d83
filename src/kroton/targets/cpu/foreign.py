"""C functions that kernels call. A program holds their names, and loading it finds them.

So a library is imported only when a program that needs it is loaded, from the disk or not.
"""

from __future__ import annotations

import ctypes
import importlib
from typing import NamedTuple

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class CFunction(NamedTuple):
    """A function that a module exports in a capsule: as Cython does, or as an attribute."""

    module: str
    name: str

    def address(self) -> int:
        members = vars(importlib.import_module(self.module))
        capsule = members.get("__pyx_capi__", members)[self.name]
        return int(_capsule_pointer(capsule, _capsule_name(capsule)))


class OptionalSymbol(NamedTuple):
    """The first of some functions that an extension module is linked with, or else address 0."""

    module: str
    names: tuple[str, ...]

    def address(self) -> int:
        library = ctypes.CDLL(importlib.import_module(self.module).__file__)
        found = (getattr(library, name) for name in self.names if hasattr(library, name))
        return ctypes.cast(next(found, 0), ctypes.c_void_p).value or 0


Foreign = CFunction | OptionalSymbol

# `pool_run(task, context, count)` has threads call `task(context, number)` for each number. Within
# a region that is already shared between threads, the caller makes all the calls itself.
POOL_RUN = CFunction("kroton._executor", "pool_run")
POOL_PARK = CFunction("kroton._executor", "pool_park")  # Idle threads stop spinning.
