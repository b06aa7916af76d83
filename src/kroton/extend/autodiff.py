"""Derivatives that follow other rules, and derivatives that may be absent."""

from kroton.transforms.autodiff.absent import DisconnectedType, NullType
from kroton.transforms.autodiff.custom import with_gradient
from kroton.transforms.autodiff.reverse import backpropagate

__all__ = ["DisconnectedType", "NullType", "backpropagate", "with_gradient"]
