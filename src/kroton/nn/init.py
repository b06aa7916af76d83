"""Initial values for weights, as float32 arrays.

A matrix is (inputs, outputs), and a bank of filters is (outputs, inputs, ...).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.random import Generator

from kroton.errors import ShapeError

Initializer = Callable[[Generator, Sequence[int]], np.ndarray]


def _fans(shape: Sequence[int]) -> tuple[int, int]:
    if len(shape) < 2 or min(shape) < 1:
        raise ShapeError(f"weights need two or more axes and no empty one, not the shape {shape}")
    if len(shape) == 2:
        return shape[0], shape[1]
    taps = math.prod(shape[2:])
    return shape[1] * taps, shape[0] * taps


def _uniform(rng: Generator, shape: Sequence[int], variance: float) -> np.ndarray:
    limit = math.sqrt(3 * variance)
    return rng.uniform(-limit, limit, tuple(shape)).astype("float32")


def normal(rng: Generator, shape: Sequence[int], std: float = 1.0) -> np.ndarray:
    return rng.normal(0, std, tuple(shape)).astype("float32")


def glorot_uniform(rng: Generator, shape: Sequence[int]) -> np.ndarray:
    """Variance `2 / (inputs + outputs)`, which suits linear and tanh units."""
    return _uniform(rng, shape, 2 / sum(_fans(shape)))


def glorot_normal(rng: Generator, shape: Sequence[int]) -> np.ndarray:
    return normal(rng, shape, math.sqrt(2 / sum(_fans(shape))))


def he_uniform(rng: Generator, shape: Sequence[int]) -> np.ndarray:
    """Variance `2 / inputs`, which suits rectifiers."""
    return _uniform(rng, shape, 2 / _fans(shape)[0])


def he_normal(rng: Generator, shape: Sequence[int]) -> np.ndarray:
    return normal(rng, shape, math.sqrt(2 / _fans(shape)[0]))
