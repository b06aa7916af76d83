"""Time `kroton.io.save` and `load` against safetensors, and measure their extra memory.

    python benchmarks/checkpoints.py [--megabytes 400] [--folder DIR] [--max-ratio 1.5]

Each figure comes from a fresh process, in interleaved rounds, and is the best of them. The time
that kroton spends in `fsync` is left out, since safetensors does not flush. Files are read from
the page cache. Memory is the rise of the peak resident size, so this needs Linux.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import kroton as kt
import numpy as np
import safetensors.numpy
from kroton import io

TENSOR_COUNTS = (1, 8, 400, 4000)
LIBRARIES = ("safetensors", "kroton")
SLACK_MEGABYTES = 16  # For the names, the header and a thread's stack.


def megabytes(key: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(key)) * 1024 / 1e6


def measure(library: str, action: str, count: int, size: int, path: Path) -> tuple[float, float]:
    """The seconds and the extra megabytes of one call."""
    elements = size * 250_000 // count
    arrays = {f"layer{i}": np.full(elements, i + 0.5, "float32") for i in range(count)}
    variables = {name: kt.shared(array, borrow=True) for name, array in arrays.items()}
    call = {
        ("safetensors", "save"): lambda: safetensors.numpy.save_file(arrays, path),
        ("safetensors", "load"): lambda: safetensors.numpy.load_file(path),
        ("kroton", "save"): lambda: io.save(path, model=variables),
        ("kroton", "load"): lambda: io.load(path, model=variables),
    }[library, action]
    flushing, fsync = [], os.fsync

    def timed_fsync(descriptor: int) -> None:
        start = time.perf_counter()
        fsync(descriptor)
        flushing.append(time.perf_counter() - start)

    os.fsync = timed_fsync
    if action == "save":
        path.unlink(missing_ok=True)
    os.sync()
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts again from the present size.
    before, start = megabytes("VmRSS"), time.perf_counter()
    _result = call()  # Freeing it is not timed.
    return time.perf_counter() - start - sum(flushing), megabytes("VmHWM") - before


def in_new_process(*arguments: object) -> list[float]:
    command = [sys.executable, __file__, "--measure", json.dumps(arguments)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def compare(action: str, count: int, options: argparse.Namespace, folder: str) -> bool:
    """Print one row, and say whether it is within the limits."""
    runs = {library: [] for library in LIBRARIES}
    for _ in range(options.rounds):
        for library, found in runs.items():
            path = os.path.join(folder, f"{library}.safetensors")
            found.append(in_new_process(library, action, count, options.megabytes, path))
    (theirs, their_memory), (ours, our_memory) = (np.min(runs[x], axis=0) for x in LIBRARIES)
    # A load that changes all or nothing holds the new values beside the old.
    allowed = options.megabytes * (1 / count + (action == "load")) + SLACK_MEGABYTES
    print(
        f"| {count} | {action} | {ours:.3f} | {theirs:.3f} | {ours / theirs:.2f} "
        f"| {our_memory:.0f} | {their_memory:.0f} |",
        flush=True,
    )
    return ours <= options.max_ratio * theirs and our_memory <= allowed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--megabytes", type=int, default=400)
    parser.add_argument("--tensors", type=int, nargs="+", default=TENSOR_COUNTS)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--max-ratio", type=float, default=1.5)
    parser.add_argument("--folder", help="where to write; by default the temporary folder")
    parser.add_argument("--measure", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure(*options.measure[:-1], Path(options.measure[-1]))))
        return 0
    print(
        "| Tensors | Action | kroton, s | safetensors, s | Ratio | kroton, MB | safetensors, MB |"
    )
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        passed = [
            compare(action, count, options, folder)
            for count in options.tensors
            for action in ("save", "load")
        ]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
