"""Random numbers from a counter-based generator (Philox), computed inside fused kernels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kroton.core.dialect import current_dialect
from kroton.core.dtypes import INTEGERS, is_widest_float
from kroton.core.op import Extent, as_tensor
from kroton.core.shared import SharedVariable
from kroton.core.types import TensorType
from kroton.core.variable import Variable, constant
from kroton.errors import ArgumentError, GraphTypeError
from kroton.ops.broadcast import Broadcast
from kroton.ops.extents import extent, extents, is_number, larger, product, smaller
from kroton.ops.functions import cos, equal, isinf, log, minimum, philox, sqrt, where
from kroton.ops.promotion import cast
from kroton.ops.sampling import RunningSuccesses, binomial_count
from kroton.ops.search import SearchSorted, TopK
from kroton.ops.slicing import Pad, reverse, spans
from kroton.ops.special import erf, erfinv
from kroton.ops.views import Iota, Reshape, restore_axes, shuffle
from kroton.random.stream import (
    Stream,
    drawn_in,
    fitted,
    float_dtype,
    located,
    population,
    sizes_of_draw,
    whole_numbers,
)
from kroton.tensor import reductions
from kroton.tensor.arguments import as_shape
from kroton.tensor.elementwise import as_float, clip, number_like, require
from kroton.tensor.indexing import take
from kroton.tensor.searching import argsort

_NARROW = 2**32  # The remainder of 64 bits is even, to one part in 2**32, up to this divisor.
_GROUPS = 8
_SLACK = 1e-4  # Rounding can take a computed probability this far outside [0, 1].


def _word(number: int) -> Variable:
    return constant(number, "uint64")


def _flat_positions(sizes: Sequence[Extent]) -> Variable:
    position: Variable | None = None
    for size in sizes:
        steps = Iota()(size)
        position = steps if position is None else position[..., None] * size + steps
    return _word(0) if position is None else cast(position, "uint64")


def _fraction(bits: Variable, dtype: str, top: int = 64) -> Variable:
    """A float in [0, 1) from as many of the bits below `top` as it can hold."""
    digits, holder = (24, "int32") if dtype == "float32" else (53, "int64")
    whole = bits >> _word(top - digits)
    whole = whole if top == 64 else whole & _word(2**digits - 1)
    return cast(cast(whole, holder), dtype) * constant(2.0**-digits, dtype)


def _high_word(a: Variable, b: Variable) -> Variable:
    """The upper 64 bits of a product of two uint64."""
    half, lower = _word(32), _word(2**32 - 1)
    (a1, a0), (b1, b0) = ((x >> half, x & lower) for x in (a, b))
    middle = a1 * b0 + (a0 * b0 >> half)
    return a1 * b1 + (middle >> half) + (a0 * b1 + (middle & lower) >> half)


def _share_of(count: Variable, high: Variable, low: Variable) -> Variable:
    """The whole part of `count` times a fraction of 128 bits."""
    carry = _high_word(low, count)
    return _high_word(high, count) + cast(high * count + carry < carry, "uint64")


def _chances(p: Any) -> Variable:
    chances = cast(p, drawn_in(float_dtype(None, p)))
    if not current_dialect().checks_ranges:
        return chances
    valid = reductions.all((chances >= -_SLACK) & (chances <= 1 + _SLACK))
    return require(chances, valid, "a probability must lie in [0, 1]; give logits to sigmoid")


def _weights(p: Any) -> Variable:
    weights = as_float(p)
    if not weights.ndim:
        raise GraphTypeError(f"probabilities need a last axis for the outcomes, unlike {weights!r}")
    in_range = reductions.all((weights >= 0) & ~isinf(weights))
    return require(
        weights,
        in_range & reductions.all(reductions.any(weights > 0, -1)),
        "probabilities must not be negative, NaN, infinite or all zero; give logits to softmax",
    )


def _trials(n: Any, sizes: Sequence[Extent]) -> Variable:
    if as_tensor(n).dtype not in INTEGERS:
        raise GraphTypeError(f"the number of trials must be an integer, not {n!r}")
    counts = cast(n, "int64")
    counts = require(counts, reductions.all(counts >= 0), "there cannot be fewer than 0 trials")
    counts = require(counts, reductions.all(counts <= 2**53), "there can be at most 2**53 trials")
    return fitted(counts, sizes, "float64")


def _summable(weights: Variable) -> Variable:
    """The sum of float64 weights could overflow, or be a denormal."""
    if is_widest_float(weights.dtype):
        return weights / reductions.max(weights, -1, keepdims=True)
    return weights


class CounterState(SharedVariable):
    """The key of one draw, and how often it has been made."""

    def forked(self) -> Variable:
        """A state with a new key at every call, which a loop can advance as often as it likes."""
        key = philox(self[0], self[1], _word(2**64 - 1))
        return key * constant([1, 0], "uint64")


class RandomStream(Stream):
    """Random tensors that depend only on the seed: not on the back end or the threads.

    A variable is one draw for each call of a function, however often it is used. Without a
    `shape`, a draw has that of its parameters.

    >>> noise = kt.RandomStream(seed=0).normal((3,))
    >>> f = kt.function([], [noise, noise - noise])
    >>> (first, nothing), (second, _) = f(), f()
    >>> (first != second).all().item(), nothing
    (True, array([0., 0., 0.], dtype=float32))
    """

    def _restart(self, seed: Any) -> None:
        self._seeds = np.random.SeedSequence(seed)

    def _next_state(self) -> np.ndarray:
        """A key of its own, and the number of calls so far."""
        return np.array([self._seeds.spawn(1)[0].generate_state(1, np.uint64)[0], 0], "uint64")

    def _bits(self, sizes: Sequence[Extent], words: int = 1) -> list[Variable]:
        """Some independent uint64 tensors, from one new state."""
        kind = TensorType("uint64", (2,))
        state = self._state_for_draw(lambda first: CounterState(kind, first, "random state"))
        self._advance(state, state + constant([0, 1], "uint64"))
        index = _flat_positions(sizes)
        places = [index, *(index | _word(word << 62) for word in range(1, words))]
        return [philox(state[0], state[1], place) for place in places]

    def bits(self, shape: Any = ()) -> Variable:
        """Integers spread evenly over all of uint64."""
        return self._bits(as_shape(shape))[0]

    def _standard_uniform(self, sizes: Sequence[Extent], dtype: str) -> Variable:
        return _fraction(self._bits(sizes)[0], dtype)

    def _standard_normal(self, sizes: Sequence[Extent], dtype: str) -> Variable:
        bits = self._bits(sizes, 1 if dtype == "float32" else 2)
        turn = _fraction(bits[-1], dtype, 32 if len(bits) == 1 else 64)
        radius = sqrt(-2 * log(1 - _fraction(bits[0], dtype)))
        return radius * cos(turn * number_like(2 * math.pi, turn))

    def truncated_normal(
        self,
        shape: Any = None,
        loc: Any = 0.0,
        scale: Any = 1.0,
        dtype: Any = None,
        *,
        bound: float = 2.0,
    ) -> Variable:
        """`loc + scale * z`, where `z` is standard normal but for lying within `bound` of zero."""
        if not bound > 0:
            raise ArgumentError(f"the bound of a truncated normal must be positive, not {bound}")
        sizes, dtype = sizes_of_draw(shape, loc, scale), float_dtype(dtype, loc, scale)
        limit, root = constant(bound, "float64"), constant(math.sqrt(2), "float64")
        mass = (2 * self._standard_uniform(sizes, "float64") - 1) * erf(limit / root)
        return located(cast(clip(root * erfinv(mass), -limit, limit), dtype), sizes, loc, scale)

    def _successes(self, sizes: Sequence[Extent], p: Any) -> Variable:
        """A float32 draw would not do: it rounds every chance up to a multiple of 2**-24."""
        (bits,), chance = self._bits(sizes), _chances(p)
        chance = fitted(chance, sizes, chance.dtype)
        if not chance.ndim:  # One threshold serves all the draws, so none is converted.
            share = where(chance > 0, minimum(chance, 1), 0) * number_like(2.0**62, chance)
            return cast(bits >> _word(2), "int64") < cast(share, "int64")
        if chance.dtype == "float64":
            return _fraction(bits, "float64") < chance
        rest = _fraction(bits, "float32", 40) * number_like(2.0**-24, chance)
        return rest < chance - _fraction(bits, "float32")

    def bernoulli(self, shape: Any = None, p: Any = 0.5, dtype: Any = "bool") -> Variable:
        """True with probability `p`."""
        return cast(self._successes(sizes_of_draw(shape, p), p), dtype)

    def binomial(
        self, shape: Any = None, n: Any = 1, p: Any = 0.5, dtype: Any = "int64"
    ) -> Variable:
        """The successes in `n` trials, of which there may be up to `2**53`."""
        sizes = sizes_of_draw(shape, n, p)
        if is_number(n, 1):
            return cast(self._successes(sizes, p), dtype)
        chance = fitted(_chances(p), sizes, "float64")
        chance = where(chance > 0, minimum(chance, 1), 0)
        count = binomial_count(self._standard_uniform(sizes, "float64"), _trials(n, sizes), chance)
        return whole_numbers(cast(count, "int64"), 0, n, dtype)

    def integers(
        self, shape: Any = None, low: Any = 0, high: Any = 2, dtype: Any = "int64"
    ) -> Variable:
        """Integers spread evenly from `low` up to, but not including, `high`."""
        if any(as_tensor(bound).dtype not in INTEGERS for bound in (low, high)):
            raise GraphTypeError(f"the bounds must be integers, not {low!r} and {high!r}")
        sizes = sizes_of_draw(shape, low, high)
        is_narrow = isinstance(low, int) and isinstance(high, int) and high - low <= _NARROW
        low, high = (fitted(bound, sizes, "int64") for bound in (low, high))
        count = require(high - low, reductions.all(high > low), "low must be less than high")
        count, bits = cast(count, "uint64"), self._bits(sizes, 1 if is_narrow else 2)
        offset = bits[0] % count
        if not is_narrow:
            offset = where(count > _word(_NARROW), _share_of(count, *bits), offset)
        return whole_numbers(low + cast(offset, "int64"), low, high - 1, dtype)

    def _outcomes(self, weights: Variable, sizes: Sequence[Extent]) -> Variable:
        """The last axes of the draw are the other axes of `weights`."""
        running = reductions.cumsum(_summable(weights), -1, "float64")
        points = self._standard_uniform(sizes, "float64") * running[..., -1]
        if weights.ndim == 1:
            return SearchSorted("right")(running, points)
        if points.ndim < weights.ndim and weights.broadcastable[:-1] == points.broadcastable:
            return reductions.sum(running <= points[..., None], -1)  # One pick from each row.
        first = points.ndim - weights.ndim + 1
        varying = [axis for axis, shared in enumerate(weights.broadcastable[:-1]) if not shared]
        lines = Reshape()(running, *extents(running, [*varying, running.ndim - 1]))
        order = [first + axis for axis in varying]
        order += [axis for axis in range(points.ndim) if axis not in order]
        picks = SearchSorted("right")(lines, shuffle(points, order))
        return shuffle(picks, [order.index(axis) for axis in range(points.ndim)])

    def _shares(self, trials: Variable, weights: Variable, axis: int) -> Variable:
        """Hand out the trials along `axis`, each place taking its share of those that are left."""
        rest = reverse(reductions.cumsum(reverse(weights, [axis]), axis), [axis])
        chances, sizes = where(weights > 0, weights / rest, 0), extents(weights)
        uniform = self._standard_uniform(sizes, "float64")
        taken = RunningSuccesses(axis)(uniform, Broadcast()(trials, *sizes), chances)
        return taken - spans(Pad((axis,))(taken, 1, 0), {axis: (0, sizes[axis])})

    def categorical(self, p: Any, shape: Any = None) -> Variable:
        """Positions along the last axis of `p`, each with a probability in proportion to it."""
        weights = _weights(p)
        sizes = extents(weights)[:-1] if shape is None else as_shape(shape)
        if len(sizes) < weights.ndim - 1:
            raise GraphTypeError(f"the shape {shape} has too few axes for {weights!r}")
        return self._outcomes(weights, sizes)

    def multinomial(self, n: Any, p: Any, shape: Any = None, dtype: Any = "int64") -> Variable:
        """How often each outcome of `categorical` occurs in `n` trials, along a last axis."""
        weights = _weights(p)
        sizes = sizes_of_draw(shape, n, weights[..., 0])
        count, last = extent(weights, -1), len(sizes)
        if is_number(n, 1):
            return cast(equal(self._outcomes(weights, sizes)[..., None], Iota()(count)), dtype)
        # Each share waits for the one before it, so the trials first go to a few groups of
        # outcomes, which then take their turns side by side.
        groups = larger(smaller(count, _GROUPS), 1)
        height = (count + groups - 1) // groups
        weights = fitted(_summable(weights), [*sizes, count], "float64")
        table = Pad((last,))(weights, 0, height * groups - count)
        table = Reshape()(table, *sizes, height, groups)
        shares = self._shares(_trials(n, sizes)[..., None], reductions.sum(table, last), last)
        shares = Reshape()(self._shares(shares[..., None, :], table, last), *sizes, height * groups)
        return whole_numbers(cast(spans(shares, {last: (0, count)}), "int64"), 0, n, dtype)

    def permutation(self, a: Any, shape: Any = ()) -> Variable:
        """The rows of `a`, or the integers below it, in a new order for each place in `shape`."""
        count, items = population(a)
        order = argsort(self._bits([*as_shape(shape), count])[0])
        return order if items is None else take(items, order, 0)

    def choice(self, a: Any, shape: Any = (), replace: bool = True, p: Any = None) -> Variable:
        """Pick rows of `a`, or integers below it, evenly or in proportion to the last axis of `p`.

        Any other axes of `p` come first in the result, with separate picks for each place.
        """
        (count, items), sizes = population(a), as_shape(shape)
        if p is None and replace:
            picks = self.integers(sizes, 0, count)
        elif p is None:
            picks = Reshape()(TopK(0, False)(self._bits([count])[0], product(sizes)), *sizes)
        else:
            picks = self._weighted_picks(_weights(p), count, sizes, replace)
        return picks if items is None else take(items, picks, 0)

    def _weighted_picks(
        self, weights: Variable, count: Extent, sizes: Sequence[Extent], replace: bool
    ) -> Variable:
        batch, wanted = extents(weights)[:-1], product(sizes)
        weights = fitted(weights, [*batch, count], "float64")
        if replace:
            added = range(len(batch), len(batch) + len(sizes))
            return self._outcomes(restore_axes(weights, added), [*batch, *sizes])
        enough = reductions.all(reductions.count_nonzero(weights, -1) >= wanted)
        weights = require(weights, enough, "too few outcomes are possible to pick without repeats")
        # The order in which exponential clocks with these rates ring is that of successive picks.
        # Their times are compared as logarithms, because one over a tiny rate overflows.
        times = log(-log(1 - self._standard_uniform([*batch, count], "float64"))) - log(weights)
        return Reshape()(TopK(len(batch), False)(times, wanted), *batch, *sizes)

    def dropout(self, x: Any, rate: Any = 0.5) -> Variable:
        """`x` with each element zeroed with probability `rate`, and the rest scaled up to match."""
        if isinstance(rate, int | float) and not 0 <= rate < 1:
            raise ArgumentError(f"a dropout rate must lie in [0, 1), not {rate}")
        x = as_float(x)
        if is_number(rate, 0):
            return x
        scale = 1 / (1 - cast(rate, x.dtype))
        return x * where(self._successes(extents(x), rate), 0, scale)
