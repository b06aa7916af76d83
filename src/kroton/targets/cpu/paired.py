"""A routine with the operands of `gemm.py`, which rounds them to bfloat16 and sums in float32.

Two neighbouring terms share a 32-bit word, so that one instruction multiplies both. A's rows or its
columns must be contiguous, with even steps along the other axis, and B's likewise. B is never
packed beforehand.
"""

from __future__ import annotations

import functools

from kroton.targets.cpu.dots import PairDot, reinterpreted
from kroton.targets.cpu.emitter import Pointer, Value, transposed
from kroton.targets.cpu.gemm import TILE_ROWS, Block, Gemm, Tile, block_elements, ceiling
from kroton.targets.cpu.machine import Vectors

_UNROLLED = 2
_ROWS_AHEAD = 8  # Of a strided operand, fetched while packing.
_MOST_WORDS = 256  # Of a row of the strip, which stays in L1.
_STRIP_PITCH = 32  # The rows of a transposed A that are read together, to use whole cache lines.
_STRIP = _STRIP_PITCH // TILE_ROWS * TILE_ROWS


class _Paired(Gemm):
    def __init__(self, vectors: Vectors, b_dtype: str, dot: PairDot) -> None:
        super().__init__("float32", vectors, b_dtype)
        self.dot, self.terms = dot, 2 * self.lanes  # In a vector.
        self.deepest = min(self.deepest, _MOST_WORDS)
        self.strip = self.e.array("float32", _STRIP_PITCH * self.deepest)

    def text(self) -> str:
        e, o = self.e, self.o
        some_depth = o.depth.maximum(1)  # A product of no terms still writes its zeros.
        vectors = ceiling(ceiling(some_depth, ceiling(some_depth, 2 * self.deepest)), self.terms)
        pitch, panels = vectors * self.lanes, ceiling(o.columns.maximum(1), self.panel)
        fitting = e.constant(block_elements("float32") // self.panel) // pitch
        width = ceiling(panels, ceiling(panels, fitting)) * self.panel
        depths = e.loop(0, some_depth, 2 * pitch)
        with e.when(o.rows > 0), e.loop(0, o.columns, width) as j0, depths as d0:
            columns, depth = (o.columns - j0).minimum(width), (o.depth - d0).minimum(2 * pitch)
            adds = o.accumulate.differs(0) | (d0 > 0)
            block = Block(o.a_depth + d0, o.packed, pitch, depth, o.c + j0, columns, adds)
            self._pack_pairs(o.b + (d0 * o.b_depth + j0 * o.b_column), block)
            self._multiply(block)
        return e.text()

    def _rounded(self, source: Pointer, count: Value) -> Value:
        """A vector of bfloat16, with zeros from `count` on."""
        x = source.load(self.terms, self.e.first_lanes(count, self.terms))
        return x if x.dtype == "bfloat16" else self.dot.rounded(x)

    def _along(self, source: Pointer, count: Value) -> Value:
        """The words of contiguous terms."""
        return reinterpreted(self._rounded(source, count), "float32")

    def _across(self, source: Pointer, stride: Value, count: Value, left: Value) -> Value:
        """The words of `count` contiguous lines, of whose terms `left` remain."""
        for ahead in (_ROWS_AHEAD, _ROWS_AHEAD + 1):
            for line in range(0, self.terms, 16):
                (source + (ahead * stride + line)).prefetch()
        first = self._rounded(source, count)
        second = self._rounded(source + stride, (left > 1).select(count, 0))
        places = [lane + side for lane in range(self.terms) for side in (0, self.terms)]
        return reinterpreted(first.shuffle(places, second), "float32")

    def _pack_pairs(self, b: Pointer, block: Block) -> None:
        e, o, lanes, columns = self.e, self.o, self.lanes, block.width
        by_rows = o.b_column.equals(1) | o.b_depth.differs(1)
        with e.when(by_rows), e.loop(0, block.depth, 2) as d, e.loop(0, columns, self.terms) as j:
            words = self._across(b + (d * o.b_depth + j), o.b_depth, columns - j, block.depth - d)
            self._packed_at(block.pitch, d >> 1, j).store(words)
        with e.when(~by_rows), e.loop(0, columns, lanes) as j:
            sources = [b + (j + i).minimum(columns - 1) * o.b_column for i in range(lanes)]
            with e.loop(0, block.depth, self.terms) as d:
                target = self._packed_at(block.pitch, d >> 1, j)
                square = [self._along(source + d, block.depth - d) for source in sources]
                for i, words in enumerate(transposed(square)):
                    (target + i * self.panel).store(words)

    def _multiply(self, block: Block) -> None:
        e, o = self.e, self.o
        stride = (o.a_depth + (o.depth > 1).cast("int64")).load(mask=o.depth > 1)
        is_transposed, a = stride.differs(1) & (o.depth > 1), o.a + block.a_depth.load()
        row_step = is_transposed.select(1, self.deepest)
        word_step = is_transposed.select(_STRIP_PITCH, 1)
        with e.loop(0, o.rows, _STRIP) as top:
            height = (o.rows - top).minimum(_STRIP)
            with e.when(is_transposed), e.loop(0, block.depth, 2) as d:
                for left in range(0, _STRIP_PITCH, self.terms):
                    source = a + (d * stride + top + left)
                    words = self._across(source, stride, height - left, block.depth - d)
                    (self.strip + (d * (_STRIP_PITCH // 2) + left)).store(words)
            with e.loop(0, height, TILE_ROWS) as i:
                with e.when(~is_transposed):
                    self._round_rows(a, top + i, block.depth)
                first = self.strip + is_transposed.select(i, 0)
                rows = [first + row_step * n for n in range(TILE_ROWS)]
                with e.loop(0, block.width, self.panel) as j:
                    self._panel(block.panel(j, self.panel), top + i, rows, word_step)

    def _round_rows(self, a: Pointer, top: Value, depth: Value) -> None:
        rows, later = ([a + n for n in self._offsets(top + i, TILE_ROWS)] for i in (0, TILE_ROWS))
        with self.e.loop(0, depth, self.terms) as d:
            for i, (row, ahead) in enumerate(zip(rows, later, strict=True)):
                for line in range(0, self.terms, 16):
                    (ahead + (d + line)).prefetch(2)
                (self.strip + (i * self.deepest + (d >> 1))).store(self._along(row + d, depth - d))

    def _panel(self, place: Block, top: Value, rows: list[Pointer], word_step: Value) -> None:
        words, half = place.depth + 1 >> 1, self.widest // 2
        is_wide = place.width > half * self.lanes
        for count, is_due in ((self.widest, is_wide), (half, ~is_wide)):
            with self.e.when(is_due):
                tile = Tile(self.e, "float32", self.lanes, TILE_ROWS, count, self.dot.multiply_add)
                tile.add(rows, lambda d: d * word_step, place.packed, self.panel, words, _UNROLLED)
                self._store(place, top, tile.values())


@functools.cache
def paired_text(vectors: Vectors, b_dtype: str, dot: PairDot) -> str:
    return _Paired(vectors, b_dtype, dot).text()
