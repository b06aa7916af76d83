"""Seeded streams of random tensors."""

from kroton.random.counter import RandomStream
from kroton.random.host import NumPyStream

__all__ = ["NumPyStream", "RandomStream"]
