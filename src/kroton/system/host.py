"""How much of the machine this process may use, and its garbage collector."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import gc
import math
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from kroton.system.platform import physical_memory

IMPORTED_AT = time.time_ns()  # This is among the first of kroton's modules to be imported.
_LEAST_CAPACITY = 0.6  # Of the fastest core's. Arm's middle cores have more, and little ones less.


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


def _listed(path: Path) -> set[int]:
    """The processors in a file such as `0-3,8`, or none if the system does not tell."""
    try:
        runs = [run.split("-") for run in path.read_text().strip().split(",")]
        return {cpu for run in runs for cpu in range(int(run[0]), int(run[-1]) + 1)}
    except (OSError, ValueError):
        return set()


@functools.cache
def _performance_cores(root: Path, allowed: frozenset[int]) -> frozenset[int]:
    """Linux lists the large cores of Intel's hybrid processors, and rates each of Arm's."""
    folders = {cpu: root / f"sys/devices/system/cpu/cpu{cpu}" for cpu in allowed}
    large = allowed & _listed(root / "sys/devices/cpu_core/cpus") or allowed
    capacities = {cpu: max(_listed(folders[cpu] / "cpu_capacity"), default=0) for cpu in large}
    least = _LEAST_CAPACITY * max(capacities.values())
    fast = frozenset(cpu for cpu in large if capacities[cpu] >= least)
    siblings = (_listed(folders[cpu] / "topology/thread_siblings_list") | {cpu} for cpu in fast)
    cores = frozenset(map(min, siblings))
    return cores if len(cores) > 1 else fast


@functools.cache
def _sysctl(name: str) -> int:
    """One of macOS's integers, or 0 if it has none of that name."""
    value, size = ctypes.c_int(), ctypes.c_size_t(ctypes.sizeof(ctypes.c_int))
    query = ctypes.CDLL(None).sysctlbyname
    query(name.encode(), ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t(0))
    return value.value


def own_cores(root: Path = Path("/")) -> frozenset[int]:
    """The physical performance cores of the affinity mask, each as its first hardware thread.

    Partitions are equal, so one on a slow core or on half a core would hold up all the others.
    The hardware threads of a lone core are all counted, since they are equal too.
    """
    if hasattr(os, "sched_getaffinity"):
        return _performance_cores(root, frozenset(os.sched_getaffinity(0)))
    if sys.platform == "darwin":
        return frozenset(range(_sysctl("hw.perflevel0.physicalcpu") or _sysctl("hw.physicalcpu")))
    return frozenset(range(os.cpu_count() or 1))


def usable_cores(root: Path = Path("/")) -> int:
    """How many `own_cores` there are, or fewer under a container's quota."""
    cores = len(own_cores(root))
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
