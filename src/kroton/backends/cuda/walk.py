"""Walk a plan with the sizes of one call, and cut it into the segments that the host waits for.

A walk puts no work on the device. It depends only on the call's sizes and on what it is told after
each segment, so its segments serve every later call that is alike.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Generator, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kroton.backends.cpu.host import CopyValue, PassOn, RaggedRows, RunNode, WrongShape
from kroton.backends.cuda.compiled import Compiled
from kroton.backends.cuda.device import Device, DeviceArray
from kroton.backends.cuda.launches import Launch
from kroton.backends.cuda.parts import BLOCK
from kroton.backends.cuda.routines import ROUTINES, RunWithCupy
from kroton.backends.cuda.target import LibraryStep
from kroton.graph import sizes as sz
from kroton.graph.scopes import Loop
from kroton.graph.sizes import Atom, Size
from kroton.graph.types import TensorType
from kroton.graph.variable import Constant, Variable
from kroton.kernel.expr import Buffer
from kroton.kernel.nest import Trap
from kroton.plan.steps import HostStep, Step, View

_ALIGNMENT = 256
_LONGEST_GRAPH = 4096  # Calls, after which a loop goes on in another graph.

Maker = Callable[[tuple[int, ...], np.dtype], Any]


class StaleError(Exception):
    """A shared variable no longer has the sizes that the plan was made for."""


@dataclass(eq=False)
class Segment:
    """Copy in what is `staged`, run the calls, and hand the operands to `action`.

    An operand is an array on the device, or the key of a slot. If it has a maker, an array on the
    device is first copied to a new one. Without an action, the operands are integers for the walk.
    """

    staged: list[tuple[Hashable, int]] = field(default_factory=list)
    calls: list[Callable[[], None]] = field(default_factory=list)
    traps: list[Trap] = field(default_factory=list)  # With their sizes as they were.
    operands: Sequence[tuple[Hashable, Maker | None]] = ()
    action: Callable[..., list[Any]] | None = None
    results: Sequence[Hashable] = ()  # The slots of what the action gives.
    is_last: bool = False
    graph: Any = None
    following: dict[Hashable, Segment] = field(default_factory=dict)  # By what the walk is told.


class Frame:
    """The memory that one call at a time works in, and the segments that point into it."""

    def __init__(self, device: Device) -> None:
        self.device, self.fault = device, device.uploaded(np.zeros(2, "int64"))
        self._blocks: dict[Hashable, DeviceArray] = {}
        self.forget()

    def forget(self) -> None:
        self.first_segments: dict[Hashable, Segment] = {}
        self.recorded = 0

    def reserve(self, key: Hashable, size: int, spare: int = 0) -> DeviceArray:
        """A block that must grow is replaced, and gets `spare` more bytes."""
        if key in self._blocks and self._blocks[key].nbytes < size:
            del self._blocks[key]
            self.forget()
        if key not in self._blocks:
            self._blocks[key] = self.device.empty((size + spare,))
        return self._blocks[key]


Segments = Generator[Segment, Any, Any]


class Walk:
    def __init__(self, compiled: Compiled, frame: Frame, slots: Mapping[Hashable, Any]) -> None:
        self._compiled, self._frame, self._slots = compiled, frame, slots
        self._graph, self._plan, self.device = compiled.graph, compiled.plan, frame.device
        self._segment = Segment()
        # What a skipped step would have bound is 0, and nothing that runs depends on it.
        self._symbols: dict[Atom, int] = defaultdict(int)
        self._addresses: dict[Hashable, int] = defaultdict(int, compiled.constant_addresses)
        self._evaluate = sz.Substitution(self._symbols.__getitem__)
        self._held: set[DeviceArray] = set()  # Blocks that a call goes on using though outgrown.
        self._promises: dict[int, list[WrongShape]] = defaultdict(list)
        self._settling: dict[Atom, int] = {}
        self._filled: dict[Buffer, int] = {}

    def size(self, size: Size) -> int:
        return self._evaluate(size)  # type: ignore[return-value]

    def address(self, view: View) -> int:
        return self._addresses[view.buffer] + self.size(view.offset) * view.buffer.itemsize

    def segments(self) -> Segments:
        compiled, slots = self._compiled, self._slots
        for x in compiled.tensor_roots:
            self._bind({symbol: slots[x].shape[axis] for symbol, axis in compiled.axes[x]})
        if any(slots[x].shape != tuple(map(self.size, x.sizes)) for x in compiled.guarded):
            raise StaleError
        self._bind({symbol: int(slots[x]) for symbol, x in compiled.size_inputs.items()})
        for x in compiled.resident:
            self._addresses[self._plan.given[x]] = slots[x].address
        for x in compiled.passed_tensors:
            self._stage(x, slots[x].shape)
        yield from self._stages(0, len(self._plan.stages) - 1, None)
        yield self._last_segment()

    def _bind(self, values: Mapping[Atom, int]) -> None:
        if values:
            self._symbols.update(values)
            self._evaluate = sz.Substitution(self._symbols.__getitem__)

    def _reserve(self, key: Hashable, size: int, spare: int = 0) -> int:
        block = self._frame.reserve(key, size, spare)
        self._held.add(block)
        return block.address

    def _stage(self, x: Variable, shape: Sequence[int]) -> None:
        """A graph has fixed addresses, so what comes from outside is copied to one."""
        buffer = self._plan.given.get(x)
        if buffer in self._compiled.used:
            size = sz.product([*shape, buffer.itemsize])
            self._addresses[buffer] = self._reserve(buffer, self.size(size))
            self._segment.staged.append((x, self._addresses[buffer]))

    def _array(self, view: View) -> DeviceArray:
        shape = tuple(map(self.size, view.sizes))
        return DeviceArray(self.device, self.address(view), shape, np.dtype(view.buffer.dtype))

    def _operand(self, x: Hashable) -> Hashable:
        if isinstance(x, Buffer):
            return self._array(View.dense(x, self._plan.arrays[x]))
        return self._plan.aliases.get(x, x)  # type: ignore[call-overload]

    def _cut(self, **ending: Any) -> Segment:
        segment, self._segment = self._segment, Segment()
        vars(segment).update(ending)
        return segment

    def _reading(self, views: Sequence[View]) -> Segment:
        return self._cut(operands=[(self._array(view), np.empty) for view in views])

    def _acting(
        self, action: Any, operands: Sequence[Any], results: Sequence[Any], maker: Maker | None
    ) -> Segment:
        given = [(self._operand(x), maker) for x in operands if not isinstance(x, Constant)]
        return self._cut(operands=given, action=action, results=list(map(self._operand, results)))

    def _stages(self, number: int, last: int, loop: Loop | None) -> Segments:
        while number <= last:
            stage = self._plan.stages[number]
            if stage.loop is not loop and stage.loop:
                yield from self._loop(stage.loop)
                number = self._plan.loops[stage.loop].last + 1
                continue
            yield from self._prelude(number)
            for region in stage.regions:
                if self.size(region.place.guard) > 0:
                    self._add(region.steps[0])
            for step in stage.host_steps:
                if self.size(step.guard) > 0:
                    yield from self._host_step(step)
            number += 1

    def _prelude(self, number: int) -> Segments:
        """Read what has become known, check it, then allocate by it."""
        prelude, size = self._compiled.preludes[number], self.size
        if loads := {symbol: view for symbol, view, guard in prelude.loads if size(guard) > 0}:
            found = yield self._reading(list(loads.values()))
            self._bind(dict(zip(loads, found, strict=True)))
        for promise in self._promises.pop(number, ()):
            if promise.found != size(promise.promised):
                raise promise.error(size)
        for check in prelude.checks:
            left, right, guard = map(size, check.sizes)
            if guard > 0 and (left != right if check.requirement[2] else left > right):
                raise check.error(size)
        for buffer in prelude.arrays:
            if size(self._plan.homes[buffer].guard) > 0:
                elements = max(size(buffer.elements), 0)
                self._addresses[buffer] = self._reserve(buffer, elements * buffer.itemsize)
        loop = self._plan.stages[number].loop
        if loop and self._plan.loops[loop].last == number:
            self._make_room(loop)
        self._lay_out(number)
        if number == len(self._plan.stages) - 1:
            for key, (x, fresh) in self._compiled.objects.items():
                action = PassOn([x]) if fresh else CopyValue(x)
                yield self._acting(action, [x], [key], np.empty)

    def _lay_out(self, number: int) -> None:
        total, offsets = 0, {}
        for position, tenants in enumerate(self._compiled.preludes[number].blocks):
            room = max(0, *(self.size(n.size) * self.size(n.guard) for n in tenants.values()))
            if self._compiled.options.check_memory != "off":  # A sanitizer then sees each end.
                self._addresses.update(
                    dict.fromkeys(tenants, self._reserve((number, position), room))
                )
            else:
                offsets.update(dict.fromkeys(tenants, total))
                total += room + -room % _ALIGNMENT
        if offsets:
            start = self._reserve(number, total)
            self._addresses.update({key: start + offset for key, offset in offsets.items()})

    def _add(self, step: Step) -> None:
        segment = self._segment
        if isinstance(step, LibraryStep):
            segment.calls.append(step.prepare(self))
            return
        assert isinstance(step, Launch)
        function, kernel = self._compiled.kernels[step]
        if (blocks := sum(map(self.size, kernel.blocks))) > 0:
            words = [self._frame.fault.address, len(segment.traps) + 1]
            for item in kernel.arguments:
                words.append(self._addresses[item] if isinstance(item, Buffer) else self.size(item))
            segment.traps += [
                t._replace(sizes=tuple(map(self.size, t.sizes))) for t in kernel.traps
            ]
            launch = (blocks,), (BLOCK,), tuple(np.array(words, "int64")), 0, self.device.stream
            segment.calls.append(functools.partial(function, *launch))

    def _host_step(self, step: HostStep) -> Segments:
        node, action = step.node, RunNode(step.node, step.operands)
        if type(node.op) in ROUTINES:
            segment = self._acting(
                RunWithCupy(self.device, action), step.operands, node.outputs, None
            )
        else:
            segment = self._acting(action, step.operands, node.outputs, np.empty)
        tensors = [x for x in node.outputs if isinstance(x.type, TensorType)]
        for x, shape in zip(tensors, (yield segment), strict=True):
            self._bind({symbol: shape[axis] for symbol, axis in self._compiled.axes[x]})
            for axis, (found, promised) in enumerate(zip(shape, x.sizes, strict=True)):
                self._promises[step.next_stage].append(WrongShape(node, axis, found, promised))
            self._stage(x, shape)

    def _loop(self, loop: Loop) -> Segments:
        stages, done = self._plan.loops[loop], 0
        inits, currents, nexts = ([carry[n] for carry in stages.objects] for n in range(3))
        # If no step runs, the rows are sized as if all that a step would find out were 0.
        self._bind({s: 0 for s in self._symbols if self._compiled.loop_of(s) is loop})
        self._settling.update({s: max(self.size(size), 0) for size, s in loop.settled.items()})
        self._filled.update(dict.fromkeys(stages.growing, 0))
        if inits and self.size(loop.guard) > 0:
            yield self._acting(PassOn(inits), inits, currents, None)
        count, stop = self.size(loop.count * loop.guard), False
        while done < count and not stop:
            self._bind({loop.done: done})
            yield from self._stages(stages.first, stages.last, loop)
            if nexts:
                yield self._acting(PassOn(nexts), nexts, currents, None)
            if stages.stop:
                (stop,) = yield self._reading([stages.stop])
            elif len(self._segment.calls) >= _LONGEST_GRAPH:
                yield self._cut()
            done = count if loop in self._compiled.launches.fused_loops else done + 1
        self._bind({symbol: self._settling[symbol] for symbol in loop.settled.values()})
        self._bind(dict.fromkeys(sz.symbols_of([loop.steps]) if loop.stops else (), done))

    def _make_room(self, loop: Loop) -> None:
        """Hold this step's rows to the sizes of the first step's, and grow the stacks."""
        for size, symbol in loop.settled.items():
            if self._symbols[loop.done] == 0:
                self._settling[symbol] = self.size(size)
            elif self._settling[symbol] != self.size(size):
                raise RaggedRows(loop, self._settling[symbol], size).error(self.size)
        for buffer, elements in self._plan.loops[loop].growing.items():
            size, filled = self.size(elements) * buffer.itemsize, self._filled[buffer]
            old = DeviceArray(self.device, self._addresses[buffer], (filled,), np.dtype("uint8"))
            new = self._addresses[buffer] = self._reserve(buffer, size, spare=filled)
            if filled and new != old.address:
                self._segment.calls.append(functools.partial(self.device.write, new, old))
            self._filled[buffer] = size

    def _last_segment(self) -> Segment:
        """Its operands are the results, the new arrays of shared variables, and of arguments."""
        compiled, device = self._compiled, self.device
        returned: Maker = device.empty_for_caller if compiled.options.device_results else np.empty
        operands: list[Any] = [(self._operand(x), returned) for x in compiled.results]
        operands += [(self._operand(x), device.empty) for x in compiled.replacements]
        for x in compiled.written_inputs:
            operands.append((self._array(View.dense(self._plan.given[x], x.sizes)), np.empty))
        return self._cut(operands=operands, is_last=True)
