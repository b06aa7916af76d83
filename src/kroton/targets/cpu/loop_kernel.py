"""Emit the kernel that takes a whole loop, with its checks, branches, stops and inner loops.

It holds the small nests itself, and calls the kernels of the other steps. Every so often it asks
the executor whether a signal has come.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import kroton._executor as executor
from kroton.compiler.plan.loop_bodies import bound_symbols
from kroton.compiler.plan.steps import (
    BodyItem,
    LoopBody,
    LoopStep,
    NestStep,
    SizeInMemory,
    Step,
    View,
    predicate_of,
)
from kroton.core import sizes as sz
from kroton.core.constraints import TrapFailure
from kroton.core.frozen import Check
from kroton.core.kernel.expr import Buffer
from kroton.core.kernel.nest import Nest
from kroton.core.sizes import Size
from kroton.targets.cpu.contraction import ContractionStep
from kroton.targets.cpu.emitter import Cell, Pointer, Value
from kroton.targets.cpu.kernel import (
    FAILURE_NUMBER,
    SCRATCH,
    Argument,
    Kernel,
    Numbered,
    Register,
    Routine,
)
from kroton.targets.cpu.lane_kernel import Block, emit_across_examples, own_constants
from kroton.targets.cpu.loop_sizes import SizeEmitter
from kroton.targets.cpu.machine import Vectors
from kroton.targets.cpu.nest_kernel import emit_nest

_WORK_BETWEEN_POLLS = 1 << 21
_LEAST_WORK = 16  # Of a step, however little it does.
_MOST_UNROLLED = 2400  # Expressions, over all the nests of a kernel.
_LARGEST_UNROLLED_COPY = 16

# The kernel of a step that is called, given whether it must do only some of its rows.
KernelOf = Callable[[Step, bool], Kernel]


def _sizes_in(nest: Nest) -> list[Size]:
    indices = [*nest.indices, *(access.address for access in nest.fetched)]
    sizes = [size for index in indices for size in (index.offset, *(n for _, n in index.terms))]
    runs = itertools.combinations(range(len(nest.sizes) + 1), 2)
    return list(dict.fromkeys([*sizes, *(sz.product(nest.sizes[a:b]) for a, b in runs)]))


class _LoopEmitter(SizeEmitter):
    def __init__(self, step: LoopStep, vectors: Vectors, kernel_of: KernelOf) -> None:
        super().__init__(bound_symbols(step.body))
        self.step, self.vectors, self.kernel_of = step, vectors, kernel_of
        self.block: Block | None = None
        self.trap: TrapFailure | None = None  # Of the step that is being emitted.
        self.locals = {buffer: self._on_stack(buffer, buffer.elements) for buffer in step.private}
        self.runtime = self.pointer(self.fault, "int64")
        self.fuel = Cell((self.runtime + executor.RUNTIME_FUEL).load())
        self.first_tile = self.constant(1)
        self.unrolled = _MOST_UNROLLED // max(len(step.inlined), 6)
        self._words: dict[Argument, Value] = {}

    def _on_stack(self, buffer: Buffer, count: Size) -> Pointer:
        assert isinstance(count, int)
        stored = "uint8" if buffer.dtype == "bool" else buffer.dtype
        return self.array(stored, count).to(buffer.dtype)

    def argument(self, argument: Argument) -> Value:
        if argument is FAILURE_NUMBER:
            assert self.trap is not None
            return super().argument(Numbered(self.trap))
        if argument not in self._words:
            self._words[argument] = super().argument(argument)
        return self._words[argument]

    def buffer(self, buffer: Buffer) -> Pointer:
        return self.locals.get(buffer) or super().buffer(buffer)

    def _copy(self, target: Pointer, source: Pointer, buffer: Buffer) -> None:
        target.copy_from(source, self.size(buffer.elements))

    def _move_into_scratch(self, tile: Size) -> list[tuple[Pointer, Pointer, Value]]:
        """Gives, for each carry, where the tile's rows now lie, where they belong, and a count."""
        carries, pitches = [], self.step.examples.pitches if self.step.examples else {}
        for buffer, start in self.step.scratch_layout(tile)[0].items():
            own = (self.address(SCRATCH, "uint8") + self.size(start)).to(buffer.dtype)
            first, last = (row * self.size(pitches[buffer]) for row in (self.begin, self.end))
            if buffer not in self.step.inner:
                home = self.buffer(buffer) + first
                own.copy_from(home, last - first)
                carries.append((own, home, last - first))
            self.locals[buffer] = own + (self.constant(0) - first)
        return carries

    def emit(self, tile: Size) -> Kernel:
        step = self.step
        if step.examples and step.block:
            held = own_constants(step.examples) | step.examples.pitches
            room = {b: self._on_stack(b, pitch * step.block) for b, pitch in held.items()}
            count = step.examples.count
            with self.loop(self.begin, self.end, step.block) as first:
                last_lane = (self.end - first).minimum(step.block) - 1
                is_whole = isinstance(count, int) and count % step.block == 0
                self.block = Block(step.block, first, None if is_whole else last_lane, room)
                outer = {b: pitch for b, pitch in held.items() if b not in step.inner}
                self._transpose(outer, inwards=True)
                self._whole_loop()
                self._transpose({b: n for b, n in outer.items() if b in step.writes}, inwards=False)
        else:
            carries = self._move_into_scratch(tile)
            self._whole_loop()
            for own, home, elements in carries:
                home.copy_from(own, elements)
        (self.runtime + executor.RUNTIME_FUEL).store(self.fuel.get())
        return self.finish()

    def _transpose(self, pitches: dict[Buffer, Size], *, inwards: bool) -> None:
        """Move a block's examples between their rows in memory and their lanes."""
        block = self.block
        assert block is not None

        def move(block: Block, buffer: Buffer, element: Value | int) -> None:
            rows, stride = self.buffer(buffer) + element, self.size(pitches[buffer])
            lanes = block.held[buffer] + element * block.width
            if inwards:
                lanes.store(block.load(rows, stride))
            else:
                block.store(rows, stride, lanes.load(block.width))

        for buffer, pitch in pitches.items():
            assert isinstance(pitch, int)
            if pitch == 1:
                move(block, buffer, 0)
                continue
            # The loop goes through a copy, since an index that varies would keep a buffer
            # out of registers.
            elements = self.constant(pitch * block.width)
            own, copy = block.held[buffer], self._on_stack(buffer, pitch * block.width)
            block = block._replace(held={**block.held, buffer: copy})
            if not inwards:
                self._by_vectors(copy, own, pitch, elements)
            with self.loop(0, pitch) as element:
                move(block, buffer, element)
            if inwards:
                self._by_vectors(own, copy, pitch, elements)

    def _by_vectors(self, target: Pointer, source: Pointer, count: int, elements: Value) -> None:
        if count > _LARGEST_UNROLLED_COPY:
            target.copy_from(source, elements)
            return
        width = self.step.block
        for first in range(0, count * width, width):
            (target + first).store((source + first).load(width))

    def _whole_loop(self) -> None:
        step, body, home = self.step, self.step.body, super().buffer
        for carry, source in step.sources.items():
            self._copy(self.locals[carry], home(source), carry)
        first, until = map(self.argument, (body.loop.done.size, step.until))
        reached = self._repeat(body, first, until)
        for carry in step.sources:
            self._copy(home(carry), self.locals[carry], carry)
        if body.stop and step.reached:
            (home(body.stop.buffer) + self.size(body.stop.offset)).store(self._read(body.stop))
            self._register(Register(step.reached)).store(reached)

    def _register(self, register: Register) -> Pointer:
        registers = (self.runtime + executor.RUNTIME_REGISTERS).load()
        return self.pointer(registers, "int64") + self.argument(register)

    def _read(self, view: View) -> Value:
        self.prepare([view.offset])
        return (self.buffer(view.buffer) + self.size(view.offset)).load()

    def _repeat(self, body: LoopBody, first: Value, until: Value) -> Value:
        """Gives the steps that are done afterwards."""
        reached, goes_on = Cell(first), Cell(self.constant(True, "bool"))
        with self.loop(first, until, only_while=goes_on if body.stop else None) as done:
            self.cells[body.loop.done].set(done)
            for predicate, items in itertools.groupby(body.items, predicate_of):
                with self._only_if(predicate, body.loop.predicate):
                    for item in items:
                        self._item(item)
            if body.stop:
                goes_on.set(self._read(body.stop).equals(0))
                reached.set(done + 1)
            self._poll(sum(item.work for item in body.items if isinstance(item, Step)))
        return reached.get()

    @contextmanager
    def _only_if(self, predicate: Size, known: Size) -> Iterator[None]:
        if predicate in (1, known):
            yield
        else:
            with self.when(self.exact_size(predicate) > 0):
                yield

    def _item(self, item: BodyItem) -> None:
        if isinstance(item, SizeInMemory):
            self.cells[item.symbol].set(self._read(item.view))
        elif isinstance(item, Check):
            self._check(item)
        elif isinstance(item, LoopBody):
            reached = self._repeat(item, self.constant(0), self.exact_size(item.loop.count))
            for symbol in sz.symbols_of([item.loop.steps] * item.loop.stops):
                self.cells[symbol].set(reached)
        else:
            self._step(item)

    @contextmanager
    def _rarely(self, condition: Value) -> Iterator[None]:
        """As `when`, but LLVM saves no register for the sake of the body."""
        body, after = self._fresh(), self._fresh()
        weights = '!prof !{!"branch_weights", i32 1, i32 100000}'
        self.line(f"br {condition}, label %{body}, label %{after}, {weights}\n{body}:")
        yield
        self.line(f"br label %{after}\n{after}:")

    @contextmanager
    def _leaving_if(self, condition: Value) -> Iterator[None]:
        with self._rarely(condition):
            yield
            self.line(f"ret void\n{self._fresh()}:")

    def _report(self, sizes: Iterable[Size]) -> None:
        """Give the executor the symbols that an error's message needs."""
        needed = sz.symbols_of(sizes)
        for symbol in (symbol for symbol in self.cells if symbol in needed):
            self._register(Register(symbol, is_reported=True)).store(self.cells[symbol].get())

    def _check(self, check: Check) -> None:
        left, right = map(self.exact_size, check.constraint[:2])
        with self._leaving_if(left.differs(right) if check.constraint.exact else left > right):
            self._report(check.failure.sizes)
            self.runtime.store(super().argument(Numbered(check.failure)))

    def _poll(self, work: Size) -> None:
        examples = self.step.examples
        self.prepare([work])
        spent = self.size(work)
        if examples:
            rows = self.constant(self.step.block) if self.block else self.end - self.begin
            spent = spent // self.size(sz.maximum(examples.count, 1)) * rows
        self.fuel.set(self.fuel.get() - spent - _LEAST_WORK)
        with self._rarely(self.fuel.get() < 0):
            self.fuel.set(self.constant(_WORK_BETWEEN_POLLS))
            self.run_address((self.runtime + executor.RUNTIME_POLL).load(), [self.fault])
            with self._leaving_if(self.runtime.load().differs(0)):
                pass

    def _step(self, step: Step) -> None:
        examples = self.step.examples
        rows = examples.rows.get(step) if examples else None
        trap = step.nest.trap if isinstance(step, NestStep) else None
        self.trap = trap.failure if trap else None
        if step not in self.step.inlined:
            self._call_kernel(step, rows)
        else:
            assert isinstance(step, NestStep)
            self.prepare(_sizes_in(step.nest))
            if self.block and rows:
                emit_across_examples(self, step.nest, self.block, self.unrolled)
            else:
                emit_nest(self, step.nest, int(rows is not None), self.vectors, self.unrolled)
        if trap:
            with self._leaving_if(self.runtime.load().differs(0)):
                self._report(trap.failure.sizes)

    def _call_kernel(self, step: Step, rows: Size | None) -> None:
        """`rows` of the step belong to each example. With None, it is done whole."""
        whole = 1 if isinstance(step, NestStep) else next(iter(step.splits))
        text, arguments = self.kernel_of(step, rows is not None or whole != 1)
        sizes = [n for n in arguments if isinstance(n, int | sz.Expression)]
        self.prepare([*sizes, whole if rows is None else rows])
        words = self.array("int64", len(arguments))
        for place, argument in enumerate(arguments):
            (words + place).store(self._word_for(argument))
        if rows is None:
            begin, end = self.constant(0), self.size(whole)
        else:
            begin, end = self.begin * self.size(rows), self.end * self.size(rows)
        kernel = self.argument(Routine(text))
        if isinstance(step, ContractionStep):
            flushing = (self.runtime + executor.RUNTIME_FLUSHING).load()
            self.run_address(flushing, [words, begin, end, kernel, self.fault])
        else:
            self.run_address(kernel, [words, begin, end, 1, self.fault])

    def _word_for(self, argument: Argument) -> Value:
        if isinstance(argument, int | sz.Expression):
            return self.size(argument)
        if isinstance(argument, Buffer):
            return self.word(self.buffer(argument))
        return self.argument(argument)


def loop_kernel(step: LoopStep, tile: Size, vectors: Vectors, kernel_of: KernelOf) -> Kernel:
    return _LoopEmitter(step, vectors, kernel_of).emit(tile)
