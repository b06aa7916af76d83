"""The forward pass for a few queries, which would leave most of a panel's lanes empty.

The lanes take the features instead. Each query meets each block of keys on its own, so that threads
can share one long cache, and a second step merges the blocks' partial results.
"""

from __future__ import annotations

import itertools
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
from kroton.transforms.attention.expansion import Operands

_MOST_QUERIES = 3
_MOST_HEADS = 4  # That take one pass through the keys and values which they share.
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


class _Block:
    """Some keys and values, for one query in each of the heads that take them together."""

    def __init__(self, e: AttentionEmitter, heads: int, query: Value, first: Value) -> None:
        self.e, self.heads, self.query, self.first = e, range(heads), query, first
        self.count = ((e.offset + query + 1).minimum(e.keys) - first).minimum(_KEYS)
        self.chains = _CHAINS if 2 * _CHAINS * heads <= e.vectors.registers else _CHAINS // 2
        self.pitch = e.whole_vectors(e.features)
        sizes = self.pitch, _KEYS * e.lanes, _KEYS
        self.scaled, self.terms, self.weights = (e.scratch(heads * size) for size in sizes)

    def multiply(self, key: Matrix, value: Matrix) -> None:
        """Leave a vector of terms for each score, and fetch the values meanwhile."""
        e = self.e
        with e.loop(0, self.count, self.chains) as j:
            keys = (self.first + (j + n).minimum(self.count - 1) for n in range(self.chains))
            rows = [key.at(position).opaque() for position in keys]
            sums = [[Cell(e.zeros) for _ in rows] for _ in self.heads]
            for f, mask in e.each_vector(0, e.features):
                parts = [(row + f).load(e.lanes, mask) for row in rows]
                for n in range(self.chains):
                    (value.at(self.first + j + n) + f).prefetch(2)
                for head in self.heads:
                    factors = (self.scaled + (head * self.pitch + f)).load(e.lanes)
                    for part, cell in zip(parts, sums[head], strict=True):
                        cell.set(part.fma(factors, cell.get()))
            for head, n in itertools.product(self.heads, range(self.chains)):
                (self.terms + j * e.lanes + (head * _KEYS + n) * e.lanes).store(sums[head][n].get())

    def weigh(self, head: Value, given: Operands, result: Pointer) -> None:
        e, lanes, weights = self.e, self.e.lanes, self.weights + head * _KEYS
        highest, total = Cell(e.lowest), Cell(e.zeros)
        with e.loop(0, self.count, lanes) as j:
            terms, mask = (
                self.terms + (head * _KEYS + j) * lanes,
                e.first_lanes(self.count - j, lanes),
            )
            scores = _lane_sums([(terms + n * lanes).load(lanes) for n in range(lanes)])
            scores = e.restricted(scores, given, (self.query, self.first + j), 1, mask)
            (weights + j).store(scores := mask.select(scores, -math.inf))
            highest.set(scores.maximum(highest.get()))
        peak = across_lanes(Value.maximum, highest.get())
        with e.loop(0, self.count, lanes) as j:
            (weights + j).store(powers := exp_of_negative((weights + j).load(lanes) - peak))
            total.set(total.get() + powers)
        (result + _PEAK).store(peak)
        (result + _TOTAL).store(across_lanes(Value.__add__, total.get()))

    def mix(self, key: Matrix, value: Matrix, results: list[Pointer]) -> None:
        """Sum the weighted values, and fetch the next block's keys meanwhile."""
        e, step = self.e, self.chains * self.e.lanes

        def columns(f: Value, vectors: int, mask: Value | None) -> None:
            sums = [[Cell(e.zeros) for _ in range(vectors)] for _ in self.heads]
            with e.loop(0, self.count) as j:
                row = value.at(self.first + j) + f
                for n in range(vectors):
                    (key.at(self.first + _KEYS + j) + f + n * e.lanes).prefetch(2)
                parts = [(row + n * e.lanes).load(e.lanes, mask) for n in range(vectors)]
                for head in self.heads:
                    weight = (self.weights + j + head * _KEYS).load().splat(e.lanes)
                    for part, cell in zip(parts, sums[head], strict=True):
                        cell.set(part.fma(weight, cell.get()))
            for head, n in itertools.product(self.heads, range(vectors)):
                (results[head] + f + (_MIXED + n * e.lanes)).store(sums[head][n].get())

        wide = e.value_features & -step
        with e.loop(0, wide, step) as f:
            columns(f, self.chains, None)
        for f, mask in e.each_vector(wide, e.value_features):
            columns(f, 1, mask)


@dataclass(eq=False, kw_only=True)
class PartialStep(AttentionStep):
    """The grid has the blocks of keys at `axis`, before the queries and heads that share them."""

    parts: View  # (..., queries, blocks, a partial result)
    axis: int
    heads: int  # The positions on the batch's last axis that a row takes together.

    def scratch_bytes(self, tile: Size) -> Size:
        elements = padded(self.problem.features[0]) + _KEYS * (MOST_LANES + 1)
        return self.heads * elements * self.parts.buffer.itemsize

    def emit_row(self, e: AttentionEmitter, positions: list[Value]) -> None:
        number, query = positions.pop(self.axis), positions.pop()
        block, shared = _Block(e, self.heads, query, number * _KEYS), e.matrices(positions)

        def item(head: Value | int) -> list[Value]:
            return [*positions[:-1], *(last * self.heads + head for last in positions[-1:])]

        def result(head: Value | int) -> Pointer:
            return Matrix(e, self.parts, [*item(head), query]).at(number)

        with e.loop(0, self.heads) as head:
            row = block.scaled + head * block.pitch
            e.copy_row(e.matrices(item(head)).query, query, row, e.scale())
        block.multiply(shared.key, shared.value)
        with e.loop(0, self.heads) as head:
            block.weigh(head, e.matrices(item(head)), result(head))
        block.mix(shared.key, shared.value, list(map(result, block.heads)))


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
        mixed = e.scratch(e.whole_vectors(e.value_features))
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
    grid, heads = list(queries), 1
    if axis < len(batch) and isinstance(group := batch[-1], int):
        heads = max(n for n in range(1, _MOST_HEADS + 1) if group % n == 0)
        grid[-2] = group // heads
    grid.insert(axis, blocks)
    PartialStep.add(
        builder,
        problem.operands.present,
        [parts],
        grid,
        2 * problem.products,
        label="attention by keys",
        flops=2 * problem.products,
        problem=problem,
        parts=parts,
        axis=axis,
        heads=heads,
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
