"""Matrix products, shared between threads by rows, by columns or by depth."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from kroton.backends.cpu.contraction import LEAST_ROWS, ContractionStep, Driver
from kroton.backends.cpu.emitter import Pointer, Value
from kroton.backends.cpu.gemm import PACKED_BYTES, TILE_ROWS
from kroton.backends.cpu.kernel import Kernel
from kroton.backends.cpu.machine import Vectors
from kroton.graph import sizes as sz
from kroton.graph.sizes import Size
from kroton.plan.nests import Nests
from kroton.plan.splits import is_small
from kroton.plan.steps import UNSPLIT, Split, View

_ROWS_AT_ONCE, _DEPTH_AT_ONCE = 240, 4096
_COLUMN_GRAIN = 64
_LARGEST_PARTIAL = 128 * 128

By = Literal["rows", "columns", "depth"]


@dataclass(eq=False, kw_only=True)
class MatMulStep(ContractionStep):
    a: View
    b: View
    out: View
    by: By

    def scratch_bytes(self, tile: Size) -> Size:
        return PACKED_BYTES + 8 * (2 * _ROWS_AT_ONCE + _DEPTH_AT_ONCE)

    def kernel(self, vectors: Vectors, split: bool) -> Kernel:
        e = Driver(self.out.buffer.dtype, vectors)
        starts = [e.start_of(view) for view in (self.a, self.b, self.out)]
        strides = [list(map(e.argument, view.strides)) for view in (self.a, self.b, self.out)]
        *stack, m, n = map(e.argument, self.out.sizes)
        k = e.argument(self.a.sizes[-1])
        begin, end = e.begin, e.end * e.argument(1 if split else sz.product(self.out.sizes[:-1]))
        tables = [e.table(count) for count in (_ROWS_AT_ONCE, _DEPTH_AT_ONCE, _ROWS_AT_ONCE)]
        (a_row, a_depth), (b_depth, b_column), (c_row, _) = (part[-2:] for part in strides)
        e.fill(tables[0], m.minimum(_ROWS_AT_ONCE), a_row)
        e.fill(tables[1], k.minimum(_DEPTH_AT_ONCE), a_depth)
        e.fill(tables[2], m.minimum(_ROWS_AT_ONCE), c_row)
        zero = e.constant(0)

        def product(a: Pointer, b: Pointer, c: Pointer, **ranges: tuple[Value, Value]) -> None:
            (i0, i1), (j0, j1), (d0, d1) = (
                ranges.get(name, (zero, size))
                for name, size in (("rows", m), ("columns", n), ("depth", k))
            )
            continues = e.first_tile.equals(0) & int(self.by == "depth")
            with e.loop(i0, i1, _ROWS_AT_ONCE) as i:
                with e.loop(d0, d1.maximum(d0 + 1), _DEPTH_AT_ONCE) as d:
                    e.gemm(
                        (
                            (i1 - i).minimum(_ROWS_AT_ONCE),
                            j1 - j0,
                            (d1 - d).minimum(_DEPTH_AT_ONCE),
                        ),
                        (a + (i * a_row + d * a_depth), tables[0], tables[1]),
                        (b + (d * b_depth + j0 * b_column), b_depth, b_column),
                        (c + (i * c_row + j0), tables[2]),
                        (continues | (d > d0)).cast("int64"),
                    )

        if self.by != "rows":
            product(*starts, **{self.by: (begin, end)})
            return e.finish()
        with e.when(begin < end), e.loop(begin // m, (end - 1) // m + 1) as matrix:
            rest = matrix
            for axis in reversed(range(len(stack))):
                position, rest = rest % stack[axis], rest // stack[axis]
                starts = [p + position * s[axis] for p, s in zip(starts, strides, strict=True)]
            top = matrix * m
            product(*starts, rows=((begin - top).maximum(0), (end - top).minimum(m)))
        return e.finish()


def _choose(nests: Nests, out: View, depth: Size, work: Size) -> By:
    if len(out.sizes) > 2 or is_small(work):
        return "rows"
    m, n, k = map(nests.estimate, (*out.sizes, depth))
    if m * n <= _LARGEST_PARTIAL and k >= max(4 * max(m, n), 2 * LEAST_ROWS * nests.threads):
        return "depth"
    return "rows" if m >= min(n, LEAST_ROWS * nests.threads) else "columns"


def add_matmul(nests: Nests, a: View, b: View, out: View) -> None:
    depth = a.sizes[-1]
    work = sz.product(out.sizes) * (depth // 2 + 1)
    by = _choose(nests, out, depth, work)
    target = nests.partial(out.buffer.dtype, out.sizes) if by == "depth" else out
    if by == "rows":
        rows = sz.product(out.sizes[:-1])
        pitches = {out.buffer: out.sizes[-1]}
        if a.is_whole and a.is_dense() and a.sizes[:-1] == out.sizes[:-1] and a.buffer != b.buffer:
            pitches[a.buffer] = depth
        splits = {rows: Split(pitches, least_tile=LEAST_ROWS, grain=TILE_ROWS)}
        if is_small(work):
            splits = {UNSPLIT: Split({}), **splits}
    elif by == "columns":
        splits = {out.sizes[-1]: Split({}, least_tile=2 * _COLUMN_GRAIN, grain=_COLUMN_GRAIN)}
    else:
        splits = {depth: Split({}, least_tile=4 * LEAST_ROWS)}
    reads, writes = [a.buffer, b.buffer], [target.buffer]
    nests.add(
        MatMulStep(
            reads=reads, writes=writes, splits=splits, work=work, a=a, b=b, out=target, by=by
        )
    )
    if by == "depth":
        nests.combine(target, (0, 1), "add", out)
