"""Ways to normalise weights."""

from __future__ import annotations

from typing import Any

from kroton import tensor as kt
from kroton.core.variable import Variable
from kroton.errors import ArgumentError
from kroton.tensor.arguments import Axes
from kroton.tensor.elementwise import as_float
from kroton.transforms.autodiff import disconnected_grad


def unit_length(x: Any, axis: Axes = None, epsilon: float = 1e-12) -> Variable:
    """`x` over the root of `epsilon` plus its sum of squares along `axis`.

    >>> unit_length([3.0, 4.0]).eval()
    array([0.6, 0.8], dtype=float32)
    """
    x = as_float(x)
    length = kt.norm(x, 2, axis, keepdims=True)
    return x / kt.hypot(length, kt.constant(epsilon**0.5, dtype=length.dtype))


def spectral_norm(
    weights: Any, u: Any, axis: int = 0, steps: int = 1, epsilon: float = 1e-12
) -> tuple[Variable, Variable]:
    """`weights` over an estimate of their largest singular value, and the improved vector `u`.

    The rows of the matrix lie along `axis`. The gradient holds the singular vectors constant.

    >>> spectral_norm([[2.0, 0.0], [0.0, 1.0]], [1.0, 0.0])[0].eval().diagonal()
    array([1. , 0.5], dtype=float32)
    """
    if steps < 1:
        raise ArgumentError(f"the power iteration needs at least one step, not {steps}")
    weights = kt.asarray(weights)
    matrix = kt.flatten(kt.moveaxis(weights, axis, 0)[..., None], 2)
    for _ in range(steps):
        v = disconnected_grad(unit_length(kt.dot(u, matrix), epsilon=epsilon))
        image = kt.dot(matrix, v)
        u = disconnected_grad(unit_length(image, epsilon=epsilon))
    return weights / kt.sum(u * image), u
