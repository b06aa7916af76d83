"""Drop-in replacements for other libraries, as thin front doors onto kroton."""

from kroton.compat.hook import install

__all__ = ["install"]
