"""Derivatives that follow other rules, and derivatives that may be absent."""

from kroton.transforms.autodiff.absent import (
    DisconnectedType,
    NullType,
    grad_not_implemented,
    grad_undefined,
)
from kroton.transforms.autodiff.custom import with_gradient
from kroton.transforms.autodiff.reverse import backpropagate
from kroton.transforms.autodiff.stable import stabilize
from kroton.transforms.autodiff.tape import dependencies

__all__ = [
    "DisconnectedType",
    "NullType",
    "backpropagate",
    "dependencies",
    "grad_not_implemented",
    "grad_undefined",
    "stabilize",
    "with_gradient",
]
