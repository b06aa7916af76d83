"""Attention, as functions and as layers."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from kroton import tensor as kt
from kroton.core.dtypes import ALL_FLOATS, NARROW_FLOATS, TABLE
from kroton.core.op import Extent
from kroton.core.shared import shared
from kroton.core.variable import Variable
from kroton.errors import ArgumentError, ShapeError
from kroton.nn.init import Initializer, glorot_uniform
from kroton.nn.layers import Dropout, Linear, Seed
from kroton.nn.masks import as_bias, as_mask, require_layout
from kroton.nn.module import Module
from kroton.ops.extents import extent, extents
from kroton.ops.promotion import cast, promote
from kroton.ops.slicing import SPAN, WHOLE, SliceUpdate, spans
from kroton.ops.views import sizes_agree
from kroton.tensor.arguments import as_extent
from kroton.tensor.elementwise import as_float
from kroton.transforms.attention.expansion import (
    Operands,
    attention_weights,
    batch_extents,
    expanded,
)
from kroton.transforms.attention.primitives import Attention

_FEW_SCORES = 64  # For each head. So few are faster unrolled than in the primitive's blocks.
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
    wide = TABLE[x.dtype].arithmetic if x.dtype in NARROW_FLOATS else x.dtype  # Angles need digits.
    exponents = kt.asarray(kt.arange(half), wide) / kt.asarray(half, wide)
    positions = kt.asarray(kt.arange(extent(x, -2)) if positions is None else positions, wide)
    angles = positions[..., None] / kt.asarray(base, wide) ** exponents
    cos, sin = cast(kt.cos(angles), x.dtype), cast(kt.sin(angles), x.dtype)
    return kt.concatenate([first * cos - second * sin, second * cos + first * sin], -1)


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

    Scores exist a block at a time, and derivatives compute them again. `dropout` may be any
    function, but a plain `nn.Dropout` is the fastest.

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
    mask = None if mask is None else _over_scores(as_mask(mask, takes_bias=True), queries, keys)
    bias = None if bias is None else _over_scores(as_bias(bias, query.dtype), queries, keys)
    query, key, value = promote([query, key, value])
    dtype, rate = query.dtype, _plain_rate(dropout)
    query, key, value = (cast(x, TABLE[dtype].arithmetic) for x in (query, key, value))
    if not isinstance(scale, int | float | None):
        query, scale = query * kt.asarray(scale, query.dtype), 1.0
    operands = Operands(query, key, value, mask, None if bias is None else cast(bias, query.dtype))
    is_tiny = isinstance(queries, int) and isinstance(keys, int) and queries * keys <= _FEW_SCORES
    if is_tiny or rate is None or dtype not in ALL_FLOATS:
        drop = None if dropout is None else lambda weights, _: dropout(weights)
        return cast(expanded(operands, scale, offset if causal else None, drop), dtype)
    if isinstance(dropout, Dropout) and rate:
        seeds = dropout.stream.bits([*batch_extents(operands.present), 1, 1])
        operands = operands._replace(seeds=seeds)
    scale = None if scale is None else float(scale)
    op = Attention(scale, bool(causal), mask is not None, bias is not None, rate)
    return cast(op(*operands.present, offset if causal else 0)[0], dtype)


def _plain_rate(dropout: Any) -> float | None:
    """The rate of a dropout that the primitive can do itself, or None."""
    if dropout is None or (type(dropout) is Dropout and not dropout.training):
        return 0.0
    if type(dropout) is not Dropout or dropout.shared_axes != ():
        return None
    is_valid = isinstance(dropout.rate, int | float) and 0 <= dropout.rate < 1
    return float(dropout.rate) if is_valid else None


class KeyValueCache(NamedTuple):
    """What a `MultiHeadAttention` has seen: each is (batch, kv_heads, capacity, features)."""

    keys: Variable
    values: Variable


def _written(cache: Variable, rows: Variable, offset: Extent) -> Variable:
    if cache.ndim != 4:
        raise ShapeError(f"a cache must be (batch, kv_heads, capacity, features), not {cache!r}")
    update = SliceUpdate((WHOLE, WHOLE, SPAN, WHOLE), accumulate=False)
    return update(cache, cast(rows, cache.dtype), offset, extent(rows, 2))


class MultiHeadAttention(Module):
    """Attention with `heads` heads over (batch, time, size), in memory linear in the time.

    With `kv_heads`, there are only that many heads of keys and values, and each serves a run of
    the queries' heads. With `causal`, no position sees a later one. With `rotary`, queries and keys
    are turned by `kroton.rotary`, with `rotary_base`. `dropout` is the rate at which weights are
    dropped in training.

    >>> layer = kt.nn.MultiHeadAttention(8, 2, causal=True, rotary=True, rng=0)
    >>> layer(kt.ones((3, 5, 8))).static_shape
    (3, 5, 8)
    """

    kv_heads: int | None = None
    rotary_base = 10000.0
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
        kv_heads: int | None = None,
        causal: bool = False,
        rotary: bool = False,
        rotary_base: float = 10000.0,
        dropout: float = 0.0,
        bias: bool = True,
        init: Initializer = glorot_uniform,
    ) -> None:
        if heads < 1 or size % heads:
            raise ShapeError(f"{size} features do not divide into {heads} heads")
        if kv_heads is not None and (kv_heads < 1 or heads % kv_heads):
            raise ShapeError(f"{heads} heads do not divide among {kv_heads} of keys and values")
        if rotary and size // heads % 2:
            raise ShapeError(f"rotary positions need heads of an even size, not {size // heads}")
        generator = np.random.default_rng(rng)
        projected = size + 2 * (kv_heads or heads) * (size // heads)
        self.inward = Linear(size, projected, rng=generator, bias=bias, init=init)
        self.outward = Linear(size, size, rng=generator, bias=bias, init=init)
        self.dropout = Dropout(dropout, rng=generator)
        self.size, self.heads, self.kv_heads = size, heads, kv_heads
        self.causal, self.rotary, self.rotary_base = causal, rotary, rotary_base

    @property
    def _groups(self) -> int:
        return self.kv_heads or self.heads

    def _projected(self, x: Any, memory: Any = None) -> list[Variable]:
        """The queries, keys and values, as (batch, heads, time, features)."""
        features = self.size // self.heads
        counts = self.heads, self._groups, self._groups
        ends = [features * total for total in itertools.accumulate(counts)]
        columns = list(map(slice, [0, *ends], ends))
        sources = [as_float(y) for y in (x, *[x if memory is None else memory] * 2)]
        for y in sources:
            if y.ndim != 3:
                raise ShapeError(f"multi-head attention takes (batch, time, features), not {y!r}")
        if memory is None:
            whole = self.inward(sources[0])
            parts = [whole[:, :, part] for part in columns]
        else:
            weight, bias = self.inward.weight, self.inward.bias
            parts = [y @ weight[:, part] for y, part in zip(sources, columns, strict=True)]
            if bias is not None:
                parts = [y + bias[part] for y, part in zip(parts, columns, strict=True)]
        return [
            kt.swapaxes(kt.reshape(y, (*extents(y, (0, 1)), count, features)), 1, 2)
            for y, count in zip(parts, counts, strict=True)
        ]

    def _turned(self, x: Variable, offset: Any) -> Variable:
        return rotary(x, kt.arange(extent(x, 2)) + offset, self.rotary_base) if self.rotary else x

    def _in_groups(self, x: Variable) -> Variable:
        """`x`, whose first axis is the batch, as (batch, kv_heads, their heads, rows, columns)."""
        x = x[(slice(None), *[None] * (4 - x.ndim))]
        if x.broadcastable[1]:
            return x[:, None]
        x = _sized(x, 1, self.heads, "heads")
        batch, _, *matrix = extents(x)
        return kt.reshape(x, (batch, self._groups, self.heads // self._groups, *matrix))

    def _mixed(
        self, query: Variable, key: Variable, value: Variable, mask: Any, bias: Any, offset: Any
    ) -> Variable:
        if mask is not None:
            mask = self._in_groups(as_mask(mask, *_LAYOUTS, takes_bias=True))
        if bias is not None:
            bias = as_bias(bias, query.dtype)
            require_layout(bias, "bias", *_LAYOUTS, "(batch, heads, queries, keys)")
            bias = self._in_groups(bias)
        mixed = dot_product_attention(
            self._in_groups(query),
            key[:, :, None],
            value[:, :, None],
            mask=mask,
            bias=bias,
            causal=self.causal,
            offset=offset,
            dropout=self.dropout,
        )
        shape = (extent(mixed, 0), extent(query, 2), self.size)
        return self.outward(kt.reshape(kt.moveaxis(mixed, 3, 1), shape))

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
        query, key, value = self._projected(x, memory)
        query, key = self._turned(query, offset), self._turned(key, 0)
        return self._mixed(query, key, value, mask, bias, offset)

    def new_cache(self, batch: int, capacity: int) -> KeyValueCache:
        """Shared variables with room for `capacity` tokens of each sequence, for `decode`."""
        shape = (batch, self._groups, capacity, self.size // self.heads)
        dtype = "float64" if self.outward.weight.dtype == "float64" else "float32"
        names = KeyValueCache._fields
        return KeyValueCache(*(shared(np.zeros(shape, dtype), name, shape=shape) for name in names))

    def decode(
        self, x: Variable, cache: KeyValueCache, offset: Any, mask: Any = None, *, bias: Any = None
    ) -> tuple[Variable, KeyValueCache]:
        """Attend from `x` to the first `offset` tokens of `cache`, and to itself after them.

        It also gives the cache with the tokens of `x` in it. As the update of a shared cache, or
        the next carry of a loop, that is written in place, and the work follows `offset` and not
        the capacity. The keys of `mask` and `bias` are the tokens so far, with those of `x`.

        >>> layer, x = kt.nn.MultiHeadAttention(8, 2, causal=True, rng=0), kt.tensor3("x")
        >>> cache, offset = layer.new_cache(1, 100), kt.scalar("offset", dtype="int64")
        >>> y, longer = layer.decode(x, cache, offset)
        >>> step = kt.function([x, offset], y, updates=dict(zip(cache, longer)))
        >>> step(kt.ones((1, 5, 8)).eval(), 0).shape, step(kt.ones((1, 1, 8)).eval(), 5).shape
        ((1, 5, 8), (1, 1, 8))
        """
        offset, (query, key, value) = as_extent(offset), self._projected(x)
        query, key = self._turned(query, offset), self._turned(key, offset)
        cache = KeyValueCache(*map(_written, cache, (key, value), [offset] * 2))
        key, value = (spans(part, {2: (0, offset + extent(query, 2))}) for part in cache)
        return self._mixed(query, key, value, mask, bias, offset), cache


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
