"""The table of dtypes. Every question about one is answered from its row, never from its name."""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import Any, Literal, NamedTuple

import numpy as np

from kroton.errors import GraphTypeError

Kind = Literal["bool", "signed", "unsigned", "float", "complex"]


def _ml_dtypes() -> ModuleType:
    """It takes longer to import than all the rest of kroton."""
    return importlib.import_module("ml_dtypes")


class DType(NamedTuple):
    kind: Kind
    name: str
    itemsize: int
    arithmetic: str  # What it is computed in: itself, a wider float, or a complex number's parts.
    accumulator: str  # What a sum of many is kept in.

    @property
    def storage(self) -> np.dtype:
        """How an element lies in memory. NumPy knows it by name from then on."""
        if self.name == "bfloat16":
            return np.dtype(_ml_dtypes().bfloat16)
        return np.dtype(self.name)

    @property
    def bits(self) -> int:
        """The bits that hold its value."""
        return 1 if self.kind == "bool" else 8 * self.itemsize


def _exact(kind: Kind, *names: str) -> list[DType]:
    return [DType(kind, name, np.dtype(name).itemsize, name, name) for name in names]


_ROWS = [
    *_exact("bool", "bool"),
    *_exact("signed", "int8", "int16", "int32", "int64"),
    *_exact("unsigned", "uint8", "uint16", "uint32", "uint64"),
    DType("float", "float16", 2, "float32", "float32"),
    DType("float", "bfloat16", 2, "float32", "float32"),
    DType("float", "float32", 4, "float32", "float64"),
    DType("float", "float64", 8, "float64", "float64"),
    DType("complex", "complex64", 8, "float32", "complex128"),
    DType("complex", "complex128", 16, "float64", "complex128"),
]
TABLE = {row.name: row for row in _ROWS}


def _of_kind(*kinds: Kind) -> tuple[str, ...]:
    return tuple(name for name, row in TABLE.items() if row.kind in kinds)


# Processors compute in these. Kernels widen the others, or take them apart.
NATIVE_DTYPES = frozenset(name for name, row in TABLE.items() if row.arithmetic == name)

SIGNED, UNSIGNED = _of_kind("signed"), _of_kind("unsigned")
INTEGERS = _of_kind("signed", "unsigned")
DISCRETE = _of_kind("bool", "signed", "unsigned")
ALL_FLOATS = _of_kind("float")
FLOATS = tuple(name for name in ALL_FLOATS if name in NATIVE_DTYPES)
NARROW_FLOATS = tuple(name for name in ALL_FLOATS if name not in FLOATS)
COMPLEXES = _of_kind("complex")
INEXACT = _of_kind("float", "complex")
DTYPES = (*DISCRETE, *FLOATS, *COMPLEXES)  # Those that every function takes.


def numpy_dtype(dtype: Any) -> np.dtype:
    """As `np.dtype`, which knows "bfloat16" only once `ml_dtypes` has been imported."""
    return TABLE[dtype].storage if isinstance(dtype, str) and dtype in TABLE else np.dtype(dtype)


def is_bfloat16(dtype: np.dtype) -> bool:
    return dtype.type.__name__ == "bfloat16"


def dtype_name(dtype: Any) -> str:
    """The name in the table, which NumPy will also take."""
    if isinstance(dtype, str) and dtype in DTYPES:
        return dtype
    try:
        name = numpy_dtype(dtype).name
    except TypeError:
        name = repr(dtype)
    if name not in TABLE:
        raise GraphTypeError(f"{name} is not a tensor dtype; use one of {', '.join(DTYPES)}")
    return name


def kind_code(dtype: Any) -> str:
    """NumPy's `kind`, but "f" for bfloat16 too, which NumPy takes for raw bytes."""
    dtype = numpy_dtype(dtype)
    return "f" if is_bfloat16(dtype) else dtype.kind


def float_limits(dtype: str) -> Any:
    """As `np.finfo`, which refuses bfloat16."""
    return (_ml_dtypes() if dtype == "bfloat16" else np).finfo(dtype)


def is_widest_float(dtype: str) -> bool:
    """Whether no wider float is left in which its squares or sums would be safe."""
    return dtype in ALL_FLOATS and TABLE[dtype].accumulator == dtype


def real_dtype(dtype: str) -> str:
    """That of a complex dtype's parts. Any other is its own."""
    return TABLE[dtype].arithmetic if dtype in COMPLEXES else dtype


def complex_dtype(dtype: str) -> str:
    """The narrowest complex dtype that holds the values of `dtype`."""
    return np.promote_types(TABLE[dtype].storage, "complex64").name
