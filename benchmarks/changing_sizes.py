"""Does the first call's size slow later ones, and how many programs do many sizes make?

    python benchmarks/changing_sizes.py [--only REGEX] [--clock cpu]

Each operation is timed at an ordinary size in a fresh function, and again in functions whose first
call was empty, tiny or huge. It fails if one takes over 1.2 times as long, or if 200 batch sizes
make more than four programs.
"""

from __future__ import annotations

import argparse
import re
import sys
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import kroton as kt
import numpy as np
from kroton.runtime.function import Function

MOST_SLOWDOWN, MOST_PROGRAMS = 1.2, 4
ROUNDS, SECONDS_A_SAMPLE = 9, 0.01
Shape = tuple[int, ...]
rng = np.random.default_rng(0)


class Case(NamedTuple):
    build: Callable[[kt.Variable], kt.Variable]
    usual: Shape
    tiny: Shape
    huge: Shape


def normal(*shape: int) -> np.ndarray:
    return rng.standard_normal(shape, "float32")


def convolution(x: kt.Variable) -> kt.Variable:
    return kt.nn.Conv2d(32, 32, 3, padding=1, rng=0)(x)


def convolution_gradient(x: kt.Variable) -> kt.Variable:
    return kt.grad((convolution(x) ** 2).sum(), x)


def layer_norm(x: kt.Variable) -> kt.Variable:
    centred = x - x.mean(axis=1, keepdims=True)
    return centred / kt.sqrt((centred**2).mean(axis=1, keepdims=True) + 1e-5)


def batch_norm(x: kt.Variable) -> kt.Variable:
    centred = x - x.mean(axis=(0, 2, 3), keepdims=True)
    return centred / kt.sqrt((centred**2).mean(axis=(0, 2, 3), keepdims=True) + 1e-5)


IMAGES = (16, 32, 32, 32), (1, 32, 2, 2), (4, 32, 330, 330)
MATRICES = (1000, 700), (1, 2), (40, 200_000)
CASES = {
    "convolution": Case(convolution, *IMAGES),
    "convolution's gradient": Case(convolution_gradient, *IMAGES),
    "batch norm": Case(batch_norm, *IMAGES),
    "layer norm": Case(layer_norm, *MATRICES),
    "row sum": Case(lambda x: x.sum(axis=1), *MATRICES),
    "column sum": Case(lambda x: x.sum(axis=0), *MATRICES),
    "sum of points": Case(lambda x: x.sum(axis=1), (200_000, 3), (1, 2), (2000, 2000)),
    "dense layer": Case(
        lambda x: x @ kt.shared(normal(512, 512)), (32, 512), (1, 512), (9000, 512)
    ),
    "one row": Case(lambda x: x @ kt.shared(normal(512, 512)), (2, 512), (1, 512), (9000, 512)),
    "Gram matrix": Case(lambda x: x.T @ x, (20_000, 40), (1, 2), (1500, 1500)),
}


def compiled(case: Case) -> Function:
    x = kt.placeholder("x", shape=(None,) * len(case.usual))
    return kt.function([x], case.build(x))


def best_times(
    functions: Sequence[Function], x: np.ndarray, clock: Callable[[], float]
) -> list[float]:
    """The functions take turns, so that a disturbance falls on all of them."""
    best = [np.inf] * len(functions)
    for _ in range(ROUNDS):
        for number, f in enumerate(functions):
            f(x)
            start, calls = clock(), 0
            while (spent := clock() - start) < SECONDS_A_SAMPLE:
                f(x)
                calls += 1
            best[number] = min(best[number], spent / max(calls, 1))
    return best


def programs_for_200_batches(case: Case) -> int:
    f = compiled(case)
    row = case.tiny[1:] if case.tiny[1] == case.huge[1] else (32,)
    for batch in rng.permutation([*range(195), 300, 500, 1000, 5000, 20_000]):
        f(np.zeros((batch, *row), "float32"))
    return len(f._programs.loaded)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", default="", help="a regular expression for the cases' names")
    parser.add_argument("--clock", choices=["wall", "cpu"], default="wall")
    options = parser.parse_args()
    clock = time.process_time if options.clock == "cpu" else time.perf_counter
    print(f"{'':24}{'fresh ms':>9}{'empty':>7}{'tiny':>7}{'huge':>7}{'programs':>10}")
    passed = True
    for name, case in CASES.items():
        if not re.search(options.only, name):
            continue
        functions = [compiled(case) for _ in range(4)]
        firsts = (0, *case.tiny[1:]), case.tiny, case.huge
        for f, shape in zip(functions[1:], firsts, strict=True):
            f(np.zeros(shape, "float32"))
        fresh, *others = best_times(functions, normal(*case.usual), clock)
        count = programs_for_200_batches(case)
        ratios = "".join(f"{seconds / fresh:7.2f}" for seconds in others)
        print(f"{name:24}{1e3 * fresh:9.3f}{ratios}{count:10}", flush=True)
        passed &= max(others) <= MOST_SLOWDOWN * fresh and count <= MOST_PROGRAMS
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
