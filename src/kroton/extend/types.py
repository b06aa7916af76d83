"""The dtypes by kind, the types of values, and conversions to tensors and arrays."""

from kroton.core.dtypes import (
    ALL_FLOATS,
    COMPLEXES,
    DISCRETE,
    DTYPES,
    FLOATS,
    INTEGERS,
    SIGNED,
    UNSIGNED,
    dtype_name,
)
from kroton.core.op import as_size, as_tensor
from kroton.core.types import OpaqueType, Type, host_array
from kroton.core.variable import type_for
from kroton.ops.promotion import promote
from kroton.sparse.types import as_sparse

__all__ = [
    "ALL_FLOATS",
    "COMPLEXES",
    "DISCRETE",
    "DTYPES",
    "FLOATS",
    "INTEGERS",
    "SIGNED",
    "UNSIGNED",
    "OpaqueType",
    "Type",
    "as_size",
    "as_sparse",
    "as_tensor",
    "dtype_name",
    "host_array",
    "promote",
    "type_for",
]
