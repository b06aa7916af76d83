"""Stochastic pooling for training, and its mean for testing."""

from __future__ import annotations

from typing import Any

import numpy as np

import kroton as kt
from kroton import weighted_pool
from kroton.extend.streams import KeyedStream

from .pool import _Pool, _side


class StochasticMaxPool(_Pool):
    """`seed_state` decides the draw, and advances with each call of a function."""

    def __init__(
        self, ds: int, stride: int, start: int = 0, outputs: int = 0, seed: int = 1234
    ) -> None:
        super().__init__(ds, stride, start)
        # The original's float32 stopped counting at 2 ** 24.
        self.seed_state = kt.shared(np.asarray(seed, "float64"), "seed_state")
        self.seed_state.default_update = self.seed_state + 1

    def build(self, images: Any) -> kt.Variable:
        return self._pooled(kt.random.stochastic_pool, images, rng=KeyedStream(self.seed_state))


class WeightedMaxPool(_Pool):
    def build(self, images: Any) -> kt.Variable:
        return self._pooled(weighted_pool, images)


def stochastic_max_pool_c01b(
    c01b: Any, pool_shape: Any, pool_stride: Any, start: int = 0, seed: int = 1234
) -> kt.Variable:
    ds, stride = _side(pool_shape, "pool_shape"), _side(pool_stride, "pool_stride")
    return StochasticMaxPool(ds, stride, start, seed=seed)(c01b)


def weighted_max_pool_c01b(
    c01b: Any, pool_shape: Any, pool_stride: Any, start: int = 0
) -> kt.Variable:
    ds, stride = _side(pool_shape, "pool_shape"), _side(pool_stride, "pool_stride")
    return WeightedMaxPool(ds, stride, start)(c01b)
