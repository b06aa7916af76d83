"""Run the workloads on a GPU beside PyTorch and JAX, at their usual sizes and at large ones.

Every engine takes NumPy arrays, uses TF32 as it does by default, and is waited for at each step.
Compiling takes most of the time, so several cells compile at once. The others are stopped while one
is timed.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import run
from workloads import FOR_THEANO

ENGINES = ("kroton", "torch", "jax", "torch-compile")
WORKER = Path(__file__).with_name("gpu_worker.py")
TINY = run.sizes_file(str(Path(__file__).with_name("tiny-sizes.json")))
TF32 = {
    "default": "TF32 as by default: on in JAX, on in PyTorch for cuDNN, off in kroton",
    "on": "TF32 on for all",
    "off": "TF32 off for all",
}
LARGE = {
    "mlp": {"batch": 4096, "hidden": 4096},
    "lenet": {"batch": 2048, "channels1": 64, "channels2": 128},
    "resnet20": {"batch": 256, "width": 64},
    "dqn": {"batch": 512},
    "lstm_lm": {"batch": 256, "hidden": 1024, "vocab": 10_000},
    "attention_gru": {"batch": 256, "hidden": 512, "vocab": 8000, "lengths": [[15, 17], [24, 20]]},
    "wgan_gp": {"batch": 256, "width": 128},
    "style": {"image": 512, "width": 64},
    "word2vec": {"vocab": 200_000, "dim": 256, "batch": 32_768, "pool": 8, "lr": 0.001},
    "hvp": {"batch": 4096, "hidden": 2048},
    "logp": {"observations": 2_000_000},
    "softmax_norm": {"rows": 8192, "columns": 2048},
    "separable": {"batch": 256, "width": 64},
    "voxnet": {"batch": 32, "side": 48, "width": 32},
    "inference": {"image": 256, "width": 64},
    "transformer": {"batch": 32, "length": 256, "width": 512, "heads": 8, "layers": 2},
}  # scalar_scan is one chain of scalars at any size.


class Job(NamedTuple):
    row: str
    engine: str
    sizes: dict


@dataclass
class Worker:
    job: Job
    home: Path
    process: subprocess.Popen
    patience: float  # When it must have compiled.

    @property
    def is_ready(self) -> bool:
        return (self.home / "ready").exists()

    def signal(self, number: int) -> None:
        """Its compilers get the signal too."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)


def start(job: Job, home: Path, args: argparse.Namespace) -> Worker:
    home.mkdir()
    request = {
        "workload": job.row.split()[0],
        "engine": job.engine,
        "sizes": job.sizes,
        "threads": os.cpu_count(),
        "seconds": args.seconds,
        "device": args.device,
        "tf32": args.tf32,
    }
    environment = run.environment(job.engine, home, args) | {
        "KROTON_DEVICE": "cpu" if args.device == "cpu" else "cuda",
        "KROTON_TF32": "on" if args.tf32 == "on" else "off",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "TORCHINDUCTOR_COMPILE_THREADS": "2",
    }
    with (home / "output").open("w") as output:
        command = [sys.executable, WORKER, json.dumps(request), home / "result", home / "ready"]
        streams = {"stdin": subprocess.PIPE, "stdout": output, "stderr": output}
        process = subprocess.Popen(command, env=environment, process_group=0, **streams)
    return Worker(job, home, process, time.monotonic() + args.timeout)


def finish(worker: Worker, seconds: float) -> run.Cell:
    try:
        worker.process.communicate(timeout=seconds)
    except subprocess.TimeoutExpired:
        return run.Cell("timed out")
    finally:
        worker.signal(signal.SIGKILL)
        worker.process.wait()
    if not worker.process.returncode:
        return run.Cell(**json.loads((worker.home / "result").read_text()))
    run.log((worker.home / "output").read_text(errors="replace")[-4000:])
    return run.Cell("failed")


@contextlib.contextmanager
def stopped(workers: list[Worker]) -> Iterator[None]:
    began = time.monotonic()
    for worker in workers:
        worker.signal(signal.SIGSTOP)
    yield
    for worker in workers:
        worker.signal(signal.SIGCONT)
        worker.patience += time.monotonic() - began


def run_jobs(jobs: list[Job], args: argparse.Namespace) -> Iterator[tuple[Job, run.Cell]]:
    """A new cell starts as soon as one ends, so a slow compiler leaves no core idle."""
    waiting, running = jobs[::-1], []
    deadline = time.monotonic() + 60 * args.minutes
    with tempfile.TemporaryDirectory(prefix="kroton-bench-") as scratch:
        try:
            while (waiting or running) and (now := time.monotonic()) < deadline:
                while waiting and len(running) < args.jobs:
                    running.append(start(waiting.pop(), Path(scratch, str(len(waiting))), args))
                over = (w for w in running if w.process.poll() is not None or now > w.patience)
                if worker := next((w for w in running if w.is_ready), None):
                    running.remove(worker)
                    with stopped(running):
                        yield worker.job, finish(worker, min(args.timeout, deadline + 20 - now))
                elif worker := next(over, None):
                    running.remove(worker)
                    yield worker.job, finish(worker, 0.1)
                else:
                    time.sleep(0.05)
        finally:
            for worker in running:
                worker.signal(signal.SIGKILL)
                worker.process.wait()


def run_all(args: argparse.Namespace) -> run.Results:
    rows = {name: {} for name in args.workloads if args.scale in ("usual", "both")}
    if args.scale == "tiny":
        rows = {f"{name} (tiny)": TINY[name] for name in args.workloads}
    if args.scale in ("large", "both"):
        rows |= {f"{name} (large)": LARGE[name] for name in args.workloads if name in LARGE}
    jobs = [Job(row, engine, sizes) for engine in args.engines for row, sizes in rows.items()]
    results = {row: {engine: run.Cell("timed out") for engine in args.engines} for row in rows}
    for job, cell in run_jobs(jobs, args):
        results[job.row][job.engine] = cell
        shown = run.duration(cell.step_seconds) if cell.measured else cell.status
        run.log(f"{job.row} on {job.engine}: {shown}")
    for row in results.values():
        run.flag_disagreements(row)
    return results


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--workloads", type=run.subset_of(FOR_THEANO), default=FOR_THEANO, help="comma-separated")
    add("--engines", type=run.subset_of(ENGINES), default=ENGINES, help="likewise")
    add("--scale", choices=["tiny", "usual", "large", "both"], default="both")
    devices = ["cuda", "cpu", "emulated"]
    add("--device", choices=devices, default="cuda", help="the last two try this script out")
    add("--tf32", choices=TF32, default="default", help="each engine's own, or alike for all")
    add("--jobs", type=int, default=min(os.cpu_count(), 17), help="cells that compile at once")
    add("--seconds", type=float, default=0.3, help="how long to time each cell (default: 0.3)")
    add("--timeout", type=float, default=120.0, help="seconds for a cell to compile (default: 120)")
    add("--minutes", type=float, default=9.0, help="after which the rest time out (default: 9)")
    add("--min-ratio", type=float, help="exit 1 if any step-time ratio is below this")
    add("--min-geomean", type=float, help="exit 1 if their geometric mean is below this")
    parser.set_defaults(threads=1, warm_cache=False)
    args = parser.parse_args()
    if args.jobs < 1:
        parser.error("--jobs must be at least 1")
    results = run_all(args)
    speed = run.ratios(results, "step_seconds", run.best_peer)
    extra = {
        "best peer": {name: run.best_peer(row) or "-" for name, row in results.items()},
        "best peer / kroton": run.ratio_column(speed, results),
    }
    title = f"Step time on {args.device}, with {TF32[args.tf32]}"
    print(run.table(title, results, lambda cell: run.duration(cell.step_seconds), extra))
    problems = run.shortfalls(results, speed, args)
    for problem in problems:
        run.log(f"FAIL {problem}")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
