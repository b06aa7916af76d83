"""Profile one workload on kroton, and compare the kernels' total with the measured step."""

import argparse
import importlib
import json
import time
from unittest import mock

import kroton.compat
from kroton import Profile, config

import worker


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload")
    parser.add_argument("--sizes", type=json.loads, default={}, help="as JSON")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--most", type=int, default=20, help="kernels to list")
    options = parser.parse_args()
    kroton.compat.install()
    module = importlib.import_module(f"workloads.{options.workload}")
    problem = module.make(module.Sizes(**options.sizes))
    build = getattr(module, worker.builder_name(module, "kroton"))
    plain = build(problem)
    profiles: list[Profile] = []
    with (
        config.change(profile=True),
        mock.patch.object(Profile, "show_at_exit", lambda p: profiles.append(p)),
    ):
        profiled = build(problem)
    seconds = {plain: 0.0, profiled: 0.0}
    for i in range(-problem.shapes, options.steps):
        if i == 0:
            seconds = dict.fromkeys(seconds, 0.0)
            for profile in profiles:
                profile.reset()
        for step in seconds:
            start = time.perf_counter()
            step(i + problem.shapes)
            seconds[step] += time.perf_counter() - start
    print(*(profile.table(options.most) for profile in profiles), sep="\n")
    totals = [sum(profile.seconds for profile in profiles), seconds[profiled], seconds[plain]]
    print(
        "ms a step: kernels {:.2f}, measured {:.2f}, measured without the profiler {:.2f}".format(
            *(1e3 * total / options.steps for total in totals)
        )
    )


if __name__ == "__main__":
    main()
