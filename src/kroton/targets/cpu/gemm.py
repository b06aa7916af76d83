"""The one routine behind every matrix product and convolution.

    C[c_rows[i] + j] (+)= sum over d of A[a_rows[i] + a_depth[d]] * B[d * b_depth + j * b_column]

A and C are addressed through tables of offsets, so windows, strides, dilations and transposes are
all the same to it. B is packed, a block at a time, into panels as wide as the tile of C that the
inner loop keeps in registers. A few rows of A stay in L1 while the block streams past them.
Meanwhile the next rows of A, the next block of B and the tile of C are fetched.
B may be a narrow float, which is widened as it is packed.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

from kroton.system.host import cache_sizes
from kroton.targets.cpu.emitter import BITS, Cell, Emitter, Pointer, Value, transposed
from kroton.targets.cpu.lookahead import LINE_BYTES, Lookahead
from kroton.targets.cpu.machine import Vectors

TILE_ROWS = 6
PACKED_BYTES = 512 << 10  # Room for a block of B on any processor.
_SMALLEST_BLOCK = 96 << 10
_SHALLOWEST_BLOCK, _DEEPEST_BLOCK = 128, 1024  # Longer sums would lose digits.
_PACKED_TOGETHER = 4  # Rows of B.
_ROWS_AHEAD = 8  # Of B, fetched while packing: its rows are too short for the hardware to follow.
_UNROLLED = 4
_STRIP_ROWS, _STRIP_DEPTH = 48, 256  # Of a transposed A: whole cache lines, and whole tiles.
_STRIP_PITCH = _STRIP_DEPTH * TILE_ROWS + 16  # From the terms of one of its tiles to the next's.
_FAR_BYTES, _FEWEST_PANELS_TO_COPY = 1024, 4
_RUN = 16  # Rows of a strip that must be neighbours.
_LEAST_TO_FETCH = 1 << 19  # Multiply-adds. A smaller product would lose more than it could gain.
PACK_AND_MULTIPLY, PACK, MULTIPLY = range(3)
WIDEST_PANEL = 64  # In elements; every panel width divides it.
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
    b_column: Value  # If B is packed already, its whole depth.
    c: Pointer
    c_rows: Pointer
    accumulate: Value
    packed: Pointer  # `PACKED_BYTES` of scratch or, in the other modes, room for all of B.
    mode: Value


def operands_of(e: Emitter, dtype: str, b_dtype: str | None = None) -> Operands:
    kinds = dict.fromkeys(["a", "c", "packed"], dtype) | {"b": b_dtype or dtype}
    kinds.update(dict.fromkeys(["a_rows", "a_depth", "c_rows"], "int64"))
    return e.named(Operands, **kinds)


def ceiling(top: Value, bottom: Value | int) -> Value:
    return (top + bottom - 1) // bottom


def panel_width(dtype: str, vectors: Vectors) -> int:
    return (4 if vectors.registers >= 32 else 2) * vectors.lanes(dtype)


def block_elements(dtype: str) -> int:
    """Of a block of B, which stays in L2 while A and C pass through."""
    return max(min(3 * cache_sizes().l2 // 8, PACKED_BYTES), _SMALLEST_BLOCK) * 8 // BITS[dtype]


def _deepest(dtype: str, panel: int) -> int:
    """The terms of a block. The more there are, the less often C is read and written again."""
    in_half_of_l1 = cache_sizes().l1 // 2 * 8 // BITS[dtype] // TILE_ROWS
    fitting = min(in_half_of_l1, block_elements(dtype) // panel, _DEEPEST_BLOCK)
    return max(fitting & -_SHALLOWEST_BLOCK, _SHALLOWEST_BLOCK)


def row_tiles(rows: Value) -> list[tuple[int, Value, Value]]:
    """The heights of the tiles that cover some rows, each with its range."""
    shorter, rest = 2 * TILE_ROWS // 3, rows % TILE_ROWS
    two_short = (rest > 0) & (rest + TILE_ROWS <= 2 * shorter) & (rows > TILE_ROWS)
    tall = (rest > shorter).select(rows, rows - rest - two_short.select(TILE_ROWS, 0))
    return [(TILE_ROWS, rows.emitter.constant(0), tall), (shorter, tall, rows)]


class Tile:
    """Some rows of C, `count` vectors wide, in registers."""

    def __init__(
        self,
        e: Emitter,
        dtype: str,
        lanes: int,
        height: int,
        count: int,
        multiply_add: Callable[[Value, Value, Value], Value] = Value.fma,
    ) -> None:
        self._e, self._lanes, self._count, self._multiply_add = e, lanes, count, multiply_add
        zero = e.constant(0, dtype, lanes)
        self._cells = [[Cell(zero) for _ in range(count)] for _ in range(height)]

    def add(
        self,
        rows: list[Pointer],
        offset_of: Callable[[Value], Value],
        packed: Pointer,
        panel: Value | int,
        depth: Value,
        unrolled: int,
    ) -> None:
        """Add the product of rows of A, whose terms lie at these offsets, and a panel of B."""
        whole, lanes = depth & -unrolled, self._lanes
        parts = [(self._e.constant(0), whole, unrolled), (whole, depth, 1)]
        for start, stop, step in parts[: 1 + (unrolled > 1)]:
            with self._e.loop(start, stop, step) as d:
                first = packed + d * panel
                for term in range(step):
                    offset, b_row = offset_of(d + term), first + term * panel
                    bs = [(b_row + v * lanes).load(lanes) for v in range(self._count)]
                    for row, totals in zip(rows, self._cells, strict=True):
                        a = (row + offset).load().splat(lanes)
                        for b, total in zip(bs, totals, strict=True):
                            total.set(self._multiply_add(a, b, total.get()))

    def values(self) -> list[list[Value]]:
        return [[total.get() for total in totals] for totals in self._cells]


class Gemm:
    def __init__(self, dtype: str, vectors: Vectors, b_dtype: str | None = None) -> None:
        self.e = e = Emitter(len(Operands._fields))
        self.dtype, self.lanes = dtype, vectors.lanes(dtype)
        self.panel = panel_width(dtype, vectors)
        self.widest = self.panel // self.lanes
        self.deepest = _deepest(dtype, self.panel)
        self.o = operands_of(e, dtype, b_dtype)
        self.turns = TILE_ROWS if self.lanes * BITS[dtype] >= 512 else 2  # To fetch in, for a tile.
        self.fetches = self.o.rows * self.o.columns * self.o.depth >= _LEAST_TO_FETCH
        self.lookaheads: tuple[Lookahead, ...] = ()
        self.spilled = e.array(dtype, _NARROW_TILE_ROWS * self.panel)

    def text(self) -> str:
        e, o = self.e, self.o
        some_depth = o.depth.maximum(1)  # A product of no terms still writes its zeros.
        once, whole = o.mode.equals(PACK), o.mode.differs(PACK_AND_MULTIPLY)
        depths, widths = Cell(some_depth), Cell(o.columns.maximum(1))
        in_strips = self._is_worth_copying(~once)
        deepest = in_strips.select(min(_STRIP_DEPTH, self.deepest), self.deepest)
        with e.when(~once & (some_depth > deepest)):  # Small products skip the divisions.
            depths.set(ceiling(some_depth, ceiling(some_depth, deepest)))
        room, panels = block_elements(self.dtype) // self.panel, ceiling(o.columns, self.panel)
        with e.when(~once & (panels * depths.get() > room)):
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
                packed = o.packed + whole.select(j0 * o.b_column + d0 * self.panel, 0)
                pitch = whole.select(o.b_column, depth)
                with e.when(~once):
                    block = Block(o.a_depth + d0, packed, pitch, depth, o.c + j0, columns, adds)
                    is_last = d0 + block_depth >= some_depth
                    d1, j1 = is_last.select(0, d0 + block_depth), is_last.select(j0 + columns, j0)
                    self._multiply_strips(block, in_strips, self._next_of_b(block, d1, j1))
        return e.text()

    def _turns(self, block: Block, rows: Value) -> Value:
        return rows // TILE_ROWS * ceiling(block.width, self.panel) * self.turns

    def _next_of_b(self, block: Block, d: Value, j: Value) -> Lookahead:
        """The block after this one, from term `d` of column `j`. Hardware follows a packed one."""
        o = self.o
        depth, columns = (o.depth - d).minimum(block.depth), (o.columns - j).minimum(block.width)
        first, by_rows = o.b + (d * o.b_depth + j * o.b_column), o.b_column.equals(1)
        runs = o.mode.equals(MULTIPLY).select(0, by_rows.select(depth, columns))
        pitch = by_rows.select(o.b_depth, o.b_column)
        length = by_rows.select(columns, depth) * (BITS[o.b.dtype] // 8)
        return Lookahead(lambda n: first + n * pitch, runs, length, self._turns(block, o.rows))

    def _next_of_a(self, block: Block, top: Value, rows: Value, in_strips: Value) -> Lookahead:
        """The terms of the strip after these rows, or else the rows after the first tile."""
        o, following = self.o, top + in_strips.select(_STRIP_ROWS, TILE_ROWS)
        has_more = (following < o.rows) & (block.depth > 0)
        table = block.a_depth.where(in_strips, o.a_rows + following)
        first = o.a + (o.a_rows + following).where(in_strips, block.a_depth).load(mask=has_more)
        runs = has_more.select(in_strips.select(block.depth, o.rows - following), 0)
        length = in_strips.select(_STRIP_ROWS, block.depth) * (BITS[self.dtype] // 8)
        turns = self._turns(block, rows)
        return Lookahead(lambda n: first + (table + n).load(), runs, length, turns)

    def _packed_at(self, depth: Value, d: Value, j: Value) -> Pointer:
        within = j & (self.panel - 1)
        return self.o.packed + ((j - within) * depth + d * self.panel + within)

    def _pack(self, b: Pointer, depth: Value, columns: Value) -> None:
        e, o, lanes = self.e, self.o, self.lanes
        by_rows = o.b_column.equals(1)
        with e.when(by_rows), e.loop(0, depth, _PACKED_TOGETHER) as top:
            ds = [(top + i).minimum(depth - 1) for i in range(_PACKED_TOGETHER)]
            rows, whole = [(b + d * o.b_depth, d) for d in ds], columns & -self.panel
            with e.loop(0, whole, self.panel) as j:
                for row, d in rows:
                    for line in range(0, self.panel, 512 // BITS[self.dtype]):
                        (row + (_ROWS_AHEAD * o.b_depth + j + line)).prefetch()
                    (o.packed + (j * depth + d * self.panel)).store((row + j).load(self.panel))
            with e.loop(whole, columns, lanes) as j:
                for row, d in rows:
                    part = (row + j).load(lanes, e.first_lanes(columns - j, lanes))
                    self._packed_at(depth, d, j).store(part)
        with e.when(~by_rows), e.loop(0, columns, lanes) as j:
            sources = [b + (j + i).minimum(columns - 1) * o.b_column for i in range(lanes)]
            whole = o.b_depth.equals(1).select(depth & -lanes, 0)
            with e.loop(0, whole, lanes) as d:
                target = self._packed_at(depth, d, j)
                square = [(s + d).load(lanes).cast(self.dtype) for s in sources]
                for i, row_part in enumerate(transposed(square)):
                    (target + i * self.panel).store(row_part)
            with e.loop(whole, depth) as d:
                offset = d * o.b_depth
                self._packed_at(depth, d, j).store(e.vector([(s + offset).load() for s in sources]))

    def _is_worth_copying(self, has_a: Value) -> Value:
        """A transposed A takes a cache line for each term, and far apart they evict one another."""
        o = self.o
        is_large = has_a & (o.rows >= _RUN) & (o.columns >= self.panel) & (o.depth >= _RUN)
        down, along = (
            (table + 1).load(mask=is_large) - table.load(mask=is_large)
            for table in (o.a_rows, o.a_depth)
        )
        is_far = along * BITS[self.dtype] >= 8 * _FAR_BYTES
        return down.equals(1) & (is_far | (o.columns >= _FEWEST_PANELS_TO_COPY * self.panel))

    def _multiply_strips(self, block: Block, in_strips: Value, next_b: Lookahead) -> None:
        """`_multiply` then sees each strip as all of A."""
        e, o = self.e, self.o
        strip = e.array(self.dtype, _STRIP_ROWS // TILE_ROWS * _STRIP_PITCH)
        strip_rows, strip_depth = e.array("int64", _STRIP_ROWS), e.array("int64", _STRIP_DEPTH)
        with e.when(in_strips):
            places = [i // TILE_ROWS * _STRIP_PITCH + i % TILE_ROWS for i in range(_STRIP_ROWS)]
            strip_rows.store(e.constants(places, "int64"))
            with e.loop(0, block.depth) as d:
                (strip_depth + d).store(d * TILE_ROWS)
        height = in_strips.select(_STRIP_ROWS, o.rows)
        with e.loop(0, o.rows, height) as top:
            rows, is_copied = (o.rows - top).minimum(height), Cell(in_strips)
            with e.when(in_strips):
                is_copied.set(self._copy_strip(block, o.a_rows + top, rows, strip))
            copied = is_copied.get()
            self.lookaheads = self._next_of_a(block, top, rows, in_strips), next_b
            self.o = o._replace(
                rows=rows,
                a=strip.where(copied, o.a),
                a_rows=strip_rows.where(copied, o.a_rows + top),
                c_rows=o.c_rows + top,
            )
            self._multiply(block._replace(a_depth=strip_depth.where(copied, block.a_depth)))
        self.o = o

    def _copy_strip(self, block: Block, offsets: Pointer, rows: Value, strip: Pointer) -> Value:
        """Gives whether it could, which is if the rows lie in runs."""
        e, runs, is_ragged = self.e, [], self.e.constant(False, "bool")
        for first in range(0, _STRIP_ROWS, _RUN):
            mask = e.first_lanes(rows - first, _RUN)
            run = (offsets + first).load(_RUN, mask)
            is_ragged |= (mask & run.differs(e.constants(range(_RUN), "int64") + run.lane(0))).any()
            runs.append((self.o.a + run.lane(0), mask))
        with e.when(~is_ragged), e.loop(0, block.depth) as d:
            offset = (block.a_depth + d).load()
            parts = [(source + offset).load(_RUN, mask) for source, mask in runs]
            for tile in range(_STRIP_ROWS // TILE_ROWS):
                n, lane = divmod(tile * TILE_ROWS, _RUN)
                # The next term overwrites the two lanes that fill the vector.
                terms = parts[n].shuffle(range(lane, lane + 8), parts[(n + 1) % len(parts)])
                (strip + (d * TILE_ROWS + tile * _STRIP_PITCH)).store(terms)
        return ~is_ragged

    def _multiply(self, block: Block) -> None:
        e, rows, lanes = self.e, self.o.rows, self.lanes
        wide = (block.width + lanes - 1 & -self.panel).minimum(block.width)
        _, (shorter, tall, _) = row_tiles(rows)
        with e.when(wide > 0), e.loop(0, tall, TILE_ROWS) as i:
            starts = self._rows(i, TILE_ROWS)
            with e.loop(0, wide, self.panel) as j:
                self._fetching_tile(block.panel(j, self.panel), i, starts)
        with e.loop(0, wide, self.panel) as j, e.loop(tall, rows, shorter) as i:
            starts = self._rows(i, shorter)
            self._tile(block.panel(j, self.panel), i, starts, self.widest)
        place = block.panel(wide, self.panel)
        for count in range(1, self.widest):
            height = _NARROW_TILE_ROWS if 2 * count <= self.widest else TILE_ROWS
            with e.when(ceiling(place.width, lanes).equals(count)), e.loop(0, rows, height) as i:
                self._tile(place, i, self._rows(i, height), count)

    def _offsets(self, top: Value, height: int) -> list[Value]:
        """Rows past the last repeat it, and are not stored."""
        o = self.o
        return [(o.a_rows + (top + i).minimum(o.rows - 1)).load() for i in range(height)]

    def _rows(self, top: Value, height: int) -> list[Pointer]:
        return [self.o.a + offset for offset in self._offsets(top, height)]

    def _tile(self, place: Block, top: Value, rows: list[Pointer], count: int) -> None:
        tile, table = Tile(self.e, self.dtype, self.lanes, len(rows), count), place.a_depth
        tile.add(
            rows,
            lambda d: (table + d).load(),
            place.packed,
            self.panel,
            place.depth,
            _UNROLLED // 2,
        )
        self._store(place, top, tile.values())

    def _fetching_tile(self, place: Block, top: Value, rows: list[Pointer]) -> None:
        """A tile of full size. Its terms are cut into turns, and each starts with some fetches."""
        e, o = self.e, self.o
        tile = Tile(e, self.dtype, self.lanes, TILE_ROWS, self.widest)
        terms = ceiling(place.depth, self.turns * _UNROLLED) * _UNROLLED
        terms, height = self.fetches.select(terms, place.depth), TILE_ROWS // self.turns
        with e.loop(0, self.fetches.select(self.turns, 1)) as i:
            with e.when(self.fetches):
                for row in range(height):
                    c = place.c + (o.c_rows + (top + i * height + row).minimum(o.rows - 1)).load()
                    for j in range(0, self.panel, 8 * LINE_BYTES // BITS[self.dtype]):
                        (c + j).prefetch(to_write=True)
                for lookahead in self.lookaheads:
                    lookahead.fetch()
            start = (i * terms).minimum(place.depth)
            table, packed = place.a_depth + start, place.packed + start * self.panel
            depth = (place.depth - start).minimum(terms)
            tile.add(rows, lambda d: (table + d).load(), packed, self.panel, depth, _UNROLLED)
        self._store(place, top, tile.values())

    def _store(self, place: Block, top: Value, results: list[list[Value]]) -> None:
        e, o, lanes, height, count = self.e, self.o, self.lanes, len(results), len(results[0])
        whole = (top + height <= o.rows) & place.width.equals(count * lanes)
        for adds in (False, True):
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

    def _store_ragged(self, place: Block, top: Value, height: Value, count: int) -> None:
        """In pieces of halving widths, since many processors store masked lanes slowly."""
        e, piece = self.e, 1 << (count * self.lanes).bit_length() - 1
        while piece:
            j = place.width & -2 * piece
            with e.when((place.width & piece).differs(0)), e.loop(0, height) as i:
                at = place.c + ((self.o.c_rows + (top + i)).load() + j)
                value = (self.spilled + (i * self.panel + j)).load(piece)
                at.store(at.load(piece, place.adds) + value)
            piece //= 2


class Block(NamedTuple):
    """Packed panels, and the columns of C that they make."""

    a_depth: Pointer
    packed: Pointer
    pitch: Value  # From one panel to the next, for each column.
    depth: Value
    c: Pointer
    width: Value
    adds: Value

    def panel(self, j: Value, most: int) -> Block:
        width = (self.width - j).minimum(most)
        return self._replace(packed=self.packed + j * self.pitch, c=self.c + j, width=width)


@functools.cache
def gemm_text(dtype: str, vectors: Vectors, b_dtype: str | None = None) -> str:
    return Gemm(dtype, vectors, b_dtype).text()
