"""How values appear in users' C code. A user's own `Type` has the same methods as these classes.

`c_extract` fills the C variable `name` from the object `py_<name>`. For a result, `c_init` starts
it, and `c_sync` stores it in `py_<name>`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from kroton.core.dtypes import COMPLEXES
from kroton.core.types import TensorType, Type

_ERA_FLAGS = """C_CONTIGUOUS F_CONTIGUOUS ALIGNED WRITEABLE OWNDATA FORCECAST ENSURECOPY ENSUREARRAY
    DEFAULT BEHAVED CARRAY FARRAY IN_ARRAY OUT_ARRAY INOUT_ARRAY"""
_ERA_TYPES = """BOOL BYTE UBYTE SHORT INT UINT LONG ULONG INTP FLOAT DOUBLE INT8 INT16 INT32 INT64
    UINT8 UINT16 UINT32 UINT64 FLOAT32 FLOAT64"""
# What Python 2 and NumPy 1 defined.
_ERA_NAMES = {
    "PyInt_Check": "PyLong_Check",
    "PyInt_AsLong": "PyLong_AsLong",
    "PyInt_FromLong": "PyLong_FromLong",
    "PyNumber_Int": "PyNumber_Long",
    "PyString_Check": "PyUnicode_Check",
    "PyString_AsString": "PyUnicode_AsUTF8",
    "PyString_FromString": "PyUnicode_FromString",
    "PyArray_MoveInto": "PyArray_CopyInto",
    "PyArray_REFCOUNT": "Py_REFCNT",
    "NPY_CONTIGUOUS": "NPY_ARRAY_C_CONTIGUOUS",
    **{f"NPY_{name}": f"NPY_ARRAY_{name}" for name in _ERA_FLAGS.split()},
    **{f"PyArray_{name}": f"NPY_{name}" for name in _ERA_TYPES.split()},
}
_HEADERS = """Python.h algorithm cassert cstring iostream math.h numpy/arrayobject.h
    numpy/arrayscalars.h numpy/npy_math.h"""
PRELUDE = "\n".join(
    [
        "#define NPY_TARGET_VERSION NPY_2_0_API_VERSION",  # It shows a descriptor's `elsize`.
        *(f"#include <{header}>" for header in _HEADERS.split()),
        *(f"#ifndef {old}\n#define {old} {new}\n#endif" for old, new in _ERA_NAMES.items()),
        "struct theano_complex64 { float real, imag; };",
        "struct theano_complex128 { double real, imag; };",
    ]
)


def c_name(dtype: str) -> str:
    return f"theano_{dtype}" if dtype in COMPLEXES else f"npy_{dtype}"


class CObject:
    """A `PyObject*`."""

    pointer = "PyObject*"

    def c_declare(self, name: str, sub: Any) -> str:
        return f"{self.pointer} {name};"

    def c_init(self, name: str, sub: Any) -> str:
        return f"{name} = NULL;"

    def c_extract(self, name: str, sub: Any) -> str:
        return f"Py_INCREF(py_{name}); {name} = ({self.pointer})py_{name};"

    def c_sync(self, name: str, sub: Any) -> str:
        return f"if ({name}) {{ Py_INCREF({name}); Py_SETREF(py_{name}, (PyObject*){name}); }}"

    def c_cleanup(self, name: str, sub: Any) -> str:
        return f"Py_XDECREF({name});"


@dataclass
class CArray(CObject):
    """A `PyArrayObject*`, whose elements are of the type `dtype_<name>`."""

    dtype: str
    pointer = "PyArrayObject*"

    def c_declare(self, name: str, sub: Any) -> str:
        return f"{self.pointer} {name}; typedef {c_name(self.dtype)} dtype_{name};"

    def c_extract(self, name: str, sub: Any) -> str:
        number = np.dtype(self.dtype).num
        converted = f"PyArray_FROM_OTF(py_{name}, {number}, NPY_ARRAY_ALIGNED)"
        return f"{name} = (PyArrayObject*){converted}; if (!{name}) {sub['fail']}"


@dataclass
class CNumber:
    """A plain C number, for a tensor with no axes."""

    dtype: str

    def c_declare(self, name: str, sub: Any) -> str:
        return f"typedef {c_name(self.dtype)} dtype_{name}; dtype_{name} {name};"

    def c_init(self, name: str, sub: Any) -> str:
        return f"{name} = dtype_{name}();"

    def c_extract(self, name: str, sub: Any) -> str:
        descriptor = f"PyArray_DescrFromType({np.dtype(self.dtype).num})"
        return f"if (PyArray_Pack({descriptor}, &{name}, py_{name}) < 0) {sub['fail']}"

    def c_sync(self, name: str, sub: Any) -> str:
        descriptor = f"PyArray_DescrFromType({np.dtype(self.dtype).num})"
        return f"Py_SETREF(py_{name}, PyArray_Scalar(&{name}, {descriptor}, NULL));"

    def c_cleanup(self, name: str, sub: Any) -> str:
        return ""


def c_form(kind: Type) -> Any:
    """What writes the C code for a value of this type."""
    if hasattr(kind, "c_declare"):
        return kind
    return CArray(kind.dtype) if isinstance(kind, TensorType) else CObject()
