"""Gamma and beta variables from a stream's normal and uniform ones."""

from __future__ import annotations

from collections.abc import Sequence

from kroton import tensor as kt
from kroton.core.variable import Variable
from kroton.errors import ArgumentError
from kroton.random.stream import Stream

# Marsaglia and Tsang's method accepts 95% of tries or more, so all fail once in 4e10 draws.
_TRIES = 8


def _log_gamma(rng: Stream, shape: Sequence[int], k: float) -> Variable:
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


def gamma(rng: Stream, shape: Sequence[int], k: float, scale: float = 1.0) -> Variable:
    """Gamma variables in float64, whose mean is `k * scale`.

    >>> round(float(gamma(kt.RandomStream(0), (9999,), 3).mean().eval()))
    3
    """
    return kt.exp(_log_gamma(rng, shape, k)) * scale


def beta(rng: Stream, shape: Sequence[int], a: float, b: float) -> Variable:
    """Beta variables in float64, whose mean is `a / (a + b)`.

    >>> round(float(beta(kt.RandomStream(0), (9999,), 1, 4).mean().eval()), 1)
    0.2
    """
    return kt.sigmoid(_log_gamma(rng, shape, a) - _log_gamma(rng, shape, b))
