"""The type of a sparse matrix, and the variables that have it."""

from __future__ import annotations

import functools
import importlib
import sys
from typing import Any

import numpy as np

from kroton.core.dtypes import COMPLEXES, dtype_name
from kroton.core.op import as_tensor
from kroton.core.shared import SharedVariable
from kroton.core.types import Type, host_array
from kroton.core.variable import Constant, Variable
from kroton.errors import ArgumentError, GraphTypeError

FORMATS = ("csr", "csc")


def scipy_sparse() -> Any:
    return importlib.import_module("scipy.sparse")  # Too slow to import with kroton.


@functools.cache
def _usual_value(format: str, dtype: str) -> tuple[Any, np.dtype]:
    return getattr(scipy_sparse(), f"{format}_matrix"), np.dtype(dtype)


def is_scipy_sparse(value: Any) -> bool:
    return "scipy.sparse" in sys.modules and scipy_sparse().issparse(value)


class SparseType(Type):
    """A matrix in compressed rows ("csr") or columns ("csc"), whose values are SciPy's."""

    ndim = 2
    broadcastable = (False, False)

    def __init__(self, format: str, dtype: Any) -> None:
        if format not in FORMATS:
            raise GraphTypeError(f'a sparse format is "csr" or "csc", not {format!r}')
        self.format, self.dtype = format, dtype_name(dtype)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, SparseType):
            return False
        return (self.format, self.dtype) == (other.format, other.dtype)

    def __hash__(self) -> int:
        return hash((self.format, self.dtype))

    def __repr__(self) -> str:
        return f"Sparse[{self.dtype}, {self.format}]"

    def filter(self, value: Any, strict: bool = False, allow_downcast: bool | None = None) -> Any:
        """Matrices in other formats, and dense ones, are converted. The dtype must cast safely."""
        holder, dtype = _usual_value(self.format, self.dtype)
        if isinstance(value, holder) and value.data.dtype == dtype:
            return value
        found = f"{type(value).__name__} of {getattr(value, 'dtype', 'Python objects')}"
        if strict:
            raise ArgumentError(f"expected a {holder.__name__} of {self.dtype}, got a {found}")
        given = value if is_scipy_sparse(value) else host_array(value)
        if given.ndim != 2 or given.dtype.kind not in "biufc":
            raise ArgumentError(f"expected a matrix, got a {found} with shape {given.shape}")
        real_part = given.dtype.kind == "c" and self.dtype not in COMPLEXES
        if real_part or not (allow_downcast or np.can_cast(given.dtype, self.dtype)):
            raise ArgumentError(
                f"expected {self.dtype}, got {given.dtype}, which could lose digits; "
                f"convert it with .astype({self.dtype!r})"
            )
        return holder(given, dtype=self.dtype)


def issparse(x: Any) -> bool:
    """Whether `x` is a sparse variable, or a sparse matrix of SciPy's."""
    return isinstance(x.type, SparseType) if isinstance(x, Variable) else is_scipy_sparse(x)


def _type_of(value: Any, format: str | None) -> SparseType:
    if not is_scipy_sparse(value):
        found = type(value).__name__
        raise GraphTypeError(f"expected a SciPy sparse matrix, not a {found}; see from_dense")
    return SparseType(format or (value.format if value.format in FORMATS else "csr"), value.dtype)


def matrix(name: str | None = None, *, format: str = "csr", dtype: Any = "float32") -> Variable:
    """A sparse input. A function takes any of SciPy's sparse matrices or arrays for it."""
    return SparseType(format, dtype)(name)


def constant(value: Any, name: str | None = None, *, format: str | None = None) -> Constant:
    """A constant that holds a copy of a SciPy sparse matrix."""
    return Constant(_type_of(value, format), value.copy(), name)


def shared(
    value: Any,
    name: str | None = None,
    *,
    format: str | None = None,
    borrow: bool = False,
    strict: bool = False,
    allow_downcast: bool | None = None,
) -> SharedVariable:
    """A shared variable that starts as a copy of a SciPy sparse matrix."""
    kind = _type_of(value, format)
    return SharedVariable(
        kind, kind.filter(value), name, borrow=borrow, strict=strict, allow_downcast=allow_downcast
    )


def as_sparse(x: Any) -> Variable:
    if not isinstance(x, Variable):
        return constant(x)
    if not issparse(x):
        raise GraphTypeError(f"{x!r} is not sparse; convert it with from_dense")
    return x


def as_either(x: Any) -> Variable:
    return as_sparse(x) if issparse(x) else as_tensor(x)
