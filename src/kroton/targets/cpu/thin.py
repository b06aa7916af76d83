"""Routines with the operands of `gemm.py`, for products that cannot pay for packing."""

from __future__ import annotations

import functools
from collections.abc import Callable

from kroton.core.dtypes import NARROW_FLOATS
from kroton.targets.cpu.emitter import BITS, Cell, Emitter, Pointer, Value
from kroton.targets.cpu.gemm import Operands, ceiling, operands_of
from kroton.targets.cpu.machine import Vectors

_LANEWISE_VECTORS = 2
_REGISTERS_PER_ROW = 5
_BLOCK = 256  # Terms that are summed before they join the result, so that a long sum keeps digits.
_WIDEST = 4096  # Columns of such a sum.
_STREAMS = 4  # Rows or columns of B that are read together.
_BYTES_AHEAD = 1024  # Of each stream, at least, from what is read to what is fetched.
DOT_COLUMNS = 4  # Of a tile of dot products.
UNPACKED_ROWS = 8


def over_lanes(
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
def lanewise_text(dtype: str, vectors: Vectors, group: int = 1) -> str:
    """Each column has its own A, as in a depthwise convolution:

    C[c_rows[i] + j] (+)= sum over d of A[a_rows[i] + a_depth[d] + j] * B[d * b_depth + j]

    With a `group`, which divides the lanes, so many neighbouring columns share their A. The depth
    then has that many parts, and part `c` reads the group's column `c` at the first part's places.
    """
    e, lanes = Emitter(len(Operands._fields)), vectors.lanes(dtype)
    o = operands_of(e, dtype)
    height, depth = vectors.registers // _REGISTERS_PER_ROW, o.depth // group
    with e.loop(0, o.rows, height) as top:
        numbers = [(top + i).minimum(o.rows - 1) for i in range(height)]
        rows = [o.a + (o.a_rows + i).load() for i in numbers]
        targets = [o.c + (o.c_rows + i).load() for i in numbers]

        def columns(j: Value, width: int, mask: Value | None) -> None:
            with e.loop(0, depth.maximum(1), _BLOCK) as first:
                totals = [Cell(e.constant(0, dtype, width)) for _ in rows]
                with e.loop(first, depth.minimum(first + _BLOCK)) as d:
                    offset = (o.a_depth + d).load() + j
                    places = (o.b + ((d + depth * c) * o.b_depth + j) for c in range(group))
                    factors = [place.load(width, mask) for place in places]
                    for row, total in zip(rows, totals, strict=True):
                        a = (row + offset).load(width, mask)
                        for c, b in enumerate(factors):
                            column = a.shuffle([i - i % group + c for i in range(width)])
                            total.set(column.fma(b, total.get()))
                adds = o.accumulate.differs(0) | (first > 0)
                olds = [(c + j).load(width, adds if mask is None else mask & adds) for c in targets]
                for target, old, total in zip(targets, olds, totals, strict=True):
                    (target + j).store(old + total.get(), mask)

        over_lanes(e, o.columns, lanes, _LANEWISE_VECTORS * lanes, columns)
    return e.text()


def _in_streams(e: Emitter, start: Value, stop: Value, body: Callable[[list[Value]], None]) -> None:
    """Take one line of B from each of a few parts, so that each part is read as one long stream."""
    apart = (stop - start) // _STREAMS
    with e.loop(start, start + apart) as first:
        body([first + k * apart for k in range(_STREAMS)])
    with e.loop(start + _STREAMS * apart, stop) as line:
        body([line])


def _lines_ahead(b: Pointer, length: Value) -> Value:
    return ceiling(b.emitter.constant(8 * _BYTES_AHEAD // BITS[b.dtype]), length.maximum(1))


def _fetch(first: Pointer, count: int) -> None:
    for line in range(0, count, 512 // BITS[first.dtype]) if first.dtype in NARROW_FLOATS else ():
        (first + line).prefetch(level=2)


def _add_rows(e: Emitter, o: Operands, lanes: int, a: Pointer, c: Pointer) -> None:
    """B lies by rows, so they are scaled and added up. `o.packed` starts with room for sums."""
    with e.loop(0, o.columns, _WIDEST) as left, e.loop(0, o.depth, _BLOCK) as top:
        columns, sums = (o.columns - left).minimum(_WIDEST), o.packed
        ahead = _lines_ahead(o.b, columns) * o.b_depth

        def add_some(terms: list[Value]) -> None:
            factors = [(a + d).load() for d in terms]
            rows = [o.b + (d * o.b_depth + left) for d in terms]

            def add(j: Value, width: int, mask: Value | None) -> None:
                total = (sums + j).load(width)
                for factor, row in zip(factors, rows, strict=True):
                    _fetch(row + (ahead + j), width)
                    total = (row + j).load(width, mask).cast(c.dtype).fma(factor, total)
                (sums + j).store(total)

            over_lanes(e, columns, lanes, 2 * lanes, add)

        def finish(j: Value, width: int, mask: Value | None) -> None:
            at = c + (left + j)
            at.store(at.load(width, mask) + (sums + j).load(width), mask)

        sums.clear((columns + lanes - 1) & -lanes)
        _in_streams(e, top, o.depth.minimum(top + _BLOCK), add_some)
        over_lanes(e, columns, lanes, lanes, finish)


def _add_columns(e: Emitter, o: Operands, lanes: int, a: Pointer, c: Pointer) -> None:
    """B lies by columns, so each gives one dot product."""
    ahead = _lines_ahead(o.b, o.depth) * o.b_column

    def add_some(numbers: list[Value]) -> None:
        columns = [o.b + j * o.b_column for j in numbers]
        with e.loop(0, o.depth, _BLOCK * lanes) as top:
            totals = [Cell(e.constant(0, c.dtype, lanes)) for _ in columns]

            def add(d: Value, width: int, mask: Value | None) -> None:
                factors = (a + (top + d)).load(width, mask)
                for column, total in zip(columns, totals, strict=True):
                    _fetch(column + (ahead + top + d), width)
                    terms = (column + (top + d)).load(width, mask).cast(c.dtype)
                    total.set(terms.fma(factors, total.get()))

            over_lanes(e, (o.depth - top).minimum(_BLOCK * lanes), lanes, lanes, add)
            for j, cell in zip(numbers, totals, strict=True):
                total = cell.get()
                while half := total.lanes // 2:
                    total = total.shuffle(range(half)) + total.shuffle(range(half, 2 * half))
                (c + j).store((c + j).load() + total)

    _in_streams(e, e.constant(0), o.columns, add_some)


@functools.cache
def row_by_row_text(dtype: str, vectors: Vectors, b_dtype: str | None = None) -> str:
    """Streams B once for each row. Either its rows or its columns must be contiguous."""
    e = Emitter(len(Operands._fields))
    o = operands_of(e, dtype, b_dtype)
    with e.loop(0, o.rows) as i:
        a, c = o.a + (o.a_rows + i).load(), o.c + (o.c_rows + i).load()
        gathered = o.packed + _WIDEST
        with e.when(o.accumulate.equals(0)):
            c.clear(o.columns)
        with e.loop(0, o.depth) as d:
            (gathered + d).store((a + (o.a_depth + d).load()).load())
        with e.when(o.b_column.equals(1)):
            _add_rows(e, o, vectors.lanes(dtype), gathered, c)
        with e.when(o.b_column.differs(1)):
            _add_columns(e, o, vectors.lanes(dtype), gathered, c)
    return e.text()


def _sums_of_lanes(vectors: list[Value]) -> Value:
    """One lane for each vector. Their number is a power of two, and no more than their lanes."""
    count = len(vectors)

    def halved(a: Value, b: Value | None = None) -> Value:
        lanes = a.lanes * (2 if b else 1)
        return a.shuffle(range(0, lanes, 2), b) + a.shuffle(range(1, lanes, 2), b)

    while len(vectors) > 1:
        vectors = list(map(halved, vectors[::2], vectors[1::2]))
    (sums,) = vectors
    while sums.lanes > count:
        sums = halved(sums)
    return sums


def _add_to_row(e: Emitter, target: Pointer, sums: Value, count: Value, adds: Value) -> None:
    """Write the first `count` lanes. Many processors store masked lanes slowly."""
    with e.when(count >= sums.lanes):
        target.store(target.load(sums.lanes, adds) + sums)
    with e.when(count < sums.lanes):
        mask = e.first_lanes(count, sums.lanes)
        target.store(target.load(sums.lanes, mask & adds) + sums, mask)


def dot_tile(
    o: Operands,
    lanes: int,
    corner: tuple[Value, Value],
    rows: list[Pointer],
    columns: list[Pointer],
    fetched: list[Pointer],
    level: int = 1,
) -> None:
    """The tile of C at `corner`, from contiguous rows and columns. It also fetches some others."""
    e, dtype, (top, left) = o.rows.emitter, o.c.dtype, corner
    totals = [[Cell(e.constant(0, dtype, lanes)) for _ in columns] for _ in rows]

    def add(d: Value, width: int, mask: Value | None) -> None:
        for line in fetched:
            (line + d).prefetch(level)
        bs = [(column + d).load(width, mask).cast(dtype) for column in columns]
        for row, cells in zip(rows, totals, strict=True):
            a = (row + d).load(width, mask)
            for b, total in zip(bs, cells, strict=True):
                total.set(a.fma(b, total.get()))

    over_lanes(e, o.depth, lanes, lanes, add)
    for i, cells in enumerate(totals):
        with e.when(top + i < o.rows):
            target = o.c + ((o.c_rows + (top + i)).load() + left)
            sums = _sums_of_lanes([total.get() for total in cells])
            _add_to_row(e, target, sums, o.columns - left, o.accumulate.differs(0))


@functools.cache
def dot_products_text(dtype: str, vectors: Vectors) -> str:
    """For fewer columns than lanes, which run along the depth. A's rows must be contiguous."""
    e, lanes, height = Emitter(len(Operands._fields)), vectors.lanes(dtype), vectors.registers // 8
    o = operands_of(e, dtype)
    pitch = ceiling(o.depth, lanes) * lanes
    with e.loop(0, o.columns) as j, e.loop(0, o.depth) as d:
        (o.packed + (j * pitch + d)).store((o.b + (d * o.b_depth + j * o.b_column)).load())

    def rows_from(top: Value) -> list[Pointer]:
        return [o.a + (o.a_rows + (top + i).minimum(o.rows - 1)).load() for i in range(height)]

    with e.loop(0, o.rows, height) as top, e.loop(0, o.columns, DOT_COLUMNS) as left:
        rows, later = rows_from(top), rows_from(top + height)
        columns = [o.packed + (left + j).minimum(o.columns - 1) * pitch for j in range(DOT_COLUMNS)]
        dot_tile(o, lanes, (top, left), rows, columns, later)
    return e.text()


@functools.cache
def unpacked_text(dtype: str, vectors: Vectors) -> str:
    """For a few rows of at most one vector. It reads B in place, whose rows must be contiguous."""
    e, lanes = Emitter(len(Operands._fields)), vectors.lanes(dtype)
    o = operands_of(e, dtype)
    mask = e.first_lanes(o.columns, lanes)
    with e.loop(0, o.depth.maximum(1), _BLOCK) as first, e.loop(0, o.rows, UNPACKED_ROWS) as top:
        numbers = [(top + i).minimum(o.rows - 1) for i in range(UNPACKED_ROWS)]
        rows = [o.a + (o.a_rows + i).load() for i in numbers]
        totals = [Cell(e.constant(0, dtype, lanes)) for _ in rows]
        with e.loop(first, o.depth.minimum(first + _BLOCK)) as d:
            offset, b = (o.a_depth + d).load(), (o.b + d * o.b_depth).load(lanes, mask)
            for row, total in zip(rows, totals, strict=True):
                total.set(b.fma((row + offset).load(), total.get()))
        adds = o.accumulate.differs(0) | (first > 0)
        for i, total in enumerate(totals):
            with e.when(top + i < o.rows):
                _add_to_row(e, o.c + (o.c_rows + (top + i)).load(), total.get(), o.columns, adds)
    return e.text()
