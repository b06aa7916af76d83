"""Attention from products and a softmax, in memory that is linear in the length.

for each block of queries: softmax(block @ key.mT) @ value
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kroton import tensor as kt
from kroton.core.op import Extent
from kroton.core.variable import Variable
from kroton.ops.composite import SafeSoftmax
from kroton.ops.extents import extent, extents, larger, smaller
from kroton.ops.slicing import spans
from kroton.ops.views import pad_rank
from kroton.tensor.structure import pad_axes
from kroton.transforms.control import scan

BLOCK = 64  # The queries in each step of the loop. Two blocks are faster taken at once.


class Operands(NamedTuple):
    """The tensors of attention, or their values or views. The last three may be None."""

    query: Any
    key: Any
    value: Any
    mask: Any = None
    bias: Any = None
    seeds: Any = None  # Of the dropout.

    @property
    def present(self) -> list[Any]:
        return [x for x in self if x is not None]


def batch_extents(tensors: Sequence[Variable]) -> list[Extent]:
    """The sizes to which the axes before the last two broadcast."""
    ndim = max(x.ndim for x in tensors)
    padded = [pad_rank(x, ndim) for x in tensors]
    return [
        next((extent(x, axis) for x in padded if not x.broadcastable[axis]), 1)
        for axis in range(ndim - 2)
    ]


def attention_weights(
    scores: Variable, visible: Variable | None, bias: Variable | None
) -> Variable:
    """The softmax of the last axis's visible scores. A row with none gives zeros, not NaN."""
    if bias is not None:
        scores, finite = scores + bias, kt.not_equal(bias, -np.inf)
        visible = finite if visible is None else visible & finite
    softmax = SafeSoftmax((scores.ndim - 1,))
    if visible is None:
        return softmax(scores)
    weights = softmax(kt.where(visible, scores, -np.inf))
    return kt.where(visible, weights, 0)  # This stops any NaN in a hidden weight's gradient.


def expanded(
    operands: Operands,
    scale: Any,
    offset: Extent | None,
    dropout: Callable[[Variable, Extent], Variable] | None,
) -> Variable:
    """It is causal if there is an `offset`. `dropout` gets a block's weights and its first row."""
    query, key, value, mask, bias, _ = operands
    queries, keys = extent(query, -2), extent(key, -2)
    if scale is None:
        scale = 1 / kt.sqrt(kt.asarray(extent(query, -1), query.dtype))
    query = query * kt.asarray(scale, query.dtype)

    def attend(block: Variable, start: Extent) -> Variable:
        count = extent(block, -2)
        seen = keys if offset is None else smaller(larger(offset + start + count, 0), keys)

        def part(x: Variable) -> Variable:
            if not x.broadcastable[-2]:
                x = kt.take(x, kt.minimum(start + kt.arange(count), queries - 1), -2)
            return x if x.broadcastable[-1] else spans(x, {x.ndim - 1: (0, seen)})

        scores = block @ kt.matrix_transpose(spans(key, {key.ndim - 2: (0, seen)}))
        visible = None if mask is None else part(mask)
        if offset is not None:
            earlier = kt.arange(seen) <= kt.arange(count)[:, None] + (offset + start)
            if visible is None and bias is None:
                scores = kt.where(earlier, scores, -np.inf)
            else:
                visible = earlier if visible is None else visible & earlier
        weights = attention_weights(scores, visible, None if bias is None else part(bias))
        weights = weights if dropout is None else dropout(weights, start)
        return weights @ spans(value, {value.ndim - 2: (0, seen)})

    if isinstance(queries, int) and queries <= 2 * BLOCK:
        return attend(query, 0)
    return _in_blocks(attend, query)


def _in_blocks(attend: Callable[[Variable, Extent], Variable], query: Variable) -> Variable:
    """Loop over equal blocks of queries, with as little padding as that takes."""
    *outer, length, features = extents(query)
    axis = len(outer)
    count = larger((length + BLOCK - 1) // BLOCK, 1)
    size = (length + count - 1) // count
    padded = pad_axes(query, {axis: (0, count * size - length)}, 0)
    blocks = kt.moveaxis(kt.reshape(padded, (*outer, count, size, features)), axis, 0)
    rows = blocks, kt.arange(count) * size
    results = kt.moveaxis(scan(lambda _, row: (None, attend(*row)), None, rows)[1], 0, -3)
    joined = kt.reshape(results, (*extents(results)[:-3], count * size, extent(results, -1)))
    return spans(joined, {joined.ndim - 2: (0, length)})
