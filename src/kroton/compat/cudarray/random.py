"""Random arrays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import kroton as kt
from kroton.errors import ShapeError
from kroton.extend.eager import InPlace, in_place, remembered

from ._arrays import LIKE_CUDA, float_, rest_from
from ._plans import wrapped

__all__ = ["normal", "seed", "uniform"]
__getattr__ = rest_from(np.random, __name__)

# On the original's NumPy back end this module is `np.random`, so either one's seed governs both.
_seeds: Any = np.random.RandomState() if LIKE_CUDA else np.random


@remembered
def _sampler(distribution: str) -> InPlace:
    """It holds no state: the key of each draw is the 53 bits of a fraction from `_seeds`."""
    count, stream = kt.scalar("size", dtype="int64"), kt.RandomStream(0)
    fraction, *parameters = (kt.scalar(dtype="float64") for _ in range(3))
    draw = getattr(stream, distribution)((count,), *parameters, float_)
    key = kt.astype(fraction * 2.0**53, "uint64") * kt.constant([1, 0], "uint64")
    ((state, _),) = stream.state_updates
    return in_place([count, fraction, *parameters], [kt.clone(draw, {state: key})])


def _draw(distribution: str, size: Any, first: float, second: float) -> Any:
    shape = () if size is None else tuple(size) if np.iterable(size) else (size,)
    if min(shape, default=0) < 0:
        raise ShapeError(f"a size cannot be negative, as in {size}")
    sampler = _sampler(distribution)
    (values,) = sampler(math.prod(shape), _seeds.random_sample(), float(first), float(second))
    return wrapped(values.reshape(shape))


def seed(val: int | None = None) -> None:
    _seeds.seed(val)


def normal(loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    if np.ndim(loc) or np.ndim(scale):
        return _draw("normal", size or np.broadcast(loc, scale).shape, 0, 1) * scale + loc
    return _draw("normal", size, loc, scale)


def uniform(low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    if np.ndim(low) or np.ndim(high):
        unit = _draw("uniform", size or np.broadcast(low, high).shape, 0, 1)
        return unit * np.subtract(high, low) + low
    return _draw("uniform", size, low, high)
