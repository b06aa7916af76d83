"""The executor's registers, and the words that compute sizes and addresses in them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

import kroton._executor as op
from kroton.core.sizes import Atom, Size, atoms_in_order, terms_of
from kroton.targets.cpu.image import Address, Word

_OPCODES = {
    "quotient": op.QUOTIENT,
    "minimum": op.MINIMUM,
    "maximum": op.MAXIMUM,
    "if_negative": op.IF_NEGATIVE,
}


class Registers:
    """Code is written in chunks. Arithmetic joins the first chunk in which its operands are known.

    So what does not change between the steps of a loop is computed before it. Registers outlast a
    call, so a chunk's arithmetic is skipped if it would start from the values that it last did.
    """

    def __init__(self) -> None:
        self.initial: list[Word] = []
        self.chunks: list[list[Word]] = [[]]
        self.symbols: dict[Atom, int] = {}
        self._known_in: list[int] = []  # For each register, a chunk.
        self._sizes: dict[Atom | Size, int] = {}
        self._computed: dict[tuple[int, ...], int] = {}
        self._arithmetic: dict[int, list[tuple[int, ...]]] = defaultdict(list)  # By chunk.

    def _new(self, chunk: int, initial: Word = 0) -> int:
        self.initial.append(initial)
        self._known_in.append(chunk)
        return len(self.initial) - 1

    def variable(self, initial: int = 0) -> int:
        """A register for the words of the next chunk to set."""
        return self._new(len(self.chunks), initial)

    def relocated(self, address: Address) -> int:
        """A register that holds an address once the program is loaded."""
        return self._new(0, address)

    def set_again(self, register: int) -> int:
        self._known_in[register] = len(self.chunks)
        return register

    def bind(self, symbol: Atom, register: int) -> None:
        self.symbols[symbol] = self._sizes[symbol] = register

    def compute(self, opcode: int, *operands: int) -> int:
        key = (opcode, *operands)
        if key not in self._computed:
            chunk = max(self._known_in[register] for register in operands)
            self._computed[key] = self._new(chunk)
            self._arithmetic[chunk].append(key)
        return self._computed[key]

    def words_of(self, chunk: int) -> list[Word]:
        """Its own words, and then its arithmetic. Ask once, when all the chunks are written."""
        keys = self._arithmetic[chunk]
        words: list[Word] = [
            word for key in keys for word in (key[0], self._computed[key], *key[1:])
        ]
        results = {self._computed[key] for key in keys}
        inputs = {
            x: None for key in keys for x in key[1:] if self._known_in[x] and x not in results
        }
        if len(keys) <= len(inputs) + 2:
            return [*self.chunks[chunk], *words]
        pairs = [self.of(1), self._new(chunk)]  # They differ until the first time.
        pairs += [register for x in inputs for register in (x, self._new(chunk))]
        return [*self.chunks[chunk], op.RECALL, len(words), len(pairs) // 2, *pairs, *words]

    def copy(self, target: int, source: int) -> list[Word]:
        return [op.ADD, target, source, self.of(0)]

    def fold(self, opcode: int, operands: Iterable[int]) -> int:
        total, *others = operands
        for operand in others:
            total = self.compute(opcode, total, operand)
        return total

    def of(self, size: Size) -> int:
        if size not in self._sizes:
            if isinstance(size, int):
                if not -(2**63) <= size < 2**63:
                    raise MemoryError(f"a size of {size} does not fit 64 bits; use smaller sizes")
                self._sizes[size] = self._new(0, size)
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
