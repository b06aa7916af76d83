"""Link a program for the C executor: symbols and buffers become registers, and instructions words.

`executor/executor.h` lists the words of each opcode, and `executor/region.c` those of a region.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

import kroton._executor as op
from kroton.compiler.plan.steps import (
    NestStep,
    Region,
    Step,
    StripGroup,
    View,
    can_fail,
    whole_lines,
)
from kroton.compiler.program import instructions as i
from kroton.compiler.program.detaching import detached
from kroton.core import sizes as sz
from kroton.core.constraints import Failure, TrapFailure
from kroton.core.kernel.expr import Buffer
from kroton.core.panels import Panels
from kroton.core.types import TensorType
from kroton.targets.cpu.contraction import ContractionStep
from kroton.targets.cpu.foreign import Foreign
from kroton.targets.cpu.image import Code, Data, Image, Section, Word
from kroton.targets.cpu.kernel import (
    FAILURE_NUMBER,
    SCRATCH,
    Argument,
    Kernel,
    Numbered,
    Register,
    Routine,
)
from kroton.targets.cpu.registers import Registers
from kroton.targets.uses import use_codes

Words = list[Word]
KEEPS_TILES, SHARES_TILES, TAKES_TURNS = range(3)  # See `executor/region.c`.
_FOR_A_TILE, _FOR_A_STRIP, _FOR_A_THREAD = range(3)
_INT64 = np.iinfo("int64")


def _flushes_denormals(step: Step) -> bool:
    if isinstance(step, ContractionStep):
        return True
    return step.commits and all(b.role == "given" and b.dtype == "float32" for b in step.writes)


def _asked(program: i.Program) -> Words:
    """What each argument must be. See `executor/program.c`."""
    words, strided = Words(), dict(program.layouts.strided)
    for position, kind in enumerate(x.type for x in program.arguments):
        if isinstance(kind, TensorType):
            order, padded = strided.get(position, (range(kind.ndim), -1))
            words += [np.dtype(kind.dtype).num, program.layouts.largest_copied, padded, kind.ndim]
            words += [*(-1 if n is None else n for n in kind.shape), *order]
        else:
            words += [-1, 0, -1, 0]
    return words


class Linker:
    def __init__(
        self, program: i.Program, kernels: Mapping[Step, Kernel], names: Mapping[str, str]
    ) -> None:
        """`names` has the name of the object code for each kernel's text."""
        self.program, self.r = program, Registers()
        self._kernels, self._code = kernels, {text: Code(name) for text, name in names.items()}
        self._addresses = {b: self.r.relocated(Data(x)) for b, x in program.constants.items()}
        self._arenas: dict[int | Buffer, int] = {i.LASTING_ARENA: op.LASTING_ARENA}
        self._failures: list[Failure | TrapFailure] = []
        self._host_steps: list[Callable[..., list[Any]] | Panels] = []
        self._jumps: list[tuple[int, int]] = []  # The chunks that start and end each loop.
        self._remembering: Words = []
        self._versions: dict[int, int] = {}  # The register of each shared variable's.

    def link(self) -> Image:
        program = self.program
        self.add(program.code)
        self.r.chunks.append(self.ending())
        shown = sz.symbols_of(size for failure in self._failures for size in failure.sizes)
        return Image(
            code=Section.of([*self._joined(), op.END]),
            registers=Section.of(self.r.initial),
            signature=Section.of(_asked(program)),
            uses=use_codes([*program.shared, *program.arguments]),
            host_steps=tuple(self._host_steps),
            failures=tuple(self._failures),
            symbols={s: register for s, register in self.r.symbols.items() if s in shown},
            inputs=len(program.arguments),
            slots=program.slot_count,
            arenas=len(self._arenas),
        )

    def add(self, code: Sequence[i.Instruction]) -> None:
        for instruction in code:
            if isinstance(instruction, i.Repeat):
                self.repeat(instruction)
            else:
                self.r.chunks.append(self.words(instruction))

    def _joined(self) -> Words:
        """All the chunks. The first and last of a loop end with the length of the jump over it."""
        words, ends = Words(), []
        for chunk in range(len(self.r.chunks)):
            words += self.r.words_of(chunk)
            ends.append(len(words))
        for head, tail in self._jumps:
            words[ends[head] - 1] = words[ends[tail] - 1] = ends[tail] - ends[head]
        return words

    def repeat(self, loop: i.Repeat) -> None:
        r = self.r
        count, done = r.of(loop.count), r.variable()
        r.chunks.append([*r.copy(done, r.of(0)), op.SKIP_UNLESS, count, 0])
        head = len(r.chunks) - 1
        r.bind(loop.done, r.set_again(done))
        r.chunks.append([])
        self.add(loop.body)
        stop = r.variable() if loop.stop else r.of(0)
        words = [op.LOAD, stop, self._address_of(loop.stop)] if loop.stop else []
        r.chunks.append(
            [*words, *r.copy(done, r.of(loop.advanced)), op.REPEAT, done, count, stop, 0]
        )
        self._jumps.append((head, len(r.chunks) - 1))

    def _address_of(self, view: View) -> int:
        offset = self.r.of(view.offset * view.buffer.itemsize)
        return self.r.compute(op.ADD, self._addresses[view.buffer], offset)

    def _setting(self, buffer: Buffer) -> int:
        """The register for a buffer's address, which the words being written will set."""
        if buffer not in self._addresses:
            self._addresses[buffer] = self.r.variable()
        return self.r.set_again(self._addresses[buffer])

    def _arena(self, key: int | Buffer) -> int:
        return self._arenas.setdefault(key, len(self._arenas))

    def _host_step(self, step: Callable[..., list[Any]] | Panels) -> int:
        self._host_steps.append(step)
        return len(self._host_steps) - 1

    def _failure_number(self, failure: Failure | TrapFailure) -> int:
        self._failures.append(failure)
        return len(self._failures)

    def _predicated(self, condition: sz.Size, words: Words) -> Words:
        if condition == 1:
            return words
        return [op.SKIP_UNLESS, self.r.of(condition), len(words), *words]

    def words(self, instruction: i.Instruction) -> Words:
        r = self.r
        match instruction:
            case i.Run(region):
                return self._region(region)
            case i.Overlap(wave):
                words: Words = [r.of(wave.work), r.of(wave.threads), len(wave.regions)]
                words += [word for region in wave.regions for word in self._region(region)]
                return [op.WAVE, len(words), *words]
            case i.If(condition, body):
                return self._predicated(condition, [w for inner in body for w in self.words(inner)])
            case i.Fetch(slot, shared):
                return [op.FETCH, slot, shared]
            case i.Bind(slot, buffer, axes):
                sizes = [r.variable() for _ in axes]
                for symbols, register in zip(axes, sizes, strict=True):
                    for symbol in symbols:
                        r.bind(symbol, register)
                address = self._setting(buffer) if buffer else r.variable()
                return [op.UNPACK, slot, address, len(sizes), *sizes]
            case i.ReadInteger(symbol, slot):
                r.bind(symbol, r.variable())
                return [op.INTEGER, r.symbols[symbol], slot]
            case i.ReadStride(symbol, slot, axis):
                r.bind(symbol, r.variable())
                return [op.STRIDE, r.symbols[symbol], slot, axis]
            case i.Guard(size, least, most):
                ends = _INT64.min if least is None else least, _INT64.max if most is None else most
                return [op.GUARD, r.of(size), *ends]
            case i.Check(left, right, exact, failure):
                opcode = op.EQUAL if exact else op.AT_MOST
                return [opcode, r.of(left), r.of(right), self._failure_number(failure)]
            case i.LoadSizes(loads):
                words = []
                for symbol, view, predicate in loads:
                    r.bind(symbol, r.variable())
                    load: Words = [op.LOAD, r.symbols[symbol], self._address_of(view)]
                    words += self._predicated(predicate, load)
                return words
            case i.Assign(symbol, size):
                if symbol not in r.symbols:
                    r.bind(symbol, r.variable())
                return r.copy(r.symbols[symbol], r.of(size))
            case i.NewArray(slot, buffer, shape):
                header = [op.ARRAY, slot, self._setting(buffer), np.dtype(buffer.dtype).num]
                return [*header, len(shape), *map(r.of, shape)]
            case i.Allocate():
                return self._allocate(instruction)
            case i.Alias(buffer, base, offset):
                return [op.ADD, self._setting(buffer), self._addresses[base], r.of(offset)]
            case i.Grow(buffer, size):
                return [op.GROW, self._setting(buffer), self._arena(buffer), r.of(size)]
            case i.CallPython(function, operands, results):
                number = self._host_step(detached(function))
                return [op.HOST, number, len(operands), *operands, len(results), *results]
            case i.UndoOnFailure(shared, places, values):
                log = [self._addresses[places], self._addresses[values], r.of(values.elements)]
                return [op.UNDO, shared, *log, values.itemsize]
            case i.SetResults(slots):
                return [op.RESULTS, len(slots), *slots]
            case i.Replace(shared, slot):
                return [op.REPLACE, shared, slot]
            case i.CompareVersions():
                return self._compare_versions(instruction)
            case i.FindPacking(slot, shared, layout, missing):
                r.bind(missing, r.variable())
                return [op.FIND, r.symbols[missing], slot, shared, self._host_step(layout)]
            case i.KeepPacking(slot, shared, layout, source):
                version = self._versions[shared]
                return [op.KEEP, version, slot, shared, self._host_step(layout), source]
            case i.RememberVersions():
                return self._remembering
        raise NotImplementedError(instruction)

    def _allocate(self, instruction: i.Allocate) -> Words:
        r, add = self.r, functools.partial(self.r.compute, op.ADD)
        total, offsets = r.of(0), {}
        for block in instruction.blocks:
            offsets.update({interval.buffer: total for interval in block})
            sizes = dict.fromkeys(whole_lines(each.bytes) * each.predicate for each in block)
            fixed = max(0, 0, *(size for size in sizes if isinstance(size, int)))
            varying = [r.of(size) for size in sizes if not isinstance(size, int)]
            total = add(total, r.fold(op.MAXIMUM, [r.of(fixed), *varying]))
        start = r.variable()
        r.chunks.append([op.ARENA, start, self._arena(instruction.arena), total])
        self._addresses.update({buffer: add(start, at) for buffer, at in offsets.items()})
        return []

    def _compare_versions(self, instruction: i.CompareVersions) -> Words:
        """Versions only grow, so their sum tells of any change. Registers outlast a call."""
        r = self.r
        last, settled = r.variable(-1), r.variable(-1)
        versions = self._versions = {shared: r.variable() for shared in instruction.shared}
        r.chunks.append([w for n, version in versions.items() for w in (op.VERSION, version, n)])
        total = r.fold(op.ADD, [r.of(0), *versions.values()])
        for flag, seen in ((instruction.changed, last), (instruction.unsettled, settled)):
            growth = r.compute(op.ADD, total, r.compute(op.MULTIPLY, seen, r.of(-1)))
            r.bind(flag, r.compute(op.MINIMUM, growth, r.of(1)))
        has_changed = r.of(-instruction.changed.size)
        self._remembering = [op.IF_NEGATIVE, settled, has_changed, settled, total]
        self._remembering += r.copy(last, total)
        return []

    def _region(self, region: Region) -> Words:
        r = self.r
        header = region.work, region.rows, region.partitions, region.tile, region.grain
        words: Words = [*map(r.of, header), self.sharing(region), len(region.groups)]
        for group in region.groups:
            words += [r.of(group.strip), len(group.steps)]
            for step in group.steps:
                words += self._call(step, group, region)
        return [op.REGION, len(words), *words]

    def _argument(self, argument: Argument, step: Step) -> int:
        if isinstance(argument, Routine):
            return self.r.relocated(self._code[argument.text])
        if isinstance(argument, Foreign):
            return self.r.relocated(argument)
        if isinstance(argument, Buffer):
            return self._addresses[argument]
        if isinstance(argument, int | sz.Expression):
            return self.r.of(argument)
        if isinstance(argument, Numbered):
            return self.r.of(self._failure_number(argument.failure))
        if isinstance(argument, Register):
            register = self.r.variable()
            if argument.is_reported:
                self.r.symbols[argument.symbol] = register
            else:
                self.r.bind(argument.symbol, register)
            return self.r.of(register)
        assert argument is FAILURE_NUMBER and isinstance(step, NestStep) and step.nest.trap
        return self.r.of(self._failure_number(step.nest.trap.failure))

    def _call(self, step: Step, group: StripGroup, region: Region) -> Words:
        r, partition_bytes = self.r, self.program.partition_bytes
        for buffer in step.writes:
            if buffer.role == "partial":
                r.bind(self.program.partials[buffer], r.of(region.partitions))
        text, asked = self._kernels[step]
        arguments = [region.scratch if a is SCRATCH and region.scratch else a for a in asked]
        words: Words = [self._code[text], _flushes_denormals(step), self.timer(step)]
        words += [len(arguments), *(self._argument(argument, step) for argument in arguments)]
        moving = []
        for position, buffer in enumerate(arguments):  # type: ignore[assignment]
            if isinstance(buffer, Buffer) and buffer in partition_bytes:
                is_combined = buffer.role == "partial" and buffer not in step.writes
                pitch = region.local.get(buffer, 0) * buffer.itemsize
                use = _FOR_A_STRIP if buffer in group.local else _FOR_A_TILE
                use = _FOR_A_THREAD if buffer is region.scratch else use
                share = self.share_of(buffer)
                moving += [] if is_combined else [position, r.of(share), r.of(pitch), use]
        return [*words, len(moving) // 4, *moving]

    def ending(self) -> Words:
        """What runs after the last instruction."""
        return []

    def sharing(self, region: Region) -> int:
        """Partial results, and which fault is reported, must not depend on the threads' timing."""
        partial = any(buffer.role == "partial" for step in region.steps for buffer in step.writes)
        return self.r.of(
            KEEPS_TILES if partial or any(map(can_fail, region.steps)) else SHARES_TILES
        )

    def share_of(self, buffer: Buffer) -> sz.Size:
        """The bytes from one partition's copy of a buffer to the next one's."""
        return self.program.partition_bytes[buffer]

    def timer(self, step: Step) -> Word:
        """The address of an int64 for each partition, which gains its time in a kernel; or 0."""
        return 0
