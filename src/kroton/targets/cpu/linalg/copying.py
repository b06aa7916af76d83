"""Copy a matrix with any strides into one whose rows are contiguous."""

from __future__ import annotations

import functools

from kroton.targets.cpu.emitter import Emitter, transposed
from kroton.targets.cpu.linalg.blocks import BLOCK, Matrix
from kroton.targets.cpu.machine import Vectors

_WIDEST_SQUARE = 8


@functools.cache
def copy_text(dtype: str, vectors: Vectors) -> str:
    """A ragged end is copied by a last vector that overlaps the one before."""
    e, lanes = Emitter(7), min(vectors.lanes(dtype), _WIDEST_SQUARE)
    rows, columns, start, row, column, target_start, target_row = e.parameters
    source = Matrix(e.pointer(start, dtype), row, column)
    target = Matrix(e.pointer(target_start, dtype), target_row)
    by_rows = (columns >= lanes) & column.equals(1)
    by_squares = (columns >= lanes) & (rows >= lanes) & row.equals(1) & ~by_rows
    with e.when(by_rows), e.loop(0, rows) as i:
        read, written, last = source.at(i, 0), target.at(i, 0), columns - lanes
        with e.loop(0, last, lanes) as j:
            (written + j).store((read + j).load(lanes))
        (written + last).store((read + last).load(lanes))
    with e.when(by_squares), e.loop(0, columns, BLOCK) as left, e.loop(0, rows, lanes) as top:
        i = top.minimum(rows - lanes)
        with e.loop(left, (left + BLOCK).minimum(columns), lanes) as near:
            j = near.minimum(columns - lanes)
            read, written = source.at(i, j).opaque(), target.at(i, j).opaque()
            square = [(read + column * n).load(lanes) for n in range(lanes)]
            for n, line in enumerate(transposed(square)):
                (written + target_row * n).store(line)
    with e.when(~by_rows & ~by_squares), e.loop(0, rows) as i, e.loop(0, columns) as j:
        target.at(i, j).store(source.at(i, j).load())
    return e.text()
