"""Install a fresh wheel in a Python of some system, and test it there.

Windows's Python runs under Wine, and Arm's under qemu. Other options than these go to pytest.
"""

import argparse
import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from systems import ARM, BUILD, LINUX, OLDEST_PYTHON, ROOT, WINDOWS, Python, run
from wheels import build

KERNELS = ["tests/tensor", "tests/targets/cpu", "tests/linalg/test_native_linalg.py"]
NARROW_AND_MATH = [
    f"tests/targets/cpu/test_{name}.py"
    for name in ("integer_products", "narrow_products", "dtypes", "vector_math")
]
THREADS = ["tests/runtime/test_threads.py", "tests/runtime/test_executor.py"]
FUZZER = ["tests/compiler/test_random_graphs.py"]
SYSTEM = ["tests/system", "tests/runtime", "tests/targets/test_cache.py"]
SYSTEM += ["tests/io/test_checkpoints.py", "tests/train/test_resuming.py"]

RESOLUTIONS = {"oldest": "lowest-direct", "newest": "highest"}
# Later releases of safetensors need a library of Windows's that Debian's Wine lacks.
TEST_PACKAGES = ["hypothesis", "mpmath", "pytest", "safetensors==0.4.2; sys_platform == 'win32'"]

ALWAYS_IMPORTED = ["_pytest", "hypothesis", "kroton", "llvmlite", "numpy", "rich"]

UNDER_QEMU = [
    f"--tenth-of={FUZZER[0]}",
    # Its products take longer than it waits.
    "--deselect=tests/runtime/test_threads.py::test_a_thread_can_predict_while_another_trains",
    # qemu 7.2 fails an assertion of its own when the fork of a threaded process starts a thread.
    "--deselect=tests/runtime/test_executor.py::test_a_forked_child_runs_and_compiles",
]

# LLVM asks Linux for the processor, and qemu would pass on the host's answer.
NEOVERSE_N1 = """\
processor\t: 0
Features\t: fp asimd aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm lrcpc asimddp
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x3
CPU part\t: 0xd0c
"""


def natively(python: Python) -> list[object]:
    return [python.prefix / "bin" / "python"]


def under_wine(python: Python) -> list[object]:
    os.environ["WINEPREFIX"], os.environ["WINEDEBUG"] = str(BUILD / "wine"), "-all"
    # The C library is Microsoft's own, which comes with this Python. Wine's others are not needed.
    os.environ["WINEDLLOVERRIDES"] = "ucrtbase=n,b;mscoree,mshtml,winedbg.exe,winemenubuilder.exe="
    # Under Wine, Python cannot start with a file for a standard stream, so they are pipes.
    piped = ': | wine "$@" 2>&1 | cat'
    return ["bash", "-o", "pipefail", "-c", piped, "bash", python.prefix / "python.exe"]


def under_qemu(python: Python) -> list[object]:
    """A script that passes for the interpreter, so that child processes are emulated too."""
    compiler = [*natively(LINUX.python(python.version)), "-m", "compileall", "-q", "-x", "/tests/"]
    run(*compiler, *(python.packages / name for name in ALWAYS_IMPORTED))  # Emulated, it is slow.
    root = python.prefix / "aarch64-conda-linux-gnu" / "sysroot"
    (root / "proc").mkdir(exist_ok=True)
    (root / "proc" / "cpuinfo").write_text(NEOVERSE_N1)
    script = python.prefix / "bin" / "emulated-python"
    qemu = shutil.which("qemu-aarch64") or sys.exit("qemu-aarch64 is not installed")
    command = [qemu, "-cpu", "neoverse-n1", "-L", root, "-0", script]
    command += [script.with_name(f"python{python.version}")]
    script.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    script.chmod(0o755)
    return [script]


CHECKS = {
    "linux": (LINUX, natively, [*SYSTEM, *KERNELS, *FUZZER]),
    "windows": (WINDOWS, under_wine, [*SYSTEM, *KERNELS, *FUZZER]),
    "arm": (ARM, under_qemu, [*THREADS, "tests/tensor", *NARROW_AND_MATH, *FUZZER]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("system", choices=CHECKS)
    parser.add_argument("--python", default=OLDEST_PYTHON, help="its version")
    parser.add_argument("--libraries", choices=RESOLUTIONS, default="newest")
    parser.add_argument("--epochs", default="1", help="of the demo")
    options, for_pytest = parser.parse_known_args()
    system, start, tests = CHECKS[options.system]
    python = system.python(options.python, options.libraries)
    resolution = RESOLUTIONS[options.libraries]
    python.install("--upgrade", "--resolution", resolution, "-r", ROOT / "pyproject.toml")
    python.install("--reinstall-package", "kroton", build(system), *TEST_PACKAGES)
    command = start(python)
    # Compiling NumPy's source anew in every child process would take most of the time.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as folder:
        bare = {"KROTON_CACHE_DIR": Path(folder, "caché dir")}
        bare |= {} if system is WINDOWS else {"PATH": Path(folder)}  # It then finds no compiler.
        for arguments in ["doctor"], ["demo", "--epochs", options.epochs]:
            run(*command, "-m", "kroton", *arguments, **bare)
    plugins = ["-p", "sampled", "-o", f"cache_dir=build/platforms/pytest-{options.system}"]
    plugins += UNDER_QEMU if system is ARM else []
    run(*command, "-m", "pytest", "-q", *plugins, "-o", f"testpaths={' '.join(tests)}", *for_pytest)


if __name__ == "__main__":
    main()
