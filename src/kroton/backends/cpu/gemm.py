"""The one routine behind every matrix product and convolution.

    C[c_rows[i] + j] (+)= sum over d of A[a_rows[i] + a_depth[d]] * B[d * b_depth + j * b_column]

A and C are addressed through tables of offsets, so windows, strides, dilations and transposes are
all the same to it. B is packed, a block at a time, into panels as wide as the tile of C that the
inner loop keeps in registers.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

from kroton.backends.cpu.emitter import BITS, Cell, Emitter, Pointer, Value, transposed
from kroton.backends.cpu.machine import Vectors

PACKED_BYTES = 192 << 10  # A block of B, which stays in L2.
_PANEL_BYTES = 20 << 10  # A panel, which stays in L1.
_SHALLOWEST_BLOCK = 128
_ROWS_AHEAD = 4  # Of B, fetched while packing: its rows are too short for the hardware to follow.
PACK_AND_MULTIPLY, PACK, MULTIPLY = range(3)
WIDEST_PANEL = 64  # In elements; every panel width divides it.
TILE_ROWS = 6
_NARROW_TILE_ROWS = 8  # One vector wide. More rows would need more address registers than x86 has.


class Operands(NamedTuple):
    rows: Value
    columns: Value
    depth: Value
    a: Pointer
    a_rows: Pointer
    a_depth: Pointer
    b: Pointer
    b_depth: Value
    b_column: Value
    c: Pointer
    c_rows: Pointer
    accumulate: Value
    packed: Pointer  # `PACKED_BYTES` of scratch or, in the other modes, room for all of B.
    mode: Value


def operands_of(e: Emitter, dtype: str) -> Operands:
    kinds = dict.fromkeys(["a", "b", "c", "packed"], dtype)
    kinds.update(dict.fromkeys(["a_rows", "a_depth", "c_rows"], "int64"))
    named = zip(Operands._fields, e.parameters, strict=True)
    return Operands(*(e.pointer(p, kinds[n]) if n in kinds else p for n, p in named))  # type: ignore[arg-type]


def ceiling(top: Value, bottom: Value | int) -> Value:
    return (top + bottom - 1) // bottom


def panel_width(dtype: str, vectors: Vectors) -> int:
    return (4 if vectors.registers >= 32 else 2) * vectors.lanes(dtype)


class _Gemm:
    def __init__(self, dtype: str, vectors: Vectors) -> None:
        self.e = e = Emitter(len(Operands._fields))
        self.dtype, self.lanes = dtype, vectors.lanes(dtype)
        self.panel = panel_width(dtype, vectors)
        self.widest = self.panel // self.lanes
        self.deepest = max(_PANEL_BYTES // (self.widest * vectors.width), _SHALLOWEST_BLOCK)
        self.o = operands_of(e, dtype)
        self.spilled = e.array(dtype, _NARROW_TILE_ROWS * self.panel)

    def text(self) -> str:
        e, o = self.e, self.o
        some_depth = o.depth.maximum(1)  # A product of no terms still writes its zeros.
        once, whole = o.mode.equals(PACK), o.mode.differs(PACK_AND_MULTIPLY)
        depths, widths = Cell(some_depth), Cell(o.columns.maximum(1))
        with e.when(~once & (some_depth > self.deepest)):  # Small products skip the divisions.
            depths.set(ceiling(some_depth, ceiling(some_depth, self.deepest)))
        room, panels = (
            PACKED_BYTES * 8 // BITS[self.dtype] // self.panel,
            ceiling(o.columns, self.panel),
        )
        with e.when(~whole & (panels * depths.get() > room)):
            widths.set(
                ceiling(panels, ceiling(panels, e.constant(room) // depths.get())) * self.panel
            )
        block_depth, block_columns = depths.get(), widths.get()
        with e.when(o.rows > 0), e.loop(0, o.columns, block_columns) as j0:
            columns = (o.columns - j0).minimum(block_columns)
            with e.loop(0, some_depth, block_depth) as d0:
                depth = (o.depth - d0).minimum(block_depth)
                with e.when(o.mode.differs(MULTIPLY)):
                    self._pack(o.b + (d0 * o.b_depth + j0 * o.b_column), depth, columns)
                adds = o.accumulate.differs(0) | (d0 > 0)
                with e.when(~once), e.loop(0, columns, self.panel) as j:
                    panel = o.packed + whole.select(j * o.depth + d0 * self.panel, j * depth)
                    width = (columns - j).minimum(self.panel)
                    place = _Place(o.a_depth + d0, panel, depth, o.c + (j0 + j), width, adds)
                    for count in range(1, self.widest + 1):
                        with e.when(ceiling(width, self.lanes).equals(count)):
                            self._panel(place, count)
        return e.text()

    def _packed_at(self, depth: Value, d: Value, j: Value) -> Pointer:
        within = j & (self.panel - 1)
        return self.o.packed + ((j - within) * depth + d * self.panel + within)

    def _pack(self, b: Pointer, depth: Value, columns: Value) -> None:
        e, o, lanes = self.e, self.o, self.lanes
        by_rows = o.b_column.equals(1)
        with e.when(by_rows), e.loop(0, depth) as d:
            row, whole = b + d * o.b_depth, columns & -self.panel
            with e.loop(0, whole, self.panel) as j:
                for line in range(0, self.panel, 512 // BITS[self.dtype]):
                    (row + (_ROWS_AHEAD * o.b_depth + j + line)).prefetch()
                (o.packed + (j * depth + d * self.panel)).store((row + j).load(self.panel))
            with e.loop(whole, columns, lanes) as j:
                part = (row + j).load(lanes, e.first_lanes(columns - j, lanes))
                self._packed_at(depth, d, j).store(part)
        with e.when(~by_rows), e.loop(0, columns, lanes) as j:
            sources = [b + (j + i).minimum(columns - 1) * o.b_column for i in range(lanes)]
            whole = o.b_depth.equals(1).select(depth & -lanes, 0)
            with e.loop(0, whole, lanes) as d:
                target = self._packed_at(depth, d, j)
                for i, row_part in enumerate(transposed([(s + d).load(lanes) for s in sources])):
                    (target + i * self.panel).store(row_part)
            with e.loop(whole, depth) as d:
                offset = d * o.b_depth
                self._packed_at(depth, d, j).store(e.vector([(s + offset).load() for s in sources]))

    def _panel(self, place: _Place, count: int) -> None:
        e, rows = self.e, self.o.rows
        height = _NARROW_TILE_ROWS if 2 * count <= self.widest else TILE_ROWS
        if count < self.widest:
            with e.loop(0, rows, height) as i:
                self._tile(place, i, height, count)
            return
        shorter, rest = 2 * height // 3, rows % height
        tall_rows = (rest > shorter).select(rows, rows - rest)
        with e.loop(0, tall_rows, height) as i:
            self._tile(place, i, height, count)
        with e.when(tall_rows < rows):
            self._tile(place, tall_rows, shorter, count, fast_path=False)

    def _tile(
        self, place: _Place, top: Value, height: int, count: int, fast_path: bool = True
    ) -> None:
        """Rows past the last repeat it, and are not stored."""
        e, o, lanes = self.e, self.o, self.lanes
        last = o.rows - 1
        rows = [o.a + (o.a_rows + (top + i).minimum(last)).load() for i in range(height)]
        cells = [[Cell(e.constant(0, self.dtype, lanes)) for _ in range(count)] for _ in rows]
        with e.loop(0, place.depth) as d:
            offset, panel_row = (place.a_depth + d).load(), place.packed + d * self.panel
            bs = [(panel_row + v * lanes).load(lanes) for v in range(count)]
            for row, totals in zip(rows, cells, strict=True):
                a = (row + offset).load().splat(lanes)
                for b, total in zip(bs, totals, strict=True):
                    total.set(a.fma(b, total.get()))
        results = [[total.get() for total in totals] for totals in cells]
        whole = (top + height <= o.rows) & place.width.equals(count * lanes) & int(fast_path)
        for adds in (False, True) if fast_path else ():
            with e.when(whole & (place.adds if adds else ~place.adds)):
                for i, values in enumerate(results):
                    target = place.c + (o.c_rows + (top + i)).load()
                    for v, value in enumerate(values):
                        at = target + v * lanes
                        at.store(at.load(lanes) + value if adds else value)
        with e.when(~whole):
            for i, values in enumerate(results):
                for v, value in enumerate(values):
                    (self.spilled + (i * self.panel + v * lanes)).store(value)
            self._store_ragged(place, top, (o.rows - top).minimum(height), count)

    def _store_ragged(self, place: _Place, top: Value, height: Value, count: int) -> None:
        e, lanes = self.e, self.lanes
        active = e.first_lanes(place.width - (count - 1) * lanes, lanes)
        with e.loop(0, height) as i:
            target = place.c + (self.o.c_rows + (top + i)).load()
            for v in range(count):
                mask = active if v == count - 1 else None
                at, value = (
                    target + v * lanes,
                    (self.spilled + (i * self.panel + v * lanes)).load(lanes),
                )
                old = at.load(lanes, place.adds if mask is None else mask & place.adds)
                at.store(old + value, mask)


class _Place(NamedTuple):
    """One packed panel, and the columns of C that it makes."""

    a_depth: Pointer
    packed: Pointer
    depth: Value
    c: Pointer
    width: Value
    adds: Value


@functools.cache
def gemm_text(dtype: str, vectors: Vectors) -> str:
    return _Gemm(dtype, vectors).text()
