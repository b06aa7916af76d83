"""The product and the transpose of blocks in scratch, whose rows are padded to whole vectors."""

from __future__ import annotations

import functools
from typing import NamedTuple

from kroton.targets.cpu.emitter import Emitter, Pointer, Value, transposed
from kroton.targets.cpu.gemm import Tile, ceiling, panel_width, row_tiles
from kroton.targets.cpu.machine import Vectors

_NARROW_TILE_ROWS = 8


class ProductOperands(NamedTuple):
    """`C[i * c_row + j] (+)= sum over d of A[i * a_row + d * a_depth] * B[d * b_row + j]`."""

    rows: Value
    columns: Value
    depth: Value
    a: Pointer
    a_row: Value
    a_depth: Value
    b: Pointer
    b_row: Value
    c: Pointer
    c_row: Value
    accumulate: Value


@functools.cache
def product_text(dtype: str, vectors: Vectors) -> str:
    """Nothing is packed: A is read an element at a time, and so may lie in any way."""
    e, lanes = Emitter(len(ProductOperands._fields)), vectors.lanes(dtype)
    o, panel = e.named(ProductOperands, a=dtype, b=dtype, c=dtype), panel_width(dtype, vectors)

    def tile(top: Value, left: Value, height: int, count: int) -> None:
        """Rows past the last repeat it, and store the same values again."""
        rows = [(top + i).minimum(o.rows - 1) for i in range(height)]
        sums, starts = Tile(e, dtype, lanes, height, count), [o.a + i * o.a_row for i in rows]
        sums.add(
            [a.opaque() for a in starts], lambda d: d * o.a_depth, o.b + left, o.b_row, o.depth, 1
        )
        targets = [o.c + (i * o.c_row + left) for i in rows]
        places = [target + v * lanes for target in targets for v in range(count)]
        results = [value for values in sums.values() for value in values]
        for adds in (False, True):
            with e.when(o.accumulate.equals(int(adds))):
                pairs = zip(places, results, strict=True)
                totals = [at.load(lanes) + value for at, value in pairs] if adds else results
                for at, total in zip(places, totals, strict=True):
                    at.store(total)

    wide = o.columns + (lanes - 1) & -panel
    for height, start, stop in row_tiles(o.rows):
        with e.loop(start, stop, height) as top, e.loop(0, wide, panel) as left:
            tile(top, left, height, panel // lanes)
    rest = ceiling(o.columns - wide, lanes)
    for count in range(1, panel // lanes):
        with e.when(rest.equals(count)), e.loop(0, o.rows, _NARROW_TILE_ROWS) as top:
            tile(top, wide, _NARROW_TILE_ROWS, count)
    return e.text()


class TransposeOperands(NamedTuple):
    rows: Value  # Of the source.
    columns: Value
    source: Pointer
    source_row: Value
    target: Pointer
    target_row: Value


@functools.cache
def transpose_text(dtype: str, vectors: Vectors) -> str:
    """It moves whole squares of vectors."""
    e, lanes = Emitter(len(TransposeOperands._fields)), vectors.lanes(dtype)
    o = e.named(TransposeOperands, source=dtype, target=dtype)
    with e.loop(0, o.rows, lanes) as i, e.loop(0, o.columns, lanes) as j:
        source = (o.source + (i * o.source_row + j)).opaque()
        target = (o.target + (j * o.target_row + i)).opaque()
        square = [(source + n * o.source_row).load(lanes) for n in range(lanes)]
        for n, column in enumerate(transposed(square)):
            (target + n * o.target_row).store(column)
    return e.text()
