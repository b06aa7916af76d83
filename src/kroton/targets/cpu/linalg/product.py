"""A product that can subtract, and that leaves out triangles. `gemm.py` does its arithmetic.

An item of work is a strip of the result's columns, or some rows of one.
"""

from __future__ import annotations

import functools

from kroton.targets.cpu.emitter import Pointer, Value
from kroton.targets.cpu.gemm import MULTIPLY, PACK, PACKED_BYTES, TILE_ROWS, ceiling, panel_width
from kroton.targets.cpu.linalg.blocks import Entry, Number, Shape, Task
from kroton.targets.cpu.machine import Vectors

_DEPTH, _TRIANGLE_DEPTH = 256, 48
_MOST_ROWS, _FEWEST_ROWS = 84 * TILE_ROWS, 8 * TILE_ROWS
_NARROWEST_STRIP = 48
SCRATCH_BYTES = PACKED_BYTES + 8 * (2 * _MOST_ROWS + _DEPTH)


@functools.cache
def product_text(dtype: str, vectors: Vectors) -> str:
    e, lanes, panel = Task(dtype), vectors.lanes(dtype), panel_width(dtype, vectors)
    rows, columns, depth = (e.operand() for _ in range(3))
    a, b, c, shape = e.matrix(), e.matrix(), e.matrix(contiguous=True), e.operand()
    width, packed = max(3 * panel, _NARROWEST_STRIP), e.scratch

    def has(flags: Shape) -> Value:
        return (shape & flags).differs(0)

    def table(start: int, count: Value, stride: Number) -> Pointer:
        offsets = (packed.to("uint8") + PACKED_BYTES).to("int64") + start
        with e.loop(0, count) as i:
            (offsets + i).store(i * stride)
        return offsets

    strips = ceiling(columns, width)
    cuts = (e.threads > 1).select(ceiling(2 * e.threads, strips.maximum(1)), 1)
    cuts = cuts.minimum(rows // _FEWEST_ROWS).maximum(ceiling(rows, _MOST_ROWS)).maximum(1)
    height = ceiling(ceiling(rows, cuts), TILE_ROWS) * TILE_ROWS
    step = has(Shape.LOWER_LEFT | Shape.UPPER_LEFT).select(_TRIANGLE_DEPTH, _DEPTH)
    a_rows, c_rows = table(0, height, a.row), table(_MOST_ROWS, height, c.row)
    a_depth = table(2 * _MOST_ROWS, depth.minimum(step), a.column)
    with e.each_item(strips * cuts) as item:
        left, top = item // cuts * width, item % cuts * height
        count, bottom = (columns - left).minimum(width), (top + height).minimum(rows)
        top = has(Shape.LOWER_RESULT).select(top.maximum(left), top)
        with e.when(~has(Shape.SUBTRACTS)), e.loop(top, bottom) as i:
            c.at(i, left).clear(count)
        start = has(Shape.LOWER_RIGHT).select(left, 0)
        stop = has(Shape.UPPER_RIGHT).select(depth.minimum(left + count), depth)
        with e.loop(start, stop, step) as d:
            terms = (stop - d).minimum(step)
            first = has(Shape.LOWER_LEFT).select(top.maximum(d), top)
            last = has(Shape.UPPER_LEFT).select(bottom.minimum(d + terms), bottom)
            with e.when(first < last):
                sizes, gemm = [last - first, count, terms], e.calls.entry(Entry.GEMM)
                before = [*sizes, a.at(first, d), a_rows, a_depth, b.at(d, left), b.row]
                after = [c.at(first, left), c_rows, 1, packed]
                e.run_address(gemm, [*before, b.column, *after, PACK])
                filled = terms * ceiling(count, panel) * panel
                with e.when(has(Shape.SUBTRACTS)), e.loop(0, filled, panel) as i:
                    for at in (packed + (i + lane) for lane in range(0, panel, lanes)):
                        at.store(-at.load(lanes))
                e.run_address(gemm, [*before, terms, *after, MULTIPLY])
    return e.text()
