"""Entropic optimal transport between two clouds of points, and its gradient for one of them.

Sinkhorn's iteration runs on logarithms until the potentials settle. The gradient holds them fixed.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ._common import POOL, Problem, Random, Step, Tensor


@dataclass(frozen=True)
class Sizes:
    sources: int = 1000
    targets: int = 800
    dimensions: int = 3
    epsilon: float = 0.02
    tolerance: float = 1e-5


def transport_cost(
    s: Sizes, while_loop: Callable, logsumexp: Callable, fixed: Callable, x: Tensor, y: Tensor
) -> Tensor:
    """``fixed`` hides its argument from differentiation."""
    cost = ((x[:, None] - y) ** 2).sum(-1)

    def soft_minimum(costs: Tensor, axis: int, count: int) -> Tensor:
        return -s.epsilon * (logsumexp(-costs / s.epsilon, axis) - float(np.log(count)))

    def iterate(state: tuple) -> tuple:
        _, before, _ = state
        f = soft_minimum(fixed(cost) - before, 1, s.targets)
        g = soft_minimum(fixed(cost) - f[:, None], 0, s.sources)
        return f, g, abs(g - before).mean()

    start = np.zeros(s.sources, "float32"), np.zeros(s.targets, "float32"), np.float32(np.inf)
    _, g, _ = while_loop(lambda state: state[2] > s.tolerance, iterate, start)
    return soft_minimum(cost - g, 1, s.targets).mean() + g.mean()


def make(s: Sizes) -> Problem[Sizes]:
    rng = Random()
    batches = [
        (rng.uniform(s.sources, s.dimensions), 0.5 + rng.normal(s.targets, s.dimensions, std=0.2))
        for _ in range(POOL)
    ]
    return Problem(s, {}, batches, rtol=2e-3)


def native(problem: Problem[Sizes]) -> Step:
    import kroton as kt

    from . import _native as nn

    x, y = nn.inputs(problem)
    cost = transport_cost(problem.sizes, kt.while_loop, kt.logsumexp, kt.disconnected_grad, x, y)
    return problem.gradient_step(kt.function([x, y], [cost, kt.grad(cost, x)]))


def jax(problem: Problem[Sizes]) -> Step:
    import jax
    from jax.lax import stop_gradient, while_loop

    from . import _jax as nn

    def cost(x: Tensor, y: Tensor) -> Tensor:
        return transport_cost(problem.sizes, while_loop, jax.nn.logsumexp, stop_gradient, x, y)

    return problem.gradient_step(
        nn.evaluator(lambda _, x, y: jax.value_and_grad(cost)(x, y), problem.params)
    )
