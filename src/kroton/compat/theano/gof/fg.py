"""Errors in a function's graph."""

from kroton.errors import MissingInputError

__all__ = ["MissingInputError"]
