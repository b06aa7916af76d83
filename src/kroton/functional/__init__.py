"""Python functions of arrays: compiling them, and differentiating them."""

from kroton.functional.gradients import grad, hessian, jacobian, value_and_grad
from kroton.functional.jitting import Jitted, jit, update

__all__ = ["Jitted", "grad", "hessian", "jacobian", "jit", "update", "value_and_grad"]
