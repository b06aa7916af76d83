"""The forward pass for a few queries, which would leave most of a panel's lanes empty.

The lanes take the features instead. Each query meets each block of keys on its own, so that threads
can share one long cache, and a second step merges the blocks' partial results.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from kroton.compiler.plan.builder import StepBuilder
from kroton.compiler.plan.reasons import Reason
from kroton.compiler.plan.steps import View
from kroton.core import sizes as sz
from kroton.core.sizes import Size
from kroton.targets.cpu.attention.steps import (
    MOST_LANES,
    AttentionEmitter,
    AttentionStep,
    Matrix,
    Problem,
    inverse_of,
    padded,
)
from kroton.targets.cpu.emitter import Cell, Pointer, Value
from kroton.targets.cpu.lanes import across_lanes
from kroton.targets.cpu.vector_math.exponentials import exp_of_negative

_MOST_QUERIES = 3
_KEYS = 128  # In a block.
_CHAINS = 4  # Sums that are kept side by side, since each waits for its last addition.
_PEAK, _TOTAL, _MIXED = 0, 1, MOST_LANES  # The places in a partial result.


def _lane_sums(vectors: list[Value]) -> Value:
    """A vector that has in each lane the sum of one of these."""
    evens, odds = (range(first, 2 * vectors[0].lanes, 2) for first in (0, 1))
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [a.shuffle(evens, b) + a.shuffle(odds, b) for a, b in pairs]
    return vectors[0]


@dataclass(eq=False, kw_only=True)
class PartialStep(AttentionStep):
    """The grid has the blocks of keys at `axis`, before the queries and heads that share them."""

    parts: View  # (..., queries, blocks, a partial result)
    axis: int

    def scratch_bytes(self, tile: Size) -> Size:
        elements = padded(self.problem.features[0]) + _KEYS * (MOST_LANES + 1)
        return elements * self.parts.buffer.itemsize

    def emit_row(self, e: AttentionEmitter, positions: list[Value]) -> None:
        number = positions.pop(self.axis)
        (*item, query), first, lanes = positions, number * _KEYS, e.lanes
        given, part = e.matrices(item), Matrix(e, self.parts, positions).at(number)
        count = ((e.offset + query + 1).minimum(e.keys) - first).minimum(_KEYS)
        sizes = e.whole_vectors(e.features), _KEYS * lanes, _KEYS
        scaled, terms, weights = map(e.scratch, sizes)
        e.copy_row(given.query, query, scaled, e.scale())

        with e.loop(0, count, _CHAINS) as j:
            keys = [first + (j + n).minimum(count - 1) for n in range(_CHAINS)]
            rows = [(given.key.at(key).opaque(), Cell(e.zeros)) for key in keys]
            for f, mask in e.each_vector(0, e.features):
                factors = (scaled + f).load(lanes)
                for row, dot in rows:
                    dot.set((row + f).load(lanes, mask).fma(factors, dot.get()))
            for n, (_, dot) in enumerate(rows):
                (terms + (j + n) * lanes).store(dot.get())

        highest, total = Cell(e.lowest), Cell(e.zeros)
        with e.loop(0, count, lanes) as j:
            dots, mask = terms + j * lanes, e.first_lanes(count - j, lanes)
            scores = _lane_sums([(dots + n * lanes).load(lanes) for n in range(lanes)])
            scores = mask.select(
                e.restricted(scores, given, (query, first + j), 1, mask), -math.inf
            )
            (weights + j).store(scores)
            highest.set(scores.maximum(highest.get()))
        peak = across_lanes(Value.maximum, highest.get())
        with e.loop(0, count, lanes) as j:
            (weights + j).store(powers := exp_of_negative((weights + j).load(lanes) - peak))
            total.set(total.get() + powers)
        (part + _PEAK).store(peak)
        (part + _TOTAL).store(across_lanes(Value.__add__, total.get()))

        def mix(f: Value, vectors: int, mask: Value | None) -> None:
            sums = [Cell(e.zeros) for _ in range(vectors)]
            with e.loop(0, count) as j:
                row, weight = given.value.at(first + j) + f, (weights + j).load()
                for n, cell in enumerate(sums):
                    cell.set((row + n * lanes).load(lanes, mask).fma(weight, cell.get()))
            for n, cell in enumerate(sums):
                (part + (_MIXED + n * lanes) + f).store(cell.get())

        wide = e.value_features & -_CHAINS * lanes
        with e.loop(0, wide, _CHAINS * lanes) as f:
            mix(f, _CHAINS, None)
        for f, mask in e.each_vector(wide, e.value_features):
            mix(f, 1, mask)


@dataclass(eq=False, kw_only=True)
class MergeStep(AttentionStep):
    """A row is a query."""

    parts: View
    blocks: Size
    out: View

    def scratch_bytes(self, tile: Size) -> Size:
        return padded(self.problem.features[1]) * self.parts.buffer.itemsize

    def emit_row(self, e: AttentionEmitter, positions: list[Value]) -> None:
        parts, blocks = Matrix(e, self.parts, positions), e.argument(self.blocks)
        peak, total = Cell(e.lowest.lane(0)), Cell(e.zeros.lane(0))
        mixed: Pointer = e.scratch(e.whole_vectors(e.value_features))
        with e.loop(0, e.value_features, e.lanes) as f:
            (mixed + f).store(e.zeros)
        with e.loop(0, blocks) as number:
            peak.set((parts.at(number) + _PEAK).load().maximum(peak.get()))
        with e.loop(0, blocks) as number:
            part = parts.at(number)
            factor = exp_of_negative((part + _PEAK).load() - peak.get())
            total.set((part + _TOTAL).load().fma(factor, total.get()))
            with e.loop(0, e.value_features, e.lanes) as f:
                values = (part + _MIXED + f).load(e.lanes)
                (mixed + f).store(values.fma(factor, (mixed + f).load(e.lanes)))
        *item, query = positions
        e.store_row(mixed, Matrix(e, self.out, item), query, inverse_of(total.get()))


def suits_decoding(builder: StepBuilder, problem: Problem) -> bool:
    _, key, value, *_ = problem.operands
    in_rows = key.strides[-1] == value.strides[-1] == 1
    return (
        in_rows and not problem.op.rate and builder.estimate.at_most(problem.queries, _MOST_QUERIES)
    )


def add_decoding(builder: StepBuilder, problem: Problem, out: View) -> None:
    (_, key, value, *_), batch = problem.operands, problem.batch
    queries, blocks = (*batch, problem.queries), sz.ceiling(problem.seen, _KEYS)
    # With room for all the keys, a loop can allocate it before it knows how many are seen.
    room = sz.ceiling(problem.keys, _KEYS), _MIXED + padded(value.sizes[-1])
    parts = builder.allocate(out.buffer.dtype, (*queries, *room), Reason.PARTIAL)
    axis = len(batch)
    while axis and key.strides[axis - 1] == value.strides[axis - 1] == 0:
        axis -= 1
    PartialStep.add(
        builder,
        problem.operands.present,
        [parts],
        (*queries[:axis], blocks, *queries[axis:]),
        2 * problem.products,
        label="attention by keys",
        flops=2 * problem.products,
        problem=problem,
        parts=parts,
        axis=axis,
    )
    MergeStep.add(
        builder,
        [parts],
        [out],
        queries,
        2 * sz.product(queries) * blocks * room[1],
        label="merge attention",
        problem=problem,
        parts=parts,
        blocks=blocks,
        out=out,
    )
