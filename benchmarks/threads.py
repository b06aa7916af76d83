"""How kroton's step time on the CPU falls from 1 thread to 16, or to as many as there are cores."""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

import run
from workloads import NAMES

COUNTS = (1, 2, 4, 8, 16)
WORKLOADS = ("mlp", "resnet20", "lstm_lm", "softmax_norm", "bert_infer", "stencil", "gpt_train")


def run_all(counts: list[int], args: argparse.Namespace) -> run.Results:
    """The most threads go first, since they also compile soonest what the others will reuse."""
    deadline = time.monotonic() + 60 * args.minutes
    results = {name: {str(n): run.Cell("timed out") for n in counts} for name in args.workloads}
    with tempfile.TemporaryDirectory(prefix="kroton-bench-") as scratch:
        for name, row in results.items():
            for count in reversed(counts):
                if (left := deadline - time.monotonic()) <= 0:
                    return results
                options = argparse.Namespace(**vars(args), threads=count, timeout=min(left, 40))
                cell = row[str(count)] = run.run_cell(name, "kroton", Path(scratch), options)
                shown = run.duration(cell.step_seconds) if cell.measured else cell.status
                run.log(f"{name} on {count} thread(s): {shown}")
            run.flag_disagreements(row)
    return results


def speedups(results: run.Results, count: int) -> dict[str, float]:
    pairs = {name: (row["1"], row[str(count)]) for name, row in results.items()}
    return {
        name: one.step_seconds / many.step_seconds
        for name, (one, many) in pairs.items()
        if one.status == many.status == "ok"
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--workloads", type=run.subset_of(NAMES), default=WORKLOADS, help="comma-separated")
    add("--sizes", type=run.sizes_file, default={}, metavar="FILE", help="JSON size overrides")
    add("--seconds", type=float, default=0.4, help="how long to time each cell (default: 0.4)")
    add("--minutes", type=float, default=9.0, help="after which the rest time out (default: 9)")
    parser.set_defaults(python=sys.executable, peers_python=None, theano_python=None)
    parser.set_defaults(warm_cache=False, min_ratio=None, min_geomean=None)
    args = parser.parse_args()
    os.environ["KROTON_DEVICE"] = "cpu"
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    counts = [count for count in COUNTS if count <= cores]
    results = run_all(counts, args)
    extra = {f"1 / {n}": run.ratio_column(speedups(results, n), results) for n in counts[1:]}
    title = f"Step time by threads, with {cores} logical cores, and the gain over one thread"
    print(run.table(title, results, lambda cell: run.duration(cell.step_seconds), extra))
    problems = run.shortfalls(results, {}, args)
    for problem in problems:
        run.log(f"FAIL {problem}")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
