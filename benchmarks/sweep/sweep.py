"""Look for speed cliffs: time single operations on kroton, and on the best of its peers.

The peers are NumPy with SciPy, eager PyTorch and jitted JAX. A ratio is the best peer's time over
kroton's, so more is better. Each engine has one process, and they take turns on every case, so that
a change in the machine's speed meets them all. The exit status is 1 if a case fails, if values
disagree, or if a ratio is under a given bound.

    make sweep
    make sweep ARGS="--only '^conv.*grad' --scale 0.83"
"""

from __future__ import annotations

import argparse
import json
import math
import os
import re
import select
import shutil
import statistics
import subprocess
import sys
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

# isort: split
from cases import CASES
from engines import ENGINES, Call, UnavailableError
from table import Case

Message = dict[str, Any]

CLOCKS = {"wall": time.perf_counter, "cpu": time.process_time}
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
ROUNDS = 3
ROUND_SECONDS = 0.02
SAMPLE_SECONDS = 3e-4  # Faster calls are timed in groups, so that the clock costs nothing.
CONTENDER = 2.0  # A peer that is so much slower than the best one is timed no further.
PATIENCE_SECONDS = 180
SKETCH_SIZE = 512
TOLERANCE = 2e-3  # Of the largest magnitude.


def least_time(call: Call, clock: Callable[[], float]) -> float:
    best, group, spent, samples = math.inf, 1, 0.0, 0
    while spent < ROUND_SECONDS or (samples < 3 and spent < 4 * ROUND_SECONDS):
        start = clock()
        for _ in range(group):
            call()
        elapsed = clock() - start
        best, spent, samples = min(best, elapsed / group), spent + elapsed, samples + 1
        group *= 2 if elapsed < SAMPLE_SECONDS else 1
    return best


def settle() -> None:
    """Wait for this process's threads to stop spinning, which would slow the next engine."""
    for _ in range(100):
        start = time.process_time()
        time.sleep(0.003)
        if time.process_time() - start < 0.001:
            return


def sketch(x: np.ndarray) -> Message:
    """Some elements, and statistics of them all, which stand in for the array in comparisons."""
    flat = x.ravel()
    flat = (flat.real + 2 * flat.imag if np.iscomplexobj(flat) else flat).astype("float64")
    places = np.random.default_rng(0).integers(0, flat.size, SKETCH_SIZE)
    return {
        "shape": x.shape,
        "exact": x.dtype.kind in "biu",
        "elements": flat[places].tolist(),
        "largest": np.abs(flat).max(),
        "mean": flat.mean(),
        "spread": flat.std(),
    }


def serve(name: str, threads: int, scale: float, clock: Callable[[], float]) -> None:
    """Be one engine's process: answer each line of the standard input with a line of JSON."""
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    warnings.simplefilter("ignore")
    if hasattr(os, "sched_setaffinity"):  # XLA sizes its thread pool by this and by nothing else.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    engine, cases = ENGINES[name](threads), {case.label: case for case in CASES}
    call: Call = list
    for line in sys.stdin:
        verb, _, label = line.strip().partition(" ")
        reply: Message = {"version": engine.version}
        try:
            if verb == "prepare":
                start = clock()
                call = engine.prepare(cases[label], scale)
                result = call()
                reply["seconds"] = clock() - start
                results = result if isinstance(result, (tuple, list)) else [result]
                reply["sketches"] = [sketch(engine.to_numpy(x)) for x in results]
                del result, results
            elif verb == "time":
                reply["seconds"] = least_time(call, clock)
        except UnavailableError:
            reply["unavailable"] = True
        except Exception as error:
            reply["error"] = f"{type(error).__name__}: {error}".splitlines()[0][:200]
        if threads > 1:
            settle()
        print(json.dumps(reply), file=replies)


class Worker:
    """An engine's process. One that dies or hangs is replaced at the next request."""

    def __init__(self, name: str, options: argparse.Namespace) -> None:
        python = sys.executable if name == "kroton" else options.peers_python
        self.command = [python, __file__, "--serve", name, "--clock", options.clock]
        self.command += ["--threads", str(options.threads), "--scale", str(options.scale)]
        self.environment = os.environ | dict.fromkeys(THREAD_VARIABLES, str(options.threads))
        self.process: subprocess.Popen[str] | None = None

    def ask(self, request: str) -> Message:
        pipe = subprocess.PIPE
        process = self.process = self.process or subprocess.Popen(
            self.command, stdin=pipe, stdout=pipe, env=self.environment, text=True, bufsize=1
        )
        assert process.stdin and process.stdout
        print(request, file=process.stdin)
        answered = select.select([process.stdout], [], [], PATIENCE_SECONDS)[0]
        if answered and (line := process.stdout.readline()):
            return json.loads(line)
        self.close()
        return {"error": "its process died" if answered else "it took too long"}

    def close(self) -> None:
        if self.process:
            self.process.kill()
            self.process.communicate()
            self.process = None


def agree(case: Case, ours: list[Message], theirs: list[Message]) -> bool:
    if len(ours) != len(theirs) and case.check != "first":
        return False
    for a, b in list(zip(ours, theirs))[: 1 if case.check == "first" else None]:
        if a["shape"] != b["shape"]:
            return False
        if case.check == "moments":
            found = [[x["mean"], x["spread"]] for x in (a, b)]
            allowed = 8 * b["spread"] / math.sqrt(math.prod(b["shape"]))
        else:
            found = [[x["mean"], x["spread"], x["largest"], *x["elements"]] for x in (a, b)]
            allowed = (1e-9 if b["exact"] else TOLERANCE) * b["largest"]
        if not np.allclose(*found, rtol=0, atol=allowed):
            return False
    return True


@dataclass
class Row:
    case: str
    sizes: dict[str, int]
    seconds: dict[str, float] = field(default_factory=dict)
    setup_seconds: dict[str, float] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)
    peer: str | None = None
    ratio: float | None = None

    def __str__(self) -> str:
        text = f"{'':>8}  {self.case:44}"
        if self.peer:
            ours, theirs = (1e6 * self.seconds[name] for name in ("kroton", self.peer))
            text = f"{self.ratio:8.4f}  {self.case:44}{ours:12,.1f}{theirs:12,.1f}  {self.peer}"
        return "  ".join([text, *self.faults])


def measure(case: Case, workers: dict[str, Worker], scale: float) -> Row:
    row, sketches = Row(case.label, case.timed_sizes(scale)), {}
    for name, worker in workers.items():
        reply = worker.ask(f"prepare {case.label}")
        if "error" in reply:
            row.faults.append(f"{name} FAILED ({reply['error']})")
        elif "sketches" in reply:
            sketches[name], row.setup_seconds[name] = reply["sketches"], reply["seconds"]
    peers = [name for name in sketches if name != "kroton"]
    if "kroton" not in sketches or not peers:
        row.faults = row.faults or ["NOTHING TO COMPARE"]
        return row
    differing = [name for name in peers if not agree(case, sketches["kroton"], sketches[name])]
    row.faults += [f"DISAGREES with {name}" for name in differing]
    times = dict.fromkeys(sketches, math.inf)
    for _ in range(ROUNDS):
        for name in ["kroton", *peers]:
            reply = workers[name].ask("time")
            if "error" in reply:
                row.faults.append(f"{name} FAILED ({reply['error']})")
                return row
            times[name] = min(times[name], reply["seconds"])
        row.peer = min(peers, key=times.__getitem__)
        peers = [name for name in peers if times[name] <= CONTENDER * times[row.peer]]
        row.seconds, row.ratio = times, times[row.peer] / times["kroton"]
    return row


def summary(rows: Iterable[Row]) -> str:
    ratios = [row.ratio for row in rows if row.ratio]
    if not ratios:
        return "nothing was timed"
    slower, cliffs = (sum(ratio < bound for ratio in ratios) / len(ratios) for bound in (1, 0.5))
    return (
        f"geometric mean {statistics.geometric_mean(ratios):.2f} of {len(ratios)}, "
        f"{slower:.0%} under 1.0, {cliffs:.0%} under 0.5, least {min(ratios):.2g}"
    )


def report(rows: list[Row], options: argparse.Namespace) -> bool:
    """Print the rows from the worst, then their groups, then a last line. True if all is well."""
    print(f"{'ratio':>8}  {'case':44}{'kroton, us':>12}{'peer, us':>12}")
    print(*sorted(rows, key=lambda row: (not row.faults, row.ratio or 0)), sep="\n")
    for part in (0, -1):
        groups = defaultdict(list)
        for row in rows:
            groups[re.split("[.:]", row.case)[part]].append(row)
        print("", *(f"{name:12} {summary(group)}" for name, group in groups.items()), sep="\n")
    ratios = [row.ratio for row in rows if row.ratio]
    faulty = sum(bool(row.faults) for row in rows)
    passed = (
        not faulty
        and min(ratios) >= options.min_ratio
        and statistics.geometric_mean(ratios) >= options.min_geomean
    )
    print(f"\n{'PASS' if passed else 'FAIL'}: {summary(rows)}, {faulty} with faults")
    return passed


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--peers-python", metavar="PATH", default=sys.executable, help="has SciPy, PyTorch and JAX")
    add("--threads", metavar="N", type=int, default=2, help="for every engine (default 2)")
    add("--only", metavar="PATTERN", default="", help="a regular expression to find in the names")
    add("--scale", metavar="FACTOR", type=float, default=1.0, help="multiplies every named size")
    add("--clock", choices=CLOCKS, default="wall", help="cpu is for one thread on a busy machine")
    add("--json", metavar="FILE", type=Path, help="write every engine's times here")
    add("--min-ratio", metavar="R", type=float, default=0.0, help="fail if any ratio is less")
    add("--min-geomean", metavar="G", type=float, default=0.0, help="fail if their mean is less")
    add("--list", action="store_true", help="print the names of the cases, and time nothing")
    add("--serve", choices=ENGINES, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.threads < 1 or options.scale <= 0:
        parser.error("--threads and --scale must be positive")
    if not shutil.which(options.peers_python):
        parser.error(f"--peers-python {options.peers_python} is not a program")
    if options.clock == "cpu" and options.threads > 1:
        parser.error("--clock cpu needs --threads 1, because idle threads spin")
    return options


def main() -> int:
    options = parse_options()
    if options.serve:
        serve(options.serve, options.threads, options.scale, CLOCKS[options.clock])
        return 0
    cases = [case for case in CASES if re.search(options.only, case.label)]
    if not cases:
        sys.exit(f"no case matches {options.only!r}")
    if options.list:
        print(*(case.label for case in cases), sep="\n")
        return 0
    workers, rows = {name: Worker(name, options) for name in ENGINES}, []
    try:
        versions = {name: worker.ask("greet").get("version") for name, worker in workers.items()}
        if missing := [name for name, version in versions.items() if not version]:
            sys.exit(f"could not start {', '.join(missing)}; see --peers-python")
        for case in cases:
            rows.append(measure(case, workers, options.scale))
            print(f"{len(rows):3}/{len(cases)} {rows[-1]}", file=sys.stderr)
    finally:
        for worker in workers.values():
            worker.close()
        if options.json and rows:
            settings = {name: getattr(options, name) for name in ("threads", "scale", "clock")}
            document = {**settings, "versions": versions, "rows": [asdict(row) for row in rows]}
            options.json.write_text(json.dumps(document, indent=1))
    return 0 if report(rows, options) else 1


if __name__ == "__main__":
    sys.exit(main())
