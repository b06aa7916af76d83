"""Theano's methods of differentiation, for what the door builds from the engine's operations."""

from kroton.extend import overrides
from kroton.extend.overrides import Redefined, listed

from ._door import door

__all__ = ["Redefined", "gradients", "listed", "tangents"]

gradients, tangents = door(overrides.gradients), door(overrides.tangents)
