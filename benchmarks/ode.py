"""Time `odeint` with its gradient against diffrax, on small systems that are not stiff.

    python benchmarks/ode.py --peer PYTHON [--min-ratio 3]

PYTHON has diffrax. Both engines run Dormand and Prince's method in float64 at the same tolerances,
and differentiate its steps. The gradient is that of the path's mean square, for the start and the
parameters. diffrax gets the fastest of three ways to differentiate, each under `jax.jit`. Each
engine has a fresh process, and a figure is its median call.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

Array = Any
RTOL, ATOL, MOST_STEPS, SECONDS = 1e-6, 1e-8, 1024, 0.5
TIMES = np.linspace(0, 10, 50)


def lotka_volterra(xp: ModuleType, y: Array, p: Array) -> Array:
    return xp.stack([y[0] * (p[0] - p[1] * y[1]), y[1] * (p[2] * y[0] - p[3])])


def pendulum(xp: ModuleType, y: Array, p: Array) -> Array:
    return xp.stack([y[1], -p[0] * xp.sin(y[0]) - p[1] * y[1]])


def seir(xp: ModuleType, y: Array, p: Array) -> Array:
    caught, fell_ill, recovered = p[0] * y[0] * y[2], p[1] * y[1], p[2] * y[2]
    return xp.stack([-caught, caught - fell_ill, fell_ill - recovered, recovered])


def rate_network(xp: ModuleType, y: Array, p: Array) -> Array:
    return xp.tanh(p @ y) - 0.1 * y


SYSTEMS = {  # With the start and the parameters.
    lotka_volterra: ([1.0, 1.0], [1.5, 1.0, 1.0, 3.0]),
    pendulum: ([2.0, 0.0], [9.8, 0.2]),
    seir: ([0.99, 0.01, 0.0, 0.0], [4.0, 1.0, 0.5]),
    rate_network: (np.linspace(-1, 1, 8), np.random.default_rng(0).normal(0, 0.5, (8, 8))),
}


def on_kroton(slope: Callable) -> list[Callable]:
    import kroton as kt

    def loss(y0: Array, p: Array) -> Array:
        path = kt.odeint(lambda y, t: slope(kt, y, p), y0, TIMES, rtol=RTOL, atol=ATOL)
        return (path**2).mean()

    return [kt.value_and_grad(loss, (0, 1))]


def on_diffrax(slope: Callable) -> list[Callable]:
    import diffrax
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)

    def differentiated(adjoint: object) -> Callable:
        def loss(y0: Array, p: Array) -> Array:
            solution = diffrax.diffeqsolve(
                diffrax.ODETerm(lambda t, y, p: slope(jax.numpy, y, p)),
                diffrax.Dopri5(),
                *(TIMES[0], TIMES[-1], None, y0, p),
                saveat=diffrax.SaveAt(ts=TIMES),
                stepsize_controller=diffrax.PIDController(RTOL, ATOL),
                max_steps=MOST_STEPS,
                adjoint=adjoint,
            )
            return (solution.ys**2).mean()

        def by_columns(y0: Array, p: Array) -> Array:
            return jax.jacfwd(lambda *xs: (loss(*xs),) * 2, (0, 1), has_aux=True)(y0, p)[::-1]

        is_forward = isinstance(adjoint, diffrax.ForwardMode)
        jitted = jax.jit(by_columns if is_forward else jax.value_and_grad(loss, (0, 1)))
        return lambda *arrays: jax.block_until_ready(jitted(*arrays))

    reverse = diffrax.RecursiveCheckpointAdjoint
    return list(map(differentiated, [reverse(), reverse(MOST_STEPS), diffrax.ForwardMode()]))


def median_seconds(call: Callable, arrays: list[Array]) -> float:
    call(*arrays)
    seconds, end = [], time.perf_counter() + SECONDS
    while (start := time.perf_counter()) < end:
        call(*arrays)
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def measure(engine: str) -> dict[str, Any]:
    found = {}
    for slope, given in SYSTEMS.items():
        calls = (on_kroton if engine == "kroton" else on_diffrax)(slope)
        arrays = list(map(np.array, given))
        seconds = [median_seconds(call, arrays) for call in calls]
        value, slopes = calls[np.argmin(seconds)](*arrays)
        results = np.concatenate([np.ravel(x) for x in (value, *slopes)])
        found[slope.__name__] = min(seconds), results.tolist()
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peer", metavar="PYTHON", default=sys.executable, help="has diffrax")
    parser.add_argument("--min-ratio", type=float, default=0.0, help="fail if any ratio is less")
    parser.add_argument("--engine", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.engine:
        print(json.dumps(measure(options.engine)))
        return 0
    ours, theirs = (
        json.loads(subprocess.check_output([python, __file__, "--engine", engine]))
        for python, engine in ((sys.executable, "kroton"), (options.peer, "diffrax"))
    )
    print("| System | kroton, µs | diffrax, µs | Ratio | Difference |\n|:--|--:|--:|--:|--:|")
    fails = False
    for name, (seconds, results) in ours.items():
        peer_seconds, expected = theirs[name]
        ratio = peer_seconds / seconds
        gap = np.abs(np.subtract(results, expected)).max() / np.abs(expected).max()
        print(
            f"| {name} | {seconds * 1e6:.0f} | {peer_seconds * 1e6:.0f} | {ratio:.1f} | {gap:.0e} |"
        )
        fails |= ratio < options.min_ratio or not gap < 1e-3
    return int(fails)


if __name__ == "__main__":
    sys.exit(main())
