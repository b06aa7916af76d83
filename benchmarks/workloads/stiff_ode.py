"""Robertson's stiff reactions for many sets of rates: ``vmap`` of an adaptive Rosenbrock solver.

The method is Shampine and Reichelt's of orders 2 and 3, with the Jacobian from autodiff.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType

import numpy as np

from ._common import POOL, Problem, Random, Step, Tensor

GAMMA, E32 = 1 / (2 + 2**0.5), 6 + 2**0.5
RATES = np.array([0.04, 3e7, 1e4])


@dataclass(frozen=True)
class Sizes:
    systems: int = 500
    end: float = 1e4
    rtol: float = 1e-5
    atol: float = 1e-9


def solver(
    s: Sizes, xp: ModuleType, while_loop: Callable, jacobian: Callable, factored: Callable
) -> Callable[[Tensor], Tensor]:
    """``jacobian(f, y)`` is that of ``f`` at ``y``. ``factored(a)`` gives a solver for ``a``."""

    def solve(k: Tensor) -> Tensor:
        def slope(y: Tensor) -> Tensor:
            first, second, third = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
            return xp.stack([third - first, first - second - third, second])

        def attempt(state: tuple) -> tuple:
            t, y, h = state
            h = xp.minimum(h, s.end - t)
            divide = factored(np.eye(3) - h * GAMMA * jacobian(slope, y))
            f0 = slope(y)
            k1 = divide(f0)
            f1 = slope(y + h / 2 * k1)
            k2 = divide(f1 - k1) + k1
            proposal = y + h * k2
            k3 = divide(slope(proposal) - E32 * (k2 - f1) - 2 * (k1 - f0))
            allowed = s.atol + s.rtol * xp.maximum(abs(y), abs(proposal))
            error = xp.sqrt(((h / 6 * (k1 - 2 * k2 + k3) / allowed) ** 2).mean())
            accepted = error <= 1
            growth = xp.clip(0.9 * error ** (-1 / 3), 0.2, 5)
            return xp.where(accepted, t + h, t), xp.where(accepted, proposal, y), h * growth

        start = np.float64(0), np.array([1.0, 0, 0]), np.float64(1e-6)
        return while_loop(lambda state: state[0] < s.end, attempt, start)[1]

    return solve


def make(s: Sizes) -> Problem[Sizes]:
    rng = Random()
    spreads = (rng.normal(s.systems, 3, std=0.3, dtype="float64") for _ in range(POOL))
    return Problem(s, {}, [(RATES * np.exp(spread),) for spread in spreads])


def native(problem: Problem[Sizes]) -> Step:
    import kroton as kt

    from . import _native as nn

    def factored(a: Tensor) -> Callable:
        return lambda b: kt.linalg.solve(a, b)

    solve = solver(problem.sizes, kt, kt.while_loop, lambda f, y: kt.jacobian(f(y), y), factored)
    (rates,) = nn.inputs(problem)
    last = kt.vmap(solve)(rates)
    return problem.gradient_step(kt.function([rates], [last[:, 0].mean(), last]))


def jax(problem: Problem[Sizes]) -> Step:
    import jax
    import jax.numpy as jnp
    from jax.scipy.linalg import lu_factor, lu_solve

    from . import _jax as nn

    jax.config.update("jax_enable_x64", True)

    def factored(a: Tensor) -> Callable:
        factors = lu_factor(a)
        return lambda b: lu_solve(factors, b)

    solve = solver(problem.sizes, jnp, jax.lax.while_loop, lambda f, y: jax.jacfwd(f)(y), factored)

    def evaluate(_: dict, rates: Tensor) -> tuple[Tensor, Tensor]:
        last = jax.vmap(solve)(rates)
        return last[:, 0].mean(), last

    return problem.gradient_step(nn.evaluator(evaluate, problem.params))
