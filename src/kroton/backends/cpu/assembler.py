"""Turn a plan into a program for the executor."""

from __future__ import annotations

import array
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

import kroton._executor as op
from kroton.backends.cpu import jit
from kroton.backends.cpu.contraction import ContractionStep
from kroton.backends.cpu.host import CopyValue, Explain, Failure, RunNode, WrongShape
from kroton.backends.cpu.kernel import FAILURE_NUMBER, SCRATCH, Argument, Kernel, Routine
from kroton.backends.cpu.machine import Machine
from kroton.backends.cpu.nest_kernel import nest_kernel
from kroton.backends.cpu.registers import Registers
from kroton.graph import sizes as sz
from kroton.graph.frozen import FrozenGraph
from kroton.graph.sizes import Atom, Size
from kroton.graph.types import TensorType
from kroton.graph.variable import Constant, Variable
from kroton.kernel.expr import Buffer
from kroton.plan.memory import Tenant, share_blocks
from kroton.plan.steps import UNSPLIT, NestStep, Plan, Region, Step

_LINE = 64


def _words(words: Sequence[int]) -> bytes:
    return array.array("q", words).tobytes()


def _whole_lines(size: Size) -> Size:
    return sz.ceiling(size, _LINE) * _LINE


def _flushes_denormals(step: Step) -> bool:
    if not isinstance(step, NestStep):
        return True
    return step.commits and all(b.role == "given" and b.dtype == "float32" for b in step.writes)


def _shares_tiles(region: Region) -> bool:
    """Partial results, and which fault is reported, must not depend on the threads' timing."""
    fails = any(isinstance(step, NestStep) and step.nest.trap for step in region.steps)
    return not fails and all(b.role != "partial" for step in region.steps for b in step.writes)


class Assembler:
    def __init__(
        self, graph: FrozenGraph, plan: Plan, machine: Machine, estimate: Callable[[Size], int]
    ) -> None:
        self.graph, self.plan, self.machine, self.estimate = graph, plan, machine, estimate
        self.r = Registers()
        self.regions = [region for stage in plan.stages for region in stage.regions]
        self.slots: dict[Hashable, int] = {x: slot for slot, x in enumerate(graph.inputs)}
        self.addresses: dict[Hashable, int] = {}
        self.per_partition: dict[Hashable, Size] = {}
        self.failures: list[Failure] = []
        self.host_steps: list[Callable[..., list[Any]]] = []
        self.symbols_of: dict[Variable, dict[int, list[Atom]]] = defaultdict(
            lambda: defaultdict(list)
        )
        for symbol, (x, axis) in graph.bindings.items():
            if axis is not None:
                self.symbols_of[x][axis].append(symbol)

    def assemble(self, declared: Sequence[Variable]) -> op.Program:
        """`declared` are the inputs as the user declared them."""
        graph, plan, r = self.graph, self.plan, self.r
        tenants = self._lifetimes()
        for number in range(len(plan.stages)):
            self._bind_stage(number, tenants)
        kernels = {
            step: self._kernel(step, region) for region in self.regions for step in region.steps
        }
        routines = [a.text for k in kernels.values() for a in k.arguments if isinstance(a, Routine)]
        self.loaded = jit.load(
            [*routines, *(kernel.text for kernel in kernels.values())], self.machine
        )
        bodies = []
        for stage in plan.stages:
            body = [word for region in stage.regions for word in self._region(region, kernels)]
            for node, operands in stage.host_steps:
                body += self._host(RunNode(node, operands), operands, node.outputs)
            bodies.append(body)
        results = [self._owned(value, returned=True) for value in plan.results]
        numbers = {x: number for number, x in enumerate(graph.shared)}
        ending = [
            word
            for old, new in plan.replaced.items()
            for word in (op.REPLACE, numbers[old], self._owned(new, returned=False))
        ]
        r.preludes[len(bodies) - 1] += [op.RESULTS, len(results), *results]
        code = [word for number, body in enumerate(bodies) for word in (*r.preludes[number], *body)]
        uses = {
            **dict.fromkeys(plan.replaced, op.USE_REPLACE),
            **dict.fromkeys(plan.overwritten, op.USE_OVERWRITE),
        }
        return op.Program(
            _words([*code, *ending, op.END]),
            _words(r.initial),
            _words([word for x in declared for word in _accepted(x)]),
            bytes(uses.get(x, op.USE_READ) for x in graph.shared),
            tuple(x.storage for x in graph.shared.values()),
            tuple(self.host_steps),
            Explain(
                self.failures,
                r.symbols,
                (self.loaded, [x for x in plan.given if isinstance(x, Constant)]),
            ),
            len(graph.inputs),
            len(self.slots),
            len(plan.stages),
        )

    def _slot(self, key: Hashable) -> int:
        return self.slots.setdefault(key, len(self.slots))

    def _failure(self, failure: Failure) -> int:
        self.failures.append(failure)
        return len(self.failures)

    def _stage_of(self, *sizes: Size) -> int:
        return max((self.plan.symbol_stages[symbol] for symbol in sz.symbols_of(sizes)), default=0)

    def _lifetimes(self) -> dict[int, list[tuple[Tenant, Size]]]:
        """What needs room in the arena of each stage: the first in which its size is known."""
        spans: dict[Hashable, tuple[int, int, Size]] = {}
        for time, region in enumerate(self.regions):
            scratch: Size = 0
            for step in region.steps:
                scratch = sz.maximum(scratch, step.scratch_bytes(region.tile))
                for buffer in (*step.writes, *step.reads):
                    if buffer in spans:
                        spans[buffer] = spans[buffer][0], time, spans[buffer][2]
                    elif buffer.role in ("temporary", "partial"):
                        spans[buffer] = time, time, self._bytes(buffer, region)
            if scratch != 0:
                self.per_partition[region] = _whole_lines(scratch)
                spans[region] = time, time, self.per_partition[region] * region.partitions
        for buffer, *_ in self.plan.loaded.values():
            if buffer in spans:
                spans[buffer] = spans[buffer][0], len(self.regions), spans[buffer][2]
        tenants = defaultdict(list)
        for key, (first, last, size) in spans.items():
            tenants[self._stage_of(size)].append(
                (Tenant(key, first, last, self.estimate(size)), size)
            )
        return tenants

    def _bytes(self, buffer: Buffer, region: Region) -> Size:
        if buffer.role == "partial":
            self.per_partition[buffer] = buffer.elements * buffer.itemsize
        elif buffer in region.local and region.rows != UNSPLIT:
            self.per_partition[buffer] = _whole_lines(
                region.tile * region.local[buffer] * buffer.itemsize
            )
        else:
            return _whole_lines(buffer.elements * buffer.itemsize)
        return self.per_partition[buffer] * region.partitions

    def _bind_stage(self, number: int, tenants: dict[int, list[tuple[Tenant, Size]]]) -> None:
        """Read what has become known, check it, and only then allocate by it."""
        graph, plan, r = self.graph, self.plan, self.r
        code = r.preludes[number]
        if number == 0:
            self._bind_roots()
        promises = []
        for node, _ in plan.stages[number - 1].host_steps if number else ():
            for out in node.outputs:
                for axis, register in enumerate(self._unpack(out, number)):
                    found = sz.new_symbol()
                    r.bind(found, register)
                    promises.append(WrongShape(node, axis, found.size, out.sizes[axis]))
        for symbol, view in plan.loaded.items():
            if plan.symbol_stages[symbol] == number:
                address = r.compute(op.ADD, self.addresses[view.buffer], r.of(8 * view.offset))
                r.bind(symbol, r.new(number))
                code += [op.LOAD, r.symbols[symbol], address]
        for promise in promises:
            sides = r.of(promise.found), r.of(promise.promised)
            code += [op.EQUAL, *sides, self._failure(promise)]
        for check in self._checks[number]:
            left, right, exact = check.requirement[:3]
            sides = r.of(left), r.of(right)
            code += [op.EQUAL if exact else op.AT_MOST, *sides, self._failure(check)]
        for buffer, sizes in self._arrays[number]:
            registers = [r.of(size) for size in sizes]
            self.addresses[buffer] = r.new(number)
            kind = np.dtype(buffer.dtype).num
            code += [
                op.ARRAY,
                self._slot(buffer),
                self.addresses[buffer],
                kind,
                len(sizes),
                *registers,
            ]
        self._lay_out_arena(number, tenants[number])

    def _bind_roots(self) -> None:
        graph, r = self.graph, self.r
        self._checks, self._arrays = defaultdict(list), defaultdict(list)
        for check in graph.checks:
            self._checks[self._stage_of(*check.requirement[:2])].append(check)
        for buffer, sizes in self.plan.arrays.items():
            self._arrays[self._stage_of(*sizes)].append((buffer, sizes))
        for x in graph.inputs:
            self._unpack(x, 0)
        # Readers go first: if two variables share a storage, the writer then gets its own copy.
        for number, x in sorted(
            enumerate(graph.shared), key=lambda p: p[1] in self.plan.overwritten
        ):
            r.preludes[0] += [op.FETCH, self._slot(x), number]
            for axis, register in enumerate(self._unpack(x, 0)):
                if axis not in self.symbols_of[x]:
                    r.preludes[0] += [op.GUARD, register, r.of(x.sizes[axis])]
        for x, buffer in self.plan.given.items():
            if isinstance(x, Constant):
                self.addresses[buffer] = r.new(0, x.data.ctypes.data)

    def _unpack(self, x: Variable, stage: int) -> list[int]:
        if not isinstance(x.type, TensorType):
            return []
        r = self.r
        address, *sizes = (r.new(stage) for _ in range(1 + x.ndim))
        r.preludes[stage] += [op.UNPACK, self._slot(x), address, x.ndim, *sizes]
        if x in self.plan.given:
            self.addresses[self.plan.given[x]] = address
        for axis, symbols in self.symbols_of[x].items():
            for symbol in symbols:
                r.bind(symbol, sizes[axis])
        return sizes

    def _lay_out_arena(self, number: int, tenants: list[tuple[Tenant, Size]]) -> None:
        r, needs = self.r, {tenant.key: size for tenant, size in tenants}
        total, offsets = r.of(0), {}
        for keys in share_blocks([tenant for tenant, _ in tenants]):
            offsets.update(dict.fromkeys(keys, total))
            sizes = dict.fromkeys(needs[key] for key in keys)
            fixed = max((size for size in sizes if isinstance(size, int)), default=0)
            varying = [r.of(size) for size in sizes if not isinstance(size, int)]
            block = r.fold(op.MAXIMUM, varying + [r.of(fixed)] * (fixed > 0 or not varying))
            total = r.compute(op.ADD, total, block)
        if offsets:
            start = r.new(number)
            r.preludes[number] += [op.ARENA, start, number, total]
            for key, offset in offsets.items():
                self.addresses[key] = r.compute(op.ADD, start, offset)

    def _kernel(self, step: Step, region: Region) -> Kernel:
        if isinstance(step, ContractionStep):
            return step.kernel(self.machine.vectors, region.rows != UNSPLIT)
        assert isinstance(step, NestStep)
        return nest_kernel(step.nest, step.splits[region.rows].axes, self.machine.vectors)

    def _argument(self, argument: Argument, step: Step, region: Region) -> int:
        if isinstance(argument, Routine):
            return self.r.of(self.loaded[argument.text].address)
        if argument is FAILURE_NUMBER:
            assert isinstance(step, NestStep) and step.nest.trap
            return self.r.of(self._failure(step.nest.trap))
        if isinstance(argument, int | sz.Expression):
            return self.r.of(argument)
        return self.addresses[region if argument is SCRATCH else argument]

    def _region(self, region: Region, kernels: dict[Step, Kernel]) -> list[int]:
        r = self.r
        header = [r.of(size) for size in (region.rows, region.partitions, region.tile, region.work)]
        words = [*header, region.grain, _shares_tiles(region), len(region.steps)]
        for step in region.steps:
            for buffer in step.writes:
                if buffer.role == "partial":
                    r.bind(self.plan.partials[buffer], r.of(region.partitions))
            text, arguments = kernels[step]
            assert len(arguments) <= op.MAX_ARGUMENTS
            words += [self.loaded[text].address, _flushes_denormals(step), len(arguments)]
            words += [self._argument(argument, step, region) for argument in arguments]
            moving = []
            for position, argument in enumerate(arguments):
                if argument is SCRATCH:
                    moving += [position, r.of(self.per_partition[region]), r.of(0)]
                elif isinstance(argument, Buffer) and argument in self.per_partition:
                    if argument.role == "temporary" or argument in step.writes:
                        pitch = region.local.get(argument, 0) * argument.itemsize
                        moving += [position, r.of(self.per_partition[argument]), r.of(pitch)]
            words += [len(moving) // 3, *moving]
        return [op.REGION, len(words), *words]

    def _host(
        self,
        step: Callable[..., list[Any]],
        operands: Sequence[Hashable],
        results: Sequence[Hashable],
    ) -> list[int]:
        self.host_steps.append(step)
        given = [self._slot(x) for x in operands if not isinstance(x, Constant)]
        made = [self._slot(x) for x in results]
        return [op.HOST, len(self.host_steps) - 1, len(given), *given, len(made), *made]

    def _owned(self, value: Buffer | Variable, *, returned: bool) -> int:
        """The slot of a value that can be given away."""
        if isinstance(value, Buffer):
            return self._slot(value)
        fresh = value.owner is not None and not isinstance(value.type, TensorType) and not returned
        key = object()
        step = (lambda held: [held]) if fresh else CopyValue(value)
        self.r.preludes[len(self.plan.stages) - 1] += self._host(step, [value], [key])
        return self._slot(key)


def _accepted(x: Variable) -> list[int]:
    if not isinstance(x.type, TensorType):
        return [-1, 0]
    return [np.dtype(x.dtype).num, x.ndim, *(-1 if n is None else n for n in x.type.shape)]
