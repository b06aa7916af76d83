"""A linked program, which holds no address and no graph, and the loader that makes it run.

Where a word is to be an address, the image lists what it is the address of:

    REGION ... 0 ...,  with word 9 to be Code("k3f...")    ->    REGION ... 0x7f3a... ...
"""

from __future__ import annotations

import array
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

import kroton._executor as executor
from kroton.core import sizes as sz
from kroton.core.constraints import Failure, TrapFailure
from kroton.core.panels import Panels
from kroton.core.sizes import Atom
from kroton.system.host import usable_memory
from kroton.targets.cpu.foreign import Foreign
from kroton.targets.cpu.jit import Loaded

executor.limit_memory(usable_memory())


class Code(NamedTuple):
    """The address of a kernel, by the name of its object code."""

    name: str


class Data(NamedTuple):
    """The address of an array's elements."""

    array: np.ndarray


Address: TypeAlias = Code | Data | Foreign
Word: TypeAlias = int | Address


def _resolved(address: Address, kernels: Mapping[str, Loaded]) -> int:
    match address:
        case Code(name):
            return kernels[name].address
        case Data(data):
            return data.ctypes.data
    return address.address()


class Section(NamedTuple):
    """Words of 64 bits, and the addresses that loading writes over some of them."""

    words: bytes
    relocations: Mapping[int, Address]

    @staticmethod
    def of(words: Sequence[Word]) -> Section:
        numbers = array.array("q", [word if isinstance(word, int) else 0 for word in words])
        relocations = {at: word for at, word in enumerate(words) if not isinstance(word, int)}
        return Section(numbers.tobytes(), relocations)

    def relocated(self, kernels: Mapping[str, Loaded]) -> bytes:
        words = array.array("q", self.words)
        for at, address in self.relocations.items():
            words[at] = _resolved(address, kernels)
        return words.tobytes()


@dataclass
class _RaiseFailure:
    """The executor calls it with a failure's number. It keeps alive what the words point to."""

    failures: Sequence[Failure | TrapFailure]
    symbols: Mapping[Atom, int]
    kept: Any

    def __call__(self, number: int, reported: int, registers: bytes) -> NoReturn:
        words, symbols = array.array("q", registers), self.symbols
        evaluate = sz.Substitution(lambda s: words[symbols[s]] if s in symbols else sz.UNKNOWN)
        failure = self.failures[number - 1]
        if isinstance(failure, TrapFailure):
            raise failure.error(reported, evaluate)
        raise failure.error(evaluate)


class Image(NamedTuple):
    code: Section
    registers: Section  # As a first call finds them.
    signature: Section  # The dtype, shape and layout that each argument must have.
    uses: bytes  # Of the shared variables, and then of the arguments.
    host_steps: tuple[Callable[..., list[Any]] | Panels, ...]  # With the layouts of packings.
    failures: tuple[Failure | TrapFailure, ...]
    symbols: Mapping[Atom, int]  # The register of each, for the sizes that failures show.
    inputs: int
    slots: int
    arenas: int

    @property
    def addresses(self) -> list[Address]:
        return [*self.code.relocations.values(), *self.registers.relocations.values()]

    def load(
        self, kernels: Mapping[str, Loaded], storages: Sequence[executor.Storage]
    ) -> executor.Program:
        """`kernels` has those of `addresses` by name, and `storages` the shared variables'."""
        arrays = [address.array for address in self.addresses if isinstance(address, Data)]
        return executor.Program(
            self.code.relocated(kernels),
            self.registers.relocated(kernels),
            self.signature.relocated(kernels),
            self.uses,
            tuple(storages),
            self.host_steps,
            _RaiseFailure(self.failures, self.symbols, (kernels, arrays)),
            self.inputs,
            self.slots,
            self.arenas,
        )
