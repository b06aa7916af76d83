"""Gamma and beta variables from a stream's normal and uniform ones."""

from __future__ import annotations

from collections.abc import Sequence

import kroton as kt
from kroton.errors import ArgumentError

from ._common import Tensor

# Marsaglia and Tsang's method accepts 95% of tries or more, so all fail once in 4e10 draws.
_TRIES = 8


def _log_gamma(rng: kt.RandomStream, shape: Sequence[int], k: float) -> Tensor:
    if not k > 0:
        raise ArgumentError(f"the shape parameter of a distribution must be positive, not {k}")
    mode = k + (k < 1) - 1 / 3
    z = rng.normal((_TRIES, *shape), dtype="float64")
    cube = kt.maximum(1 + z / (9 * mode) ** 0.5, 1e-30) ** 3
    limit = z * z / 2 + mode * (1 - cube + kt.log(cube))
    accepted = kt.log(rng.uniform((_TRIES, *shape), dtype="float64")) < limit
    first = kt.argmax(accepted, 0, keepdims=True)
    draw = kt.log(mode * kt.take_along_axis(cube, first, 0)[0])
    return draw + kt.log1p(-rng.uniform(shape, dtype="float64")) / k if k < 1 else draw


def gamma(rng: kt.RandomStream, shape: Sequence[int], k: float, scale: float = 1.0) -> Tensor:
    """Gamma variables in float64, whose mean is `k * scale`."""
    return kt.exp(_log_gamma(rng, shape, k)) * scale


def beta(rng: kt.RandomStream, shape: Sequence[int], a: float, b: float) -> Tensor:
    """Beta variables in float64, whose mean is `a / (a + b)`."""
    return kt.sigmoid(_log_gamma(rng, shape, a) - _log_gamma(rng, shape, b))
