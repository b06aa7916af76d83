"""Time the same scripts on kroton and on NNabla or NumPy, each in a fresh process."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

STATIC = ("mlp", "lenet", "resnet", "wgan_gp", "lstm")
DYNAMIC = ("auto_forward", "changing_shapes", "sampled")
CUDARRAY = ("small_momentum", "small_rmsprop", "large_momentum")
NAMES = (*STATIC, *DYNAMIC, *CUDARRAY)
TOLERANCE = 2e-3


def measure(launcher: list, name: str, args: argparse.Namespace) -> dict:
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"KROTON_CACHE_DIR": cache}
        for library in ("OMP", "OPENBLAS", "KROTON"):
            env[f"{library}_NUM_THREADS"] = str(args.threads)
        # Stop glibc from returning large temporaries to the kernel and faulting them in again.
        env |= {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
        scripts = "cudarray_scripts.py" if name in CUDARRAY else "scripts.py"
        command = [*launcher, Path(__file__).with_name(scripts), name, str(args.seconds)]
        done = subprocess.run(command, env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{name} failed under {launcher[0]}:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=NAMES, default=NAMES, metavar="SCRIPT")
    parser.add_argument("--peer", type=Path, default=Path.home() / "peers" / "nnabla-python")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--seconds", type=float, default=3.0, help="how long to time each script")
    parser.add_argument("--clock", choices=("wall", "cpu"), default="wall")
    args = parser.parse_args()
    if not (args.peer.is_file() or set(args.only) <= set(CUDARRAY)):
        parser.error(f"there is no {args.peer}; give --peer a Python that has NNabla 1.39")

    print("| Script | Peer (ms) | kroton (ms) | Gain | Step 1 (s) | Steps 1-50 (s) | Losses |")
    print("|---|--:|--:|--:|--:|--:|---|")
    gains, agreed = {}, True
    for name in args.only:
        theirs = measure([sys.executable if name in CUDARRAY else args.peer], name, args)
        ours = measure([sys.executable, "-m", "kroton", "run"], name, args)
        pairs = zip(ours["losses"], theirs["losses"], strict=True)
        errors = [abs(a - b) / max(abs(b), 1) for a, b in pairs]
        close = all(error <= TOLERANCE for error in errors)
        agreed &= close
        gains[name] = theirs[args.clock] / ours[args.clock]
        print(
            f"| {name} | {1e3 * theirs[args.clock]:.3g} | {1e3 * ours[args.clock]:.3g} "
            f"| {gains[name]:.2f} | {theirs['first_seconds']:.3f} / {ours['first_seconds']:.3f} "
            f"| {theirs['early_seconds']:.2f} / {ours['early_seconds']:.2f} "
            f"| {'agree' if close else 'DIFFER'} ({max(errors):.0e}) |",
            flush=True,
        )
    if static := [gains[name] for name in STATIC if name in gains]:
        print(f"\nGeometric mean of the static scripts: {statistics.geometric_mean(static):.2f}")
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main())
