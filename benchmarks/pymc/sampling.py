"""Time `kroton.pytensor.sample` against `pm.sample` with nutpie, and compare their posterior means.

A time runs from building the model to having its draws, in a fresh process that has done its
imports. A sampler's first run has empty compile caches, and its second has what the first left.
"""

from __future__ import annotations

import argparse
import importlib
import json
import math
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

CACHES = ("cold", "warm")
# The largest of 2,500 standard normal deviates passes this once in 700 times.
MOST_STANDARD_ERRORS = 5

Cell = dict[str, Any]


def measure(models: Path, name: str, sampler: str, cores: int) -> Cell:
    import arviz_stats
    import numpy as np

    import pymc as pm

    importlib.import_module("nutpie")
    if sampler == "kroton":
        sample, options = importlib.import_module("kroton.pytensor").sample, {}
    else:
        sample, options = pm.sample, {"nuts_sampler": "nutpie", "compute_convergence_checks": False}
    build = runpy.run_path(str(models))[name]

    began = time.perf_counter()
    with pm.Model() as model:
        build(np.random.default_rng(0))
        trace = sample(
            draws=1000, tune=400, chains=4, cores=cores, random_seed=0, progressbar=False, **options
        )
    seconds = time.perf_counter() - began

    names = [x.name for x in model.free_RVs]
    draws = trace.posterior.to_dataset()[names]
    means, errors = (
        np.concatenate([summary[name].values.ravel() for name in names]).tolist()
        for summary in (draws.mean(("chain", "draw")), arviz_stats.mcse(draws))
    )
    steps = int(trace.sample_stats["n_steps"].sum())
    return {"seconds": seconds, "steps": steps, "means": means, "errors": errors}


def run_cells(models: Path, name: str, sampler: str, cores: int) -> list[Cell]:
    command = [sys.executable, __file__, f"--models={models}", f"--cores={cores}"]
    command += ["--cell", name, sampler]
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={cache}", "KROTON_CACHE_DIR": cache}
        env |= {"NUMBA_CACHE_DIR": cache, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        outputs = [subprocess.check_output(command, env=env, text=True) for _ in CACHES]
    return [json.loads(output.splitlines()[-1]) for output in outputs]


def largest_gap(a: Cell, b: Cell) -> float:
    """Between two posterior means, in standard errors of their difference."""
    rows = zip(a["means"], b["means"], a["errors"], b["errors"], strict=True)
    return max(abs(x - y) / math.hypot(s, t) for x, y, s, t in rows if x != y)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, default=Path(__file__).with_name("models.py"))
    parser.add_argument("--only", help="names of models, separated by commas")
    parser.add_argument("--cores", type=int, default=min(4, os.cpu_count() or 1))
    parser.add_argument("--min-cold-geomean", type=float, default=0)
    parser.add_argument("--min-warm-geomean", type=float, default=0)
    parser.add_argument("--cell", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.cell:
        print(json.dumps(measure(args.models, *args.cell, args.cores)))
        return 0

    names = [model.__name__ for model in runpy.run_path(str(args.models))["MODELS"]]
    titles = [*(title for cache in CACHES for title in (cache, "nutpie", "ratio")), "gap"]
    print(f"{'seconds':24}", *(f"{title:>7}" for title in titles), " leapfrog steps of each")
    ratios, gaps = [], []
    for name in args.only.split(",") if args.only else names:
        ours, theirs = (run_cells(args.models, name, s, args.cores) for s in ("kroton", "nutpie"))
        times = [(a["seconds"], b["seconds"]) for a, b in zip(ours, theirs, strict=True)]
        ratios.append([b / a for a, b in times])
        gaps.append(largest_gap(ours[0], theirs[0]))
        figures = [*(x for a, b in times for x in (a, b, b / a)), gaps[-1]]
        steps = f" {ours[0]['steps']} {theirs[0]['steps']}"
        print(f"{name:24}", *(f"{x:7.2f}" for x in figures), steps, flush=True)
    cold, warm = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print(f"geomean {cold:.2f} cold, {warm:.2f} warm; means within {max(gaps):.1f} standard errors")
    short = cold < args.min_cold_geomean or warm < args.min_warm_geomean
    return int(short or max(gaps) > MOST_STANDARD_ERRORS)


if __name__ == "__main__":
    sys.exit(main())
