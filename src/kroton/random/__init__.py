"""Seeded streams of random tensors."""

from kroton.random.counter import RandomStream
from kroton.random.host import NumPyStream
from kroton.random.pooling import stochastic_pool

__all__ = ["NumPyStream", "RandomStream", "stochastic_pool"]
