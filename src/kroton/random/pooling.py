"""Pooling by a random choice."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kroton.core.op import Extent
from kroton.core.variable import Variable, constant
from kroton.ops.choice import chosen
from kroton.ops.extents import extents, product
from kroton.ops.functions import equal, maximum, philox, where
from kroton.ops.promotion import cast
from kroton.ops.views import Iota
from kroton.random.counter import RandomStream, _flat_positions
from kroton.random.stream import Stream
from kroton.tensor import reductions
from kroton.tensor.competition import pooling_windows
from kroton.tensor.elementwise import as_float
from kroton.tensor.shapes import reshape


class KeyedStream(RandomStream):
    """Has no state of its own: its numbers are a function of a scalar that the caller changes."""

    def __init__(self, key: Variable) -> None:
        super().__init__(0)
        self._key = key

    def _bits(self, sizes: Sequence[Extent], words: int = 1) -> list[Variable]:
        key, places = cast(cast(self._key, "int64"), "uint64"), _flat_positions(sizes)
        return [philox(key, constant(word, "uint64"), places) for word in range(words)]


def stochastic_pool(
    x: Any, window: Any, stride: Any = None, padding: Any = 0, *, rng: Stream, ragged: bool = False
) -> Variable:
    """One element of each window, drawn in proportion to its value; 0 if none is positive.

    The gradient goes to the element drawn, and to any in its window that equal it. The options
    are those of `max_pool`.

    >>> kt.random.stochastic_pool([0.0, 3, 0, 0], (2,), rng=kt.RandomStream(0)).eval()
    array([3., 0.], dtype=float32)
    """
    windows, axes = pooling_windows(as_float(x), window, stride, padding, ragged)
    places = extents(windows, range(axes[0]))
    weights = maximum(reshape(windows, [*places, product(extents(windows, axes))]), 0)
    running = reductions.cumsum(weights, -1, "float64")
    total = running[..., -1:]
    point = rng.uniform(places, dtype="float64")[..., None] * total
    # An infinite total makes the point infinite too, which would pass every element.
    passed = reductions.sum((running <= point) & (running < total), -1, keepdims=True)
    drawn = where(equal(Iota()(extents(weights)[-1]), passed), weights, 0)
    return chosen(windows, axes, reductions.sum(drawn, -1))
