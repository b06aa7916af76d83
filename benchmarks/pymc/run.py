"""Time the log density and gradient of PyMC models under kroton and PyTensor's own back ends.

Every cell runs in a fresh process, with one thread and empty compile caches. A ratio is the best
other mode's time over kroton's.
"""

from __future__ import annotations

import argparse
import importlib
import json
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path
from typing import Any

MODES = ("KROTON", "NUMBA", "CVM", "JAX")
FIGURES = {"call": ("microseconds a call", 1e6), "start": ("seconds to the first result", 1)}

Cell = dict[str, Any]


def measure(models: Path, name: str, mode: str) -> Cell:
    import numpy as np
    from pymc.pytensorf import compile as compile_graph
    from pymc.pytensorf import join_nonshared_inputs

    import pymc as pm

    if mode == "KROTON":
        importlib.import_module("kroton.pytensor")  # It registers the mode.
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        runpy.run_path(str(models))[name](rng)
    point = model.initial_point(0)
    outputs, joined = join_nonshared_inputs(point, [model.logp(), model.dlogp()], model.value_vars)
    x = np.concatenate([point[v.name].ravel() for v in model.value_vars])
    x += 0.1 * rng.normal(size=x.size)

    began = time.perf_counter()
    f = compile_graph([joined], outputs, mode=mode)
    f.trust_input = True
    values = np.concatenate([np.ravel(result) for result in f(x)])
    start = time.perf_counter() - began

    timer = timeit.Timer(lambda: np.asarray(f(x)[1]))  # JAX returns before it has finished.
    calls, _ = timer.autorange()
    return {"start": start, "call": min(timer.repeat(5, calls)) / calls, "values": values.tolist()}


def run_cell(models: Path, name: str, mode: str) -> Cell | None:
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={cache}", "KROTON_CACHE_DIR": cache}
        env |= {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "KROTON")}
        command = [sys.executable, __file__, "--models", str(models), "--cell", name, mode]
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    if done.returncode:
        print(f"[{name} on {mode}] {done.stderr.strip()[-300:]}", file=sys.stderr)
        return None
    return json.loads(done.stdout.splitlines()[-1])


def agree(a: Cell, b: Cell) -> bool:
    pairs = zip(a["values"], b["values"], strict=True)
    return all(abs(x - y) <= 1e-7 * (1 + abs(y)) for x, y in pairs)


def report(rows: dict[str, dict[str, Cell]], modes: list[str], figure: str) -> list[float]:
    """Print one table, and return its ratios."""
    title, scale = FIGURES[figure]
    print(f"\n{title:28}", *(f"{mode:>10}" for mode in modes), f"{'ratio':>7}")
    ratios = []
    for name, row in rows.items():
        peers = [cell[figure] for mode, cell in row.items() if mode != "KROTON"]
        cells = [f"{row[m][figure] * scale:10.2f}" if m in row else "    failed" for m in modes]
        if peers and "KROTON" in row:
            ratios.append(min(peers) / row["KROTON"][figure])
            cells.append(f"{ratios[-1]:7.2f}")
        print(f"{name:28}", *cells)
    return ratios


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, default=Path(__file__).with_name("models.py"))
    parser.add_argument("--only", help="names of models, separated by commas")
    parser.add_argument("--modes", default=",".join(MODES))
    parser.add_argument("--min-call-geomean", type=float, default=0)
    parser.add_argument("--min-call-ratio", type=float, default=0)
    parser.add_argument("--min-start-geomean", type=float, default=0)
    parser.add_argument("--cell", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.cell:
        print(json.dumps(measure(args.models, *args.cell)))
        return 0

    names = [model.__name__ for model in runpy.run_path(str(args.models))["MODELS"]]
    names, modes = args.only.split(",") if args.only else names, args.modes.split(",")
    rows = {
        name: {mode: cell for mode in modes if (cell := run_cell(args.models, name, mode))}
        for name in names
    }
    calls, starts = report(rows, modes, "call"), report(rows, modes, "start")
    wrong = [
        name
        for name, row in rows.items()
        if not all(agree(cell, next(iter(row.values()))) for cell in row.values())
    ]
    if wrong or len(calls) < len(names):
        print(f"{len(calls)} of {len(names)} models have a ratio; the modes disagree on {wrong}")
        return 1
    call, start = statistics.geometric_mean(calls), statistics.geometric_mean(starts)
    print(f"call geomean {call:.2f}, least {min(calls):.2f}; first result geomean {start:.2f}")
    short = call < args.min_call_geomean or start < args.min_start_geomean
    return int(short or min(calls) < args.min_call_ratio)


if __name__ == "__main__":
    sys.exit(main())
