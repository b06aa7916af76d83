"""The forward pass, by an online softmax: each block of keys rescales what those before it gave."""

from __future__ import annotations

from dataclasses import dataclass

from kroton.compiler.plan.builder import StepBuilder
from kroton.compiler.plan.steps import View
from kroton.core import sizes as sz
from kroton.core.sizes import Size
from kroton.targets.cpu.attention.panels import KEYS, WIDTH, Block, Panel, panel_height
from kroton.targets.cpu.attention.steps import (
    AttentionEmitter,
    AttentionStep,
    Matrix,
    Problem,
    inverse_of,
    padded,
)
from kroton.targets.cpu.emitter import Cell, Pointer, Value
from kroton.targets.cpu.vector_math.exponentials import exp_of_negative


def _exponentiate(
    panel: Panel, block: Block, peaks: Pointer, totals: Pointer, mixed: Pointer
) -> None:
    """Turn a block's scores into weights under the new peaks, and bring the sums under them too."""
    e, highest = panel.e, Cell(peaks.load(WIDTH))
    with e.loop(
        0, block.count
    ) as j:  # All the lanes at once, so that no maximum waits for another.
        highest.set((panel.scores + j * WIDTH).load(WIDTH).maximum(highest.get()))
    new_peaks = e.scratch(WIDTH)
    new_peaks.store(highest.get())
    with e.loop(block.left, panel.count, e.lanes) as i:
        peak, total = (new_peaks + i).load(e.lanes), Cell(e.zeros)
        with e.loop(0, block.count) as j:
            place = panel.scores + (j * WIDTH + i)
            power = exp_of_negative(place.load(e.lanes) - peak)
            total.set(total.get() + power)
            place.store(power * panel.dropout(block.first + j, i) if e.op.rate else power)
        factor = exp_of_negative((peaks + i).load(e.lanes) - peak)
        (peaks + i).store(peak)
        (totals + i).store((totals + i).load(e.lanes).fma(factor, total.get()))
        with e.when((block.first > 0) & factor.differs(1).any()), e.loop(0, e.value_features) as f:
            place = mixed + (f * WIDTH + i)
            place.store(place.load(e.lanes) * factor)


@dataclass(eq=False, kw_only=True)
class ForwardStep(AttentionStep):
    """A row is a panel."""

    out: View | None
    statistics: View | None
    height: int

    def scratch_bytes(self, tile: Size) -> Size:
        features = sum(map(padded, self.problem.features))
        return WIDTH * (2 * features + KEYS + 3) * self.problem.operands.query.buffer.itemsize

    def emit_row(self, e: AttentionEmitter, positions: list[Value]) -> None:
        *item, turn = positions
        # Causal panels grow dearer along the sequence, so they are taken from both ends in turn.
        number = (turn & 1).equals(0).select(turn >> 1, e.argument(self.grid[-1]) - 1 - (turn >> 1))
        panel, room = Panel(e, item, number, self.height), WIDTH * e.whole_vectors(e.value_features)
        peaks, totals = e.scratch(WIDTH), e.scratch(WIDTH)
        mixed, rows = e.scratch(room), e.scratch(room)
        panel.fill(peaks, 1, e.lowest)
        panel.fill(totals, 1, e.zeros)
        panel.fill(mixed, e.value_features, e.zeros)
        with panel.blocks() as block:
            panel.score(block)
            _exponentiate(panel, block, peaks, totals, mixed)
            panel.mix(block, panel.given.value, panel.scores, mixed)
        statistics = self.statistics and Matrix(e, self.statistics, item)
        with e.loop(0, panel.count, e.lanes) as i:
            total, mask = (totals + i).load(e.lanes), e.first_lanes(panel.count - i, e.lanes)
            (totals + i).store(inverse := inverse_of(total))
            if statistics:
                peak = total.equals(0).select(0, (peaks + i).load(e.lanes))
                for row, values in enumerate((peak, inverse)):
                    statistics.at(row, panel.top + i).store(values, mask)
        if self.out:
            out = Matrix(e, self.out, item)
            for i, row_start in panel.each_row(mixed, rows, e.value_features):
                e.store_row(row_start, out, panel.top + i, (totals + i).load())


def add_forward(
    builder: StepBuilder, problem: Problem, out: View | None, statistics: View | None
) -> None:
    height = panel_height(builder, problem)
    ForwardStep.add(
        builder,
        problem.operands.present,
        [out, statistics],
        (*problem.batch, sz.ceiling(problem.queries, height)),
        problem.products // 2,
        label="attention",
        flops=2 * problem.products,
        problem=problem,
        out=out,
        statistics=statistics,
        height=height,
    )
