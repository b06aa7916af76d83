"""The table of dtypes. Every question about one is answered from its row, never from its name."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

import ml_dtypes
import numpy as np

from kroton.errors import GraphTypeError

Kind = Literal["bool", "signed", "unsigned", "float", "complex"]
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)


class DType(NamedTuple):
    kind: Kind
    storage: np.dtype  # How an element lies in memory.
    arithmetic: str  # What it is computed in: itself, a wider float, or a complex number's parts.
    accumulator: str  # What a sum of many is kept in.

    @property
    def bits(self) -> int:
        """The bits that hold its value."""
        return 1 if self.kind == "bool" else 8 * self.storage.itemsize


def _exact(kind: Kind, *names: str) -> dict[str, DType]:
    return {name: DType(kind, np.dtype(name), name, name) for name in names}


TABLE: dict[str, DType] = {
    **_exact("bool", "bool"),
    **_exact("signed", "int8", "int16", "int32", "int64"),
    **_exact("unsigned", "uint8", "uint16", "uint32", "uint64"),
    "float16": DType("float", np.dtype("float16"), "float32", "float32"),
    "bfloat16": DType("float", BFLOAT16, "float32", "float32"),
    "float32": DType("float", np.dtype("float32"), "float32", "float64"),
    "float64": DType("float", np.dtype("float64"), "float64", "float64"),
    "complex64": DType("complex", np.dtype("complex64"), "float32", "complex128"),
    "complex128": DType("complex", np.dtype("complex128"), "float64", "complex128"),
}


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


def dtype_name(dtype: Any) -> str:
    if isinstance(dtype, str) and dtype in TABLE:
        return dtype
    try:
        name = np.dtype(dtype).name
    except TypeError:
        name = repr(dtype)
    if name not in TABLE:
        raise GraphTypeError(f"{name} is not a tensor dtype; use one of {', '.join(DTYPES)}")
    return name


def kind_code(dtype: Any) -> str:
    """NumPy's `kind`, but "f" for bfloat16 too, which NumPy takes for raw bytes."""
    dtype = np.dtype(dtype)
    return "f" if dtype == BFLOAT16 else dtype.kind


def float_limits(dtype: str) -> Any:
    """As `np.finfo`, which refuses bfloat16."""
    return ml_dtypes.finfo(dtype)


def is_widest_float(dtype: str) -> bool:
    """Whether no wider float is left in which its squares or sums would be safe."""
    return dtype in ALL_FLOATS and TABLE[dtype].accumulator == dtype


def real_dtype(dtype: str) -> str:
    """That of a complex dtype's parts. Any other is its own."""
    return TABLE[dtype].arithmetic if dtype in COMPLEXES else dtype


def complex_dtype(dtype: str) -> str:
    """The narrowest complex dtype that holds the values of `dtype`."""
    return np.promote_types(TABLE[dtype].storage, "complex64").name
