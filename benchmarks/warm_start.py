"""What a first call spends on getting its program, from an empty cache and then from a warm one.

Each measurement is a fresh process. It builds the graph, and then times the first step less the
second, which leaves out running the step. Importing the compiler and LLVM counts.
"""

import argparse
import importlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import kroton.compat

LARGEST_SHARE = 0.25
CLOCKS = {"wall": time.perf_counter, "cpu": time.process_time}


def first_call(workload: str, folder: str, clock: str) -> float:
    sys.path.insert(0, folder)
    module = importlib.import_module(f"workloads.{workload}")
    if not hasattr(module, "native"):
        kroton.compat.install()
    step = (getattr(module, "native", None) or module.theano)(module.make(module.Sizes()))
    times = [CLOCKS[clock]()]
    for _ in range(2):
        step(0)
        times.append(CLOCKS[clock]())
    return (times[1] - times[0]) - (times[2] - times[1])


def measure(workload: str, cache: str, options: argparse.Namespace) -> float:
    command = [sys.executable, __file__, workload, "--one"]
    command += ["--folder", options.folder, "--clock", options.clock]
    return float(subprocess.check_output(command, env={**os.environ, "KROTON_CACHE_DIR": cache}))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["resnet20"])
    parser.add_argument("--folder", default=str(Path(__file__).parent), help="it holds workloads/")
    parser.add_argument("--clock", choices=CLOCKS, default="wall")
    parser.add_argument("--repeats", type=int, default=3, help="the best of them counts")
    parser.add_argument("--one", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        print(first_call(*options.workloads, options.folder, options.clock))
        return 0
    shares = []
    for workload in options.workloads:
        runs = []
        for _ in range(options.repeats):
            with tempfile.TemporaryDirectory() as cache:
                runs.append([measure(workload, cache, options) for _ in ("cold", "warm")])
        cold, warm = map(min, zip(*runs, strict=True))
        shares.append(warm / cold)
        print(f"{workload}: {cold:.3f} s cold, {warm:.3f} s warm ({shares[-1]:.0%})", flush=True)
    return int(max(shares) > LARGEST_SHARE)


if __name__ == "__main__":
    sys.exit(main())
