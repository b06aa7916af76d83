"""How the routines of linear algebra call one another, and share their work between threads.

Each takes its sizes and strides at run time, so it is compiled once for a dtype. Its first
parameter is the address of a table, which holds the other routines' addresses and the scratch.
"""

from __future__ import annotations

import enum
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from kroton.targets.cpu.emitter import Cell, Emitter, Pointer, Value

Number = Value | int
BLOCK = 32  # Recursion ends at this order, whose rows fit the vector registers.
_TERMS_PER_THREAD = 1 << 17  # Of products. Fewer take no longer than waking a thread does.


class Entry(enum.IntEnum):
    """The words of the table."""

    THREADS = 0
    SCRATCH = enum.auto()
    SCRATCH_BYTES = enum.auto()  # Of each thread.
    POOL_RUN = enum.auto()
    COPY = enum.auto()
    GEMM = enum.auto()
    PRODUCT = enum.auto()
    LOWER_SUBSTITUTION = enum.auto()
    UPPER_SUBSTITUTION = enum.auto()


class Shape(enum.IntFlag):
    """What a product may leave out, and what it does with its result."""

    PLAIN = 0
    SUBTRACTS = enum.auto()  # From the result, which is otherwise overwritten.
    LOWER_RESULT = enum.auto()  # Elements above the diagonal may be left alone, or become junk.
    MIRRORED = enum.auto()  # With the above: they become copies of those below.
    LOWER_LEFT = enum.auto()  # These four say that an operand has zeros on the other side.
    UPPER_LEFT = enum.auto()
    LOWER_RIGHT = enum.auto()
    UPPER_RIGHT = enum.auto()


class Matrix(NamedTuple):
    start: Pointer
    row: Number  # Strides, in elements.
    column: Number = 1

    def at(self, i: Number, j: Number) -> Pointer:
        return self.start + (i * self.row + j * self.column)

    def corner(self, i: Number, j: Number) -> Matrix:
        """What lies below and to the right of a position."""
        return self._replace(start=self.at(i, j))

    @property
    def T(self) -> Matrix:
        return Matrix(self.start, self.column, self.row)


def first_half(order: Value) -> Value:
    """Where a recursion cuts. Both parts are whole vectors wide if they can be."""
    return ((order >> 1) + BLOCK // 2 - 1) & -(BLOCK // 2)


class Calls:
    """Emits calls of the routines in a table."""

    def __init__(self, e: Emitter, table: Pointer) -> None:
        self.e, self.table = e, table

    def entry(self, entry: Entry) -> Value:
        return (self.table + int(entry)).load()

    def scratch(self, dtype: str, thread: Number = 0) -> Pointer:
        start = self.entry(Entry.SCRATCH) + self.entry(Entry.SCRATCH_BYTES) * thread
        return self.e.pointer(start, dtype)

    def recurse(self, *operands: Number | Pointer) -> None:
        e = self.e
        words = ", ".join(str(e.word(x)) for x in (self.table, *operands))
        e.line(f"call void {e.PLACEHOLDER}({words})")

    def copy(self, rows: Number, columns: Number, source: Matrix, target: Matrix) -> None:
        """The target's rows are contiguous, and it does not overlap the source."""
        self.e.run_address(self.entry(Entry.COPY), [rows, columns, *source, *target[:2]])

    def copy_lower(self, order: Value, source: Matrix, target: Matrix) -> None:
        """The lower triangle, and a little more."""
        with self.e.loop(0, order, BLOCK) as i:
            end = (i + BLOCK).minimum(order)
            self.copy(end - i, end, source.corner(i, 0), target.corner(i, 0))

    def multiply(
        self, sizes: Sequence[Number], a: Matrix, b: Matrix, c: Matrix, shape: Shape | Value
    ) -> None:
        """`c = a @ b`, given its rows, its columns and the depth. Those rows are contiguous."""
        rows, columns, depth = self.e.align(*sizes)
        operands = [rows, columns, depth, *a, *b, *c[:2], shape]
        self._share(Entry.PRODUCT, rows * columns * depth, operands)

    def substitute(
        self,
        sizes: Sequence[Number],
        a: Matrix,
        b: Matrix,
        x: Matrix,
        *,
        lower: bool,
        unit: bool = False,
        triangular: bool = False,
    ) -> None:
        """Solve `a @ x = b`, given the sizes of `x`. It may be `b`, and has a stride of 1."""
        order, columns = self.e.align(*sizes)
        task = Entry.LOWER_SUBSTITUTION if lower else Entry.UPPER_SUBSTITUTION
        operands = [order, columns, *a, *b, *x, int(unit), int(triangular)]
        self._share(task, (order + BLOCK) * order * columns >> 1, operands)

    def _share(self, task: Entry, terms: Value, operands: Sequence[Number | Pointer]) -> None:
        e = self.e
        threads = (terms // _TERMS_PER_THREAD).minimum(self.entry(Entry.THREADS)).maximum(1)
        words = [0, self.table, threads, *operands]
        context = e.array("int64", len(words))
        for place, word in enumerate(words):
            (context + place).store(e.word(word))
        e.run_address(self.entry(Entry.POOL_RUN), [self.entry(task), context, threads])


class Task(Emitter):
    """Writes what each thread runs. They take items of work in turn, from one counter.

    An item's result does not depend on which thread takes it, so neither do the bits.
    """

    def __init__(self, dtype: str) -> None:
        super().__init__(2)
        self.dtype = dtype
        self._counter, self._read = self.pointer(self.parameters[0], "int64"), 0
        self.calls = Calls(self, self.pointer(self.operand(), "int64"))
        self.threads = self.operand()
        self.scratch = self.calls.scratch(dtype, self.parameters[1])

    def operand(self) -> Value:
        self._read += 1
        return (self._counter + self._read).load()

    def matrix(self, *, contiguous: bool = False) -> Matrix:
        start, row = self.pointer(self.operand(), self.dtype), self.operand()
        return Matrix(start, row, 1 if contiguous else self.operand())

    @contextmanager
    def each_item(self, count: Value) -> Iterator[Value]:
        more = Cell(self.constant(True, "bool"))
        with self.loop(0, count, only_while=more) as turn:
            taken = Cell(turn)
            with self.when(self.threads > 1):
                taken.set(self.value("int64", 1, f"atomicrmw add {self._counter}, i64 1 monotonic"))
            item = taken.get()
            more.set(item < count)
            with self.when(item < count):
                yield item
