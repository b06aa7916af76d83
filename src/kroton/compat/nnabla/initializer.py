"""Initial values of parameters. An initialiser is called with a shape, and gives an array."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import random

Shape = Sequence[int]
random_float_type = np.float32


def _floats(values: Any) -> Any:
    return np.asarray(values, random_float_type)[()]


def _generator(rng: Any) -> Any:
    return random.prng if rng is None else rng


class BaseInitializer:
    def __call__(self, shape: Shape) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(shape)")


class NormalInitializer(BaseInitializer):
    def __init__(self, sigma: float = 1.0, rng: Any = None) -> None:
        self.sigma, self.rng = sigma, _generator(rng)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.sigma})"

    def __call__(self, shape: Shape) -> Any:
        return _floats(self.sigma * self.rng.randn(*shape))


class _Bounded(BaseInitializer):
    def __init__(self, lim: Any, rng: Any) -> None:
        self.lim, self.rng = lim, _generator(rng)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.lim!r})"


class UniformInitializer(_Bounded):
    def __init__(self, lim: Any = (-1, 1), rng: Any = None) -> None:
        super().__init__(lim, rng)

    def __call__(self, shape: Shape) -> Any:
        return _floats(self.rng.uniform(*self.lim, size=shape))


class UniformIntInitializer(_Bounded):
    def __init__(self, lim: Any = (0, 10), rng: Any = None) -> None:
        super().__init__(lim, rng)

    def __call__(self, shape: Shape) -> Any:
        return self.rng.randint(*self.lim, size=shape)


class RangeInitializer(BaseInitializer):
    """Counts along the last axis."""

    def __init__(self, start: float = 0, step: float = 1) -> None:
        self.start, self.step = start, step

    def __call__(self, shape: Shape) -> Any:
        return np.broadcast_to(np.arange(shape[-1]) * self.step + self.start, shape)


class ConstantInitializer(BaseInitializer):
    def __init__(self, value: Any = 0) -> None:
        self.value = value

    def __call__(self, shape: Shape) -> Any:
        return _floats(np.full(shape, self.value))


class OrthogonalInitializer(BaseInitializer):
    """Orthogonal rows or columns, taking the first axis as the rows."""

    def __init__(self, gain: float = 1.0, rng: Any = None) -> None:
        self.gain, self.rng = gain, _generator(rng)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.gain})"

    def __call__(self, shape: Shape) -> Any:
        rows, columns = shape[0], math.prod(shape[1:])
        parts = np.linalg.svd(self.rng.normal(0.0, 1.0, (rows, columns)), full_matrices=False)
        return _floats(self.gain * parts[0 if rows >= columns else 2].reshape(shape))


class WeightNormalizationScaleInitializer(BaseInitializer):
    """The scales with which weight normalisation leaves `w` as it is."""

    def __init__(self, w: Any, dim: int = 0, eps: float = 1e-12) -> None:
        self.w, self.dim, self.eps = w.get_unlinked_variable(), dim, eps

    def __call__(self, shape: Shape) -> Any:
        units = np.moveaxis(self.w.d, self.dim, 0)
        return _floats(np.sqrt(np.square(units).reshape(len(units), -1).sum(1) + self.eps))


def calc_normal_std_he_forward(inmaps: int, outmaps: int, kernel: Shape = (1, 1)) -> Any:
    return np.sqrt(2 / (inmaps * np.prod(kernel)))


def calc_normal_std_he_backward(inmaps: int, outmaps: int, kernel: Shape = (1, 1)) -> Any:
    return calc_normal_std_he_forward(outmaps, inmaps, kernel)


def calc_normal_std_glorot(inmaps: int, outmaps: int, kernel: Shape = (1, 1)) -> Any:
    return calc_normal_std_he_forward(inmaps + outmaps, 0, kernel)


def calc_uniform_lim_glorot(inmaps: int, outmaps: int, kernel: Shape = (1, 1)) -> tuple[Any, Any]:
    limit = np.sqrt(6 / ((inmaps + outmaps) * np.prod(kernel)))
    return -limit, limit
