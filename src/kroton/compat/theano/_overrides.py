"""Theano's methods of differentiation, for what the door builds from the engine's operations."""

from kroton.extend import protocol
from kroton.extend.protocol import Redefined, listed

from ._door import door

__all__ = ["Redefined", "gradients", "listed", "tangents"]

gradients, tangents = door(protocol.gradients), door(protocol.tangents)
