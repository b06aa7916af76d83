"""The executor's registers, and the instructions that compute sizes and addresses in them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

import kroton._executor as op
from kroton.graph.sizes import Atom, Size, atoms_in_order, terms_of

_OPCODES = {
    "quotient": op.QUOTIENT,
    "minimum": op.MINIMUM,
    "maximum": op.MAXIMUM,
    "if_negative": op.IF_NEGATIVE,
}


class Registers:
    """An instruction joins the prelude of the first stage in which its operands are known."""

    def __init__(self) -> None:
        self.initial: list[int] = []
        self.stages: list[int] = []
        self.preludes: dict[int, list[int]] = defaultdict(list)
        self.symbols: dict[Atom, int] = {}
        self._sizes: dict[Atom | Size, int] = {}
        self._computed: dict[tuple[int, ...], int] = {}

    def new(self, stage: int, initial: int = 0) -> int:
        self.initial.append(initial)
        self.stages.append(stage)
        return len(self.initial) - 1

    def bind(self, symbol: Atom, register: int) -> None:
        self.symbols[symbol] = self._sizes[symbol] = register

    def stage_of(self, registers: Iterable[int]) -> int:
        return max((self.stages[register] for register in registers), default=0)

    def compute(self, opcode: int, *operands: int) -> int:
        key = (opcode, *operands)
        if key not in self._computed:
            stage = self.stage_of(operands)
            self._computed[key] = self.new(stage)
            self.preludes[stage] += [opcode, self._computed[key], *operands]
        return self._computed[key]

    def guarded(self, guard: Size, words: list[int]) -> list[int]:
        return words if guard == 1 else [op.SKIP_UNLESS, self.of(guard), len(words), *words]

    def copy(self, target: int, source: int) -> list[int]:
        return [op.ADD, target, source, self.of(0)]

    def fold(self, opcode: int, operands: list[int]) -> int:
        total = operands[0]
        for operand in operands[1:]:
            total = self.compute(opcode, total, operand)
        return total

    def of(self, size: Size) -> int:
        if size not in self._sizes:
            if isinstance(size, int):
                if not -(2**63) <= size < 2**63:
                    raise MemoryError(f"a size of {size} does not fit 64 bits; use smaller sizes")
                self._sizes[size] = self.new(0, size)
                return self._sizes[size]
            for atom in atoms_in_order(size, self._sizes):
                arguments = [self.of(argument) for argument in atom.arguments]
                self._sizes[atom] = self.compute(_OPCODES[atom.kind], *arguments)
            terms = []
            for monomial, coefficient in terms_of(size):
                scale = [self.of(coefficient)] if coefficient != 1 or not monomial else []
                terms.append(
                    self.fold(op.MULTIPLY, [*map(self._sizes.__getitem__, monomial), *scale])
                )
            self._sizes[size] = self.fold(op.ADD, terms)
        return self._sizes[size]
