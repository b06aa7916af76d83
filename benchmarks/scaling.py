"""How the time to a first result grows with the size of the graph, from an empty cache.

Each measurement builds, differentiates where said, compiles and calls in a fresh process.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time

import kroton as kt
import numpy as np

LARGEST_RATIO = 13


def chain(operations: int) -> np.ndarray:
    """Elementwise operations in an order that never repeats, so few kernels are alike."""
    rng = np.random.default_rng(0)
    x = y = kt.vector("x")
    for choice, number in zip(
        rng.integers(4, size=operations), rng.random(operations), strict=True
    ):
        y = (
            [kt.add, kt.multiply, kt.subtract][choice](y, float(number))
            if choice < 3
            else kt.tanh(y)
        )
    return kt.function([x], y)(np.ones(100, "float32"))


def layers(depth: int) -> np.ndarray:
    """A residual network of layers of differing widths, with its gradients and updates."""
    rng = np.random.default_rng(0)
    x = h = kt.matrix("x")
    parameters = []
    for width in rng.integers(8, 64, size=depth):
        shapes = [(32, width), (width,), (width, 32)]
        w, b, v = (kt.shared(rng.normal(size=shape).astype("float32") / 8) for shape in shapes)
        h = h + kt.tanh(h @ w + b) @ v
        parameters += [w, b, v]
    cost = (h**2).mean()
    updates = [
        (p, p - 0.01 * g) for p, g in zip(parameters, kt.grad(cost, parameters), strict=True)
    ]
    return kt.function([x], cost, updates=updates)(np.ones((16, 32), "float32"))


GRAPHS = {"chain": (chain, 2000), "layers": (layers, 30)}


def measure(name: str, size: int) -> float:
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, __file__, "--one", name, str(size)]
        return float(
            subprocess.check_output(command, env={**os.environ, "KROTON_CACHE_DIR": cache})
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="the quickest counts")
    parser.add_argument("--one", nargs=2, metavar=("GRAPH", "SIZE"), help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        start = time.perf_counter()
        GRAPHS[options.one[0]][0](int(options.one[1]))
        print(time.perf_counter() - start)
        return
    ratios = []
    for name, (_, size) in GRAPHS.items():
        rounds = [[measure(name, n) for n in (size, 10 * size)] for _ in range(options.rounds)]
        small, large = np.min(rounds, axis=0)
        ratios.append(large / small)
        print(
            f"{name}: {size} in {small:.2f} s, {10 * size} in {large:.2f} s, {ratios[-1]:.1f} times"
        )
    sys.exit(int(max(ratios) > LARGEST_RATIO))


if __name__ == "__main__":
    main()
