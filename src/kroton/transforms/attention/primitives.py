"""Attention and its gradient, each one custom call. Other derivatives come from the expansion."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from kroton.core.constraints import ShapeConstraints
from kroton.core.op import Extent, Inferred, is_discrete
from kroton.core.sizes import Size
from kroton.core.variable import Apply, Variable, attributed_to, constant
from kroton.ops.batching import over_leading_axes
from kroton.ops.broadcast import Broadcast, sum_to
from kroton.ops.extents import extent, extents
from kroton.ops.functions import philox, where
from kroton.ops.lowering import CustomCall, Layout
from kroton.ops.promotion import cast
from kroton.ops.views import Iota, pad_rank, require_fit, stretched_sizes
from kroton.transforms.attention.expansion import BLOCK, Operands, batch_extents, expanded
from kroton.transforms.autodiff.absent import Derivative
from kroton.transforms.autodiff.forward import Tangents, own_jvp
from kroton.transforms.autodiff.reverse import backpropagate
from kroton.transforms.autodiff.tape import TapeEntry, fitted, own_vjp
from kroton.transforms.control.call import expansion_of

_FEW_QUERIES = 2  # Their gradient is faster as plain products, which waste no lanes.


class _Block(NamedTuple):
    """What the reference computes for some queries, over the keys that they may see."""

    rows: slice
    seen: slice
    hidden: np.ndarray
    weights: np.ndarray
    factors: Any  # Of the dropout.
    statistics: np.ndarray


def _queries_innermost(ndim: int) -> tuple[int, ...]:
    return (*range(ndim - 2), ndim - 1, ndim - 2)


@dataclass(frozen=True)
class _OverScores(CustomCall):
    """Its operands are the `Operands` that are present, `extra` tensors, and the queries' offset.

    The tensors' leading axes broadcast together, and every result has them all. The seeds are
    uint64, one for each matrix of weights. The weight of query `i` for key `j` is dropped if half
    `i % 2` of `philox(seed, j, i // 2)` is under `threshold`.
    """

    scale: float | None  # By default, one over the root of the features.
    causal: bool
    masked: bool
    biased: bool
    rate: float  # Of the dropout.

    extra: ClassVar[int] = 0
    multiple_results = True
    expands_to_loops = True
    batch = over_leading_axes

    @property
    def tensors(self) -> int:  # type: ignore[override]
        return 3 + self.masked + self.biased + bool(self.rate) + self.extra

    @property
    def verb(self) -> str:
        return "attend with"

    @property
    def threshold(self) -> int:
        return int(self.rate * 2**32)

    def named(self, items: Sequence[Any]) -> Operands:
        rest, flags = iter(items), (True, True, True, self.masked, self.biased, self.rate)
        return Operands(*(next(rest) if flag else None for flag in flags))

    def prepare(self, *operands: Any) -> list[Variable]:
        *tensors, offset = super().prepare(*operands)
        ndim = max(x.ndim for x in tensors)
        return [*(pad_rank(x, ndim) for x in tensors), offset]

    def _batch(self, need: ShapeConstraints, tensors: Sequence[Variable]) -> list[Size]:
        """The leading sizes. It also checks that the `Operands` fit together."""
        query, key, value, mask, bias, _ = self.named(tensors)
        batch = stretched_sizes(need, tensors, query.ndim - 2)
        need.equal(query.sizes[-1], key.sizes[-1], "the queries have {} features, and the keys {}")
        need.equal(value.sizes[-2], key.sizes[-2], "there are {} values for {} keys")
        for x in mask, bias:
            if x is not None:
                require_fit(need, x, [*batch, query.sizes[-2], key.sizes[-2]])
        need.product_sides += [query.sizes[-2], key.sizes[-2]]
        return batch

    def layouts(self, out: Variable, *operands: Any) -> dict[int, Layout]:
        """A routine has a query in each lane, and reads a mask or a bias likewise."""
        layouts = super().layouts(out, *operands)
        for position, x in enumerate(operands[3 : 3 + self.masked + self.biased], 3):
            if 1 not in x.sizes[-2:] and not isinstance(x.producer, Broadcast):
                layouts[position] = Layout(_queries_innermost(x.ndim))
        return layouts

    def order(self, out: Variable, orders: Sequence[Sequence[int]]) -> tuple[int, ...]:
        """Heads that are views of one projection give results that join again with no copy."""
        last = out.ndim - 1
        return (*(axis for axis in orders[out.index or 0] if axis != last), last)

    def _scale(self, query: np.ndarray) -> Any:
        features = query.dtype.type(query.shape[-1])
        return 1 / np.sqrt(features) if self.scale is None else query.dtype.type(self.scale)

    def _blocks(self, operands: Operands, offset: int) -> Iterator[_Block]:
        query, key, _, mask, bias, seeds = operands
        queries, keys = query.shape[-2], key.shape[-2]
        for start in range(0, queries, BLOCK):
            rows = slice(start, min(start + BLOCK, queries))
            seen = slice(0, min(max(offset + rows.stop, 0), keys) if self.causal else keys)
            i, j = np.ogrid[rows, seen]
            scores = (query[..., rows, :] * self._scale(query)) @ key[..., seen, :].mT
            if bias is not None:
                part = np.broadcast_to(bias, (*bias.shape[:-2], queries, keys))[..., rows, seen]
                scores = np.where(part == -np.inf, part, scores + part)
            if mask is not None:
                part = np.broadcast_to(mask, (*mask.shape[:-2], queries, keys))[..., rows, seen]
                scores = np.where(part, scores, -np.inf)
            scores = np.where(j - i <= offset, scores, -np.inf) if self.causal else scores
            hidden, peak = scores == -np.inf, scores.max(-1, keepdims=True, initial=-np.inf)
            peak = np.where(peak == -np.inf, 0, peak)
            powers = np.exp(scores - peak)
            total = powers.sum(-1, keepdims=True)
            inverse = np.where(total == 0, 0, 1 / total)
            factors: Any = 1
            if seeds is not None:
                i, j = i.astype("uint64"), j.astype("uint64")
                bits = philox.reference(seeds, j, i >> 1) >> 32 * (i & 1) & 2**32 - 1
                factors = (bits >= self.threshold) * query.dtype.type(1 / (1 - self.rate))
            statistics = np.concatenate([peak.mT, inverse.mT], -2)
            weights = np.where(hidden, 0, powers * inverse)
            yield _Block(rows, seen, hidden, weights, factors, statistics)

    def _dropped(self, seeds: Variable, weights: Variable, start: Extent) -> Variable:
        rows, columns = (Iota()(size) for size in extents(weights, (-2, -1)))
        i, j = cast(rows + start, "uint64")[:, None], cast(columns, "uint64")
        bits = philox(seeds, j, i >> 1) >> 32 * (i & 1) & 2**32 - 1
        kept = constant(1 / (1 - self.rate), weights.dtype)
        return weights * where(bits >= self.threshold, kept, 0)

    def _expanded(self, operands: Operands, offset: Variable) -> Variable:
        dropout = functools.partial(self._dropped, operands.seeds) if self.rate else None
        return expanded(operands, self.scale, offset if self.causal else None, dropout)


@dataclass(frozen=True)
class Attention(_OverScores):
    """It gives the mixed values, and statistics from which a gradient's routine gets the weights.

    Those are (..., 2, queries): each query's largest score, and one over its total. Their log-sum
    would not do, since a large bias would absorb the total. The expansion gives zeros for them, as
    that of the gradient does not read them.
    """

    def infer(self, need: ShapeConstraints, *operands: Any) -> list[Inferred]:
        batch, (query, _, value) = self._batch(need, operands[:-1]), operands[:3]
        shapes = (query.sizes[-2], value.sizes[-1]), (2, query.sizes[-2])
        return [(query.dtype, (*batch, *shape)) for shape in shapes]

    def order(self, out: Variable, orders: Sequence[Sequence[int]]) -> tuple[int, ...]:
        return tuple(range(out.ndim)) if out.index else super().order(out, orders)

    def reference(self, *values: Any) -> list[np.ndarray]:
        operands, (query, _, value) = self.named(values), values[:3]
        batch = np.broadcast_shapes(*(x.shape[:-2] for x in values[:-1]))
        out = np.empty((*batch, query.shape[-2], value.shape[-1]), query.dtype)
        statistics = np.empty((*batch, 2, query.shape[-2]), query.dtype)
        for block in self._blocks(operands, values[-1]):
            out[..., block.rows, :] = (block.weights * block.factors) @ value[..., block.seen, :]
            statistics[..., block.rows] = block.statistics
        return [out, statistics]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[not is_discrete(x), False] for x in node.inputs]

    def expand(self, *inputs: Variable) -> list[Variable]:
        out = self._expanded(self.named(inputs), inputs[-1])
        return [out, Broadcast()(constant(0, out.dtype), *extents(out)[:-2], 2, extent(out, -2))]


@dataclass(frozen=True)
class AttentionGradient(_OverScores):
    """Its extra operands are a cotangent and the results of `Attention`.

    It gives the gradients of the query, the key, the value and, if `for_bias`, the scores.
    """

    for_bias: bool
    extra = 3

    def _wanted(self, operands: Operands) -> list[Any]:
        return [*operands[:3], *[operands.bias] * self.for_bias]

    def infer(self, need: ShapeConstraints, *operands: Any) -> list[Inferred]:
        batch = self._batch(need, operands[:-1])
        return [(x.dtype, (*batch, *x.sizes[-2:])) for x in self._wanted(self.named(operands))]

    def order(self, out: Variable, orders: Sequence[Sequence[int]]) -> tuple[int, ...]:
        return _queries_innermost(out.ndim) if out.index == 3 else super().order(out, orders)

    def reference(self, *values: Any) -> list[np.ndarray]:
        operands, (query, key, value), g = self.named(values), values[:3], values[-4]
        batch, scale = np.broadcast_shapes(*(x.shape[:-2] for x in values[:-1])), self._scale(query)
        slopes = [np.zeros((*batch, *x.shape[-2:]), x.dtype) for x in self._wanted(operands)]
        for rows, seen, hidden, weights, factors, _ in self._blocks(operands, values[-1]):
            of_weights = np.where(hidden, 0, g[..., rows, :] @ value[..., seen, :].mT * factors)
            mean = (weights * of_weights).sum(-1, keepdims=True)
            of_scores = np.where(hidden, 0, weights * (of_weights - mean))
            slopes[0][..., rows, :] = of_scores @ key[..., seen, :] * scale
            slopes[1][..., seen, :] += of_scores.mT @ (query[..., rows, :] * scale)
            slopes[2][..., seen, :] += (weights * factors).mT @ g[..., rows, :]
            if self.for_bias:
                slopes[3][..., rows, seen] = of_scores
        return slopes

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        """The expansion computes the results of `Attention` again, and so passes through them."""
        count, width = len(node.inputs) - 3, len(node.outputs)
        return [[i < count and not is_discrete(x)] * width for i, x in enumerate(node.inputs)]

    def expand(self, *inputs: Variable) -> list[Any]:
        operands, g = self.named(inputs), inputs[-4]
        batch = batch_extents(inputs[:-1])
        wrt = [Broadcast()(x, *batch, *extents(x, (-2, -1))) for x in self._wanted(operands)]
        operands = operands._replace(
            **dict(zip(("query", "key", "value", "bias"), wrt, strict=False))
        )
        out = self._expanded(operands, inputs[-1])
        return backpropagate([(out, fitted(Broadcast()(g, *extents(out)), out))], wrt, set(inputs))


@own_vjp.register(_OverScores)
def _vjp(op: _OverScores, entry: TapeEntry, cotangents: Sequence[Derivative]) -> list[Derivative]:
    node, operands = entry.node, op.named(entry.node.inputs)
    for_bias = op.biased and any(op.named(entry.connected).bias)
    is_short = (operands.query.static_shape[-2] or np.inf) <= _FEW_QUERIES
    # For a bias that is only a row or a column, the routine would still store every score's slope.
    is_thin = for_bias and any(operands.bias.broadcastable[-2:])
    if isinstance(op, Attention) and not (is_short or is_thin):
        gradient = AttentionGradient(op.scale, op.causal, op.masked, op.biased, op.rate, for_bias)
        with attributed_to(node.origin):
            slopes: Any = gradient(*node.inputs[:-1], cotangents[0], *node.outputs, node.inputs[-1])
            found = iter(slopes)
            return [
                sum_to(next(found), x) if position < 3 or any(row) else None
                for position, (x, row) in enumerate(zip(node.inputs, entry.connected, strict=True))
            ]
    call = expansion_of(node).make_node(*node.inputs)
    return own_vjp(call.op, TapeEntry(call, entry.connected), cotangents)


@own_jvp.register(_OverScores)
def _jvp(op: _OverScores, entry: TapeEntry, tangents: Tangents) -> list[Derivative]:
    call = expansion_of(entry.node).make_node(*entry.node.inputs)
    terms = own_jvp(call.op, TapeEntry(call, entry.connected), tangents)
    pairs = zip(terms, entry.node.outputs, strict=True)
    return [fitted(term, y) if isinstance(term, Variable) else term for term, y in pairs]
