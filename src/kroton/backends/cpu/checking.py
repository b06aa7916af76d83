"""A binder that puts every buffer against a guard page, and poisons it before its first use.

Temporaries share blocks just as they do in an arena, so faults in their reuse still show.
"""

from __future__ import annotations

import ctypes
import functools
import mmap
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import numpy as np

import kroton._executor as op
from kroton.backends.cpu.arenas import Arenas
from kroton.backends.cpu.binder import Binder
from kroton.graph.frozen import FrozenGraph
from kroton.graph.sizes import Size
from kroton.graph.types import TensorType
from kroton.graph.variable import Constant, Variable
from kroton.kernel.expr import Buffer
from kroton.plan.steps import Plan, Region, Upkeep

_POISON = 0xFF  # NaN as a float, and -1 as an index.
_protect = ctypes.CDLL(None, use_errno=True).mprotect
_protect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def fenced(like: np.ndarray, side: str) -> np.ndarray:
    """A poisoned array between two guard pages, whose `side` touches one of them."""
    page = mmap.PAGESIZE
    room = -(-like.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), "uint8")
    memory[page:-page] = _POISON
    for guard in (memory[:page], memory[-page:]):
        if _protect(guard.ctypes.data, page, 0):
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
    new[: old.size] = old[: new.size]
    return [new]


def _poison(block: np.ndarray) -> list[Any]:
    block.fill(_POISON)
    return []


def _copy_back(copy: np.ndarray, original: np.ndarray) -> list[Any]:
    original[...] = copy
    return []


class CheckingBinder(Binder):
    def __init__(self, graph: FrozenGraph, plan: Plan, arenas: Arenas, side: str) -> None:
        self._side = side
        self._births: dict[Region, list[int]] = defaultdict(list)
        super().__init__(graph, plan, arenas)

    def before(self, region: Region) -> list[int]:
        return self._births[region]

    def _constant(self, x: Constant) -> np.ndarray:
        return _copied(self._side, x.data)[0]

    def _unpack(self, x: Variable, stage: int, guard: Size) -> list[int]:
        if isinstance(x.type, TensorType):
            copy = functools.partial(_copied, self._side)
            self._add(stage, guard, self.host(copy, [x], [x, (x, "original")]))
            if x in self._plan.overwritten:
                self.ending += self.host(_copy_back, [x, (x, "original")], [])
        return super()._unpack(x, stage, guard)

    def _address_words(self, key: Hashable, address: int, rank: int) -> list[int]:
        unused = self.r.new(self.r.stages[address])
        return [op.UNPACK, self.slot(key), address, rank, *[unused] * rank]

    def _array(self, key: Hashable, address: int, dtype: str, sizes: list[int]) -> list[int]:
        fence = self.host(functools.partial(_blank, self._side), [key], [key])
        plain = super()._array(key, address, dtype, sizes)
        return plain + fence + self._address_words(key, address, len(sizes))

    def _growth(self, buffer: Buffer, size: int) -> tuple[list[int], list[int]]:
        address, larger = self.addresses[buffer], (buffer, "larger")
        grow = super()._array(larger, address, "uint8", [size])
        grow += self.host(functools.partial(_grown, self._side), [larger, buffer], [buffer])
        start = self._array(buffer, address, "uint8", [self.r.of(0)])
        return start, grow + self._address_words(buffer, address, 1)

    def _bind_upkeep(self, upkeep: Upkeep) -> None:
        """Nothing is kept, so every call prepares what it must."""
        r = self.r
        for flag in (upkeep.changed, upkeep.unsettled):
            r.bind(flag, r.of(1))
        for buffer in upkeep.buffers:
            address = self.addresses[buffer] = r.new(0)
            self._add(0, 1, self._array(buffer, address, buffer.dtype, [r.of(buffer.elements)]))

    def _lay_out(self, stage: int) -> None:
        r = self.r
        for tenants in self._arenas.blocks(stage):
            block, start = object(), r.new(stage)
            sizes = {key: r.of(need.size * need.guard) for key, need in tenants.items()}
            largest = r.fold(op.MAXIMUM, [r.of(0), *sizes.values()])
            self._add(stage, 1, self._array(block, start, "uint8", [largest]))
            for key, need in tenants.items():
                slack = r.compute(op.ADD, largest, r.compute(op.MULTIPLY, sizes[key], r.of(-1)))
                at_end = self._side == "end"
                self.addresses[key] = r.compute(op.ADD, start, slack) if at_end else start
                if need.born_in is not None:
                    self._births[need.born_in] += self.host(_poison, [block], [])
