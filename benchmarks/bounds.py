"""The speed-up that each workload's plan allows on more cores than this machine need have.

"own" is the profiler's bound: the time of all the partitions, over that of the critical path.
"net" puts the time of the plan for one thread in the first place, so it also counts the work that
sharing adds, such as combining partial results.
"""

import argparse
import importlib
import json
from types import ModuleType
from unittest import mock

import kroton.compat
from kroton import Profile, config

import worker
from workloads import SUITES

ROUNDS = 3
INFERENCE = {"llama_decode", "bert_infer", "resnet50_infer"}
TRAINING = [name for name in SUITES["classic"] + SUITES["modern"] if name not in INFERENCE]


def measure(module: ModuleType, sizes: dict, threads: int, seconds: float) -> tuple[float, float]:
    """A step's seconds over all its partitions, and on its critical path."""
    problem = module.make(module.Sizes(**sizes))
    profiles: list[Profile] = []
    with (
        config.change(profile=True, num_threads=threads),
        mock.patch.object(Profile, "show_at_exit", lambda p: profiles.append(p)),
    ):
        step = getattr(module, worker.builder_name(module, "kroton"))(problem)
    for i in range(problem.shapes):
        step(i)

    def one_round(steps: int) -> tuple[float, float]:
        for profile in profiles:
            profile.reset()
        for i in range(steps):
            step(i)
        kernels = [kernel for profile in profiles for kernel in profile.kernels]
        return (
            sum(kernel.thread_seconds for kernel in kernels) / steps,
            sum(kernel.critical_seconds for kernel in kernels) / steps,
        )

    spent = sum(profile.seconds for profile in profiles)
    steps = problem.shapes * min(max(int(seconds / spent), 1), -(-threads // problem.shapes))
    # A stall in any one partition lengthens the critical path, so the quickest round counts.
    rounds = min(max(int(ROUNDS * seconds / spent) * problem.shapes // steps, 2), 4 * ROUNDS)
    return min((one_round(steps) for _ in range(rounds)), key=lambda times: times[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=TRAINING)
    parser.add_argument("--threads", type=int, default=16)
    parser.add_argument("--sizes", type=json.loads, default={}, help="as JSON")
    parser.add_argument("--seconds", type=float, default=1, help="of a round, at most")
    options = parser.parse_args()
    kroton.compat.install()
    print(f"{'':16} {'ms on one':>10} {'critical ms':>12} {'own':>6} {'net':>6}")
    for name in options.workloads:
        module = importlib.import_module(f"workloads.{name}")
        alone, _ = measure(module, options.sizes, 1, options.seconds)
        work, critical = measure(module, options.sizes, options.threads, options.seconds)
        bounds = f"{work / critical:6.1f} {alone / critical:6.1f}"
        print(f"{name:16} {1e3 * alone:10.2f} {1e3 * critical:12.3f} {bounds}", flush=True)


if __name__ == "__main__":
    main()
