"""Link a program that times its kernels and counts their work."""

from __future__ import annotations

import functools
import heapq
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

import kroton._executor as op
from kroton.compiler.plan.describing import describe, flops, lines_of, moved_bytes
from kroton.compiler.plan.steps import LoopStep, Region, Step
from kroton.compiler.profile import KernelTime, Profile
from kroton.compiler.program.host import RunNode
from kroton.compiler.program.instructions import (
    CallPython,
    Instruction,
    Overlap,
    Program,
    Repeat,
    Run,
    flattened,
)
from kroton.core.kernel.expr import Buffer
from kroton.core.sizes import Size, if_negative
from kroton.core.variable import Apply
from kroton.system.host import usable_cores
from kroton.targets.cpu.image import Data, Word
from kroton.targets.cpu.kernel import Kernel
from kroton.targets.cpu.linker import TAKES_TURNS, Linker, Words

# The columns of the counters. The time and runs of a region, or of a wave, are in the row of its
# first kernel. The last column is the first of one for each partition, with its time.
_SERIAL, _PARALLEL, _RUNS, _THREADS, _BARRIERS, _FLOPS, _BYTES, _PARTITIONS = range(8)
_EXECUTOR = 0  # The row of the time between kernels.
# To start the threads and see them end. The caller writes to a cache line of each, and reads it.
_BARRIER_NANOSECONDS, _NANOSECONDS_FOR_EACH_THREAD = 500, 150


class _Group(NamedTuple):
    """What runs from one barrier to the next."""

    first_row: int
    kernels: list[KernelTime]
    starts: Sequence[int] = (0,)  # Of each region's kernels.


def finishing_time(tasks: Iterable[int], threads: int) -> int:
    """When the last task ends, if each in turn goes to the thread that is free first.

    >>> finishing_time([5, 3, 3, 1], 2)
    6
    """
    ends = [0] * threads
    for task in tasks:
        heapq.heapreplace(ends, ends[0] + task)
    return max(ends)


def _read(counters: np.ndarray, groups: Sequence[_Group]) -> tuple[int, list[KernelTime]]:
    found = []
    for first, kernels, starts in groups:
        block = counters[first : first + len(kernels)]
        serial, parallel, runs, threads, barriers = block[0, :_FLOPS].tolist()
        tasks = np.add.reduceat(block[:, _PARTITIONS:], starts).ravel().tolist()
        busy, team = sum(tasks), -(-threads // max(runs, 1))
        longest = finishing_time(tasks, max(team, 1)) if len(starts) > 1 else max(tasks)
        for kernel, row in zip(kernels, block.tolist(), strict=True):
            share = 1e-9 * (sum(row[_PARTITIONS:]) / busy if busy else 1 / len(kernels))
            times = {
                "seconds": share * (serial + parallel),
                "serial_seconds": share * serial,
                "thread_seconds": share * max(busy, serial),
                "critical_seconds": share * (max(longest, serial) + barriers),
            }
            found.append(kernel._replace(runs=runs, flops=row[_FLOPS], bytes=row[_BYTES], **times))
    return int(counters[_EXECUTOR, _RUNS]), found


class ProfilingLinker(Linker):
    def __init__(
        self,
        program: Program,
        kernels: Mapping[Step, Kernel],
        names: Mapping[str, str],
        profile: Profile,
        threads: int,
    ) -> None:
        super().__init__(program, kernels, names)
        # Threads that shared a core would be timed while they wait for it.
        self._takes_turns = threads > usable_cores()
        # Whichever goes first finds the caches cold, so at each call it is another.
        self._turn = self.r.variable(TAKES_TURNS)
        steps = len(kernels) + sum(isinstance(x, CallPython) for x in flattened(program.code))
        self._open_loops = 0
        self._uncounted: list[Region] = []
        self._counters = counters = np.zeros((1 + steps, _PARTITIONS + threads), "int64")
        self._groups = [_Group(_EXECUTOR, [KernelTime("sizes, checks and memory", (), 0, 0, 0)])]
        self._rows: dict[Step, int] = {}
        self._unread = self.r.relocated(Data(np.zeros(1, "int64")))
        self.r.chunks[0] += [op.CLOCK, self._counter(_EXECUTOR, _SERIAL)]
        read = functools.partial(_read, counters, self._groups)
        profile._watch(read, functools.partial(counters.fill, 0))

    def ending(self) -> Words:
        next_turn: Words = [op.ADD, self._turn, self._turn, self.r.of(1)]
        return self._clock(_EXECUTOR) + self._tally(_EXECUTOR, _RUNS, 1) + next_turn

    def repeat(self, loop: Repeat) -> None:
        self._open_loops += 1
        super().repeat(loop)
        self._open_loops -= 1

    def _address(self, row: int, column: int) -> Data:
        return Data(self._counters[row, column:])

    def _counter(self, row: int, column: int) -> int:
        return self.r.relocated(self._address(row, column))

    def _clock(self, row: int, partitions: Size = 1) -> Words:
        serial, parallel = self._counter(row, _SERIAL), self._counter(row, _PARALLEL)
        alone = self.r.of(partitions - 2)
        return [op.CLOCK, self.r.compute(op.IF_NEGATIVE, alone, serial, parallel)]

    def _tally(self, row: int, column: int, amount: Size) -> Words:
        return [op.TALLY, self._counter(row, column), self.r.of(amount)]

    def _add_group(self, kernels: list[KernelTime], starts: Sequence[int] = (0,)) -> int:
        last = self._groups[-1]
        self._groups.append(_Group(last.first_row + len(last.kernels), kernels, starts))
        return self._groups[-1].first_row

    def _timed(
        self, words: Words, row: int, threads: Size = 1, tallies: Sequence[Word] = ()
    ) -> Words:
        """The time that the counting takes is left out."""
        barrier = _BARRIER_NANOSECONDS + _NANOSECONDS_FOR_EACH_THREAD * threads
        return [
            *self._clock(_EXECUTOR),
            *words,
            *self._clock(row, threads),
            *self._tally(row, _RUNS, 1),
            *self._tally(row, _THREADS, threads),
            *self._tally(row, _BARRIERS, if_negative(threads - 2, 0, barrier)),
            *tallies,
            *(op.CLOCK, self._unread),
        ]

    def sharing(self, region: Region) -> int:
        return self._turn if self._takes_turns else super().sharing(region)

    def share_of(self, buffer: Buffer) -> Size:
        """Partitions that take turns use one scratch, as each would find its own in its cache."""
        return 0 if self._takes_turns and buffer.role != "partial" else super().share_of(buffer)

    def timer(self, step: Step) -> Word:
        return self._address(self._rows[step], _PARTITIONS)

    def _untimed(self, work: Step | Apply) -> KernelTime:
        return KernelTime(describe(work), lines_of(work), 0, 0, 0, in_loop=self._open_loops > 0)

    def _work(self, region: Region) -> Words:
        words: Words = []
        for step in region.steps:
            words += self._tally(self._rows[step], _FLOPS, flops(step))
            words += self._tally(self._rows[step], _BYTES, moved_bytes(step, region))
        return words

    def add(self, code: Sequence[Instruction]) -> None:
        """A loop's kernel ends the body that repeats it, and only then are its steps known."""
        super().add(code)
        while self._uncounted:
            self.r.chunks.append(self._work(self._uncounted.pop()))

    def _running(self, instruction: Instruction, regions: Sequence[Region], threads: Size) -> Words:
        steps = [step for region in regions for step in region.steps]
        starts = list(itertools.accumulate((len(r.steps) for r in regions[:-1]), initial=0))
        first = self._add_group(list(map(self._untimed, steps)), starts)
        self._rows.update((step, row) for row, step in enumerate(steps, first))
        words = super().words(instruction)
        if isinstance(steps[0], LoopStep):
            self._uncounted += regions
            return self._timed(words, first, threads)
        return self._timed(words, first, threads, [w for r in regions for w in self._work(r)])

    def words(self, instruction: Instruction) -> Words:
        match instruction:
            case Run(region):
                return self._running(instruction, [region], region.partitions)
            case Overlap(wave):
                return self._running(instruction, wave.regions, wave.threads)
            case CallPython(RunNode(node)):
                row = self._add_group([self._untimed(node)])
                return self._timed(super().words(instruction), row)
        return super().words(instruction)
