"""Where a function's time goes: compiling by phase, and running by kernel."""

from __future__ import annotations

import atexit
import functools
import os
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from kroton.core.serial import registered
from kroton.core.variable import Origin
from kroton.errors import printable

__all__ = ["KernelTime", "Profile"]

_LINES_SHOWN = 3
_shown_at_exit: list[Profile] = []


@registered("KernelTime")
class KernelTime(NamedTuple):
    """Totals over all calls. A parallel region's time is shared out among its kernels."""

    name: str
    lines: tuple[Origin, ...]  # Of the user's program.
    runs: int
    seconds: float
    serial_seconds: float  # The part that was not shared between threads.
    flops: int = 0
    bytes: int = 0  # Read and written, but for values that stay within a tile.
    in_loop: bool = False
    thread_seconds: float = 0  # Summed over the threads.
    critical_seconds: float = 0  # With a core for each thread: the slowest one's, and the barriers.


def _added(a: KernelTime, b: KernelTime) -> KernelTime:
    amounts = (
        "runs",
        "seconds",
        "serial_seconds",
        "thread_seconds",
        "critical_seconds",
        "flops",
        "bytes",
    )
    return a._replace(**{name: getattr(a, name) + getattr(b, name) for name in amounts})


class Profile:
    """The measurements of one function. Print it, or read `kernels` and `compile_seconds`.

    >>> x = kt.matrix("x")
    >>> f = kt.function([x], x @ x, profile=True)
    >>> _ = f(np.ones((10, 10), "float32"))
    >>> f.profile.calls, [k.flops for k in f.profile.kernels if k.name == "matmul"]
    (1, [2000])
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.compile_seconds: dict[str, float] = defaultdict(float)
        self._programs: list[Callable[[], tuple[int, list[KernelTime]]]] = []
        self._resets: list[Callable[[], None]] = []

    @contextmanager
    def _compiling(self, phase: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.compile_seconds[phase] += time.perf_counter() - start

    def _watch(
        self, read: Callable[[], tuple[int, list[KernelTime]]], reset: Callable[[], None]
    ) -> None:
        self._programs.append(read)
        self._resets.append(reset)

    def reset(self) -> None:
        """Forget the calls so far, such as those that warmed the caches."""
        for reset in self._resets:
            reset()

    def show_at_exit(self) -> None:
        """Print this profile to standard error when the program ends."""
        if not _shown_at_exit:
            atexit.register(_show_all, os.getpid())
        _shown_at_exit.append(self)

    @property
    def calls(self) -> int:
        return sum(read()[0] for read in self._programs)

    @property
    def kernels(self) -> list[KernelTime]:
        """Those that ran, slowest first, with the host steps and the executor's own work.

        A function has a program for each range of sizes, and what they have in common is added up.
        """
        alike: dict[Hashable, list[KernelTime]] = defaultdict(list)
        for read in self._programs:
            seen: Counter[Hashable] = Counter()
            for kernel in read()[1]:
                key = kernel.name, kernel.lines, kernel.in_loop
                seen[key] += 1
                alike[key, seen[key]].append(kernel)
        totals = (functools.reduce(_added, kernels) for kernels in alike.values())
        return sorted((k for k in totals if k.runs), key=lambda kernel: -kernel.seconds)

    @property
    def seconds(self) -> float:
        return sum(kernel.seconds for kernel in self.kernels)

    @property
    def serial_share(self) -> float:
        return sum(kernel.serial_seconds for kernel in self.kernels) / (self.seconds or 1)

    @property
    def speedup_bound(self) -> float:
        """The most that a core for each of the function's threads can gain over one core.

        It counts serial work, uneven partitions and barriers, but no contention for memory.
        """
        kernels = self.kernels
        critical = sum(kernel.critical_seconds for kernel in kernels)
        return sum(kernel.thread_seconds for kernel in kernels) / critical if critical else 1.0

    def table(self, most: int | None = 20) -> str:
        """The report, with figures for one call and only the `most` slowest kernels."""
        kernels, calls, total = self.kernels, self.calls or 1, self.seconds or 1
        phases = ", ".join(f"{name} {t:.3f}" for name, t in self.compile_seconds.items())
        lines = [
            f"{printable(self.name)}: {self.calls} calls, {1e3 * self.seconds / calls:.3f} ms "
            f"each, {self.serial_share:.1%} serial, speed-up at most {self.speedup_bound:.1f}",
            f"compiled in {sum(self.compile_seconds.values()):.3f} s: {phases}",
            f"{'share':>6} {'ms':>9} {'runs':>6} {'GFLOP/s':>8} {'MB':>9}  kernel",
        ]
        for k in kernels[:most]:
            rate = f"{k.flops / k.seconds / 1e9:.1f}" if k.flops and k.seconds else ""
            lines.append(
                f"{k.seconds / total:6.1%} {1e3 * k.seconds / calls:9.3f} {k.runs / calls:6g} "
                f"{rate:>8} {k.bytes / calls / 1e6:9.3f}  {printable(k.name)}"
                + " (in a loop)"
                * k.in_loop
            )
            lines += [f"{'':46}{printable(line)}" for line in k.lines[:_LINES_SHOWN]]
            if len(k.lines) > _LINES_SHOWN:
                lines[-1] += f" (and {len(k.lines) - _LINES_SHOWN} more lines)"
        if rest := kernels[len(kernels[:most]) :]:
            lines.append(f"{sum(k.seconds for k in rest) / total:6.1%} in {len(rest)} others")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.table()


def _show_all(process: int) -> None:
    for profile in sorted(_shown_at_exit, key=lambda profile: profile.seconds):
        if profile.calls and process == os.getpid():
            print(f"\n{profile}", file=sys.stderr)
