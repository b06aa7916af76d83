"""Turbulence in a periodic square: Navier-Stokes for the vorticity, pseudo-spectral, with RK4."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType

import numpy as np

from ._common import POOL, Problem, Random, Step, Tensor


@dataclass(frozen=True)
class Sizes:
    grid: int = 128
    steps: int = 20
    dt: float = 0.01
    viscosity: float = 1e-3


def wave_numbers(s: Sizes) -> tuple[np.ndarray, np.ndarray]:
    rows, columns = np.fft.fftfreq(s.grid, 1 / s.grid), np.fft.rfftfreq(s.grid, 1 / s.grid)
    return rows[:, None].astype("float32"), columns[None].astype("float32")


def evolve(s: Sizes, xp: ModuleType, scan: Callable, vorticity: Tensor) -> tuple[Tensor, Tensor]:
    """The last field, and its enstrophy."""
    shape, (kx, ky) = (s.grid, s.grid), wave_numbers(s)
    squares = kx**2 + ky**2
    dx, dy = ((1j * k).astype("complex64") for k in (kx, ky))
    inverse_laplacian = 1 / np.maximum(squares, 1)
    unaliased = (np.maximum(abs(kx), ky) < s.grid / 3).astype("float32")

    def slope(w: Tensor) -> Tensor:
        stream = w * inverse_laplacian
        spectra = stream * dy, -stream * dx, w * dx, w * dy
        u, v, w_x, w_y = (xp.fft.irfft2(spectrum, shape) for spectrum in spectra)
        return -xp.fft.rfft2(u * w_x + v * w_y) * unaliased - w * (s.viscosity * squares)

    def step(w: Tensor, _: None) -> tuple[Tensor, None]:
        a = slope(w)
        b = slope(w + s.dt / 2 * a)
        c = slope(w + s.dt / 2 * b)
        d = slope(w + s.dt * c)
        return w + s.dt / 6 * (a + 2 * (b + c) + d), None

    last = xp.fft.irfft2(scan(step, xp.fft.rfft2(vorticity), length=s.steps)[0], shape)
    return (last * last).mean(), last


def make(s: Sizes) -> Problem[Sizes]:
    rng, (kx, ky) = Random(), wave_numbers(s)

    def eddies() -> np.ndarray:
        spectrum = np.fft.rfft2(rng.normal(s.grid, s.grid)) * np.exp(-(kx**2 + ky**2) / 50)
        field = np.fft.irfft2(spectrum, (s.grid, s.grid))
        return ((field - field.mean()) / field.std()).astype("float32")

    return Problem(s, {}, [(eddies(),) for _ in range(POOL)], rtol=1e-3)


def native(problem: Problem[Sizes]) -> Step:
    import kroton as kt

    from . import _native as nn

    batch = nn.inputs(problem)
    results = evolve(problem.sizes, kt, kt.scan, *batch)
    return problem.gradient_step(kt.function(batch, list(results)))


def jax(problem: Problem[Sizes]) -> Step:
    import jax
    import jax.numpy as jnp

    from . import _jax as nn

    def evaluate(_: dict, vorticity: Tensor) -> tuple[Tensor, Tensor]:
        return evolve(problem.sizes, jnp, jax.lax.scan, vorticity)

    return problem.gradient_step(nn.evaluator(evaluate, problem.params))
