"""The backward pass. It computes each block's weights again, from the forward pass's statistics."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kroton.compiler.plan.builder import StepBuilder, innermost, loops_over
from kroton.compiler.plan.reasons import Reason
from kroton.compiler.plan.steps import View
from kroton.core import sizes as sz
from kroton.core.kernel.expr import Index
from kroton.core.kernel.nest import Nest, Store
from kroton.core.sizes import Size
from kroton.targets.cpu.attention.panels import KEYS, WIDTH, Block, Panel, panel_height
from kroton.targets.cpu.attention.steps import (
    AttentionEmitter,
    AttentionStep,
    Matrix,
    Problem,
    padded,
)
from kroton.targets.cpu.emitter import Cell, Pointer, Value
from kroton.targets.cpu.gemm import ceiling
from kroton.targets.cpu.vector_math.exponentials import exp_of_negative
from kroton.transforms.attention.primitives import AttentionGradient

_SHARE_COST = 0.5  # In panels: that of clearing, storing and adding up one more set of sums.


def _store_means(panel: Panel, g_lanes: Pointer, out: Matrix, means: Pointer) -> None:
    """A query's cotangent times its result is the weighted mean of its weights' gradients.

    It is summed in the same order as they are, so that the two cancel where one weight is 1.
    """
    e, (_, out_lanes) = panel.e, panel.loaded(out)
    with e.loop(0, panel.count, e.lanes) as i:
        total = Cell(e.zeros)
        with e.loop(0, e.value_features) as f:
            g, mixed = ((start + (f * WIDTH + i)).load(e.lanes) for start in (g_lanes, out_lanes))
            total.set(g.fma(mixed, total.get()))
        (means + i).store(total.get())


def _differentiate(
    panel: Panel,
    block: Block,
    statistics: Matrix,
    means: Pointer,
    slopes: Pointer,
    sums: Sequence[tuple[Pointer, Value]],
) -> None:
    """Turn the scores into weights, and the `slopes` of the weights into those of the scores.

    Meanwhile it fetches this block's rows of `sums`, and the next block's keys and values. Those of
    a long sequence do not stay in L2 from one panel to the next.
    """
    e = panel.e
    with e.loop(block.left, panel.count, e.lanes) as i:
        mask, mean = e.first_lanes(panel.count - i, e.lanes), (means + i).load(e.lanes)
        peak, inverse = (
            statistics.along(1, statistics.at(row, panel.top + i), e.lanes, mask) for row in (0, 1)
        )
        with e.loop(0, block.count) as j:
            for start, pitch in sums:
                (start + ((block.first + j) * pitch + i)).prefetch(2)
            for matrix in (panel.given.key, panel.given.value):
                (matrix.at(block.first + block.count + j) + i).prefetch(2)
            places = [start + (j * WIDTH + i) for start in (panel.scores, slopes)]
            score, slope = (place.load(e.lanes) for place in places)
            kept = weight = exp_of_negative(score - peak) * inverse
            if e.op.rate:
                factor = panel.dropout(block.first + j, i)
                kept, slope = weight * factor, slope * factor
            for place, value in zip(places, (kept, weight * (slope - mean)), strict=True):
                place.store(score.equals(-math.inf).select(0, value))


def _add_to_keys(
    panel: Panel, block: Block, weights: Pointer, rows: Pointer, features: Value, sums: Pointer
) -> None:
    """Add the queries' `rows`, each times `weights[key, query]`, to the sum for each key."""
    pitch, sizes = (
        panel.e.whole_vectors(features),
        (block.count, features, panel.count - block.left),
    )
    a, b = (weights + block.left, WIDTH, 1), (rows + block.left * pitch, pitch)
    panel.product(*sizes, *a, *b, sums + block.first * pitch, pitch, 1)


@dataclass(eq=False, kw_only=True)
class BackwardStep(AttentionStep):
    """A row is a share of an item's panels, and has its own sums for the keys and the values."""

    g: View
    out: View
    statistics: View
    of_query: View | None
    of_key: View | None  # Each has a first axis of shares.
    of_value: View | None
    of_scores: View | None
    height: int

    def scratch_bytes(self, tile: Size) -> Size:
        keys, values = map(padded, self.problem.features)
        panel = WIDTH * (3 * keys + 4 * values + 2 * KEYS + 1)
        return (panel + self.problem.keys * (keys + values)) * self.g.buffer.itemsize

    def emit_row(self, e: AttentionEmitter, positions: list[Value]) -> None:
        *item, share = positions
        pitches = [e.whole_vectors(size) for size in (e.features, e.value_features)]
        sums = [e.scratch(e.keys * pitch) for pitch in pitches]
        with e.loop(0, e.keys * (pitches[0] + pitches[1]), e.lanes) as position:
            (sums[0] + position).store(e.zeros)
        shares, panels = e.argument(self.grid[-1]), ceiling(e.queries, e.argument(self.height))
        with e.loop(0, ceiling(panels, shares)) as turn:
            # Dealt back and forth, since causal panels grow dearer along the sequence.
            number = turn * shares + (turn & 1).equals(0).select(share, shares - 1 - share)
            with e.when(number < panels):
                self._emit_panel(Panel(e, item, number, self.height), item, *sums)
        for view, start, pitch in zip((self.of_key, self.of_value), sums, pitches, strict=True):
            if view:
                target = Matrix(e, view, [share, *item])
                with e.loop(0, e.keys) as j:
                    e.store_row(start + j * pitch, target, j, None)

    def _emit_panel(
        self, panel: Panel, item: list[Value], key_sums: Pointer, value_sums: Pointer
    ) -> None:
        e, given = panel.e, panel.given
        g, out, statistics = (Matrix(e, view, item) for view in (self.g, self.out, self.statistics))
        g_rows, g_lanes = panel.loaded(g)
        means, slopes = e.scratch(WIDTH), e.scratch(KEYS * WIDTH)
        query_sums = e.scratch(WIDTH * e.whole_vectors(e.features))
        _store_means(panel, g_lanes, out, means)
        panel.fill(query_sums, e.features, e.zeros)
        pitches = map(e.whole_vectors, (e.features, e.value_features))
        sums = list(zip((key_sums, value_sums), pitches, strict=True))
        with panel.blocks() as block:
            panel.score(block)
            panel.dots(block, given.value, g_lanes, slopes)
            _differentiate(panel, block, statistics, means, slopes, sums)
            if self.of_value:
                _add_to_keys(panel, block, panel.scores, g_rows, e.value_features, value_sums)
            if self.of_key:
                _add_to_keys(panel, block, slopes, panel.query_rows, e.features, key_sums)
            if self.of_query:
                panel.mix(block, given.key, slopes, query_sums)
            if self.of_scores:
                target = Matrix(e, self.of_scores, item)
                for i, mask in e.each_vector(block.left, panel.count):
                    with e.loop(0, block.count) as j:
                        slope = (slopes + (j * WIDTH + i)).load(e.lanes)
                        target.at(panel.top + i, block.first + j).store(slope, mask)
        if self.of_query:
            target, scale = Matrix(e, self.of_query, item), e.scale()
            for i, row in panel.each_row(query_sums, panel.query_rows, e.features):
                e.store_row(row, target, panel.top + i, scale)


def _shares(threads: int, height: int, items: int, queries: int) -> int:
    """How many ways to cut each item's panels, if the items alone would leave threads idle."""
    panels = max(-(-queries // height), 1)

    def longest(shares: int) -> float:
        return -(-items * shares // threads) * (-(-panels // shares) + _SHARE_COST * (shares > 1))

    return min(range(1, min(threads, panels) + 1), key=longest)


def _room_for(builder: StepBuilder, shares: int, total: View) -> View:
    if shares == 1:
        return total._replace(sizes=(1, *total.sizes), strides=(0, *total.strides))
    return builder.allocate(total.buffer.dtype, (shares, *total.sizes), Reason.PARTIAL)


def _add_up(builder: StepBuilder, parts: View, total: View) -> None:
    looped, at = loops_over(total.sizes, total.dense_order)
    store = Store(total.at(at), parts.at([Index.of(len(looped)), *at]).load(), "add")
    sizes = (*(total.sizes[axis] for axis in looped), parts.sizes[0])
    builder.add_nest(Nest(sizes, (store,), 1 << len(looped), innermost(looped)))


def add_backward(
    builder: StepBuilder, op: AttentionGradient, operands: Sequence[View], results: Sequence[Any]
) -> None:
    problem, (g, out, statistics) = Problem.of(builder, op, operands), operands[-3:]
    height, of_scores = panel_height(builder, problem), results[3] if op.for_bias else None
    choice = functools.partial(_shares, builder.threads, height)
    shares = builder.estimate.choose(choice, sz.product(problem.batch), problem.queries)
    parts = [total and _room_for(builder, shares, total) for total in results[1:3]]
    if of_scores and op.causal:
        builder.clear(of_scores)
    BackwardStep.add(
        builder,
        operands,
        [results[0], *parts, of_scores],
        (*problem.batch, shares),
        5 * problem.products // 4,
        label="attention gradient",
        flops=5 * problem.products,
        problem=problem,
        g=g,
        out=out,
        statistics=statistics,
        of_query=results[0],
        of_key=parts[0],
        of_value=parts[1],
        of_scores=of_scores,
        height=height,
    )
    for part, total in zip(parts, results[1:3], strict=True):
        if total and shares > 1:
            _add_up(builder, part, total)
