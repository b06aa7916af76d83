"""The functions that follow NumPy's."""

from .functions import dot

__all__ = ["dot"]
