"""Walk a program with the sizes of one call, and cut it into the segments that the host waits for.

A walk puts no work on the device. It depends only on the call's sizes and on what it is told after
each segment, so its segments serve every later call that is alike.
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Generator, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kroton.compiler.observed import is_within
from kroton.compiler.plan.steps import SizeInMemory, Step, View
from kroton.compiler.program import instructions as i
from kroton.compiler.program.host import PassOn, RunNode
from kroton.compiler.program.instructions import Slot
from kroton.core import sizes as sz
from kroton.core.constraints import TrapFailure
from kroton.core.kernel.expr import Buffer
from kroton.core.sizes import Atom, Size
from kroton.targets.cuda.compiled import Compiled
from kroton.targets.cuda.device import Device, DeviceArray
from kroton.targets.cuda.launches import Launch
from kroton.targets.cuda.parts import BLOCK
from kroton.targets.cuda.routines import ROUTINES, RunWithCupy
from kroton.targets.cuda.target import LibraryStep

_ALIGNMENT = 256
_LONGEST_GRAPH = 4096  # Calls, after which a loop goes on in another graph.

Maker = Callable[[tuple[int, ...], np.dtype], Any]


class StaleError(Exception):
    """A guard has failed: the program was made for other sizes."""


@dataclass(eq=False)
class Segment:
    """Copy in what is `staged`, run the calls, and hand the operands to `action`.

    An operand is an array on the device, or a slot. If it has a maker, an array on the
    device is first copied to a new one. Without an action, the operands are integers for the walk.
    """

    staged: list[tuple[Slot, int]] = field(default_factory=list)
    calls: list[Callable[[], None]] = field(default_factory=list)
    traps: list[TrapFailure] = field(default_factory=list)  # With their sizes as they were.
    operands: Sequence[tuple[DeviceArray | Slot, Maker | None]] = ()
    action: Callable[..., list[Any]] | None = None
    results: Sequence[Slot] = ()  # The slots of what the action gives.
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
    def __init__(self, compiled: Compiled, frame: Frame, slots: Mapping[Slot, Any]) -> None:
        self._compiled, self._frame, self._slots = compiled, frame, slots
        self.device, self._segment = frame.device, Segment()
        # What a skipped step would have bound is 0, and nothing that runs depends on it.
        self._symbols: dict[Atom, int] = defaultdict(int)
        self._addresses: dict[Buffer, int] = defaultdict(int, compiled.constant_addresses)
        self._evaluate = sz.Substitution(self._symbols.__getitem__)
        self._held: set[DeviceArray] = set()  # Blocks that a call goes on using though outgrown.
        self._shapes = {n: slots[n].shape for n in (*compiled.passed_tensors, *compiled.resident)}
        self._arrays: dict[Slot, DeviceArray] = {}  # That kernels write.
        self._filled: dict[Buffer, int] = {}  # The bytes of each growing buffer.

    def size(self, size: Size) -> int:
        return self._evaluate(size)  # type: ignore[return-value]

    def address(self, view: View) -> int:
        return self._addresses[view.buffer] + self.size(view.offset) * view.buffer.itemsize

    def segments(self) -> Segments:
        yield from self._run(self._compiled.program.code)
        yield self._last_segment()

    def _run(self, code: Sequence[i.Instruction]) -> Segments:
        size = self.size
        for instruction in code:
            match instruction:
                case i.Run(region):
                    self._add(region.steps[0])
                case i.If(condition, body):
                    yield from self._run(body if size(condition) > 0 else ())
                case i.Repeat():
                    yield from self._repeat(instruction)
                case i.CallPython():
                    yield from self._call_python(instruction)
                case i.LoadSizes(loads):
                    yield from self._load([load for load in loads if size(load.predicate) > 0])
                case i.Bind():
                    self._bind_array(instruction)
                case i.ReadInteger(symbol, slot):
                    self._bind({symbol: int(self._slots[slot])})
                case i.Guard(guarded, least, most):
                    if not is_within(size(guarded), least, most):
                        raise StaleError
                case i.Check(left, right, exact, failure):
                    if size(left) != size(right) if exact else size(left) > size(right):
                        raise failure.error(size)
                case i.Assign(symbol, value):
                    self._bind({symbol: size(value)})
                case i.NewArray(slot, buffer, sizes):
                    self._reserve_for(buffer, max(size(buffer.elements), 0))
                    self._arrays[slot] = self._array(View.dense(buffer, sizes))
                case i.Allocate():
                    self._allocate(instruction)
                case i.Grow(buffer, room):
                    self._grow(buffer, size(room))
                case i.CompareVersions(_, changed, unsettled):  # A graph always does the same work.
                    self._bind({changed: 1, unsettled: 1})
                case i.Fetch() | i.SetResults() | i.Replace() | i.RememberVersions():
                    pass  # The replayer moves shared variables and results, around a call.
                case _:
                    raise NotImplementedError(instruction)

    def _bind(self, values: Mapping[Atom, int]) -> None:
        if values:
            self._symbols.update(values)
            self._evaluate = sz.Substitution(self._symbols.__getitem__)

    def _reserve(self, key: Hashable, size: int, spare: int = 0) -> int:
        block = self._frame.reserve(key, size, spare)
        self._held.add(block)
        return block.address

    def _reserve_for(self, buffer: Buffer, elements: int) -> None:
        self._addresses[buffer] = self._reserve(buffer, elements * buffer.itemsize)

    def _bind_array(self, instruction: i.Bind) -> None:
        """A graph has fixed addresses, so what is not resident is copied to one."""
        slot, buffer, shape = instruction.slot, instruction.buffer, self._shapes[instruction.slot]
        axes = zip(instruction.axes, shape, strict=True)
        self._bind({symbol: length for symbols, length in axes for symbol in symbols})
        if buffer and slot in self._compiled.resident:
            self._addresses[buffer] = self._slots[slot].address
        elif buffer and buffer in self._compiled.used:
            self._reserve_for(buffer, math.prod(shape))
            self._segment.staged.append((slot, self._addresses[buffer]))

    def _array(self, view: View) -> DeviceArray:
        shape = tuple(map(self.size, view.sizes))
        return DeviceArray(self.device, self.address(view), shape, np.dtype(view.buffer.dtype))

    def _operands(self, slots: Sequence[Slot], maker: Maker | None) -> list[Any]:
        return [(self._arrays.get(slot, slot), maker) for slot in slots]

    def _cut(self, **ending: Any) -> Segment:
        segment, self._segment = self._segment, Segment()
        vars(segment).update(ending)
        return segment

    def _reading(self, views: Sequence[View]) -> Segment:
        return self._cut(operands=[(self._array(view), np.empty) for view in views])

    def _load(self, loads: Sequence[SizeInMemory]) -> Segments:
        given = self._compiled.size_arguments
        self._bind({s: int(self._slots[given[v.buffer]]) for s, v, _ in loads if v.buffer in given})
        if computed := {symbol: view for symbol, view, _ in loads if view.buffer not in given}:
            found = yield self._reading(list(computed.values()))
            self._bind(dict(zip(computed, found, strict=True)))

    def _allocate(self, instruction: i.Allocate) -> None:
        total, offsets = 0, {}
        for number, block in enumerate(instruction.blocks):
            buffers = [interval.buffer for interval in block]
            room = max(0, *(self.size(each.bytes) * self.size(each.predicate) for each in block))
            if self._compiled.options.check_memory != "off":  # A sanitizer then sees each end.
                start = self._reserve((instruction.arena, number), room)
                self._addresses.update(dict.fromkeys(buffers, start))
            else:
                offsets.update(dict.fromkeys(buffers, total))
                total += room + -room % _ALIGNMENT
        if offsets:
            start = self._reserve(instruction.arena, total)
            self._addresses.update({buffer: start + offset for buffer, offset in offsets.items()})

    def _grow(self, buffer: Buffer, size: int) -> None:
        filled, self._filled[buffer] = self._filled.get(buffer, 0), size
        if size:
            old = DeviceArray(self.device, self._addresses[buffer], (filled,), np.dtype("uint8"))
            new = self._addresses[buffer] = self._reserve(buffer, size, spare=filled)
            if filled and new != old.address:
                self._segment.calls.append(functools.partial(self.device.write, new, old))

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
                t.failure._replace(sizes=tuple(map(self.size, t.failure.sizes)))
                for t in kernel.traps
            ]
            launch = (blocks,), (BLOCK,), tuple(np.array(words, "int64")), 0, self.device.stream
            segment.calls.append(functools.partial(function, *launch))

    def _call_python(self, call: i.CallPython) -> Segments:
        action = call.function
        if isinstance(action, RunNode) and type(action.node.op) in ROUTINES:
            action = RunWithCupy(self.device, action)
        maker = None if isinstance(action, RunWithCupy | PassOn) else np.empty
        operands = self._operands(call.operands, maker)
        shapes = yield self._cut(operands=operands, action=action, results=call.results)
        self._shapes.update(zip(call.results, shapes, strict=True))

    def _repeat(self, loop: i.Repeat) -> Segments:
        count, stop = self.size(loop.count), False
        self._bind({loop.done: 0})
        while self._symbols[loop.done] < count and not stop:
            yield from self._run(loop.body)
            if loop.stop:
                (stop,) = yield self._reading([loop.stop])
            elif len(self._segment.calls) >= _LONGEST_GRAPH:
                yield self._cut()
            self._bind({loop.done: self.size(loop.advanced)})

    def _last_segment(self) -> Segment:
        """Its operands are the results, the new arrays of shared variables, and of arguments."""
        compiled, device = self._compiled, self.device
        returned: Maker = device.empty_for_caller if compiled.options.device_results else np.empty
        operands = self._operands(compiled.results, returned)
        operands += self._operands([new.slot for new in compiled.replaced], device.empty)
        for x in compiled.written_arguments:
            assert x.buffer is not None
            operands.append((self._array(View.dense(x.buffer, self._shapes[x.slot])), np.empty))
        return self._cut(operands=operands, is_last=True)
