"""Emit a loop's nests for a block of examples, with one example in each lane.

What an example carries lies on the stack with the lanes innermost, whatever its layout in memory,
so each of its elements is one vector and LLVM can keep it in a register.

    for i < n, j < 3: y[3 * i + j] = 2 * x[3 * i + j]     ->     y0 = 2 * x0; y1 = 2 * x1; ...
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from kroton.compiler.estimate import Likely
from kroton.compiler.plan.examples import fitting_buffers
from kroton.compiler.plan.splits import cost
from kroton.compiler.plan.steps import Examples, NestStep, Step
from kroton.core import sizes as sz
from kroton.core.kernel.expr import Access, Buffer, Index
from kroton.core.kernel.nest import Nest
from kroton.targets.cpu.emitter import Cell, Pointer, Value
from kroton.targets.cpu.interleaving import Interleaved
from kroton.targets.cpu.kernel import KernelEmitter
from kroton.targets.cpu.loops import InductionVariable, Schedule
from kroton.targets.cpu.machine import Vectors
from kroton.targets.cpu.nest_kernel import Lanes, NestEmitter

_MOST_BYTES = 96 << 10  # Of a block's buffers, on the stack.
_MOST_EXPRESSIONS = 4000
_LARGEST_GATHERED = 256  # Elements of an example's own constants that a block copies.
_LOOP_COST, _ACROSS_LANES_COST, _PICK_COST = 4, 8, 2  # In instructions.
_GAIN_OF_REGISTERS = 1.5
_WORTH_SHARING = 2000  # Instructions in one step of the loop.


def own_constants(examples: Examples) -> dict[Buffer, int]:
    """The small buffers that the loop only reads, and of which each example has a part."""
    fits: dict[Buffer, bool] = {}
    for step in examples.rows:
        assert isinstance(step, NestStep)
        fitting = fitting_buffers(step.nest, 0)
        fits.update({b: fits.get(b, True) and b in fitting for b in step.reads})
    pitches = {b: sz.quotient(b.elements, examples.count) for b, fit in fits.items() if fit}
    return {
        buffer: pitch
        for buffer, pitch in pitches.items()
        if buffer not in examples.pitches and isinstance(pitch, int) and pitch <= _LARGEST_GATHERED
    }


def _cost_by_rows(nest: Nest, points: int, lanes: int) -> float:
    """Instructions for one example, if the nest keeps its own lanes."""
    axis = nest.lane_axis
    if axis is None:
        return points * (cost(nest) + _LOOP_COST)
    picks = sum(address.stride(axis) not in (0, 1, -1) for _, address in nest.accesses)
    first = axis
    while first and nest.joins_next[first - 1]:
        first -= 1
    length = sz.product(nest.sizes[first : axis + 1]) if first else lanes
    assert isinstance(length, int)
    vectors = points / max(length, 1) * math.ceil(length / lanes)
    lines = points / max(length, 1) * bool(first)
    each_line = _LOOP_COST + _ACROSS_LANES_COST * nest.is_reduced(axis)
    return vectors * (cost(nest) + 1) + lines * each_line + points * picks * _PICK_COST


def choose_block(
    steps: Sequence[Step], examples: Examples, threads: int, vectors: Vectors, likely: Likely
) -> int:
    """How many examples take the loop side by side, or 0 if the nests' own lanes are better."""
    if not all(isinstance(step, NestStep) for step in steps):
        return 0
    nests = {step: step.nest for step in steps if isinstance(step, NestStep)}
    own = [nest for step, nest in nests.items() if step in examples.rows]
    sizes = [*examples.pitches.values(), *(size for nest in own for size in nest.sizes[1:])]
    expressions = sum(len(nest.expressions) for nest in nests.values())
    if not all(isinstance(size, int) for size in sizes) or expressions > _MOST_EXPRESSIONS:
        return 0
    held = {**examples.pitches, **own_constants(examples)}
    is_double = any(buffer.dtype == "float64" for buffer in held)
    block = lanes = vectors.lanes("float64" if is_double else "float32")
    each_bytes = likely(sum(pitch * buffer.itemsize for buffer, pitch in held.items()))
    count = likely(examples.count)
    by_rows = by_lanes = arithmetic = 0.0
    for nest in own:
        points = likely(sz.product(nest.sizes[1:]))
        far = [at for buffer, at in nest.accesses if buffer not in held and at.axes & 1]
        picks = sum(at.stride(0) != 1 or bool(at.computed) for at in far)
        arithmetic += points * cost(nest)
        by_lanes += points * (cost(nest) / lanes + picks * _PICK_COST)
        by_rows += _cost_by_rows(nest, points, lanes)
    if each_bytes * lanes <= 2 * vectors.width * vectors.registers:
        by_lanes /= _GAIN_OF_REGISTERS
    uniform = sum(likely(step.work) for step in steps if step not in examples.rows)
    # The time of the thread with the most to do, where the work is enough to share.
    sharers = threads if by_rows * count >= _WORTH_SHARING else 1
    by_lanes = (by_lanes * lanes + uniform) * math.ceil(count / (lanes * sharers))
    if by_lanes > by_rows * math.ceil(count / sharers) or each_bytes * lanes > _MOST_BYTES:
        return 0
    # A short step waits for its own last result, unless several vectors take turns.
    for most in (400, 60):
        if arithmetic <= most and count >= 2 * block * threads and each_bytes * block <= 4096:
            block *= 2
    return block


class Block(NamedTuple):
    """Some examples in a row. Lanes past the last example repeat it, so they need no masks."""

    width: int
    first: Value
    last_lane: Value | None  # That has an example of its own, unless all certainly do.
    held: Mapping[Buffer, Pointer]

    def examples(self) -> Value:
        lanes = self.first.emitter.constants(range(self.width), "int64")
        return (lanes if self.last_lane is None else lanes.minimum(self.last_lane)) + self.first

    def _places(self, start: Pointer, stride: Value) -> list[Pointer]:
        lanes = [self.first.emitter.constant(lane) for lane in range(self.width)]
        if self.last_lane is not None:
            lanes = [lane.minimum(self.last_lane) for lane in lanes]
        first = start + self.first * stride
        return [first + lane * stride for lane in lanes]

    def _mask(self) -> Value:
        assert self.last_lane is not None
        return self.first.emitter.first_lanes(self.last_lane + 1, self.width)

    def load(self, start: Pointer, stride: Value) -> Value:
        """An element for each example, from memory in which examples lie a stride apart."""
        e = self.first.emitter
        if stride.name != "1":
            return e.vector([place.load() for place in self._places(start, stride)])
        first = start + self.first
        if self.last_lane is None:
            return first.load(self.width)
        whole, value = self.last_lane.equals(self.width - 1), Cell(first.load().splat(self.width))
        with e.when(whole):
            value.set(first.load(self.width))
        with e.when(~whole):
            mask, last = self._mask(), (first + self.last_lane).load()
            value.set(mask.select(first.load(self.width, mask), last))
        return value.get()

    def store(self, start: Pointer, stride: Value, value: Value) -> None:
        e = self.first.emitter
        if stride.name != "1":
            for lane, place in enumerate(self._places(start, stride)):
                place.store(value.lane(lane))
        elif self.last_lane is None:
            (start + self.first).store(value)
        else:
            whole = self.last_lane.equals(self.width - 1)
            with e.when(whole):
                (start + self.first).store(value)
            with e.when(~whole):
                (start + self.first).store(value, self._mask())


class _LaneEmitter(NestEmitter):
    def __init__(self, e: KernelEmitter, nest: Nest, block: Block, unrolled: int) -> None:
        loops = [InductionVariable((axis,), size) for axis, size in enumerate(nest.sizes)]
        loops.sort(key=lambda loop: nest.is_reduced(loop.axes[0]))
        super().__init__(e, nest, Schedule(loops, block.width, block.width, False, None), unrolled)
        self.block = block
        self.gathered.clear()
        self.interior = None

    def _loop(self, loop: InductionVariable, body: Callable[[], None]) -> None:
        if loop.axes != (0,):
            super()._loop(loop, body)
            return
        with self._at(loop, self.block.first, Lanes(self.block.width)):
            body()

    def _index(self, index: Index, *, first_lane: bool = False) -> Value:
        within = self._within(index)
        stride = index.stride(0)
        return within if stride == 0 else self.block.examples() * self.e.size(stride) + within

    def _within(self, index: Index) -> Value:
        """The part of an index that does not count the examples."""
        return super()._index(index - Index.of(0) * index.stride(0))

    def _interleaved(self, accesses: Iterable[Access]) -> list[Interleaved]:
        return []

    def _scattered(self, access: Access, within: Value) -> Pointer:
        """An address for each lane."""
        (buffer, address), e, block = access, self.e, self.block
        if buffer in block.held:
            lanes = e.constants(range(block.width), "int64")
            return block.held[buffer] + (within * block.width + lanes)
        return e.buffer(buffer) + (block.examples() * e.size(address.stride(0)) + within)

    def _in_a_row(self, buffer: Buffer, within: Value) -> Pointer:
        is_known = not within.name.startswith("%")
        width = self.block.width
        return self.block.held[buffer] + (int(within.name) * width if is_known else within * width)

    def _load(self, access: Access, mask: Value | None = None) -> Value:
        (buffer, address), e, block = access, self.e, self.block
        within, stride = self._within(address), address.stride(0)
        if within.lanes == 1 and (mask is None or mask.lanes == 1):
            if buffer in block.held:
                return self._in_a_row(buffer, within).load(block.width, mask)
            if stride == 0:
                return (e.buffer(buffer) + within).load(1, mask)
            if mask is None:
                return block.load(e.buffer(buffer) + within, e.size(stride))
        return self._scattered(access, within).load(block.width, mask)

    def _store(self, access: Access, value: Value) -> None:
        (buffer, address), e, block = access, self.e, self.block
        within, value = self._within(address), value.splat(block.width).cast(buffer.dtype)
        if within.lanes > 1:
            self._scattered(access, within).store(value)
        elif buffer in block.held:
            self._in_a_row(buffer, within).store(value)
        else:
            block.store(e.buffer(buffer) + within, e.size(address.stride(0)), value)


def emit_across_examples(e: KernelEmitter, nest: Nest, block: Block, unrolled: int) -> None:
    """The first axis of the nest counts the examples."""
    across = Nest(nest.sizes, nest.stores, nest.reduced, 0, nest.trap, ordered=nest.ordered)
    _LaneEmitter(e, across, block, unrolled).emit()
