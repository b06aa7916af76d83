"""The products of Winograd's method: many small matrices, in scratch that is padded to suit.

There are no tables and no ragged edges, so it pays to multiply planes that fit in L1.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

from kroton.backends.cpu.emitter import BITS, Emitter, Pointer, Value
from kroton.backends.cpu.gemm import TILE_ROWS, Tile, panel_width, row_tiles
from kroton.backends.cpu.machine import Vectors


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


@functools.cache
def planes_text(dtype: str, vectors: Vectors, transposed: bool) -> str:
    e, lanes = Emitter(len(PlaneOperands._fields)), vectors.lanes(dtype)
    named = zip(PlaneOperands._fields, e.parameters, strict=True)
    pointers = ("a", "b", "c", "source", "owned")
    o = PlaneOperands(*(e.pointer(p, dtype) if n in pointers else p for n, p in named))  # type: ignore[arg-type]
    panel = panel_width(dtype, vectors)
    row_pitch, term_pitch = (1, o.a_pitch) if transposed else (o.a_pitch, 1)

    def multiply(a: Pointer, b: Pointer, c: Pointer, height: int, count: int) -> None:
        tile = Tile(e, dtype, lanes, height, count)
        with e.loop(0, o.runs) as run:
            rows = [a + (run * o.run_pitch + i * row_pitch) for i in range(height)]
            unrolled = 2 if height == TILE_ROWS and count * lanes == panel else 1
            tile.add(
                rows, lambda d: d * term_pitch, b + run * o.run * panel, panel, o.run, unrolled
            )
        for i, values in enumerate(tile.values()):
            for v, value in enumerate(values):
                at = c + i * o.columns + v * lanes
                at.store(value + at.load(lanes, adds) if transposed else value)

    adds = e.align(o.accumulate)[0].differs(0)
    with e.loop(0, o.planes) as plane:
        for start, share in ((o.source, o.source_share), (o.owned, o.owned_share)):
            with e.loop(plane * share, (plane + 1) * share, 512 // BITS[dtype]) as line:
                (start + line).prefetch(level=2)
        a = o.a + plane * o.a_plane
        with e.loop(0, o.columns, panel) as j:
            b = o.b + (plane * o.b_plane + j * o.runs * o.run)
            c, width = o.c + (plane * o.c_plane + j), (o.columns - j).minimum(panel)
            for count in range(1, panel // lanes + 1):
                with e.when(width.equals(count * lanes)):
                    for height, first, last in row_tiles(o.rows):
                        with e.loop(first, last, height) as i:
                            multiply(a + i * row_pitch, b, c + i * o.columns, height, count)
    return e.text()
