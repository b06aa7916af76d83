"""Random arrays."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import kroton as kt
from kroton.errors import ShapeError
from kroton.inplace import InPlace, in_place

from ._arrays import LIKE_CUDA, float_, rest_from
from ._plans import wrapped

__all__ = ["normal", "seed", "uniform"]
__getattr__ = rest_from(np.random, __name__)


def _sampler(draw: Callable[..., kt.Variable]) -> InPlace:
    with kt.config.change(test_values="off"):
        count = kt.scalar("size", dtype="int64")
        parameters = [kt.scalar(dtype="float64") for _ in range(2)]
        return in_place([count, *parameters], [draw((count,), *parameters, float_)])


# Both exist from the start, so that what a seed gives does not depend on which was used first.
_stream = kt.RandomStream()
_normal, _uniform = _sampler(_stream.normal), _sampler(_stream.uniform)


def _draw(sampler: InPlace, size: Any, first: float, second: float) -> Any:
    shape = () if size is None else tuple(size) if np.iterable(size) else (size,)
    if min(shape, default=0) < 0:
        raise ShapeError(f"a size cannot be negative, as in {size}")
    return wrapped(sampler(math.prod(shape), float(first), float(second))[0].reshape(shape))


def seed(val: int | None = None) -> None:
    _stream.seed(val)
    if not LIKE_CUDA:
        np.random.seed(val)


def normal(loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    if np.ndim(loc) or np.ndim(scale):
        return _draw(_normal, size or np.broadcast(loc, scale).shape, 0, 1) * scale + loc
    return _draw(_normal, size, loc, scale)


def uniform(low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    if np.ndim(low) or np.ndim(high):
        unit = _draw(_uniform, size or np.broadcast(low, high).shape, 0, 1)
        return unit * np.subtract(high, low) + low
    return _draw(_uniform, size, low, high)
