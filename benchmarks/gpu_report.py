"""Run the CPU's thread scaling, the GPU tests and the GPU benchmark, and write one report.

Each part has a share of the time, and what it leaves goes to the later ones. One that overruns is
stopped. The report is written again before and after each part, so it exists whatever happens.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

ROOT = Path(__file__).resolve().parents[1]
GRACE = 8.0  # Seconds between Ctrl-C, at which pytest prints what it has found, and SIGKILL.
LONGEST_OUTPUT = 400_000  # Bytes of each stream.
PASSED = "passed"


@dataclass
class Part:
    title: str
    share: float
    command: Callable[[float], list[str]]  # For this many seconds.
    prints_markdown: bool = False
    outcome: str = "not reached"
    seconds: float = 0.0
    details: str = ""


def parts_for(args: argparse.Namespace) -> list[Part]:
    python, device = sys.executable, "cpu" if args.emulated else "cuda"
    build = ["make", "--silent", f"PYTHON={python}", "src/kroton/_executor.abi3.so"]
    doctor = ["env", f"KROTON_DEVICE={device}", python, "-m", "kroton", "doctor"]
    scaling, benchmark = [python, "benchmarks/threads.py"], [python, "benchmarks/gpu.py"]
    tests = [python, "tests/on_gpu.py", "--tb=short", "-o", "faulthandler_timeout=90"]
    tests += ["--continue-on-collection-errors"]
    jobs = ["--jobs", str(args.jobs)] if args.jobs else []
    if args.emulated:
        tests += ["--emulated"]
        benchmark += ["--device", "emulated"]
    if args.quick:
        tests += ["tests/targets/cuda/test_gpu_programs.py"]
        benchmark += ["--workloads", "mlp,lenet", "--seconds", "0.05"]
    if args.emulated or args.quick:
        scaling += ["--workloads", "mlp,lenet", "--sizes", "benchmarks/tiny-sizes.json"]
        benchmark += ["--scale", "tiny"]
    else:
        benchmark += ["--min-ratio", "0.8", "--min-geomean", "1.2"]

    def ending_early(command: list[str], margin: float) -> Callable[[float], list[str]]:
        """It stops itself in time to print the table of what it has measured."""
        return lambda seconds: [*command, "--minutes", f"{max(seconds - margin, 0) / 60:.2f}"]

    return [
        Part("The executor's build", 7, lambda _: build),
        *([] if args.emulated else [Part("The GPU", 3, lambda _: ["nvidia-smi"])]),
        Part("The installation", 7, lambda _: doctor),
        Part("The CPU's scaling", 14, ending_early(scaling, 3), prints_markdown=True),
        Part("The GPU tests", 29, lambda _: tests + jobs),
        Part("The GPU benchmark", 40, ending_early(benchmark + jobs, 25), prints_markdown=True),
    ]


def _stop(process: subprocess.Popen, grace: float) -> None:
    """A process that is stuck in the driver may outlive even SIGKILL, and is then left behind."""
    for number, patience in ((signal.SIGINT, grace), (signal.SIGKILL, grace / 4)):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, number)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(patience)


def _outcome(command: list[str], seconds: float, grace: float, *streams: BinaryIO) -> str:
    try:
        process = subprocess.Popen(
            command,
            cwd=ROOT,
            env=os.environ | {"PYTHONUNBUFFERED": "1"},
            stdin=subprocess.DEVNULL,
            stdout=streams[0],
            stderr=streams[1],
            start_new_session=True,
        )
    except OSError as error:
        return f"did not start: {error}"
    try:
        status = process.wait(seconds)
    except subprocess.TimeoutExpired:
        return "ran out of time"
    finally:
        _stop(process, grace)
    return f"failed with status {status}" if status else PASSED


def _text(stream: BinaryIO) -> str:
    """All of it, or its two ends."""
    size, half = stream.seek(0, os.SEEK_END), LONGEST_OUTPUT // 2
    stream.seek(0)
    head = stream.read(half)
    stream.seek(max(size - half, len(head)))
    gap = b"\n[...]\n" if size > LONGEST_OUTPUT else b""
    return (head + gap + stream.read(half)).decode(errors="replace").strip()


def run_part(part: Part, seconds: float) -> None:
    grace = min(GRACE, seconds / 4)
    began, limit = time.monotonic(), seconds - 1.25 * grace
    command = part.command(limit)
    with tempfile.TemporaryFile("a+b") as out, tempfile.TemporaryFile("a+b") as log:
        try:
            part.outcome = _outcome(
                command, limit, grace, out if part.prints_markdown else log, log
            )
        finally:
            part.seconds = time.monotonic() - began
            part.details = f"{_text(out)}\n\n````text\n$ {shlex.join(command)}\n{_text(log)}\n````"


def summary(parts: Sequence[Part]) -> str:
    rows = (f"| {part.title} | {part.outcome} | {part.seconds:.0f} |" for part in parts)
    return "\n".join(["| Part | Outcome | Seconds |", "|:--|:--|--:|", *rows])


def run_parts(parts: Sequence[Part], seconds: float, heading: str, path: Path) -> None:
    def write() -> None:
        sections = (f"## {part.title}\n\n{part.details.strip()}" for part in parts if part.details)
        path.write_text("\n\n".join([heading, summary(parts), *sections]) + "\n", encoding="utf-8")

    deadline = time.monotonic() + seconds
    for number, part in enumerate(parts):
        fraction = part.share / sum(later.share for later in parts[number:])
        part.outcome = "did not end"
        write()
        try:
            run_part(part, max(deadline - time.monotonic(), 0) * fraction)
        finally:
            write()
        print(f"{part.title}: {part.outcome}, in {part.seconds:.0f} s", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--output", type=Path, default=ROOT / "build/gpu-report.md", help="the report's path")
    add("--minutes", type=float, default=9.5, help="for all the parts together (default: 9.5)")
    add("--jobs", type=int, help="processes that test or compile at once (default: one a core)")
    add("--quick", action="store_true", help="one file of tests, and few workloads at tiny sizes")
    add("--emulated", action="store_true", help="with no GPU, at tiny sizes")
    args = parser.parse_args()
    heading = f"# kroton on {'an emulated' if args.emulated else 'a'} GPU\n\n"
    heading += time.strftime("Begun at %Y-%m-%d %H:%M UTC.", time.gmtime())
    if args.emulated or args.quick:
        heading += " This is a rehearsal at tiny sizes, whose times say nothing about speed."
    # A background job ignores SIGINT, and the parts would inherit that.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    args.output.parent.mkdir(parents=True, exist_ok=True)
    parts = parts_for(args)
    with contextlib.suppress(KeyboardInterrupt):
        run_parts(parts, 60 * args.minutes, heading, args.output)
    print(f"The report is in {args.output}")
    return int(any(part.outcome != PASSED for part in parts))


if __name__ == "__main__":
    sys.exit(main())
