"""The routine of `gemm.py` for a few tiles of rows, which reads B once and where it lies.

Packing a block leaves the arithmetic idle, and multiplying it leaves memory idle. With so few rows
both take about as long, so here each tile fetches a share of the next part of B as it multiplies.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator

from kroton.targets.cpu.emitter import BITS, Cell, Emitter, Pointer, Value
from kroton.targets.cpu.gemm import TILE_ROWS, Operands, operands_of, panel_width, row_tiles
from kroton.targets.cpu.lookahead import LINE_BYTES
from kroton.targets.cpu.machine import Vectors
from kroton.targets.cpu.thin import dot_tile, over_lanes

# Rows of B that are read side by side. Memory likes few, and each pass also reads and writes C.
_TERMS, _FEW_ROWS = 32, 8


def _tiles(e: Emitter, o: Operands) -> Iterator[tuple[Value, list[Pointer], Value]]:
    """Each tile's first row, its rows of A, and which half of what comes next it fetches."""
    for height, start, stop in row_tiles(o.rows):
        with e.loop(start, stop, height) as top:
            numbers = [(top + i).minimum(o.rows - 1) for i in range(height)]
            yield top, [o.a + (o.a_rows + i).load() for i in numbers], (top // TILE_ROWS) & 1


def _along_rows(e: Emitter, o: Operands, lanes: int, panel: int) -> None:
    line = 8 * LINE_BYTES // BITS[o.b.dtype]
    terms = (o.rows <= _FEW_ROWS).select(e.constant(_TERMS // 2), _TERMS)
    with e.loop(0, o.depth.maximum(1), terms) as first:
        adds = o.accumulate.differs(0) | (first > 0)

        def columns(j: Value, width: int, mask: Value | None) -> None:
            for top, rows, half in _tiles(e, o):
                totals = [Cell(e.constant(0, o.c.dtype, width)) for _ in rows]
                ahead = terms * o.b_depth + half * (width // 2)
                with e.loop(first, o.depth.minimum(first + terms)) as d:
                    offset, at = (o.a_depth + d).load(), o.b + (d * o.b_depth + j)
                    for within in range(0, width // 2, line):
                        (at + (ahead + within)).prefetch(level=2)
                    b = at.load(width, mask).cast(o.c.dtype)
                    for row, total in zip(rows, totals, strict=True):
                        total.set(b.fma((row + offset).load(), total.get()))
                for i, total in enumerate(totals):
                    with e.when(top + i < o.rows):
                        target = o.c + ((o.c_rows + (top + i)).load() + j)
                        before = target.load(width, adds if mask is None else mask & adds)
                        target.store(before + total.get(), mask)

        over_lanes(e, o.columns, lanes, panel, columns)


def _down_columns(e: Emitter, o: Operands, lanes: int, count: int) -> None:
    """Dot products with `count` columns at a time."""
    with e.loop(0, o.columns, count) as left:
        columns = [o.b + (left + j).minimum(o.columns - 1) * o.b_column for j in range(count)]
        for top, rows, half in _tiles(e, o):
            ahead = (count + half * (count // 2)) * o.b_column
            fetched = [column + ahead for column in columns[: count // 2]]
            dot_tile(o, lanes, (top, left), rows, columns, fetched, level=2)


@functools.cache
def streaming_text(by_rows: bool, dtype: str, vectors: Vectors, b_dtype: str | None = None) -> str:
    """B's rows must be contiguous, or without `by_rows` its columns and A's rows."""
    e, lanes = Emitter(len(Operands._fields)), vectors.lanes(dtype)
    o, panel = operands_of(e, dtype, b_dtype), panel_width(dtype, vectors)
    if by_rows:
        _along_rows(e, o, lanes, panel)
    else:
        _down_columns(e, o, lanes, min(panel // lanes, lanes))
    return e.text()
