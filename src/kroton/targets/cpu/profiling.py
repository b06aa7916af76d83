"""Link a program that times its kernels and counts their work."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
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
    Program,
    Repeat,
    Run,
    flattened,
)
from kroton.core.sizes import Size
from kroton.core.variable import Apply
from kroton.targets.cpu.image import Data, Word
from kroton.targets.cpu.kernel import Kernel
from kroton.targets.cpu.linker import Linker, Words

# The columns of the counters. A region's time and runs are in the row of its first kernel.
_SERIAL, _PARALLEL, _RUNS, _THREAD_TIME, _FLOPS, _BYTES, _COLUMNS = range(7)
_EXECUTOR = 0  # The row of the time between kernels.


class _Group(NamedTuple):
    first_row: int
    kernels: list[KernelTime]


def _read(counters: np.ndarray, groups: Sequence[_Group]) -> tuple[int, list[KernelTime]]:
    found = []
    for first, kernels in groups:
        rows = counters[first : first + len(kernels)].tolist()
        serial, parallel, runs = rows[0][: _RUNS + 1]
        busy = sum(row[_THREAD_TIME] for row in rows)
        for kernel, row in zip(kernels, rows, strict=True):
            share = 1e-9 * (row[_THREAD_TIME] / busy if busy else 1 / len(rows))
            times = {"seconds": share * (serial + parallel), "serial_seconds": share * serial}
            found.append(kernel._replace(runs=runs, flops=row[_FLOPS], bytes=row[_BYTES], **times))
    return int(counters[_EXECUTOR, _RUNS]), found


class ProfilingLinker(Linker):
    def __init__(
        self,
        program: Program,
        kernels: Mapping[Step, Kernel],
        names: Mapping[str, str],
        profile: Profile,
    ) -> None:
        super().__init__(program, kernels, names)
        steps = len(kernels) + sum(isinstance(x, CallPython) for x in flattened(program.code))
        self._open_loops = 0
        self._uncounted: list[Region] = []
        self._counters = counters = np.zeros((_EXECUTOR + 1 + steps, _COLUMNS), "int64")
        self._groups = [_Group(_EXECUTOR, [KernelTime("sizes, checks and memory", (), 0, 0, 0)])]
        self._rows: dict[Step, int] = {}
        self.r.chunks[0] += [op.CLOCK, self._counter(_EXECUTOR, _SERIAL)]
        read = functools.partial(_read, counters, self._groups)
        profile._watch(read, functools.partial(counters.fill, 0))

    def ending(self) -> Words:
        return self._clock(_EXECUTOR) + self._tally(_EXECUTOR, _RUNS, 1)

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

    def _add_group(self, kernels: list[KernelTime]) -> int:
        last = self._groups[-1]
        self._groups.append(_Group(last.first_row + len(last.kernels), kernels))
        return self._groups[-1].first_row

    def _timed(self, words: Words, row: int, partitions: Size = 1) -> Words:
        after = self._clock(row, partitions) + self._tally(row, _RUNS, 1)
        return [*self._clock(_EXECUTOR), *words, *after]

    def timer(self, step: Step, region: Region) -> Word:
        return self._address(self._rows[step], _THREAD_TIME) if len(region.steps) > 1 else 0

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

    def words(self, instruction: Instruction) -> Words:
        match instruction:
            case Run(region):
                first = self._add_group(list(map(self._untimed, region.steps)))
                self._rows.update((step, row) for row, step in enumerate(region.steps, first))
                words = super().words(instruction)
                if isinstance(region.steps[0], LoopStep):
                    self._uncounted.append(region)
                    return self._timed(words, first, region.partitions)
                return self._timed(words, first, region.partitions) + self._work(region)
            case CallPython(RunNode(node)):
                row = self._add_group([self._untimed(node)])
                return self._timed(super().words(instruction), row)
        return super().words(instruction)
