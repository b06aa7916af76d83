"""The dtypes by kind, and values as NumPy arrays."""

from kroton.core.dtypes import ALL_FLOATS, FLOATS, INTEGERS
from kroton.core.types import host_array

__all__ = ["ALL_FLOATS", "FLOATS", "INTEGERS", "host_array"]
