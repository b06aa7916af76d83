"""Initial values for weights, as float32 arrays.

A matrix is (inputs, outputs), and a bank of filters is (outputs, inputs, ...).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.random import Generator

from kroton.errors import ShapeError

__all__ = [
    "Initializer",
    "glorot_normal",
    "glorot_uniform",
    "he_normal",
    "he_uniform",
    "lecun_normal",
    "lecun_uniform",
    "normal",
    "orthogonal",
    "truncated_normal",
    "uniform",
    "zeros",
]

Initializer = Callable[[Generator, Sequence[int]], np.ndarray]


def _fans(shape: Sequence[int]) -> tuple[int, int]:
    if len(shape) < 2 or min(shape) < 1:
        raise ShapeError(f"weights need two or more axes and no empty one, not the shape {shape}")
    if len(shape) == 2:
        return shape[0], shape[1]
    taps = math.prod(shape[2:])
    return shape[1] * taps, shape[0] * taps


def _uniform(rng: Generator, shape: Sequence[int], variance: float) -> np.ndarray:
    return uniform(rng, shape, math.sqrt(3 * variance))


def zeros(rng: Generator, shape: Sequence[int]) -> np.ndarray:
    """All zero, as for the last layer of a residual branch."""
    return np.zeros(tuple(shape), "float32")


def uniform(rng: Generator, shape: Sequence[int], limit: float = 1.0) -> np.ndarray:
    """Spread evenly from `-limit` to `limit`."""
    return rng.uniform(-limit, limit, tuple(shape)).astype("float32")


def normal(rng: Generator, shape: Sequence[int], std: float = 1.0) -> np.ndarray:
    """Mean 0 and standard deviation `std`."""
    return rng.normal(0, std, tuple(shape)).astype("float32")


def truncated_normal(rng: Generator, shape: Sequence[int], std: float = 1.0) -> np.ndarray:
    """`normal`, with whatever lies beyond `2 * std` drawn again."""
    values = rng.standard_normal(tuple(shape))
    while (outside := np.abs(values) > 2).any():
        values[outside] = rng.standard_normal(outside.sum())
    return (std * values).astype("float32")


def orthogonal(rng: Generator, shape: Sequence[int], gain: float = 1.0) -> np.ndarray:
    """`gain` times orthonormal rows or columns, whichever are fewer. A filter is one row.

    >>> w = orthogonal(np.random.default_rng(0), (5, 2))
    >>> np.allclose(w.T @ w, np.eye(2), atol=1e-6)
    True
    """
    _fans(shape)
    rows, columns = shape[0], math.prod(shape[1:])
    q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
    q *= np.sign(r.diagonal())  # LAPACK's choice of signs would bias the draw.
    return np.ascontiguousarray(gain * (q if rows >= columns else q.T), "float32").reshape(shape)


def glorot_uniform(rng: Generator, shape: Sequence[int]) -> np.ndarray:
    """Variance `2 / (inputs + outputs)`, which suits linear and tanh units."""
    return _uniform(rng, shape, 2 / sum(_fans(shape)))


def glorot_normal(rng: Generator, shape: Sequence[int]) -> np.ndarray:
    """Normal, with the variance of `glorot_uniform`."""
    return normal(rng, shape, math.sqrt(2 / sum(_fans(shape))))


def he_uniform(rng: Generator, shape: Sequence[int]) -> np.ndarray:
    """Variance `2 / inputs`, which suits rectifiers."""
    return _uniform(rng, shape, 2 / _fans(shape)[0])


def he_normal(rng: Generator, shape: Sequence[int]) -> np.ndarray:
    """Normal, with the variance of `he_uniform`."""
    return normal(rng, shape, math.sqrt(2 / _fans(shape)[0]))


def lecun_uniform(rng: Generator, shape: Sequence[int]) -> np.ndarray:
    """Variance `1 / inputs`, which suits `selu`."""
    return _uniform(rng, shape, 1 / _fans(shape)[0])


def lecun_normal(rng: Generator, shape: Sequence[int]) -> np.ndarray:
    """Normal, with the variance of `lecun_uniform`."""
    return normal(rng, shape, math.sqrt(1 / _fans(shape)[0]))
