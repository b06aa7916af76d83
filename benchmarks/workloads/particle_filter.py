"""A bootstrap particle filter that tracks a target by range and bearing, and resamples each step.

The noise is an input, so that all engines see the same draws.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType

import numpy as np

from ._common import Batch, Problem, Random, Step, Tensor

START = np.array([20.0, 10.0, 0.1, 0.05])  # A position and a velocity.
MOTION = np.eye(4) + np.eye(4, k=2)
PUSH = 0.02 * np.array([[0.5, 0, 1, 0], [0, 0.5, 0, 1]])
RANGE_ERROR, BEARING_ERROR = 0.5, 0.02


@dataclass(frozen=True)
class Sizes:
    particles: int = 4000
    steps: int = 100


def track(s: Sizes, xp: ModuleType, scan: Callable, logsumexp: Callable, *batch: Tensor) -> tuple:
    """The log-likelihood of the readings, and the filtered means."""

    def step(cloud: Tensor, given: tuple) -> tuple:
        reading, noise, shift = given
        cloud = cloud @ MOTION.T + noise @ PUSH
        x, y = cloud[:, 0], cloud[:, 1]
        range_off = (xp.sqrt(x * x + y * y) - reading[0]) / RANGE_ERROR
        bearing_off = (xp.arctan2(y, x) - reading[1]) / BEARING_ERROR
        scores = -(range_off**2 + bearing_off**2) / 2
        evidence = logsumexp(scores)
        weights = xp.exp(scores - evidence)
        chosen = xp.searchsorted(xp.cumsum(weights), (xp.arange(s.particles) + shift) / s.particles)
        return cloud[xp.minimum(chosen, s.particles - 1)], (evidence, weights @ cloud)

    _, (evidence, means) = scan(step, batch[0], batch[1:])
    return evidence.sum(), means


def make(s: Sizes) -> Problem[Sizes]:
    rng = Random()

    def normal(*shape: int) -> np.ndarray:
        return rng.normal(*shape, dtype="float64")

    def batch() -> Batch:
        state, readings = START, []
        for _ in range(s.steps):
            state = MOTION @ state + normal(2) @ PUSH
            exact = np.hypot(*state[:2]), np.arctan2(state[1], state[0])
            readings.append(exact + normal(2) * (RANGE_ERROR, BEARING_ERROR))
        cloud = START + normal(s.particles, 4) * (1, 1, 0.1, 0.1)
        shifts = rng.uniform(s.steps).astype("float64")
        return cloud, np.array(readings), normal(s.steps, s.particles, 2), shifts

    return Problem(s, {}, [batch() for _ in range(2)])


def native(problem: Problem[Sizes]) -> Step:
    import kroton as kt

    from . import _native as nn

    batch = nn.inputs(problem)
    results = track(problem.sizes, kt, kt.scan, kt.logsumexp, *batch)
    return problem.gradient_step(kt.function(batch, list(results)))


def jax(problem: Problem[Sizes]) -> Step:
    import jax
    import jax.numpy as jnp

    from . import _jax as nn

    jax.config.update("jax_enable_x64", True)

    def evaluate(_: dict, *batch: Tensor) -> tuple:
        return track(problem.sizes, jnp, jax.lax.scan, jax.nn.logsumexp, *batch)

    return problem.gradient_step(nn.evaluator(evaluate, problem.params))
