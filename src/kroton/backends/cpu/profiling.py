"""Assemble a program that times its kernels and counts their work."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import kroton._executor as op
from kroton.backends.cpu.assembler import Assembler
from kroton.backends.describing import describe, flops, lines_of, moved_bytes
from kroton.backends.profile import KernelTime, Profile
from kroton.graph.sizes import Size
from kroton.plan.steps import HostStep, Region, Step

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


class ProfilingAssembler(Assembler):
    def report_to(self, profile: Profile) -> None:
        """Call before `assemble`."""
        steps = sum(len(region.steps) for region in self.regions)
        steps += sum(len(stage.host_steps) for stage in self.plan.stages)
        self._counters = counters = np.zeros((_EXECUTOR + 1 + steps, _COLUMNS), "int64")
        self._groups = [_Group(_EXECUTOR, [KernelTime("sizes, checks and memory", (), 0, 0, 0)])]
        self._rows: dict[Step, int] = {}
        self.kept.append(counters)
        self.r.preludes[0][:0] = [op.CLOCK, self._counter(_EXECUTOR, _SERIAL)]
        self.binder.ending += self._clock(_EXECUTOR) + self._tally(_EXECUTOR, _RUNS, 1)
        read = functools.partial(_read, counters, self._groups)
        profile._watch(read, functools.partial(counters.fill, 0))

    def _address(self, row: int, column: int) -> int:
        return self._counters[row, column:].ctypes.data

    def _counter(self, row: int, column: int) -> int:
        return self.r.of(self._address(row, column))

    def _clock(self, row: int, partitions: Size = 1) -> list[int]:
        serial, parallel = self._counter(row, _SERIAL), self._counter(row, _PARALLEL)
        alone = self.r.of(partitions - 2)
        return [op.CLOCK, self.r.compute(op.IF_NEGATIVE, alone, serial, parallel)]

    def _tally(self, row: int, column: int, amount: Size) -> list[int]:
        return [op.TALLY, self._counter(row, column), self.r.of(amount)]

    def _add_group(self, kernels: list[KernelTime]) -> int:
        last = self._groups[-1]
        self._groups.append(_Group(last.first_row + len(last.kernels), kernels))
        return self._groups[-1].first_row

    def _timed(self, words: list[int], row: int, partitions: Size = 1) -> list[int]:
        after = self._clock(row, partitions) + self._tally(row, _RUNS, 1)
        return [*self._clock(_EXECUTOR), *words, *after]

    def timer(self, step: Step, region: Region) -> int:
        return self._address(self._rows[step], _THREAD_TIME) if len(region.steps) > 1 else 0

    def region(self, region: Region) -> list[int]:
        in_loop = region.place.loop is not None
        kernels = [
            KernelTime(describe(step), lines_of(step), 0, 0, 0, in_loop=in_loop)
            for step in region.steps
        ]
        first, tallies = self._add_group(kernels), []
        self._rows.update((step, row) for row, step in enumerate(region.steps, first))
        words = super().region(region)
        for step in region.steps:
            tallies += self._tally(self._rows[step], _FLOPS, flops(step))
            tallies += self._tally(self._rows[step], _BYTES, moved_bytes(step, region))
        return self._timed(words, first, region.partitions) + tallies

    def host_step(self, step: HostStep) -> list[int]:
        in_loop = self.graph.scope(step.node.outputs[0]).loop is not None
        kernel = KernelTime(describe(step), lines_of(step), 0, 0, 0, in_loop=in_loop)
        return self._timed(super().host_step(step), self._add_group([kernel]))
