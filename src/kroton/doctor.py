"""What `kroton doctor` and `kroton cache` report."""

from __future__ import annotations

import importlib
import importlib.metadata
import os
import platform
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import kroton as kt
from kroton.config import config
from kroton.errors import CheckError, DeviceError, printable
from kroton.system.host import usable_cores, usable_memory
from kroton.targets import cache

_FEATURES = ("avx", "avx2", "fma", "avx512f", "neon", "sve")
_TOOLING_EXTRAS = ("dev", "test")


def cache_report() -> str:
    found, home = cache.entries(), cache.directory()
    nearest = next(path for path in (home, *home.absolute().parents) if os.path.exists(path))
    usable = nearest.is_dir() and os.access(nearest, os.W_OK)
    size = sum(entry.size for entry in found) / 2**20
    return f"{printable(home)}: {len(found)} entries, {size:.1f} of {config.cache_size} MB" + (
        "" if usable else "; not writable, so each run compiles afresh (set KROTON_CACHE_DIR)"
    )


def clear_cache() -> None:
    cache.shrink(0)
    if left := cache.entries():
        raise CheckError(f"cannot delete {len(left)} entries of {cache.directory()}")


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def _processor() -> str:
    machine = importlib.import_module("kroton.targets.cpu.machine").host_machine(config.vectors)
    features = [name for name in _FEATURES if f"+{name}" in machine.features.split(",")]
    width, registers = machine.vectors
    return (
        f"{platform.machine()} {machine.cpu} ({' '.join(features) or 'no listed features'}); "
        f"kernels use {registers} registers of {8 * width} bits"
    )


def _gpu() -> str:
    try:
        command = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
        listing = subprocess.run(command, capture_output=True, text=True, timeout=10, check=True)
    except (OSError, subprocess.SubprocessError):
        return "none found"
    names = ", ".join(listing.stdout.splitlines())
    try:
        importlib.import_module("kroton.targets.cuda.device").open_device("cuda")
    except DeviceError as error:
        return f"{names}; not usable: {error}"
    use = "set KROTON_DEVICE=cuda to use it" if config.device == "cpu" else f"using {config.device}"
    return f"{names}; {use}"


def _extras() -> str:
    missing: dict[str, list[str]] = defaultdict(list)
    for line in importlib.metadata.requires("kroton") or [] if _version("kroton") else []:
        found = re.match(r"([\w.-]+).*extra == .(\w+)", line)
        since = re.search(r"python_version >= .3\.(\d+)", line)
        is_needed = not since or sys.version_info.minor >= int(since[1])
        if found and is_needed and found[2] not in _TOOLING_EXTRAS:
            missing[found[2]] += [] if _version(found[1]) else [found[1]]
    states = (
        f"{name} ({'lacks ' + ' '.join(gaps) if gaps else 'ready'})"
        for name, gaps in missing.items()
    )
    return ", ".join(states) or "unknown, as kroton is not installed"


def _programs() -> str:
    uses = {"cc": "ops written in C", "dot": "pictures"}
    return ", ".join(f"{p} for {use} ({shutil.which(p) or 'missing'})" for p, use in uses.items())


def _self_check() -> str:
    """A convolution, a product, a loop and their gradients must match the reference back end."""
    rng = np.random.default_rng(0)
    images, filters, weights = (
        kt.shared(rng.normal(size=shape).astype("float32") / 8)
        for shape in ((12, 3, 19, 19), (20, 3, 3, 3), (20, 20))
    )
    rows = kt.relu(kt.conv(images, filters)).mean(axis=(2, 3))
    last, _ = kt.scan(lambda h, row: (kt.tanh(h @ weights + row), h), rows[0], rows)
    cost = kt.logsumexp(last)
    outputs: list[Any] = [cost, *kt.grad(cost, [filters, weights])]
    found, expected = (kt.function([], outputs, backend=name)() for name in ("cpu", "reference"))
    if not all(np.allclose(a, b, atol=1e-5) for a, b in zip(found, expected, strict=True)):
        raise CheckError("the self-check failed: native kernels disagree with NumPy; report this")
    return "passed"


def examine() -> Iterator[str]:
    """The report's lines, each as soon as it is known. Raises if the self-check fails."""
    libraries = ", ".join(f"{name} {_version(name)}" for name in ("numpy", "scipy", "llvmlite"))
    topics: dict[str, Callable[[], str]] = {
        "kroton": lambda: f"{kt.__version__} on Python {platform.python_version()}, {libraries}",
        "CPU": _processor,
        "threads": lambda: f"{config.num_threads}, with {usable_cores()} cores usable",
        "memory": lambda: f"{usable_memory() / 2**30:.1f} GB usable",
        "cache": cache_report,
        "GPU": _gpu,
        "extras": _extras,
        "programs": _programs,
        "self-check": _self_check,
    }
    for topic, find in topics.items():
        yield f"{topic:<11}{find()}"
