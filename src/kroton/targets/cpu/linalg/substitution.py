"""Solve a triangular system, at the speed of a product.

An item of work is a few panels of the right side's columns. They are packed, and solved in place a
tile of rows at a time: the product with the rows that are known, and then the tile's own triangle,
all in registers. One or two long columns are solved as vectors instead.
"""

from __future__ import annotations

import functools
from contextlib import ExitStack

from kroton.core.sizes import Size
from kroton.targets.cpu.emitter import Cell, Pointer, Value
from kroton.targets.cpu.gemm import (
    PACKED_BYTES,
    TILE_ROWS,
    Tile,
    block_elements,
    ceiling,
    panel_width,
)
from kroton.targets.cpu.linalg.blocks import BLOCK, Matrix, Task
from kroton.targets.cpu.machine import Vectors

_FEWEST_PANELS, _MOST_PANELS = 3, 8  # Of an item, where there are as many.
_MOST_VECTORS = 2
_GATHERED_ROWS = 8
_WIDEST_PANEL_BYTES = 256


def scratch_bytes(order: Size) -> Size:
    return PACKED_BYTES + order * (_FEWEST_PANELS * _WIDEST_PANEL_BYTES + 8 * _GATHERED_ROWS)


class _Substitution:
    def __init__(self, dtype: str, vectors: Vectors, lower: bool) -> None:
        self.e = e = Task(dtype)
        self.dtype, self.lower = dtype, lower
        self.lanes, self.panel = vectors.lanes(dtype), panel_width(dtype, vectors)
        self.order, self.columns = e.operand(), e.operand()
        self.a, self.b, self.x = e.matrix(), e.matrix(), e.matrix()
        self.divides, self.triangular = e.operand().equals(0), e.operand().differs(0)

    def text(self) -> str:
        e = self.e
        self.a_row, self.a_column = e.align(self.a.row, self.a.column)
        contiguous = self.a_row.equals(1) | self.a_column.equals(1)
        as_vectors = (self.columns <= _MOST_VECTORS) & (self.order > BLOCK) & contiguous
        with e.when(as_vectors), e.each_item(self.columns) as j:
            self._vector(j)
        with e.when(~as_vectors & (self.order > 0)):
            panels = Cell(e.constant(_MOST_PANELS))
            with e.when((self.order > BLOCK) | (e.threads > 1)):  # Small ones skip the divisions.
                room = e.constant(block_elements(self.dtype) // self.panel) // self.order
                share = ceiling(self.columns, (2 * e.threads - 1) * self.panel).maximum(1)
                panels.set(room.maximum(_FEWEST_PANELS).minimum(_MOST_PANELS).minimum(share))
            width = panels.get() * self.panel
            with e.each_item(ceiling(self.columns, width)) as item:
                self._panels(item * width, (self.columns - item * width).minimum(width))
        return e.text()

    def _row(self, turn: Value) -> Value:
        return turn if self.lower else self.order - 1 - turn

    def _known(self, turn: Value, skipped: Value | int = 0) -> tuple[Value | int, Value]:
        """The first of the rows that are solved before a turn, and their number."""
        return (skipped, turn - skipped) if self.lower else (self.order - turn, turn)

    def _divisor(self, i: Value) -> Value:
        return self.divides.select(self.a.at(i, i).load(), 1)

    def _panels(self, left: Value, width: Value) -> None:
        e, order, panel = self.e, self.order, self.panel
        gathered = e.scratch + order * ceiling(width, panel) * panel

        def packed(j: Value) -> Matrix:
            return Matrix(e.scratch + j * order, panel)

        with e.loop(0, width, panel) as j:
            count = (width - j).minimum(panel)
            with e.when(count < panel), e.loop(0, order) as i:  # Junk could be slow to work with.
                packed(j).at(i, 0).store(e.constant(0, self.dtype, panel))
            e.calls.copy(order, count, self.b.corner(0, left + j), packed(j))
        skipped = self.triangular.select(left, 0)
        with e.loop(skipped, order, TILE_ROWS) as turn:
            first, depth = self._known(turn, skipped)
            rows, stride = self._rows(turn, first, depth, width > 2 * panel, gathered)
            wide = (width + panel // 2 - 1) & -panel
            with e.loop(0, wide, panel) as j:
                self._tile(turn, packed(j), first, depth, rows, stride, panel)
            with e.when(wide < width):
                self._tile(turn, packed(wide), first, depth, rows, stride, panel // 2)
        by_rows = e.align(self.x.column)[0].equals(1)
        with e.loop(0, width, panel) as j:
            count, x = (width - j).minimum(panel), self.x.corner(0, left + j)
            with e.when(by_rows):
                e.calls.copy(order, count, packed(j), x)
            with e.when(~by_rows):
                e.calls.copy(count, order, packed(j).T, x.T)

    def _rows(
        self, turn: Value, first: Value | int, depth: Value, reread: Value, gathered: Pointer
    ) -> tuple[list[Pointer], Value]:
        """A tile's rows of `a`. Transposed ones take a cache line a term, so are gathered."""
        e, a = self.e, self.a
        numbers = [self._row((turn + r).minimum(self.order - 1)) for r in range(TILE_ROWS)]
        gathers = reread & self.a_row.equals(1) & (turn + TILE_ROWS <= self.order)
        with e.when(gathers), e.loop(0, depth) as d:
            terms = a.at(numbers[0 if self.lower else -1], d + first).load(TILE_ROWS)
            (gathered + d * _GATHERED_ROWS).store(terms)
        lanes = range(TILE_ROWS)[:: 1 if self.lower else -1]
        rows = [
            (gathered + lane).where(gathers, a.at(i, first)).opaque()
            for lane, i in zip(lanes, numbers, strict=True)
        ]
        return rows, gathers.select(_GATHERED_ROWS, self.a_column)

    def _tile(
        self,
        turn: Value,
        x: Matrix,
        first: Value | int,
        depth: Value,
        rows: list[Pointer],
        stride: Value,
        width: int,
    ) -> None:
        e, lanes = self.e, self.lanes
        tile = Tile(e, self.dtype, lanes, TILE_ROWS, width // lanes)
        tile.add(rows, lambda d: d * stride, x.at(first, 0), self.panel, depth, 2)
        solved: list[tuple[Value, list[Value]]] = []
        with ExitStack() as within:
            for r, sums in enumerate(tile.values()):
                within.enter_context(e.when(turn + r < self.order))
                i = self._row(turn + r)
                row, places = self.a.at(i, 0).opaque(), x.at(i, 0).opaque()
                rests = [(places + v * lanes).load(lanes) - total for v, total in enumerate(sums)]
                for k, known in solved:
                    factor = (row + k * self.a_column).load().splat(lanes)
                    rests = [(-factor).fma(y, rest) for y, rest in zip(known, rests, strict=True)]
                divisor = self._divisor(i).splat(lanes)
                solved.append((i, [rest / divisor for rest in rests]))
                for v, value in enumerate(solved[-1][1]):
                    (places + v * lanes).store(value)

    def _vector(self, j: Value) -> None:
        e, x = self.e, Matrix(self.e.scratch, 0)
        e.calls.copy(1, self.order, self.b.corner(0, j).T, x)
        by_rows = self.a_column.equals(1)
        with e.when(by_rows), e.loop(0, self.order) as turn:
            i, (first, count) = self._row(turn), self._known(turn)
            total = self._dot(self.a.at(i, first), x.start + first, count)
            (x.start + i).store(((x.start + i).load() - total) / self._divisor(i))
        with e.when(~by_rows), e.loop(0, self.order) as turn:
            i = self._row(turn)
            known = (x.start + i).load() / self._divisor(i)
            (x.start + i).store(known)
            first, count = i + 1 if self.lower else 0, self.order - 1 - turn
            self._subtract(x.start + first, self.a.at(first, i), known, count)
        with e.loop(0, self.order) as i:
            self.x.at(i, j).store((x.start + i).load())

    def _dot(self, a: Pointer, b: Pointer, count: Value) -> Value:
        e, lanes = self.e, self.lanes
        wide, whole = Cell(e.constant(0, self.dtype, 4 * lanes)), count & -4 * lanes
        with e.loop(0, whole, 4 * lanes) as d:
            wide.set((a + d).load(4 * lanes).fma((b + d).load(4 * lanes), wide.get()))
        narrow = Cell(_folded(wide.get(), lanes))
        with e.loop(whole, count, lanes) as d:
            mask = e.first_lanes(count - d, lanes)
            narrow.set((a + d).load(lanes, mask).fma((b + d).load(lanes, mask), narrow.get()))
        return _folded(narrow.get(), 1)

    def _subtract(self, x: Pointer, column: Pointer, factor: Value, count: Value) -> None:
        e, whole = self.e, count & -self.lanes
        for start, stop, lanes in ((e.constant(0), whole, self.lanes), (whole, count, 1)):
            with e.loop(start, stop, lanes) as d:
                (x + d).store((column + d).load(lanes).fma(-factor, (x + d).load(lanes)))


def _folded(total: Value, lanes: int) -> Value:
    """The sums of its halves, until it has so many lanes."""
    while total.lanes > lanes:
        half = total.lanes // 2
        total = total.shuffle(range(half)) + total.shuffle(range(half, 2 * half))
    return total


@functools.cache
def substitution_text(dtype: str, vectors: Vectors, lower: bool) -> str:
    return _Substitution(dtype, vectors, lower).text()
