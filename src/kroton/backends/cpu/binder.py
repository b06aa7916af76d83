"""The preludes of a program's stages: read what has become known, check it, then allocate by it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

import kroton._executor as op
from kroton.backends.cpu.arenas import Arenas, whole_lines
from kroton.backends.cpu.host import Failure, RaggedRows, WrongShape
from kroton.backends.cpu.registers import Registers
from kroton.graph import sizes as sz
from kroton.graph.frozen import Check, FrozenGraph
from kroton.graph.scopes import Loop
from kroton.graph.sizes import Atom, Size
from kroton.graph.types import TensorType
from kroton.graph.variable import Constant, Variable
from kroton.kernel.expr import Buffer
from kroton.plan.steps import HostStep, LoopPlan, Plan, Region, Upkeep, View


class Binder:
    """Afterwards every symbol has a register, and every buffer one with its address."""

    def __init__(self, graph: FrozenGraph, plan: Plan, arenas: Arenas) -> None:
        self._graph, self._plan, self._arenas = graph, plan, arenas
        self.r = Registers()
        self.slots: dict[Hashable, int] = {x: slot for slot, x in enumerate(graph.inputs)}
        self.addresses: dict[Hashable, int] = {}
        self.failures: list[Failure] = []
        self.host_steps: list[Callable[..., list[Any]]] = []
        self.ending: list[int] = []  # Runs after the last region.
        self.constants: list[np.ndarray] = []  # That the program points into.
        self.arena_count = len(plan.stages)
        self.loop_starts: dict[Loop, list[int]] = defaultdict(list)
        self._settling: dict[Atom, int] = {}
        self._axes: dict[Variable, list[tuple[Atom, int]]] = defaultdict(list)
        for symbol, (x, axis) in graph.bindings.items():
            if axis is not None:
                self._axes[x].append((symbol, axis))

        finished: dict[int, list[HostStep]] = defaultdict(list)
        loaded: dict[int, list[tuple[Atom, View]]] = defaultdict(list)
        checks: dict[int, list[Check]] = defaultdict(list)
        arrays: dict[int, list[tuple[Buffer, tuple[Size, ...]]]] = defaultdict(list)
        for step in (step for stage in plan.stages for step in stage.host_steps):
            finished[step.next_stage].append(step)
        for symbol, view in plan.loaded.items():
            loaded[plan.symbol_stages[symbol]].append((symbol, view))
        for check in graph.live.checks:
            checks[plan.stage_of(check.sizes)].append(check)
        for buffer, sizes in plan.arrays.items():
            arrays[plan.homes[buffer].stage].append((buffer, sizes))
        after = defaultdict(list)
        for loop, stages in plan.loops.items():
            after[stages.after].append(loop)

        if plan.upkeep.buffers:
            self._bind_upkeep(plan.upkeep)
        self._bind_roots()
        for number, stage in enumerate(plan.stages):
            if stage.loop and plan.loops[stage.loop].first == number:
                self._enter(stage.loop, number)
            for loop in after[number]:
                self._leave(loop, number)
            promises = [p for step in finished[number] for p in self._receive(step, number)]
            for symbol, view in loaded[number]:
                self._load(symbol, view, number)
            for promise, guard in promises:
                self._check(number, op.EQUAL, promise.found, promise.promised, promise, guard)
            for check in checks[number]:
                left, right, exact = check.requirement[:3]
                self._check(
                    number, op.EQUAL if exact else op.AT_MOST, left, right, check, check.guard
                )
            for buffer, sizes in arrays[number]:
                address = self.addresses[buffer] = self.r.new(number)
                words = self._array(buffer, address, buffer.dtype, list(map(self.r.of, sizes)))
                self._add(number, plan.homes[buffer].guard, words)
            if stage.loop and plan.loops[stage.loop].last == number:
                self._make_room(stage.loop, plan.loops[stage.loop])
            self._lay_out(number)

    def slot(self, key: Hashable) -> int:
        return self.slots.setdefault(self._plan.aliases.get(key, key), len(self.slots))  # type: ignore[call-overload]

    def failure(self, failure: Failure) -> int:
        self.failures.append(failure)
        return len(self.failures)

    def address_of(self, view: View) -> int:
        offset = self.r.of(view.offset * view.buffer.itemsize)
        return self.r.compute(op.ADD, self.addresses[view.buffer], offset)

    def host(
        self,
        step: Callable[..., list[Any]],
        operands: Sequence[Hashable],
        results: Sequence[Hashable],
    ) -> list[int]:
        self.host_steps.append(step)
        given = [self.slot(x) for x in operands if not isinstance(x, Constant)]
        made = [self.slot(x) for x in results]
        return [op.HOST, len(self.host_steps) - 1, len(given), *given, len(made), *made]

    def before(self, region: Region) -> list[int]:
        """What must run before a region does."""
        return []

    def _constant(self, x: Constant) -> np.ndarray:
        return x.data

    def _array(self, key: Hashable, address: int, dtype: str, sizes: list[int]) -> list[int]:
        return [op.ARRAY, self.slot(key), address, np.dtype(dtype).num, len(sizes), *sizes]

    def _growth(self, buffer: Buffer, size: int) -> tuple[list[int], list[int]]:
        """The words that start a growing buffer, and those that make it hold `size` bytes."""
        words = [op.GROW, self.addresses[buffer], self.arena_count]
        self.arena_count += 1
        return [*words, self.r.of(0)], [*words, size]

    def _lay_out(self, stage: int) -> None:
        r = self.r
        total, offsets = r.of(0), {}
        for tenants in self._arenas.blocks(stage):
            offsets.update(dict.fromkeys(tenants, total))
            sizes = dict.fromkeys(whole_lines(need.size) * need.guard for need in tenants.values())
            fixed = max(0, 0, *(size for size in sizes if isinstance(size, int)))
            varying = [r.of(size) for size in sizes if not isinstance(size, int)]
            total = r.compute(op.ADD, total, r.fold(op.MAXIMUM, [r.of(fixed), *varying]))
        if offsets:
            start = r.new(stage)
            r.preludes[stage] += [op.ARENA, start, stage, total]
            self.addresses.update(
                {key: r.compute(op.ADD, start, at) for key, at in offsets.items()}
            )

    def _add(self, stage: int, guard: Size, words: list[int]) -> None:
        words = self.r.guarded(guard, words)
        self.r.preludes[stage] += words

    def _check(
        self, stage: int, opcode: int, left: Size, right: Size, failure: Failure, guard: Size
    ) -> None:
        self._add(stage, guard, [opcode, self.r.of(left), self.r.of(right), self.failure(failure)])

    def _bind_upkeep(self, upkeep: Upkeep) -> None:
        """Versions only grow, so their sum tells of any change. Registers outlast a call."""
        r = self.r
        total, last, settled = r.of(0), r.new(0, -1), r.new(0, -1)
        for number, x in enumerate(self._graph.shared):
            if x in upkeep.watched:
                version = r.new(0)
                r.preludes[0] += [op.VERSION, version, number]
                total = r.compute(op.ADD, total, version)
        for flag, seen in ((upkeep.changed, last), (upkeep.unsettled, settled)):
            growth = r.compute(op.ADD, total, r.compute(op.MULTIPLY, seen, r.of(-1)))
            r.bind(flag, r.compute(op.MINIMUM, growth, r.of(1)))
        self.ending += [op.IF_NEGATIVE, settled, r.of(-upkeep.changed.size), settled, total]
        self.ending += r.copy(last, total)
        for buffer in upkeep.buffers:
            self.addresses[buffer] = r.new(0)
            size = r.of(buffer.elements * buffer.itemsize)
            r.preludes[0] += [op.ARENA, self.addresses[buffer], self.arena_count, size]
            self.arena_count += 1

    def _bind_roots(self) -> None:
        graph, plan, r = self._graph, self._plan, self.r
        for x in graph.inputs:
            self._unpack(x, 0, 1)
        # Readers go first: if two variables share a storage, the writer then gets its own copy.
        for number, x in sorted(enumerate(graph.shared), key=lambda p: p[1] in plan.overwritten):
            r.preludes[0] += [op.FETCH, self.slot(x), number]
            free = [axis for _, axis in self._axes[x]]
            for axis, register in enumerate(self._unpack(x, 0, 1)):
                if axis not in free:
                    r.preludes[0] += [op.GUARD, register, r.of(x.sizes[axis])]
        for x, buffer in plan.given.items():
            if isinstance(x, Constant):
                self.constants.append(self._constant(x))
                self.addresses[buffer] = r.new(0, self.constants[-1].ctypes.data)

    def _unpack(self, x: Variable, stage: int, guard: Size) -> list[int]:
        if not isinstance(x.type, TensorType):
            return []
        address, *sizes = (self.r.new(stage) for _ in range(1 + x.ndim))
        self._add(stage, guard, [op.UNPACK, self.slot(x), address, x.ndim, *sizes])
        if x in self._plan.given:
            self.addresses[self._plan.given[x]] = address
        for symbol, axis in self._axes[x]:
            self.r.bind(symbol, sizes[axis])
        return sizes

    def _receive(self, step: HostStep, stage: int) -> list[tuple[WrongShape, Size]]:
        promises = []
        for out in step.node.outputs:
            for axis, register in enumerate(self._unpack(out, stage, step.guard)):
                found = sz.new_symbol()
                self.r.bind(found, register)
                promises.append(
                    (WrongShape(step.node, axis, found.size, out.sizes[axis]), step.guard)
                )
        return promises

    def _load(self, symbol: Atom, view: View, stage: int) -> None:
        address, value = self.address_of(view), self.r.new(stage)
        self.r.bind(symbol, value)
        guard = self._graph.scope(self._graph.bindings[symbol].variable).guard
        self._add(stage, guard, [op.LOAD, value, address])

    def _enter(self, loop: Loop, stage: int) -> None:
        r = self.r
        r.bind(loop.done, r.new(stage))
        self.loop_starts[loop] += r.copy(r.symbols[loop.done], r.of(0))
        # If no step runs, the rows are sized as if all that a step would find out were 0.
        unstepped = sz.Substitution(
            lambda symbol: 0 if self._graph.loop_of([symbol.size]) is loop else symbol.size
        )
        for size, symbol in loop.settled.items():
            kept = self._settling[symbol] = r.new(stage)
            self.loop_starts[loop] += r.copy(kept, r.of(sz.maximum(unstepped(size), 0)))

    def _make_room(self, loop: Loop, stages: LoopPlan) -> None:
        """Hold this step's rows to the sizes of the first step's, and grow the stacks."""
        r, stage = self.r, stages.last
        for size, symbol in loop.settled.items():
            kept, first = self._settling[symbol], sz.new_symbol()
            r.bind(first, kept)
            self._add(stage, 1, [op.IF_NEGATIVE, kept, r.of(loop.done.size - 1), r.of(size), kept])
            self._check(stage, op.EQUAL, first.size, size, RaggedRows(loop, first.size, size), 1)
        for buffer, elements in stages.growing.items():
            self.addresses[buffer] = r.new(stage)
            start, grow = self._growth(buffer, r.of(elements * buffer.itemsize))
            self.loop_starts[loop] += start
            self._add(stage, 1, grow)

    def _leave(self, loop: Loop, stage: int) -> None:
        r = self.r
        sources = {symbol: self._settling[symbol] for symbol in loop.settled.values()}
        if loop.stops:
            (steps,) = sz.symbols_of([loop.steps])
            sources[steps] = r.symbols[loop.done]
        for symbol, source in sources.items():
            r.bind(symbol, r.new(stage))
            self._add(stage, 1, r.copy(r.symbols[symbol], source))
