"""How much of the machine this process may use, and its garbage collector."""

from __future__ import annotations

import contextlib
import functools
import gc
import math
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from kroton.system.platform import physical_memory

IMPORTED_AT = time.time_ns()  # This is among the first of kroton's modules to be imported.


def _own_groups(root: Path, controller: str) -> Iterator[Path]:
    """The control groups that this process is in, and those around them."""
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(name.lstrip("/"))
                yield from (root / "sys/fs/cgroup" / controllers / p for p in (own, *own.parents))


def _limits(root: Path, controller: str, *layouts: list[str]) -> Iterator[list[int]]:
    """The numbers in each layout of files, wherever they exist and set a limit."""
    for group in _own_groups(root, controller):
        for names in layouts:
            try:
                words = [word for name in names for word in (group / name).read_text().split()]
            except OSError:
                continue
            if words and all(word.isdecimal() and int(word) for word in words):
                yield list(map(int, words))


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def usable_cores(root: Path = Path("/")) -> int:
    """Those of the affinity mask, or fewer under a container's quota."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    quotas = _limits(root, "cpu", ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
    return min([cores, *(math.ceil(limit[0] / limit[-1]) for limit in quotas)])


def usable_memory(root: Path = Path("/")) -> int:
    """The bytes of the machine, or fewer under a container's limit."""
    limits = _limits(root, "memory", ["memory.max"], ["memory.limit_in_bytes"])
    return min([physical_memory(), *(limit[0] for limit in limits)])


class Caches(NamedTuple):
    """In bytes. The defaults are for a system that does not tell."""

    l1: int = 32 << 10
    l2: int = 512 << 10
    l3: int = 16 << 20


@functools.cache
def cache_sizes(root: Path = Path("/")) -> Caches:
    """Those of the first core, whichever runs this, so that every process blocks its sums alike."""
    found = {}
    for cache in (root / "sys/devices/system/cpu/cpu0/cache").glob("index*"):
        with contextlib.suppress(OSError, ValueError):
            level, kind, size = ((cache / n).read_text().strip() for n in ("level", "type", "size"))
            if kind != "Instruction" and f"l{level}" in Caches._fields:
                found[f"l{level}"] = int(size.removesuffix("K")) << 10
    return Caches(**found)
