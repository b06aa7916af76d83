"""The types of variables."""

from kroton.graph.types import OpaqueType, Type

__all__ = ["Type", "generic"]

generic = OpaqueType()
