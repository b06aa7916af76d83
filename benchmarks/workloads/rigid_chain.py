"""Trajectory optimisation for robot arms: the gradient of a simulated cost for the torques.

Each arm is a chain of rigid bodies on hinges in 3-d. Its forces come from differentiating the
Lagrangian, so this is ``grad`` of ``vmap`` of a loop of ``grad`` of a loop of 3 x 3 products.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType

import numpy as np

from ._common import POOL, Params, Problem, Random, Step, Tensor

GRAVITY = 9.81


@dataclass(frozen=True)
class Sizes:
    arms: int = 64
    links: int = 7
    steps: int = 50
    dt: float = 0.005


def simulator(s: Sizes, xp: ModuleType, scan: Callable, grad: Callable, p: Params) -> Callable:
    """``grad(f, x)`` is the gradient of ``f`` at ``x``."""
    eye = np.eye(3, dtype="float32")
    moves = np.tri(s.links, dtype="float32")[:, :, None]  # Whether a joint moves a link.

    def place(frame: tuple, joint: tuple) -> tuple:
        (rotation, origin), (angle, axis, skew, offset) = frame, joint
        turn = eye + xp.sin(angle) * skew + (1 - xp.cos(angle)) * (skew @ skew)
        rotation = rotation @ turn
        reach = rotation @ offset
        return (rotation, origin + reach), (rotation, rotation @ axis, origin, origin + reach / 2)

    def mass_and_potential(q: Tensor) -> tuple[Tensor, Tensor]:
        base = xp.asarray(eye), xp.zeros(3, dtype="float32")
        _, placed = scan(place, base, (q, p["axes"], p["skews"], p["offsets"]))
        rotations, axes, origins, centres = placed
        linear = moves * xp.linalg.cross(axes[None], centres[:, None] - origins)
        angular = (moves * axes) @ rotations
        mass = xp.einsum("l,lik,ljk->ij", p["masses"], linear, linear)
        mass += xp.einsum("lk,lik,ljk->ij", p["inertias"], angular, angular)
        return mass, GRAVITY * p["masses"] @ centres[:, 2]

    def advance(state: tuple, torque: Tensor) -> tuple:
        q, momentum = state
        velocity = xp.linalg.solve(mass_and_potential(q)[0], momentum)

        def lagrangian(q: Tensor) -> Tensor:
            mass, potential = mass_and_potential(q)
            return velocity @ mass @ velocity / 2 - potential

        momentum = momentum + s.dt * (grad(lagrangian, q) + torque)
        return (q + s.dt * velocity, momentum), (q * q).sum() + 1e-3 * (torque * torque).sum()

    return lambda q, torques: scan(advance, (q, xp.zeros_like(q)), torques)[1].mean()


def make(s: Sizes) -> Problem[Sizes]:
    rng = Random()
    axes = rng.normal(s.links, 3)
    axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    params = {
        "axes": axes,
        "skews": np.cross(np.eye(3, dtype="float32"), axes[:, None]),
        "offsets": rng.normal(s.links, 3, std=0.2),
        "masses": 1 + rng.uniform(s.links),
        "inertias": 0.1 + 0.1 * rng.uniform(s.links, 3),
    }
    batches = [
        (rng.normal(s.arms, s.links), rng.normal(s.arms, s.steps, s.links)) for _ in range(POOL)
    ]
    return Problem(s, params, batches, rtol=1e-3)


def native(problem: Problem[Sizes]) -> Step:
    import kroton as kt

    from . import _native as nn

    def grad(f: Callable, x: Tensor) -> Tensor:
        point = x * 1  # A variable of its own, so that what `f` has captured counts as fixed.
        return kt.grad(f(point), point)

    p, (start, torques) = nn.parameters(problem.params), nn.inputs(problem)
    cost = kt.vmap(simulator(problem.sizes, kt, kt.scan, grad, p))(start, torques).mean()
    return problem.gradient_step(kt.function([start, torques], [cost, kt.grad(cost, torques)]))


def jax(problem: Problem[Sizes]) -> Step:
    import jax
    import jax.numpy as jnp

    from . import _jax as nn

    def evaluate(p: Params, start: Tensor, torques: Tensor) -> tuple[Tensor, Tensor]:
        cost = simulator(problem.sizes, jnp, jax.lax.scan, lambda f, x: jax.grad(f)(x), p)
        return jax.value_and_grad(lambda u: jax.vmap(cost)(start, u).mean())(torques)

    return problem.gradient_step(nn.evaluator(evaluate, problem.params))
