"""Attention, as functions and as layers."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

from kroton import tensor as kt
from kroton.core.op import Extent
from kroton.core.variable import Variable
from kroton.errors import ArgumentError, ShapeError
from kroton.nn.init import Initializer, glorot_uniform
from kroton.nn.layers import Dropout, Linear, Seed
from kroton.nn.masks import as_bias, as_mask, attention_weights, require_layout
from kroton.nn.module import Module
from kroton.ops.extents import extent, extents, larger, smaller
from kroton.ops.slicing import spans
from kroton.ops.views import sizes_agree
from kroton.tensor.arguments import as_extent
from kroton.tensor.elementwise import as_float
from kroton.tensor.structure import pad_axes
from kroton.transforms.control import scan

_BLOCK = 64  # The queries in each step of the loop. Two blocks are faster taken at once.
_LAYOUTS = ("(batch, keys)", "(batch, queries, keys)")


def rotary(x: Any, positions: Any = None, base: float = 10000.0) -> Variable:
    """Encode the positions of `x` (..., time, features), so that dot products see their distance.

    Feature `i` of the first half and of the second turn together, by `position / base ** (i /
    half)`. `positions` broadcasts against (..., time), and is 0, 1, ... by default.

    >>> kt.rotary([[1.0, 0.0], [1.0, 0.0]]).eval().round(2)
    array([[1.  , 0.  ],
           [0.54, 0.84]], dtype=float32)
    """
    x = as_float(x)
    if x.ndim < 2 or (x.static_shape[-1] or 0) % 2:
        raise ShapeError(f"{x!r} must be (..., time, features), with an even number of features")
    first, second = kt.split(x, 2, -1)
    half = extent(first, -1)
    exponents = kt.asarray(kt.arange(half), x.dtype) / kt.asarray(half, x.dtype)
    positions = kt.asarray(kt.arange(extent(x, -2)) if positions is None else positions, x.dtype)
    angles = positions[..., None] / kt.asarray(base, x.dtype) ** exponents
    cos, sin = kt.cos(angles), kt.sin(angles)
    return kt.concatenate([first * cos - second * sin, second * cos + first * sin], -1)


def _span(x: Variable, axis: int, start: Extent, count: Extent) -> Variable:
    return x if x.broadcastable[axis] else spans(x, {axis % x.ndim: (start, count)})


def _sized(x: Variable, axis: int, size: Extent, what: str) -> Variable:
    """Slices would hide an axis that is too long."""
    check = sizes_agree("attend with", f"it has {{}} {what} where {{}} are needed")
    return check(x, extent(x, axis), size)


def _over_scores(x: Variable, queries: Extent, keys: Extent) -> Variable:
    x = x[(None,) * max(2 - x.ndim, 0)]
    for axis, size, what in (-2, queries, "rows"), (-1, keys, "columns"):
        x = x if x.broadcastable[axis] else _sized(x, axis, size, what)
    return x


def dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    *,
    mask: Any = None,
    bias: Any = None,
    causal: bool = False,
    offset: Any = 0,
    scale: Any = None,
    dropout: Callable[[Variable], Variable] | None = None,
) -> Variable:
    """`softmax(scale * query @ key.mT + bias) @ value`, in memory linear in the length.

    The operands are (..., time, features), and their leading axes broadcast. `scale` is by default
    one over the root of the features. `mask` and `bias` broadcast against (..., queries, keys). A
    query sees the keys where `mask` is true and, if `causal`, none after its own position, which
    is `offset` for the first query. One that sees no key gives zeros. `dropout` is applied to the
    weights.

    A mask that holds anything but 0 and 1, or floats that are all 0, is refused: an additive mask
    is a `bias`.

    Queries are taken a block at a time, and derivatives compute each block's scores again.

    >>> zeros = kt.zeros((3, 1))
    >>> kt.dot_product_attention(zeros, zeros, [[2.0], [4.0], [9.0]], causal=True).eval().ravel()
    array([2., 3., 5.], dtype=float32)
    """
    query, key, value = as_float(query), as_float(key), as_float(value)
    if min(query.ndim, key.ndim, value.ndim) < 2:
        raise ShapeError(f"{query!r}, {key!r} and {value!r} must be (..., time, features)")
    queries, keys, offset = extent(query, -2), extent(key, -2), as_extent(offset)
    value = _sized(value, -2, keys, "rows")
    if isinstance(offset, int) and offset < 0:
        raise ArgumentError(f"the offset of the queries cannot be negative, as {offset} is")
    if scale is None:
        scale = 1 / kt.sqrt(kt.asarray(extent(query, -1), query.dtype))
    query = query * kt.asarray(scale, query.dtype)
    mask = None if mask is None else _over_scores(as_mask(mask, takes_bias=True), queries, keys)
    bias = None if bias is None else _over_scores(as_bias(bias, query.dtype), queries, keys)

    def attend(block: Variable, start: Extent) -> Variable:
        count = extent(block, -2)
        seen = smaller(larger(offset + start + count, 0), keys) if causal else keys

        def part(x: Variable) -> Variable:
            if not x.broadcastable[-2]:
                x = kt.take(x, kt.minimum(start + kt.arange(count), queries - 1), -2)
            return _span(x, -1, 0, seen)

        scores = block @ kt.matrix_transpose(spans(key, {key.ndim - 2: (0, seen)}))
        visible = None if mask is None else part(mask)
        if causal:
            earlier = kt.arange(seen) <= kt.arange(count)[:, None] + (offset + start)
            if visible is None and bias is None:  # Then every query sees the first key.
                scores = kt.where(earlier, scores, -np.inf)
            else:
                visible = earlier if visible is None else visible & earlier
        weights = attention_weights(scores, visible, None if bias is None else part(bias))
        weights = weights if dropout is None else dropout(weights)
        return weights @ spans(value, {value.ndim - 2: (0, seen)})

    if isinstance(queries, int) and queries <= 2 * _BLOCK:
        return attend(query, 0)
    return _in_blocks(attend, query)


def _in_blocks(attend: Callable[[Variable, Extent], Variable], query: Variable) -> Variable:
    """Loop over equal blocks of queries, with as little padding as that takes."""
    *outer, length, features = extents(query)
    axis = len(outer)
    count = larger((length + _BLOCK - 1) // _BLOCK, 1)
    size = (length + count - 1) // count
    padded = pad_axes(query, {axis: (0, count * size - length)}, 0)
    blocks = kt.moveaxis(kt.reshape(padded, (*outer, count, size, features)), axis, 0)
    rows = blocks, kt.arange(count) * size
    results = kt.moveaxis(scan(lambda _, row: (None, attend(*row)), None, rows)[1], 0, -3)
    joined = kt.reshape(results, (*extents(results)[:-3], count * size, extent(results, -1)))
    return spans(joined, {joined.ndim - 2: (0, length)})


def _over_heads(x: Variable) -> Variable:
    """`x`, whose first axis is the batch, as (batch, heads, queries, keys)."""
    return x[(slice(None), *[None] * (4 - x.ndim))]


class MultiHeadAttention(Module):
    """Attention with `heads` heads over (batch, time, size), in memory linear in the time.

    With `causal`, no position sees a later one. With `rotary`, queries and keys are turned by
    `kroton.rotary`. `dropout` is the rate at which weights are dropped in training.

    >>> layer = kt.nn.MultiHeadAttention(8, 2, causal=True, rotary=True, rng=0)
    >>> layer(kt.ones((3, 5, 8))).static_shape
    (3, 5, 8)
    """

    _torch_names: ClassVar[Mapping[str, str]] = {
        "inward.weight": "in_proj_weight",
        "inward.bias": "in_proj_bias",
        "outward.weight": "out_proj.weight",
        "outward.bias": "out_proj.bias",
    }

    def __init__(
        self,
        size: int,
        heads: int,
        *,
        rng: Seed,
        causal: bool = False,
        rotary: bool = False,
        dropout: float = 0.0,
        bias: bool = True,
        init: Initializer = glorot_uniform,
    ) -> None:
        if heads < 1 or size % heads:
            raise ShapeError(f"{size} features do not divide into {heads} heads")
        if rotary and size // heads % 2:
            raise ShapeError(f"rotary positions need heads of an even size, not {size // heads}")
        generator = np.random.default_rng(rng)
        self.inward = Linear(size, 3 * size, rng=generator, bias=bias, init=init)
        self.outward = Linear(size, size, rng=generator, bias=bias, init=init)
        self.dropout = Dropout(dropout, rng=generator)
        self.size, self.heads, self.causal, self.rotary = size, heads, causal, rotary

    def _projected(self, x: Variable, part: int) -> Variable:
        """The queries, keys or values, as (batch, heads, time, features)."""
        if x.ndim != 3:
            raise ShapeError(f"multi-head attention takes (batch, time, features), not {x!r}")
        columns = slice(part * self.size, (part + 1) * self.size)
        y = x @ self.inward.weight[:, columns]
        y = y if self.inward.bias is None else y + self.inward.bias[columns]
        shape = (*extents(x, (0, 1)), self.heads, self.size // self.heads)
        return kt.swapaxes(kt.reshape(y, shape), 1, 2)

    def __call__(
        self,
        x: Variable,
        memory: Any = None,
        mask: Any = None,
        *,
        offset: Any = 0,
        bias: Any = None,
    ) -> Variable:
        """Attend from `x` to `memory`, which is `x` itself by default.

        `mask` is true for what may be seen: (batch, keys), or (batch, queries, keys). `bias` is
        added to the scores, and has one of those shapes or (batch, heads, queries, keys). `offset`
        is the position of the first query among the keys.
        """
        x = as_float(x)
        memory = x if memory is None else as_float(memory)
        query, key, value = map(self._projected, (x, memory, memory), range(3))
        if self.rotary:
            query, key = rotary(query, kt.arange(extent(x, 1)) + offset), rotary(key)
        if mask is not None:
            mask = _over_heads(as_mask(mask, *_LAYOUTS, takes_bias=True))
        if bias is not None:
            bias = as_bias(bias, query.dtype)
            require_layout(bias, "bias", *_LAYOUTS, "(batch, heads, queries, keys)")
            bias = _over_heads(bias)
        mixed = dot_product_attention(
            query,
            key,
            value,
            mask=mask,
            bias=bias,
            causal=self.causal,
            offset=offset,
            dropout=self.dropout,
        )
        shape = (extent(mixed, 0), extent(x, 1), self.size)
        return self.outward(kt.reshape(kt.swapaxes(mixed, 1, 2), shape))


class AdditiveAttention(Module):
    """Bahdanau's attention, with the scores `score(tanh(query(q) + key(k)))` of `size` units.

    In the step of a `scan`, the keys are projected once, before the loop.

    >>> layer = kt.nn.AdditiveAttention(4, 6, 8, rng=0)
    >>> context, weights = layer(kt.ones((1, 4)), kt.ones((1, 3, 6)), mask=[[1, 1, 0]])
    >>> context.static_shape, weights.eval().tolist()
    ((1, 6), [[0.5, 0.5, 0.0]])
    """

    def __init__(
        self, n_query: int, n_key: int, size: int, *, rng: Seed, init: Initializer = glorot_uniform
    ) -> None:
        generator = np.random.default_rng(rng)
        self.query = Linear(n_query, size, rng=generator, bias=False, init=init)
        self.key = Linear(n_key, size, rng=generator, init=init)
        self.score = Linear(size, 1, rng=generator, bias=False, init=init)

    def __call__(
        self,
        query: Variable,
        keys: Variable,
        mask: Any = None,
        *,
        values: Any = None,
        bias: Any = None,
    ) -> tuple[Variable, Variable]:
        """The weighted mean of `values` (by default `keys`), and the weights (batch, time).

        `query` is (batch, n_query), `keys` (batch, time, n_key) and `mask` (batch, time). So is
        `bias`, which is added to the scores.
        """
        query, keys = as_float(query), as_float(keys)
        values = keys if values is None else as_float(values)
        if (query.ndim, keys.ndim, values.ndim) != (2, 3, 3):
            raise ShapeError(
                "additive attention takes a query (batch, features), and keys and values "
                f"(batch, time, features), not {query!r}, {keys!r} and {values!r}"
            )
        hidden = kt.tanh(self.query(query)[:, None] + self.key(keys))
        scores = kt.sum(hidden * self.score.weight[:, 0], -1)
        if mask is not None:
            mask = as_mask(mask, "(batch, time)", takes_bias=True)
        if bias is not None:
            bias = as_bias(bias, scores.dtype)
            require_layout(bias, "bias", "(batch, time)")
        weights = attention_weights(scores, mask, bias)
        return kt.sum(weights[:, :, None] * values, 1), weights
