"""A product that can subtract, and that leaves out triangles. `gemm.py` does its arithmetic.

An item of work is a strip of the result's columns, or some rows of one. Where a diagonal crosses
it, the rows are taken in bands, each with only the terms and the columns that it needs.
"""

from __future__ import annotations

import functools

from kroton.targets.cpu.emitter import Cell, Pointer, Value
from kroton.targets.cpu.gemm import MULTIPLY, PACK, PACKED_BYTES, TILE_ROWS, ceiling, panel_width
from kroton.targets.cpu.linalg.blocks import Entry, Number, Shape, Task
from kroton.targets.cpu.machine import Vectors

_DEPTH = 256
_MOST_ROWS, _FEWEST_ROWS = 84 * TILE_ROWS, 8 * TILE_ROWS
_NARROWEST_BAND, _BANDS_IN_A_STRIP = 16, 3
SCRATCH_BYTES = PACKED_BYTES + 8 * (2 * _MOST_ROWS + _DEPTH)


class _Product:
    def __init__(self, dtype: str, vectors: Vectors) -> None:
        self.e = e = Task(dtype)
        self.lanes, self.panel = vectors.lanes(dtype), panel_width(dtype, vectors)
        self.band = max(self.panel, _NARROWEST_BAND)
        self.rows, self.columns, self.depth = (e.operand() for _ in range(3))
        self.a, self.b, self.c = e.matrix(), e.matrix(), e.matrix(contiguous=True)
        self.shape = e.operand()

    def text(self) -> str:
        e, rows, width = self.e, self.rows, _BANDS_IN_A_STRIP * self.band
        strips = ceiling(self.columns, width)
        cuts = (e.threads > 1).select(ceiling(2 * e.threads, strips.maximum(1)), 1)
        cuts = cuts.minimum(rows // _FEWEST_ROWS).maximum(ceiling(rows, _MOST_ROWS)).maximum(1)
        height = ceiling(ceiling(rows, cuts), TILE_ROWS) * TILE_ROWS
        self.a_rows = self._table(0, height, self.a.row)
        self.c_rows = self._table(_MOST_ROWS, height, self.c.row)
        self.a_depth = self._table(2 * _MOST_ROWS, self.depth.minimum(_DEPTH), self.a.column)
        with e.each_item(strips * cuts) as item:
            self.left, top = item // cuts * width, item % cuts * height
            self.right = (self.left + width).minimum(self.columns)
            first = self._has(Shape.LOWER_RESULT).select(top.maximum(self.left), top)
            self._item(first, (top + height).minimum(rows))
        return e.text()

    def _has(self, flags: Shape) -> Value:
        return (self.shape & flags).differs(0)

    def _table(self, start: int, count: Value, stride: Number) -> Pointer:
        offsets = (self.e.scratch.to("uint8") + PACKED_BYTES).to("int64") + start
        with self.e.loop(0, count) as i:
            (offsets + i).store(i * stride)
        return offsets

    def _band_end(self, row: Value) -> Value:
        return (row + self.band) & -self.band

    def _width(self, row: Value) -> Value:
        """How many of the strip's columns a row of the result needs."""
        short = self._band_end(row).minimum(self.right)
        return self._has(Shape.LOWER_RESULT).select(short, self.right) - self.left

    def _item(self, top: Value, bottom: Value) -> None:
        e, c, has = self.e, self.c, self._has
        with e.when(~has(Shape.SUBTRACTS)), e.loop(top, bottom) as i:
            c.at(i, self.left).clear(self._width(i))
        start = has(Shape.LOWER_RIGHT).select(self.left, 0)
        stop = has(Shape.UPPER_RIGHT).select(self.depth.minimum(self.right), self.depth)
        with e.loop(start, stop, _DEPTH) as d:
            end = (d + _DEPTH).minimum(stop)
            first = has(Shape.LOWER_LEFT).select(top.maximum(d), top)
            last = has(Shape.UPPER_LEFT).select(bottom.minimum(end), bottom)
            with e.when(first < last):
                self._pack(d, end)
                self._multiply(first, last, d, end)
        with e.when(has(Shape.MIRRORED)), e.loop(self.left, self.right, self.band) as j:
            i = top.maximum(j + self.band)
            with e.when(i < bottom):
                e.calls.copy(self.band, bottom - i, c.corner(i, j).T, c.corner(j, i))

    def _gemm(
        self, sizes: list[Number], i: Number, d: Value, b_column: Number, packed: Pointer, mode: int
    ) -> None:
        """Start at row `i` and term `d`. See `gemm.Operands`."""
        a = self.a.at(i, d), self.a_rows, self.a_depth
        b, c = (
            (self.b.at(d, self.left), self.b.row, b_column),
            (self.c.at(i, self.left), self.c_rows),
        )
        self.e.run_address(self.e.calls.entry(Entry.GEMM), [*sizes, *a, *b, *c, 1, packed, mode])

    def _pack(self, start: Value, stop: Value) -> None:
        e, count, panel = self.e, self.right - self.left, self.panel
        self._gemm([1, count, stop - start], 0, start, self.b.column, e.scratch, PACK)
        filled = (stop - start) * ceiling(count, panel) * panel
        with e.when(self._has(Shape.SUBTRACTS)), e.loop(0, filled, panel) as i:
            for at in (e.scratch + (i + lane) for lane in range(0, panel, self.lanes)):
                at.store(-at.load(self.lanes))

    def _multiply(self, first: Value, last: Value, start: Value, stop: Value) -> None:
        """Add the packed terms, from `start` to `stop`, to these rows."""
        e, has = self.e, self._has
        row, more = Cell(first), Cell(e.constant(True, "bool"))
        with e.loop(first, last, only_while=more):
            i = row.get()
            band_end, is_above = self._band_end(i), has(Shape.UPPER_LEFT) & (i < start)
            is_crossed = has(Shape.LOWER_LEFT | Shape.UPPER_LEFT) & (i >= start) & (i < stop)
            is_crossed |= self._width(i) < self.right - self.left
            end = is_crossed.select(band_end, is_above.select(start, last)).minimum(last)
            d = has(Shape.UPPER_LEFT).select(start.maximum(band_end - self.band), start)
            terms = has(Shape.LOWER_LEFT).select(stop.minimum(band_end), stop) - d
            packed = e.scratch + (d - start) * self.panel
            self._gemm([end - i, self._width(i), terms], i, d, stop - start, packed, MULTIPLY)
            row.set(end)
            more.set(end < last)


@functools.cache
def product_text(dtype: str, vectors: Vectors) -> str:
    return _Product(dtype, vectors).text()
