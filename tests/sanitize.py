"""Build the executor with each sanitizer, and run its tests on that build: `make sanitize`."""

import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parent.parent
TESTS = [
    "runtime/test_executor.py",
    "runtime/test_binding.py",
    "runtime/test_argument_layouts.py",
    "extend/test_inplace.py",
    "runtime/test_process.py",
    "compiler/test_profile.py",
    "transforms/test_control_native.py",
    "compiler/test_random_graphs.py",
    "runtime/test_threads.py",
]
SANITIZERS = {
    "address,undefined": ("libasan.so", []),
    # ThreadSanitizer cannot follow threads that start after a fork, and has a thread of its own.
    "thread": ("libtsan.so", ["-k", "not fork and not idle"]),
}
FAILURES = "allocator_may_return_null=1:handle_segv=0"  # Some tests provoke both.
OPTIONS = {
    "ASAN_OPTIONS": f"{FAILURES}:detect_leaks=0",  # CPython leaks at exit.
    "TSAN_OPTIONS": f"{FAILURES}:halt_on_error=1:ignore_noninstrumented_modules=1",
    "PYTHONMALLOC": "malloc",
    "OPENBLAS_NUM_THREADS": "1",
}


def library(name):
    return subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()


def run(sanitizer, runtime, selection):
    with tempfile.TemporaryDirectory() as build:
        package = Path(shutil.copytree(ROOT / "src/kroton", Path(build, "kroton")))
        includes = [f"-I{path}" for path in (np.get_include(), sysconfig.get_path("include"))]
        flags = ["-shared", "-fPIC", "-g", "-O1", "-pthread", "-DPy_LIMITED_API=0x030B0000"]
        flags += [f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all", *includes]
        sources, output = package.glob("runtime/executor/*.c"), package / "_executor.abi3.so"
        subprocess.run(["gcc", *flags, *sources, "-o", output], check=True)
        preloaded = f"{library(runtime)} {library('libstdc++.so')}"
        settings = {**os.environ, **OPTIONS, "PYTHONPATH": build}
        # ThreadSanitizer needs addresses that are not randomised, and no other program does.
        command = ["setarch", platform.machine(), "-R", "env", f"LD_PRELOAD={preloaded}"]
        command += [sys.executable, "-m", "pytest", "-q", "--capture=sys", *selection]
        command += sys.argv[1:] or [str(ROOT / "tests" / name) for name in TESTS]
        return subprocess.run(command, env=settings, cwd=ROOT).returncode


if __name__ == "__main__":
    sys.exit(any([run(name, *details) for name, details in SANITIZERS.items()]))  # noqa: C419
