"""Questions about dtypes, and the Array API's inspection of the namespace."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from kroton.core.dtypes import DTYPES, INTEGERS, dtype_name, float_limits, kind_code
from kroton.core.op import as_tensor
from kroton.core.types import MAX_RANK, TensorType
from kroton.core.variable import Variable
from kroton.errors import ArgumentError, GraphTypeError
from kroton.ops.promotion import promote
from kroton.tensor.arguments import DEVICE, check_device

ARRAY_API_VERSION = "2025.12"
_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}


def _dtype_of(value: Any) -> str:
    has_dtype = isinstance(value, Variable | np.ndarray | np.generic)
    return dtype_name(value.dtype if has_dtype else value)


@dataclass(frozen=True)
class FloatInfo:
    """The limits of a float dtype, as Python numbers, which never widen a tensor."""

    dtype: str
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    smallest_subnormal: float
    tiny: float  # NumPy's and PyTorch's other name for `smallest_normal`.
    resolution: float


def finfo(type: Any) -> FloatInfo:
    """The limits of a float or complex dtype, or of a tensor's: `eps`, `max`, `bits` and so on.

    >>> kt.finfo(kt.vector()).bits
    32
    """
    dtype = _dtype_of(type)
    if kind_code(dtype) not in "fc":
        raise GraphTypeError(f"finfo takes a float or complex dtype, not {dtype}; see iinfo")
    limits = float_limits(dtype)
    floats = {field.name: float(getattr(limits, field.name)) for field in fields(FloatInfo)[2:]}
    return FloatInfo(limits.dtype.name, limits.bits, **floats)


def iinfo(type: Any) -> np.iinfo:
    """The limits of an integer dtype, or of a tensor's: `min`, `max` and `bits`.

    >>> kt.iinfo(kt.int8).max
    127
    """
    dtype = _dtype_of(type)
    if dtype not in INTEGERS:
        raise GraphTypeError(f"iinfo takes an integer dtype, not {dtype}; see finfo")
    return np.iinfo(dtype)


def can_cast(from_: Any, to: Any) -> bool:
    """Whether a dtype, or a tensor's, casts safely to `to`, as an argument must to its input.

    >>> kt.can_cast(kt.float32, kt.float64), kt.can_cast(kt.float64, kt.float32)
    (True, False)
    """
    return np.can_cast(_dtype_of(from_), dtype_name(to))


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether `dtype` is `kind`, or one of a tuple of them.

    A kind is a dtype, "signed integer", "unsigned integer", "integral", "real floating",
    "complex floating" or "numeric".

    >>> kt.isdtype(kt.uint8, ("integral", kt.float32))
    True
    """
    dtype = dtype_name(dtype)
    if isinstance(kind, tuple):
        return any(isdtype(dtype, one) for one in kind)
    if isinstance(kind, str) and kind in _KINDS:
        return kind_code(dtype) in _KINDS[kind]
    try:
        return dtype == dtype_name(kind)
    except GraphTypeError:
        raise ArgumentError(f"a kind is a dtype or one of {[*_KINDS]}, not {kind!r}") from None


def result_type(*arrays_and_dtypes: Any) -> str:
    """The dtype that arithmetic on these tensors, dtypes and Python numbers has.

    >>> kt.result_type(kt.int8, kt.uint8, 1), kt.result_type(kt.int64, 0.5)
    ('int16', 'float32')
    """
    operands = [
        TensorType(x, ())() if isinstance(x, str | type | np.dtype) else x
        for x in arrays_and_dtypes
    ]
    if all(type(x) in (bool, int, float, complex) for x in operands):
        raise ArgumentError("result_type needs at least one tensor or dtype")
    return as_tensor(promote(operands)[0]).dtype


class NamespaceInfo:
    """What `kroton` supports, in the terms of the Array API."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MAX_RANK}

    def default_device(self) -> str:
        return DEVICE

    def devices(self) -> tuple[str, ...]:
        return (DEVICE,)

    def default_dtypes(self, *, device: str | None = None) -> dict[str, str]:
        check_device(device)
        return {
            "real floating": "float32",
            "complex floating": "complex64",
            "integral": "int64",
            "indexing": "int64",
        }

    def dtypes(self, *, device: str | None = None, kind: Any = None) -> dict[str, str]:
        check_device(device)
        return {name: name for name in DTYPES if kind is None or isdtype(name, kind)}
