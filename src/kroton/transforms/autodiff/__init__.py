"""Derivatives of any order, in both directions, taken from stable forms."""

from kroton.transforms.autodiff.absent import (
    DisconnectedType,
    NullType,
    grad_not_implemented,
    grad_undefined,
)
from kroton.transforms.autodiff.custom import custom_vjp
from kroton.transforms.autodiff.forward import Rop
from kroton.transforms.autodiff.markers import (
    DisconnectedGrad,
    GradClip,
    GradScale,
    UndefinedGrad,
    ZeroGrad,
    disconnected_grad,
    grad_clip,
    grad_scale,
    undefined_grad,
    zero_grad,
)
from kroton.transforms.autodiff.reverse import Lop, grad, subgraph_grad
from kroton.transforms.autodiff.stable import stabilize

__all__ = [
    "DisconnectedGrad",
    "DisconnectedType",
    "GradClip",
    "GradScale",
    "Lop",
    "NullType",
    "Rop",
    "UndefinedGrad",
    "ZeroGrad",
    "custom_vjp",
    "disconnected_grad",
    "grad",
    "grad_clip",
    "grad_not_implemented",
    "grad_scale",
    "grad_undefined",
    "stabilize",
    "subgraph_grad",
    "undefined_grad",
    "zero_grad",
]
