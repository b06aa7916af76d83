"""The products of Winograd's method: many small matrices, in scratch that is padded to suit.

There are no tables and no ragged edges, so it pays to multiply planes that fit in L1.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

from kroton.targets.cpu.emitter import BITS, Emitter, Pointer, Value
from kroton.targets.cpu.gemm import TILE_ROWS, Tile, panel_width, row_tiles
from kroton.targets.cpu.machine import Vectors

TRANSPOSED_ROWS = 8  # Of a narrow tile.


class PlaneOperands(NamedTuple):
    """C = A @ B in each plane. B is packed, and a tile may overrun the rows of A and C."""

    planes: Value | int
    rows: Value
    columns: Value  # Whole vectors.
    runs: Value | int  # The depth is some runs of terms, with gaps between them in A.
    run: Value
    run_pitch: Value | int
    a: Pointer
    a_plane: Value
    a_pitch: Value  # Of its rows or, if it is transposed, of its terms.
    b: Pointer
    b_plane: Value
    c: Pointer
    c_plane: Value
    accumulate: Value | int
    # Memory that is wanted next, fetched meanwhile: the elements of each for one plane.
    source: Pointer
    source_share: Value
    owned: Pointer
    owned_share: Value


class Narrow(NamedTuple):
    """Operands that a routine is made for, when C is narrower than a panel.

    Its tiles must be tall to fill the registers, so their rows must lie at constant offsets.
    """

    a_pitch: int
    columns: int


@functools.cache
def planes_text(dtype: str, vectors: Vectors, transposed: bool, narrow: Narrow | None) -> str:
    e, lanes = Emitter(len(PlaneOperands._fields)), vectors.lanes(dtype)
    o = e.named(PlaneOperands, **dict.fromkeys(["a", "b", "c", "source", "owned"], dtype))
    panel = panel_width(dtype, vectors)
    a_pitch, columns = narrow or (o.a_pitch, o.columns)
    row_pitch, term_pitch = (1, a_pitch) if transposed else (a_pitch, 1)
    adds = e.align(o.accumulate)[0].differs(0)

    def multiply(a: Pointer, b: Pointer, c: Pointer, height: int, count: int) -> None:
        tile = Tile(e, dtype, lanes, height, count)
        with e.loop(0, o.runs) as run:
            first = a + run * o.run_pitch
            rows = [first + i * row_pitch for i in range(height)]
            unrolled = 2 if narrow or (height == TILE_ROWS and count * lanes == panel) else 1
            tile.add(
                rows, lambda d: d * term_pitch, b + run * o.run * panel, panel, o.run, unrolled
            )
        for i, values in enumerate(tile.values()):
            for v, value in enumerate(values):
                at = c + i * columns + v * lanes
                at.store(value + at.load(lanes, adds) if transposed else value)

    def tiles(count: int) -> list[tuple[int, Value, Value]]:
        zero = e.constant(0)
        if not narrow:
            return row_tiles(o.rows)
        if transposed:
            return [(TRANSPOSED_ROWS, zero, o.rows)]
        if (2 * TILE_ROWS + 1) * count >= vectors.registers:
            return [(TILE_ROWS, zero, o.rows)]
        tall = (o.rows + (TILE_ROWS - 1)) // (2 * TILE_ROWS) * (2 * TILE_ROWS)
        return [(2 * TILE_ROWS, zero, tall), (TILE_ROWS, tall, o.rows)]

    with e.loop(0, o.planes) as plane:
        for start, share in ((o.source, o.source_share), (o.owned, o.owned_share)):
            with e.loop(plane * share, (plane + 1) * share, 512 // BITS[dtype]) as line:
                (start + line).prefetch(level=2)
        a = o.a + plane * o.a_plane
        with e.loop(0, columns, panel) as j:
            b = o.b + (plane * o.b_plane + j * o.runs * o.run)
            c, width = o.c + (plane * o.c_plane + j), (columns - j).minimum(panel)
            for count in [narrow.columns // lanes] if narrow else range(1, panel // lanes + 1):
                with e.when(width.equals(count * lanes)):
                    for height, first, last in tiles(count):
                        with e.loop(first, last, height) as i:
                            multiply(a + i * row_pitch, b, c + i * columns, height, count)
    return e.text()
