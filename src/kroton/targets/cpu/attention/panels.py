"""A panel of queries, as the forward and the backward pass both take it through the keys.

Scores are held transposed, with a row for each key and a query in each lane. So a softmax never
looks across lanes, and keys and values are the left operands of their products, which need no
packing. Lanes past the last query hold rubbish, which stays in them.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from kroton.compiler.plan.builder import StepBuilder
from kroton.core import sizes as sz
from kroton.targets.cpu.attention.routines import product_text, transpose_text
from kroton.targets.cpu.attention.steps import MOST_LANES, AttentionEmitter, Matrix, Problem
from kroton.targets.cpu.emitter import Pointer, Value, type_name
from kroton.targets.cpu.sampling import philox

WIDTH = 64  # The most queries in a panel, and the pitch of whatever has a query in each lane.
KEYS = 64  # The most in a block, whose scores stay in the first cache.
_KEYS_ON_THE_DIAGONAL = 32


def panel_height(builder: StepBuilder, problem: Problem) -> int:
    """The queries in each panel: fewer than fit, if threads would otherwise stand idle."""

    def height(items: int, queries: int) -> int:
        enough = (n for n in (WIDTH, WIDTH // 2) if items * -(-queries // n) >= builder.threads)
        return next(enough, MOST_LANES)

    return builder.estimate.choose(height, sz.product(problem.batch), problem.queries)


class Block(NamedTuple):
    """Some keys, and the first lane in which any of them is seen."""

    first: Value
    count: Value  # type: ignore[assignment]
    left: Value


class Panel:
    """Its own scratch is `WIDTH * (2 * features + KEYS)` elements."""

    def __init__(
        self, e: AttentionEmitter, positions: Sequence[Value], number: Value, height: int
    ) -> None:
        self.e, self.given = e, e.matrices(positions)
        self.top = number * e.argument(height)
        self.count = (e.queries - self.top).minimum(e.argument(height))
        self.scores = e.scratch(KEYS * WIDTH)
        self.query_rows, self._query_lanes = self.loaded(self.given.query, e.scale())

    def loaded(self, source: Matrix, factor: Value | None = None) -> tuple[Pointer, Pointer]:
        """The panel's rows of a matrix in scratch: as they are, and with one in each lane."""
        e = self.e
        pitch = e.whole_vectors(e.argument(source.view.sizes[-1]))
        rows, lanes = e.scratch(WIDTH * pitch), e.scratch(WIDTH * pitch)
        with e.loop(0, self.count) as i:
            e.copy_row(source, self.top + i, rows + i * pitch, factor)
        text = transpose_text(e.dtype, e.vectors)
        e.run_routine(text, [self.count, pitch, rows, pitch, lanes, WIDTH])
        return rows, lanes

    def each_row(
        self, lanes: Pointer, rows: Pointer, size: Value
    ) -> Iterator[tuple[Value, Pointer]]:
        """Transpose `size` features into `rows`, and loop over the queries and their rows."""
        e, pitch = self.e, self.e.whole_vectors(size)
        e.run_routine(
            transpose_text(e.dtype, e.vectors), [size, self.count, lanes, WIDTH, rows, pitch]
        )
        with e.loop(0, self.count) as i:
            yield i, rows + i * pitch

    def fill(self, target: Pointer, rows: Value | int, value: Value) -> None:
        e = self.e
        with e.loop(0, self.count, e.lanes) as i, e.loop(0, rows) as row:
            (target + (row * WIDTH + i)).store(value)

    @contextmanager
    def blocks(self) -> Iterator[Block]:
        """Loop over the keys that are seen. Short blocks follow a causal mask's edge closely."""
        e, short = self.e, _KEYS_ON_THE_DIAGONAL
        last = e.offset + self.top  # That the first query sees.
        seen = (last + self.count).minimum(e.keys)
        edge = (last.maximum(0) & -short).minimum(seen)
        with e.loop(0, 1 + self.e.op.causal) as part:
            start, stop, step = e.constant(0), seen, e.constant(KEYS)
            if e.op.causal:
                is_edge = part > 0
                start, stop = is_edge.select(edge, 0), is_edge.select(seen, edge)
                step = is_edge.select(short, step)
            with e.loop(start, stop, step) as first:
                yield Block(
                    first, (stop - first).minimum(step), (first - last).maximum(0) & -e.lanes
                )

    def product(self, *operands: Value | Pointer | int) -> None:
        """See `ProductOperands`."""
        self.e.run_routine(product_text(self.e.dtype, self.e.vectors), operands)

    def dots(self, block: Block, matrix: Matrix, lanes: Pointer, target: Pointer) -> None:
        """`target[key, query]` is the dot product of that row of `matrix` and that lane."""
        sizes = block.count, self.count - block.left, self.e.argument(matrix.view.sizes[-1])
        a = matrix.at(block.first), *matrix.strides
        self.product(*sizes, *a, lanes + block.left, WIDTH, target + block.left, WIDTH, 0)

    def mix(self, block: Block, matrix: Matrix, weights: Pointer, target: Pointer) -> None:
        """Add the rows of `matrix`, each times `weights[key, query]`, to each lane of `target`."""
        sizes = self.e.argument(matrix.view.sizes[-1]), self.count - block.left, block.count
        a = matrix.at(block.first), *matrix.strides[::-1]
        self.product(*sizes, *a, weights + block.left, WIDTH, target + block.left, WIDTH, 1)

    def score(self, block: Block) -> None:
        e, given = self.e, self.given
        self.dots(block, given.key, self._query_lanes, self.scores)
        for i, mask in e.each_vector(block.left, self.count) if given.mask or given.bias else ():
            with e.loop(0, block.count) as j:
                place, at = self.scores + (j * WIDTH + i), (self.top + i, block.first + j)
                place.store(e.restricted(place.load(e.lanes), given, at, 0, mask))
        if e.op.causal:
            with e.loop(block.left, self.count, e.lanes) as i:
                last = e.offset + self.top + i - block.first  # That the first lane sees.
                with e.loop((last + 1).maximum(0), block.count) as j:
                    place, is_later = (
                        self.scores + (j * WIDTH + i),
                        e.first_lanes(j - last, e.lanes),
                    )
                    place.store(is_later.select(-math.inf, place.load(e.lanes)))

    def dropout(self, key: Value, lane: Value) -> Value:
        """The factors of a vector of weights."""
        e = self.e
        pairs = e.constants(range(e.lanes // 2), "uint64") + (self.top + lane >> 1).cast("uint64")
        words = philox(self.given.seeds.start.load(), key.cast("uint64"), pairs)
        bits = e.value("uint32", e.lanes, f"bitcast {words} to {type_name('uint32', e.lanes)}")
        return (bits >= e.op.threshold).select(1 / (1 - e.op.rate), e.zeros)
