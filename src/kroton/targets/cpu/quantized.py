"""Products with the matrices of `ops/quantized.py`.

Some rows of the float32 operand are rounded into scratch, as one record for each group: its step,
what its sums start from, and its bytes. The weights then stream past them, a panel at a time. A
group is summed exactly in int32, and joins a float32 total once it is scaled by the two steps.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from kroton.compiler.plan.builder import StepBuilder
from kroton.compiler.plan.splits import is_small
from kroton.compiler.plan.steps import UNSPLIT, Split, View
from kroton.core import sizes as sz
from kroton.core.sizes import Size
from kroton.ops.quantized import LARGEST_LEVEL, LEAST_STEP, PANEL, WORD, IntegerProduct, group_size
from kroton.targets.cpu.contraction import ContractionStep
from kroton.targets.cpu.dots import IntegerDot, integer_dots
from kroton.targets.cpu.emitter import Cell, Emitter, Pointer, Value
from kroton.targets.cpu.gemm import TILE_ROWS, panel_width
from kroton.targets.cpu.kernel import SCRATCH, Kernel, KernelEmitter
from kroton.targets.cpu.machine import Vectors

_ROWS_AT_ONCE = 96
_FEWEST_ROWS_ALONE = 24  # For a thread to stream all the weights for.
_FEWEST_PANELS = 32  # For a thread to round the rows again for.
_STEP, _START, _HEADER = range(3)  # The words of a record before its bytes.
_TOTALS = TILE_ROWS * PANEL  # Words at the start of the scratch.
_WORDS_AHEAD = 1024  # Of the weights, fetched as a single row streams them.
_LINE_WORDS = 16


class _Operands(NamedTuple):
    rows: Value
    panels: Value
    groups: Value
    x: Pointer
    levels: Pointer
    steps: Pointer
    out: Pointer
    out_pitch: Value
    scratch: Pointer


def _reduced(name: str, x: Value) -> Value:
    return x.emitter.call(f"llvm.vector.reduce.{name}.v{x.lanes}i32", "int32", 1, [x])


class _Product:
    def __init__(self, vectors: Vectors, bits: int, group: int, dot: IntegerDot) -> None:
        self.e = Emitter(len(_Operands._fields))
        floats = dict.fromkeys(["x", "out", "scratch"], "float32")
        self.o: _Operands = self.e.named(_Operands, levels="int32", steps="bfloat16", **floats)
        self.vectors, self.lanes = vectors, vectors.lanes("float32")
        self.bits, self.group, self.dot = bits, group, dot
        self.words, self.record = group * bits // 32, _HEADER + group // WORD
        self.records = self.o.scratch.to("int32") + _TOTALS
        self.flips_signs = bits == 8 and dot.is_signed  # Flipping the top bit removes the offset.

    def text(self) -> str:
        e, o = self.e, self.o
        height = TILE_ROWS if self.vectors.registers >= 32 else 4
        width = panel_width("float32", self.vectors)
        with e.loop(0, o.rows, _ROWS_AT_ONCE) as top:
            rows = (o.rows - top).minimum(_ROWS_AT_ONCE)
            with e.loop(0, rows * o.groups) as n:
                self._round(o.x + (top * o.groups + n) * self.group, self.records + n * self.record)
            tall = (rows % height > 2).select(rows, rows - rows % height)
            with e.loop(0, o.panels) as panel:
                with e.loop(0, tall, height) as i, e.loop(0, PANEL, width) as left:
                    numbers = [(i + n).minimum(rows - 1) for n in range(height)]
                    self._tile(top, numbers, panel, left, width)
                with e.loop(tall, rows) as i:
                    self._tile(top, [i], panel, 0, PANEL)
        return e.text()

    def _round(self, source: Pointer, record: Pointer) -> None:
        """Magnitudes are compared as integers, so that a NaN is the largest."""
        xs = [(source + i).load(self.lanes) for i in range(0, self.group, self.lanes)]
        magnitudes = [x.intrinsic("fabs").bitcast("int32") for x in xs]
        largest = _reduced("smax", functools.reduce(Value.maximum, magnitudes)).bitcast("float32")
        step = (largest / LARGEST_LEVEL).maximum(LEAST_STEP) + (largest - largest)
        scale = 1 / step
        levels = [(x * scale).intrinsic("rint").cast("int32") for x in xs]
        for i, level in enumerate(levels):
            ((record + _HEADER).to("int8") + i * self.lanes).store(level)
        (record + _STEP).store(step.bitcast("int32"))
        offset = 0 if self.flips_signs else 1 << self.bits - 1
        (record + _START).store(_reduced("add", functools.reduce(Value.__add__, levels)) * -offset)

    def _bytes(self, words: Value, part: int) -> Value:
        if self.bits == 4:
            return words >> 4 * part & 0x0F0F0F0F
        return words ^ 0x80808080 if self.flips_signs else words

    def _sums(self, records: list[Pointer], levels: Pointer, width: int) -> list[list[Value]]:
        """Of one group, for each row and each vector of columns."""
        e, lanes, parts = self.e, self.lanes, 8 // self.bits
        columns = range(0, width, lanes)
        sums = [[Cell((r + _START).load().splat(lanes)) for _ in columns] for r in records]
        unrolled = 2 // parts
        with e.loop(0, self.words, unrolled) as first:
            for word in (first + n for n in range(unrolled)):
                line = levels + word * PANEL
                for j in range(0, width, _LINE_WORDS) if len(records) == 1 else ():
                    (line + (_WORDS_AHEAD + j)).prefetch()
                for part in range(parts):
                    bs = [self._bytes((line + j).load(lanes), part) for j in columns]
                    for record, cells in zip(records, sums, strict=True):
                        a = (record + (word * parts + (_HEADER + part))).load().splat(lanes)
                        for b, cell in zip(bs, cells, strict=True):
                            cell.set(self.dot.multiply_add(a, b, cell.get()))
        return [[cell.get() for cell in cells] for cells in sums]

    def _tile(
        self, top: Value, rows: list[Value], panel: Value, left: Value | int, width: int
    ) -> None:
        """The totals stay in the scratch, since the sums of a group fill the registers."""
        e, o, lanes = self.e, self.o, self.lanes
        columns, totals = range(0, width, lanes), [o.scratch + i * width for i in range(len(rows))]
        firsts = [(self.records + row * o.groups * self.record).opaque() for row in rows]
        for total in totals:
            total.store(e.constant(0, "float32", width))
        with e.loop(0, o.groups) as group:
            block = panel * o.groups + group
            records = [first + group * self.record for first in firsts]
            sums = self._sums(records, o.levels + (block * (self.words * PANEL) + left), width)
            steps = o.steps + (block * PANEL + left)
            for v, j in enumerate(columns):
                step = (steps + j).load(lanes).cast("float32")
                for record, row_sums, total in zip(records, sums, totals, strict=True):
                    own = (record + _STEP).to("float32").load()
                    scaled = row_sums[v].cast("float32") * step
                    (total + j).store(scaled.fma(own, (total + j).load(lanes)))
        for row, total in zip(rows, totals, strict=True):
            (o.out + ((top + row) * o.out_pitch + panel * PANEL + left)).store(total.load(width))


@functools.cache
def product_text(vectors: Vectors, bits: int, group: int, dot: IntegerDot) -> str:
    return _Product(vectors, bits, group, dot).text()


@dataclass(eq=False, kw_only=True)
class IntegerProductStep(ContractionStep):
    bits: int
    x: View
    levels: View
    steps: View
    out: View
    by_rows: bool  # Otherwise threads share its columns, in whole panels.

    def scratch_bytes(self, tile: Size) -> Size:
        rows, depth = self.x.sizes
        row = depth + WORD * _HEADER * self.levels.sizes[1]
        return WORD * _TOTALS + sz.minimum(rows, _ROWS_AT_ONCE) * row

    def kernel(self, vectors: Vectors, split: bool) -> Kernel:
        e, group = KernelEmitter(), group_size(self.bits, self.levels.sizes)
        x, levels, steps, out = map(e.start_of, (self.x, self.levels, self.steps, self.out))
        rows, columns, groups = map(e.argument, (*self.out.sizes, self.levels.sizes[1]))
        panels, depth = columns // PANEL, groups * group
        if split and self.by_rows:
            rows, x, out = e.end - e.begin, x + e.begin * depth, out + e.begin * columns
        elif split:
            panels, out = (e.end - e.begin) // PANEL, out + e.begin
            levels, steps = levels + e.begin * depth * self.bits // 8, steps + e.begin * groups
        text = product_text(vectors, self.bits, group, integer_dots(vectors, self.bits)[0])
        scratch = e.address(SCRATCH, "uint8")
        e.run_routine(text, [rows, panels, groups, x, levels, steps, out, columns, scratch])
        return e.finish()


def add_integer_product(
    builder: StepBuilder, op: IntegerProduct, operands: Sequence[View], results: Sequence[Any]
) -> None:
    (x, levels, steps), (out,) = operands, results
    (rows, columns), depth = out.sizes, x.sizes[1]
    work = rows * columns * (depth // 4) + columns * (depth // 4)
    by_rows = not builder.estimate.at_most(rows, _FEWEST_ROWS_ALONE * builder.threads - 1)
    if by_rows:
        pitches = {out.buffer: columns} | ({x.buffer: depth} if x.is_whole else {})
        splits = {rows: Split(pitches, least_tile=_ROWS_AT_ONCE, grain=TILE_ROWS)}
    else:
        pitches = {out.buffer: 1} if rows == 1 else {}
        splits = {columns: Split(pitches, least_tile=_FEWEST_PANELS * PANEL, grain=PANEL)}
    step = IntegerProductStep(
        reads=[view.buffer for view in operands],
        writes=[out.buffer],
        splits={UNSPLIT: Split({}), **splits} if is_small(work) else splits,
        work=work,
        label=f"matmul in {op.bits} bits",
        flops=2 * rows * columns * depth,
        bits=op.bits,
        x=x,
        levels=levels,
        steps=steps,
        out=out,
        by_rows=by_rows,
    )
    builder.add(step)
