"""Turn a plan into a program for the executor."""

from __future__ import annotations

import array
from collections.abc import Sequence
from typing import Any

import numpy as np

import kroton._executor as op
from kroton.backends.cpu import jit
from kroton.backends.cpu.arenas import Arenas
from kroton.backends.cpu.binder import Binder
from kroton.backends.cpu.contraction import ContractionStep
from kroton.backends.cpu.host import CopyValue, Explain, PassOn, RunNode
from kroton.backends.cpu.kernel import (
    FAILURE_NUMBER,
    SCRATCH,
    Argument,
    Kernel,
    Routine,
)
from kroton.backends.cpu.loop_kernel import can_fuse, loop_kernel
from kroton.backends.cpu.machine import Machine
from kroton.backends.cpu.reuse import Kernels
from kroton.graph import sizes as sz
from kroton.graph.frozen import FrozenGraph
from kroton.graph.scopes import Loop
from kroton.graph.sizes import Size
from kroton.graph.types import TensorType
from kroton.graph.variable import Variable
from kroton.kernel.expr import Buffer
from kroton.plan.steps import UNSPLIT, HostStep, LoopStep, NestStep, Plan, Region, Run, Step

_WORK_BETWEEN_POLLS = 1 << 22


def _words(words: Sequence[int]) -> bytes:
    return array.array("q", words).tobytes()


def _flushes_denormals(step: Step) -> bool:
    if isinstance(step, ContractionStep):
        return True
    return step.commits and all(b.role == "given" and b.dtype == "float32" for b in step.writes)


def _shares_tiles(region: Region) -> bool:
    """Partial results, and which fault is reported, must not depend on the threads' timing."""
    fails = any(isinstance(step, NestStep) and step.nest.trap for step in region.steps)
    return not fails and all(b.role != "partial" for step in region.steps for b in step.writes)


def _accepted(x: Variable) -> list[int]:
    if not isinstance(x.type, TensorType):
        return [-1, 0]
    return [np.dtype(x.dtype).num, x.ndim, *(-1 if n is None else n for n in x.type.shape)]


class Assembler:
    def __init__(
        self, graph: FrozenGraph, plan: Plan, arenas: Arenas, binder: Binder, machine: Machine
    ) -> None:
        self.graph, self.plan, self.machine = graph, plan, machine
        self.arenas, self.binder, self.r = arenas, binder, binder.r
        self.kept: list[Any] = [binder.constants]  # What the program points into.
        self._emitted = Kernels(machine.vectors)
        self.kernels: dict[Step, Kernel] = {}
        self.advances: dict[Loop, Size] = {loop: loop.done.size + 1 for loop in plan.loops}
        for loop in plan.loops:
            self._fuse(loop)
        self.regions = [region for stage in plan.stages for region in stage.regions]
        for region in self.regions:
            for step in (step for step in region.steps if step not in self.kernels):
                self.kernels[step] = self._kernel(step, region)

    def load(self) -> None:
        kernels = self.kernels.values()
        routines = [a.text for k in kernels for a in k.arguments if isinstance(a, Routine)]
        self.loaded = jit.load([*routines, *(kernel.text for kernel in kernels)], self.machine)
        self.kept.append(self.loaded)

    def assemble(self, declared: Sequence[Variable]) -> op.Program:
        """`declared` are the inputs as the user declared them."""
        graph, plan, r = self.graph, self.plan, self.r
        bodies = []
        for stage in plan.stages:
            body = []
            for region in stage.regions:
                words = self.binder.before(region) + self.region(region)
                body += r.guarded(region.place.guard, words)
            for step in stage.host_steps:
                body += r.guarded(step.guard, self.host_step(step))
            bodies.append(body)
        ends = {loop: self._loop_ends(loop) for loop in plan.loops}
        results = [self._owned(value, returned=True) for value in plan.results]
        numbers = {x: number for number, x in enumerate(graph.shared)}
        ending = []
        for old, new in plan.replaced.items():
            ending += [op.REPLACE, numbers[old], self._owned(new, returned=False)]
        r.preludes[len(bodies) - 1] += [op.RESULTS, len(results), *results]
        uses = dict.fromkeys(plan.replaced, op.USE_REPLACE)
        uses.update(dict.fromkeys(plan.overwritten, op.USE_OVERWRITE))
        return op.Program(
            _words([*self._linked(bodies, ends), *ending, *self.binder.ending, op.END]),
            _words(r.initial),
            _words([word for x in declared for word in _accepted(x)]),
            bytes(uses.get(x, op.USE_READ) for x in (*graph.shared, *graph.inputs)),
            tuple(x.storage for x in graph.shared.values()),
            tuple(self.binder.host_steps),
            Explain(self.binder.failures, r.symbols, self.kept),
            len(graph.inputs),
            len(self.binder.slots),
            self.binder.arena_count,
        )

    def _linked(
        self, bodies: list[list[int]], ends: dict[Loop, tuple[list[int], list[int]]]
    ) -> list[int]:
        """The stages in order, with the jumps of the loops filled in."""
        code: list[int] = []
        heads: dict[Loop, int] = {}
        for number, (stage, body) in enumerate(zip(self.plan.stages, bodies, strict=True)):
            loop = stage.loop
            if loop and self.plan.loops[loop].first == number:
                code += [*ends[loop][0], 0]
                heads[loop] = len(code)
            code += [*self.r.preludes[number], *body]
            if loop and self.plan.loops[loop].last == number:
                code += [*ends[loop][1], 0]
                code[-1] = code[heads[loop] - 1] = len(code) - heads[loop]
        return code

    def _loop_ends(self, loop: Loop) -> tuple[list[int], list[int]]:
        """The words before and after a loop's stages, each but for the length of its jump."""
        r, stages = self.r, self.plan.loops[loop]
        start, end, stop = list(self.binder.loop_starts[loop]), [], r.of(0)
        if stages.objects:
            inits, currents, nexts = map(list, zip(*stages.objects, strict=True))
            start += r.guarded(loop.guard, self.binder.host(PassOn(inits), inits, currents))
            end += self.binder.host(PassOn(nexts), nexts, currents)
        if stages.stop:
            stop = r.new(stages.last)
            end += [op.LOAD, stop, self.binder.address_of(stages.stop)]
        done = r.symbols[loop.done]
        end += [*r.copy(done, r.of(self.advances[loop])), op.REPEAT, done, r.of(loop.count), stop]
        return [*start, op.SKIP_UNLESS, r.of(loop.count * loop.guard)], end

    def _fuse(self, loop: Loop) -> None:
        """Make a small body one kernel, which takes as many steps as fit between two polls."""
        plan, stages = self.plan, self.plan.loops[loop]
        stage = plan.stages[stages.first]
        steps = [step for region in stage.regions for step in region.steps]
        nests = [step.nest for step in steps if isinstance(step, NestStep)]
        plain = stages.first == stages.last and not (
            stages.objects or stages.growing or stages.stop
        )
        whole = all(r.rows == UNSPLIT and r.place.guard == loop.guard for r in stage.regions)
        unchecked = all(self.graph.loop_of(c.sizes) is not loop for c in self.graph.live.checks)
        if not (plain and whole and unchecked and steps and len(nests) == len(steps)):
            return
        if loop.settled or not can_fuse(loop, nests):
            return
        work = sum(step.work for step in steps)
        stride = sz.maximum(_WORK_BETWEEN_POLLS // sz.maximum(work, 1), 1)
        until = self.advances[loop] = sz.minimum(loop.done.size + stride, loop.count)
        inner = {
            buffer for step in steps for buffer in step.writes if plan.homes[buffer].loop is loop
        }
        fused = LoopStep(
            reads=[],
            writes=[],
            splits={},
            work=work,
            place=steps[0].place,
            nodes=tuple(node for step in reversed(steps) for node in step.nodes),
            body=steps,
            repeats=until - loop.done.size,
        )
        self.kernels[fused] = loop_kernel(loop, nests, inner, until, self.machine.vectors)
        region = Region([fused], UNSPLIT, work=work * fused.repeats, runs=[Run([fused], 1)])
        stage.regions = [region]

    def _kernel(self, step: Step, region: Region) -> Kernel:
        if isinstance(step, ContractionStep):
            return self._emitted.of_contraction(step, region.rows != UNSPLIT)
        assert isinstance(step, NestStep)
        return self._emitted.of_nest(step.nest, step.splits[region.rows].axes)

    def _argument(self, argument: Argument, step: Step, region: Region) -> int:
        if isinstance(argument, Routine):
            return self.r.of(self.loaded[argument.text].address)
        if argument is FAILURE_NUMBER:
            assert isinstance(step, NestStep) and step.nest.trap
            return self.r.of(self.binder.failure(step.nest.trap))
        if isinstance(argument, int | sz.Expression):
            return self.r.of(argument)
        return self.binder.addresses[region if argument is SCRATCH else argument]

    def region(self, region: Region) -> list[int]:
        r = self.r
        header = [r.of(size) for size in (region.rows, region.partitions, region.tile, region.work)]
        words = [*header, region.grain, _shares_tiles(region), len(region.runs)]
        for run in region.runs:
            words += [r.of(run.strip), len(run.steps)]
            for step in run.steps:
                words += self._call(step, run, region)
        return [op.REGION, len(words), *words]

    def _call(self, step: Step, run: Run, region: Region) -> list[int]:
        r, per_partition = self.r, self.arenas.per_partition
        for buffer in step.writes:
            if buffer.role == "partial":
                r.bind(self.plan.partials[buffer], r.of(region.partitions))
        text, arguments = self.kernels[step]
        assert len(arguments) <= op.MAX_ARGUMENTS
        words = [self.loaded[text].address, _flushes_denormals(step), self.timer(step, region)]
        words += [len(arguments), *(self._argument(a, step, region) for a in arguments)]
        moving = []
        for position, argument in enumerate(arguments):
            if argument is SCRATCH:
                moving += [position, r.of(per_partition[region]), r.of(0), False]
            elif isinstance(argument, Buffer) and argument in per_partition:
                is_combined = argument.role == "partial" and argument not in step.writes
                pitch = region.local.get(argument, 0) * argument.itemsize
                share, in_strips = per_partition[argument], argument in run.local
                moving += [] if is_combined else [position, r.of(share), r.of(pitch), in_strips]
        return [*words, len(moving) // 4, *moving]

    def host_step(self, step: HostStep) -> list[int]:
        node, operands = step.node, step.operands
        return self.binder.host(RunNode(node, operands), operands, node.outputs)

    def timer(self, step: Step, region: Region) -> int:
        """The address where the threads add up their time in a kernel, or 0."""
        return 0

    def _owned(self, value: Buffer | Variable, *, returned: bool) -> int:
        """The slot of a value that can be given away."""
        if isinstance(value, Buffer):
            return self.binder.slot(value)
        fresh = value.owner is not None and not isinstance(value.type, TensorType) and not returned
        key = object()
        step = PassOn([value]) if fresh else CopyValue(value)
        self.r.preludes[len(self.plan.stages) - 1] += self.binder.host(step, [value], [key])
        return self.binder.slot(key)
