"""Routines with the operands of `gemm.py`, for products that cannot pay for packing."""

from __future__ import annotations

import functools
from collections.abc import Callable

from kroton.backends.cpu.emitter import Cell, Emitter, Value
from kroton.backends.cpu.gemm import Operands, operands_of
from kroton.backends.cpu.machine import Vectors

_LANEWISE_ROWS, _LANEWISE_VECTORS = 3, 2
_STREAMS = 4  # Rows or columns of B that are read together.


def _over_lanes(
    e: Emitter,
    count: Value,
    lanes: int,
    step: int,
    body: Callable[[Value, int, Value | None], None],
) -> None:
    """Call `body(first, lanes, mask)` for whole steps, and then for masked vectors."""
    whole = count & -step
    with e.loop(0, whole, step) as j:
        body(j, step, None)
    with e.loop(whole, count, lanes) as j:
        body(j, lanes, e.first_lanes(count - j, lanes))


@functools.cache
def lanewise_text(dtype: str, vectors: Vectors) -> str:
    """Each column has its own A, as in a depthwise convolution:

    C[c_rows[i] + j] (+)= sum over d of A[a_rows[i] + a_depth[d] + j] * B[d * b_depth + j]
    """
    e, lanes = Emitter(len(Operands._fields)), vectors.lanes(dtype)
    o = operands_of(e, dtype)
    with e.loop(0, o.rows, _LANEWISE_ROWS) as top:
        numbers = [(top + i).minimum(o.rows - 1) for i in range(_LANEWISE_ROWS)]
        rows = [o.a + (o.a_rows + i).load() for i in numbers]
        targets = [o.c + (o.c_rows + i).load() for i in numbers]

        def columns(j: Value, width: int, mask: Value | None) -> None:
            adds = o.accumulate.differs(0)
            olds = [(c + j).load(width, adds if mask is None else mask & adds) for c in targets]
            totals = list(map(Cell, olds))
            with e.loop(0, o.depth) as d:
                offset, b = (
                    (o.a_depth + d).load() + j,
                    (o.b + (d * o.b_depth + j)).load(width, mask),
                )
                for row, total in zip(rows, totals, strict=True):
                    total.set((row + offset).load(width, mask).fma(b, total.get()))
            for target, total in zip(targets, totals, strict=True):
                (target + j).store(total.get(), mask)

        _over_lanes(e, o.columns, lanes, _LANEWISE_VECTORS * lanes, columns)
    return e.text()


@functools.cache
def row_by_row_text(dtype: str, vectors: Vectors) -> str:
    """Streams B once for each row. Either its rows or its columns must be contiguous."""
    e, lanes = Emitter(len(Operands._fields)), vectors.lanes(dtype)
    o = operands_of(e, dtype)
    with e.loop(0, o.rows) as i:
        a, c = o.a + (o.a_rows + i).load(), o.c + (o.c_rows + i).load()
        with e.when(o.accumulate.equals(0)):
            c.clear(o.columns)
        with e.loop(0, o.depth) as d:
            (o.packed + d).store((a + (o.a_depth + d).load()).load())

        def add_rows(d: Value, count: int) -> None:
            factors = [(o.packed + d + k).load() for k in range(count)]
            rows = [o.b + (d + k) * o.b_depth for k in range(count)]

            def add(j: Value, width: int, mask: Value | None) -> None:
                total = (c + j).load(width, mask)
                for factor, row in zip(factors, rows, strict=True):
                    total = (row + j).load(width, mask).fma(factor, total)
                (c + j).store(total, mask)

            _over_lanes(e, o.columns, lanes, 2 * lanes, add)

        def add_columns(j: Value, count: int) -> None:
            columns = [o.b + (j + k) * o.b_column for k in range(count)]
            totals = [Cell(e.constant(0, dtype, lanes)) for _ in columns]

            def add(d: Value, width: int, mask: Value | None) -> None:
                factors = (o.packed + d).load(width, mask)
                for column, total in zip(columns, totals, strict=True):
                    total.set((column + d).load(width, mask).fma(factors, total.get()))

            _over_lanes(e, o.depth, lanes, lanes, add)
            for k, cell in enumerate(totals):
                total = cell.get()
                while half := total.lanes // 2:
                    total = total.shuffle(range(half)) + total.shuffle(range(half, 2 * half))
                (c + j + k).store((c + j + k).load() + total)

        by_rows = o.b_column.equals(1)
        for taken, count, add_some in (
            (by_rows, o.depth, add_rows),
            (~by_rows, o.columns, add_columns),
        ):
            with e.when(taken):
                with e.loop(0, count & -_STREAMS, _STREAMS) as first:
                    add_some(first, _STREAMS)
                with e.loop(count & -_STREAMS, count) as first:
                    add_some(first, 1)
    return e.text()
