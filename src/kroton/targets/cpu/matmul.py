"""Matrix products, shared between threads by rows, by columns or by depth."""

from __future__ import annotations

import functools
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from kroton.compiler.estimate import Estimate
from kroton.compiler.plan.builder import StepBuilder
from kroton.compiler.plan.reasons import Reason
from kroton.compiler.plan.splits import is_small
from kroton.compiler.plan.steps import UNSPLIT, Split, View
from kroton.core import sizes as sz
from kroton.core.kernel.expr import Buffer
from kroton.core.sizes import Size
from kroton.core.variable import Variable
from kroton.targets.cpu.contraction import LEAST_ROWS, ContractionStep, Driver
from kroton.targets.cpu.dots import PairDot
from kroton.targets.cpu.emitter import Pointer, Value
from kroton.targets.cpu.gemm import (
    MULTIPLY,
    PACK,
    PACK_AND_MULTIPLY,
    PACKED_BYTES,
    TILE_ROWS,
    WIDEST_PANEL,
    ceiling,
    gemm_text,
    panel_width,
)
from kroton.targets.cpu.kernel import Kernel, Routine
from kroton.targets.cpu.machine import Vectors
from kroton.targets.cpu.paired import paired_text
from kroton.targets.cpu.streaming import streaming_text
from kroton.targets.cpu.thin import (
    DOT_COLUMNS,
    UNPACKED_ROWS,
    dot_products_text,
    row_by_row_text,
    unpacked_text,
)

_ROWS_AT_ONCE, _DEPTH_AT_ONCE = 504, 4096
_FEWEST_ROWS_ALONE = 8  # For a thread to stream all of a packed B for.
_THIN_ROWS, _STREAMING_ROWS = 3, 32
_FEWEST_DOT_ROWS, _FEWEST_DOT_VECTORS = 32, 3
_SHALLOWEST_UNPACKED = 64
_SMALLEST_STREAMED = 256  # Along each axis of B.
_MOST_CACHED = 1 << 21
_PACKING_ROWS = 16  # Of a product, that take as long as packing its B.
_FEWEST_ROWS_TO_ROUND = 48  # With fewer, packing B at each call costs more than pairs save.
_FEWEST_STREAMED = 32  # Rows of B, for a thread to have partial sums of its own for.
_STREAMED_WEIGHTS = 1 << 17  # So many do not stay near one core from one use to the next.
_RESIDENT_WEIGHTS = 1 << 18
_LARGEST_PARTIAL = 128 * 128
_MOST_KEPT_BYTES = 64 << 20

By = Literal["rows", "columns", "depth"]
# The first three have routines in `thin.py`, and the last in `streaming.py`.
Thin = Literal["few rows", "few columns", "few of both", "some rows"]


@dataclass(eq=False, kw_only=True)
class MatMulStep(ContractionStep):
    a: View
    b: View
    out: View
    by: By
    packed: Buffer | None  # What a `PackStep` makes of `b`,
    is_packed: Size  # and 1 in the calls in which it has.
    row_groups: int = 1  # By columns: each is a turn through the columns, in whole panels.
    thin: Thin | None = None  # What it is likely to be.
    pairs: PairDot | None = None  # With this, the operands are rounded to bfloat16.

    def scratch_bytes(self, tile: Size) -> Size:
        return PACKED_BYTES + 8 * (2 * _ROWS_AT_ONCE + _DEPTH_AT_ONCE)

    def read_by_example(self, count: Size) -> Collection[Buffer]:
        if self.out.sizes[:-2][:1] != (count,):
            return ()
        views = self.a, self.b
        shared = {v.buffer for v in views if v.strides[0] * count != v.buffer.elements}
        return {view.buffer for view in views} - shared

    def kernel(self, vectors: Vectors, split: bool) -> Kernel:
        narrow = () if self.b.buffer.dtype == self.out.buffer.dtype else (self.b.buffer.dtype,)

        def routine(dtype: str, vectors: Vectors) -> str:
            if self.pairs:
                return paired_text(vectors, self.b.buffer.dtype, self.pairs)
            return gemm_text(dtype, vectors, *narrow)

        e = Driver(self.out.buffer.dtype, vectors, routine)
        starts = [e.start_of(view) for view in (self.a, self.b, self.out)]
        strides = [list(map(e.argument, view.strides)) for view in (self.a, self.b, self.out)]
        *stack, m, n = map(e.argument, self.out.sizes)
        k = e.argument(self.a.sizes[-1])
        begin, end = e.begin, e.end * e.argument(1 if split else sz.product(self.out.sizes[:-1]))
        tables = [e.table(count) for count in (_ROWS_AT_ONCE, _DEPTH_AT_ONCE, _ROWS_AT_ONCE)]
        (a_row, a_depth), (b_depth, b_column), (c_row, _) = (part[-2:] for part in strides)
        height = m.minimum(end - begin) if self.by == "rows" else m
        depth = end - begin if self.by == "depth" else k
        e.fill(tables[0], height.minimum(_ROWS_AT_ONCE), a_row)
        e.fill(tables[1], depth.minimum(_DEPTH_AT_ONCE), a_depth)
        e.fill(tables[2], height.minimum(_ROWS_AT_ONCE), c_row)
        zero, is_packed = e.constant(0), e.argument(self.is_packed).differs(0)
        packed = e.address(self.packed or self.b.buffer, e.dtype)
        if self.thin:
            lanes = vectors.lanes(e.dtype)
            if self.thin == "few rows":
                text = row_by_row_text(e.dtype, vectors, *narrow)
                fits = (m <= _THIN_ROWS) & (b_depth.equals(1) | b_column.equals(1))
            elif self.thin == "some rows":
                by_rows = self.b.strides[-1] == 1
                text = streaming_text(by_rows, e.dtype, vectors, *narrow)
                fits = m <= _STREAMING_ROWS
            elif self.thin == "few columns":
                text = dot_products_text(e.dtype, vectors)
                fits = (n <= lanes - DOT_COLUMNS) & a_depth.equals(1)
            else:
                text = unpacked_text(e.dtype, vectors)
                fits = (n <= lanes) & b_column.equals(1)
            e.routine = fits.select(e.argument(Routine(text)), e.routine)

        def product(matrices: list[Pointer], **shares: tuple[Value, Value]) -> None:
            a, b, c = matrices
            (i0, i1), (j0, j1), (d0, d1) = (
                shares.get(name, (zero, size))
                for name, size in (("rows", m), ("columns", n), ("depth", k))
            )
            continues = e.first_tile.equals(0) & int(self.by == "depth")
            depths = e.loop(d0, d1.maximum(d0 + 1), _DEPTH_AT_ONCE)
            with e.loop(i0, i1, _ROWS_AT_ONCE) as i, depths as d:
                e.gemm(
                    (
                        (i1 - i).minimum(_ROWS_AT_ONCE),
                        j1 - j0,
                        (d1 - d).minimum(_DEPTH_AT_ONCE),
                    ),
                    (a + (i * a_row + d * a_depth), tables[0], tables[1]),
                    (b + (d * b_depth + j0 * b_column), b_depth, is_packed.select(k, b_column)),
                    (c + (i * c_row + j0), tables[2]),
                    (continues | (d > d0)).cast("int64"),
                    (packed + (j0 * k + d * panel_width(e.dtype, vectors))).where(
                        is_packed, e.room
                    ),
                    is_packed.select(MULTIPLY, PACK_AND_MULTIPLY),
                )

        if self.row_groups > 1:
            panel = panel_width(e.dtype, vectors)
            turn, height = ceiling(n, panel) * panel, ceiling(m, e.argument(self.row_groups))
            with e.when(begin < end), e.loop(begin // turn, (end - 1) // turn + 1) as group:
                left, top = group * turn, group * height
                columns = (begin - left).maximum(0), (end - left).minimum(n)
                product(starts, rows=(top, (top + height).minimum(m)), columns=columns)
            return e.finish()
        if self.by != "rows":
            product(starts, **{self.by: (begin, end)})
            return e.finish()
        with e.when(begin < end), e.loop(begin // m, (end - 1) // m + 1) as matrix:
            rest = matrix
            for axis in reversed(range(len(stack))):
                position, rest = rest % stack[axis], rest // stack[axis]
                starts = [p + position * s[axis] for p, s in zip(starts, strides, strict=True)]
            top = matrix * m
            product(starts, rows=((begin - top).maximum(0), (end - top).minimum(m)))
        return e.finish()


@dataclass(eq=False, kw_only=True)
class PackStep(ContractionStep):
    """Pack all of a matrix, once for the products of many steps of a loop, or of many calls."""

    b: View
    packed: View

    def scratch_bytes(self, tile: Size) -> Size:
        return PACKED_BYTES

    def kernel(self, vectors: Vectors, split: bool) -> Kernel:
        e = Driver(self.b.buffer.dtype, vectors)
        k, b_depth, b_column = map(e.argument, (self.b.sizes[0], *self.b.strides))
        b, packed = e.start_of(self.b) + e.begin * b_column, e.start_of(self.packed) + e.begin * k
        sizes, unused = (e.constant(1), e.end - e.begin, k), e.table(0)
        e.gemm(sizes, (b, unused, unused), (b, b_depth, b_column), (b, unused), 0, packed, PACK)
        return e.finish()


def packed_matrix(builder: StepBuilder, x: Variable, b: View, optional: bool, panel: int) -> Buffer:
    """The matrix `b`, which is where `x` lies, in panels. See `StepBuilder.keeping`."""
    if (PackStep, x, optional) not in builder.prepared:
        depth, columns = b.sizes
        room = depth * sz.ceiling(columns, WIDEST_PANEL) * WIDEST_PANEL
        early, b, buffer = builder.permuting(x, b, room, Reason.PREPACKED, panel, optional=optional)
        packed = builder.prepared[PackStep, x, optional] = View.dense(buffer, [room])
        splits = {columns: Split({}, least_tile=4 * WIDEST_PANEL, grain=panel)}
        reads, writes = [b.buffer], [packed.buffer]
        early.add(
            PackStep(
                reads=reads,
                writes=writes,
                splits=splits,
                work=4 * room,
                label="pack",
                b=b,
                packed=packed,
            )
        )
    return builder.prepared[PackStep, x, optional].buffer


def _is_worth_keeping(builder: StepBuilder, b: View, rows: Size, work: Size) -> bool:
    """Whether to spend memory on packed weights. With many rows, packing costs little anyway."""
    is_tall = isinstance(rows, int) and rows > _ROWS_AT_ONCE
    if is_small(work) or is_tall:
        return False
    buffers = *builder.prepacked.buffers, *builder.prepacked.packings
    kept = sum(buffer.elements * buffer.itemsize for buffer in buffers)
    return builder.estimate.at_most(
        kept + sz.product(b.sizes) * b.buffer.itemsize, _MOST_KEPT_BYTES
    )


def _sharing(threads: int, is_packed: bool, m: int, n: int, k: int) -> By:
    if is_packed:  # By rows, a thread can go on to the rest of the step with what it has made.
        # Even one row is worth a thread, if B stays in its cache and no barrier ends the step.
        teams = min(threads, 2) if n * k <= _RESIDENT_WEIGHTS else threads
        return "rows" if m >= _FEWEST_ROWS_ALONE * teams or n <= WIDEST_PANEL else "columns"
    if m * n <= _LARGEST_PARTIAL and k >= max(4 * max(m, n), 2 * LEAST_ROWS * threads):
        return "depth"
    return "rows" if m >= min(n, LEAST_ROWS * threads) else "columns"


def _row_groups(threads: int, panels: int, rows: int) -> int:
    """How many ways to cut the rows as well, if the panels alone would leave threads idle."""

    def longest(groups: int) -> float:
        return -(-groups * panels // threads) * (rows / groups + _PACKING_ROWS)

    return min(range(1, min(threads, rows // TILE_ROWS + 1) + 1), key=longest)


def _thinness(estimate: Estimate, a: View, b: View, lanes: int) -> Thin | None:
    (rows, depth), columns, at_most = a.sizes[-2:], b.sizes[-1], estimate.at_most
    is_small_result = at_most(columns, lanes) and at_most(rows, 2 * UNPACKED_ROWS)
    if is_small_result and b.strides[-1] == 1 and not at_most(depth, _SHALLOWEST_UNPACKED - 1):
        return "few of both"
    if at_most(rows, _THIN_ROWS):
        return "few rows"
    if a.strides[-1] != 1 or not at_most(columns, lanes - DOT_COLUMNS):
        return None
    is_short = at_most(rows, _FEWEST_DOT_ROWS - 1) or at_most(depth, _FEWEST_DOT_VECTORS * lanes)
    return None if is_short else "few columns"


def _suits_streaming(estimate: Estimate, a: View, b: View) -> bool:
    """A matrix that lies by rows in a cache is quick to pack, and then quicker to read."""
    by_rows, at_most = b.strides[-1] == 1, estimate.at_most
    if not (by_rows or (b.strides[-2], a.strides[-1]) == (1, 1)):
        return False
    rows = a.sizes[-2]  # A program that is planned for twice as many also serves calls with few.
    if not at_most(rows, _STREAMING_ROWS * (1 if isinstance(rows, int) else 2)):
        return False
    if any(at_most(size, _SMALLEST_STREAMED - 1) for size in b.sizes[-2:]):
        return False
    return not by_rows or b.buffer.is_uncached or not at_most(sz.product(b.sizes), _MOST_CACHED)


def _suits_pairs(estimate: Estimate, a: View, b: View, lanes: int) -> bool:
    rows, depth, columns = *a.sizes[-2:], b.sizes[-1]
    if 1 not in a.strides[-2:] or 1 not in b.strides[-2:] or b.buffer.dtype == "float16":
        return False
    too_few = _FEWEST_ROWS_TO_ROUND - 1 if b.buffer.dtype == "float32" else _THIN_ROWS
    least = [(rows, too_few), (depth, lanes - 1), (columns, lanes)]
    return not any(estimate.at_most(size, bound) for size, bound in least)


def add_matmul(
    builder: StepBuilder,
    right: Variable,
    a: View,
    b: View,
    out: View,
    vectors: Vectors,
    pairs: PairDot | None = None,
) -> None:
    """`b` is where the variable `right` lies. With `pairs`, both may be rounded to bfloat16."""
    dtype = out.buffer.dtype
    depth, panel, lanes = a.sizes[-1], panel_width(dtype, vectors), vectors.lanes(dtype)
    work = sz.product(out.sizes) * (depth // 2 + 1)
    estimate, height = builder.estimate, out.sizes[-2]
    weights = sz.product(b.sizes)
    if len(out.sizes) == 2 and isinstance(weights, int) and weights >= _STREAMED_WEIGHTS:
        work = sz.maximum(work, 2 * weights)  # Reading them takes as long as four rows' arithmetic.
    pairs = pairs if pairs and _suits_pairs(estimate, a, b, lanes) else None
    is_narrow = right.dtype != dtype  # A packed copy would be wide, with twice the traffic.
    may_pack = right.ndim == 2 and not is_narrow and not pairs
    is_packed = may_pack and builder.loop_of(right) is not builder.place.loop
    is_read_only = may_pack and not is_packed and builder.can_keep(right, b)
    thin = None if is_packed or pairs else _thinness(estimate, a, b, lanes)
    thin = None if is_narrow and thin != "few rows" else thin
    is_kept = is_read_only and not thin and _is_worth_keeping(builder, b, height, work)
    if not (thin or pairs or is_packed or is_kept) and _suits_streaming(estimate, a, b):
        thin = "some rows"
    packed = packed_matrix(builder, right, b, is_kept, panel) if is_packed or is_kept else None
    is_ready = builder.prepacked.unchanged if is_kept else int(is_packed)
    if packed and (packing := builder.prepacked.packings.get(packed)):
        b = b._replace(buffer=packing.source)
        is_ready = 1 - packing.missing.size + packing.due
    by: By = "rows"
    if len(out.sizes) == 2 and not is_small(work):
        by = estimate.choose(
            functools.partial(_sharing, builder.threads, is_packed), *out.sizes, depth
        )
        streams_rows = is_narrow and thin == "few rows" and b.strides[-1] == 1
        if streams_rows and not estimate.at_most(depth, _FEWEST_STREAMED * builder.threads - 1):
            by = "depth"  # Each thread then reads one run of memory, and not a piece of every row.
    target = builder.partial(dtype, out.sizes) if by == "depth" else out
    row_groups = 1
    if by == "rows":
        rows = sz.product(out.sizes[:-1])
        pitches = {out.buffer: out.sizes[-1]}
        if a.is_whole and a.is_dense() and a.sizes[:-1] == out.sizes[:-1] and a.buffer != b.buffer:
            pitches[a.buffer] = depth
        # The deeper the product, the less it matters that its tile stays in cache for what follows.
        tile = sz.minimum(sz.maximum(depth, LEAST_ROWS), _ROWS_AT_ONCE)
        # With many threads and few rows, whole tiles of registers would leave some threads idle.
        is_short = builder.threads > 2 and estimate.at_most(rows, TILE_ROWS * builder.threads)
        grain = 1 if is_short else 2 if is_packed else TILE_ROWS
        splits = {rows: Split(pitches, least_tile=tile, grain=grain)}
        if is_small(work):
            splits = {UNSPLIT: Split({}), **splits}
    elif by == "columns":
        tile = (32 if thin == "few rows" else 2) * WIDEST_PANEL
        if thin == "some rows":
            tile = sz.if_negative(_STREAMING_ROWS - height, tile, 32 * WIDEST_PANEL)
        columns, panels = out.sizes[-1], sz.ceiling(out.sizes[-1], panel)
        row_groups = estimate.choose(
            functools.partial(_row_groups, builder.threads), panels, height
        )
        count = columns if row_groups == 1 else row_groups * panels * panel
        splits = {count: Split({}, least_tile=tile, grain=panel)}
    else:
        splits = {depth: Split({}, least_tile=4 * LEAST_ROWS)}
    reads, writes = [a.buffer, b.buffer, *([packed] if packed else [])], [target.buffer]
    builder.add(
        MatMulStep(
            reads=reads,
            writes=writes,
            splits=splits,
            work=work,
            label="matmul in bfloat16" if pairs else "matmul",
            flops=2 * sz.product(out.sizes) * depth,
            a=a,
            b=b,
            out=target,
            by=by,
            packed=packed,
            is_packed=is_ready,
            row_groups=row_groups,
            thin=thin,
            pairs=pairs,
        )
    )
    if by == "depth":
        builder.combine(target, (0, 1), "add", out)
