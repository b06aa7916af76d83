"""The checking mode: put every buffer against a guard page, and poison it before its first use.

Takes a program, and gives one that allocates through host steps. Temporaries share blocks just as
they do in an arena, so faults in their reuse still show.

    a temporary t[n]    ->    a host step that gives [guard page][... t, poisoned][guard page]
"""

from __future__ import annotations

import functools
import mmap
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kroton.compiler.plan.memory import Block
from kroton.compiler.plan.steps import Region
from kroton.compiler.program import instructions as i
from kroton.compiler.program.instructions import Instruction, Program, Slot
from kroton.core import sizes as sz
from kroton.core.kernel.expr import Buffer
from kroton.core.sizes import Size
from kroton.system.platform import forbid_access

_POISON = 0xFF  # NaN as a float, and -1 as an index.


def fenced(like: np.ndarray, side: str) -> np.ndarray:
    """A poisoned array between two guard pages, whose `side` touches one of them."""
    page = mmap.PAGESIZE
    room = -(-like.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), "uint8")
    memory[page:-page] = _POISON
    for guard in (memory[:page], memory[-page:]):
        if not forbid_access(guard.ctypes.data, page):
            raise MemoryError("cannot make another guard page; check a smaller function")
    start = page + (room - like.nbytes if side == "end" else 0)
    return np.ndarray(like.shape, like.dtype, memory, start)


def _blank(side: str, like: np.ndarray) -> list[np.ndarray]:
    return [fenced(like, side)]


def _copied(side: str, array: np.ndarray) -> list[np.ndarray]:
    """The fenced copy, and the original."""
    copy = fenced(array, side)
    copy[...] = array
    return [copy, array]


def _grown(side: str, like: np.ndarray, old: np.ndarray) -> list[np.ndarray]:
    new = fenced(like, side)
    new[: old.size] = old.view("uint8")[: new.size]
    return [new]


def _poison(block: np.ndarray) -> list[Any]:
    block.fill(_POISON)
    return []


def _copy_back(copy: np.ndarray, original: np.ndarray) -> list[Any]:
    original[...] = copy
    return []


class _Checking:
    def __init__(self, program: Program, side: str) -> None:
        self.side, self.slot_count = side, program.slot_count
        parameters = (*program.arguments, *program.shared)
        self.overwritten = {x.slot for x in parameters if x.use is i.Use.OVERWRITE}
        self.growing: dict[Buffer, Slot] = {}
        self.poisoning: dict[Region, list[Instruction]] = defaultdict(list)
        self.ending: list[Instruction] = []

    def new_slot(self) -> Slot:
        self.slot_count += 1
        return self.slot_count - 1

    def call(self, function: Callable[..., Any], *slots: Sequence[Slot]) -> Instruction:
        return i.CallPython(functools.partial(function, self.side), *slots)

    def new_array(self, slot: Slot, buffer: Buffer, sizes: Sequence[Size]) -> list[Instruction]:
        address = i.Bind(slot, buffer, [()] * len(sizes))
        return [i.NewArray(slot, buffer, sizes), self.call(_blank, [slot], [slot]), address]

    def block(self, block: Block) -> list[Instruction]:
        sizes = [interval.bytes * interval.predicate for interval in block]
        largest = functools.reduce(sz.maximum, dict.fromkeys([0, *sizes]))
        slot, whole = self.new_slot(), Buffer("uint8", largest)
        code = self.new_array(slot, whole, [largest])
        for interval, size in zip(block, sizes, strict=True):
            code.append(i.Alias(interval.buffer, whole, (largest - size) * (self.side == "end")))
            if interval.defined_in is not None:
                self.poisoning[interval.defined_in].append(i.CallPython(_poison, [slot], []))
        return code

    def rewritten(self, code: Sequence[Instruction]) -> list[Instruction]:
        return [new for old in code for new in self.replacing(old)]

    def replacing(self, instruction: Instruction) -> list[Instruction]:
        match instruction:
            case i.If() | i.Repeat():
                return [replace(instruction, body=self.rewritten(instruction.body))]
            case i.Run(region):
                return [*self.poisoning[region], instruction]
            case i.Overlap(wave):
                return [*(x for r in wave.regions for x in self.poisoning[r]), instruction]
            case i.Bind(slot):
                original = self.new_slot()
                if slot in self.overwritten:
                    self.ending.append(i.CallPython(_copy_back, [slot, original], []))
                return [self.call(_copied, [slot], [slot, original]), instruction]
            case i.NewArray(slot, buffer, sizes):
                return self.new_array(slot, buffer, sizes)
            case i.Allocate(_, blocks):
                return [new for block in blocks for new in self.block(block)]
            case i.Grow(buffer, 0) if buffer not in self.growing:
                slot = self.growing[buffer] = self.new_slot()
                return self.new_array(slot, buffer, [0])
            case i.Grow(buffer, size):
                slot, larger = self.growing[buffer], self.new_slot()
                return [
                    i.NewArray(larger, Buffer("uint8", size), [size]),
                    self.call(_grown, [larger, slot], [slot]),
                    i.Bind(slot, buffer, [()]),
                ]
            # No arena lasts, so every call prepares its weights again.
            case i.CompareVersions(_, changed, unsettled):
                return [i.Assign(changed, 1), i.Assign(unsettled, 1)]
            case i.FindPacking(_, _, _, missing):
                return [i.Assign(missing, 1)]
            case i.RememberVersions() | i.KeepPacking():
                return []
            case i.UndoOnFailure():  # Kernels write to a copy.
                return []
        return [instruction]


def with_guard_pages(program: Program, side: str) -> Program:
    """`side` is the end of each buffer that touches a guard page: "start" or "end"."""
    checking = _Checking(program, side)
    code = checking.rewritten(program.code) + checking.ending
    constants = {buffer: _copied(side, data)[0] for buffer, data in program.constants.items()}
    return replace(program, code=code, constants=constants, slot_count=checking.slot_count)
