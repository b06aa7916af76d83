"""Random numbers from `numpy.random.RandomState`, drawn on the host."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import RandomState

from kroton.core.op import Extent, Opaque, as_size, as_tensor, size_of
from kroton.core.shared import shared
from kroton.core.types import host_array
from kroton.core.variable import Apply, Variable, new_tensor
from kroton.ops.extents import extent
from kroton.ops.promotion import cast
from kroton.random.stream import Stream, population, sizes_of_draw, whole_numbers
from kroton.tensor.arguments import as_shape
from kroton.tensor.elementwise import as_float
from kroton.tensor.indexing import take

Shape = tuple[int, ...]


def _permutations(rng: RandomState, shape: Shape) -> np.ndarray:
    orders = [rng.permutation(shape[-1]) for _ in np.ndindex(shape[:-1])]
    return np.reshape(orders, shape)


def _multinomials(rng: RandomState, shape: Shape, n: np.ndarray, p: np.ndarray) -> np.ndarray:
    trials, chances = np.broadcast_to(n, shape[:-1]), np.broadcast_to(p, shape)
    counts = np.empty(shape, "int64")
    for at in np.ndindex(shape[:-1]):
        row = chances[at]
        # Rounding can take the sum over 1, which NumPy refuses. The margins are Theano's.
        total = float(row.sum())
        if 1 + 1e-5 <= total < 1 + 1e-4:
            row = row / total * (1 - 5e-5)
        elif 1 < total < 1 + 1e-5 or row[-1] < 5e-5:
            row = row * (1 - 5e-5)
        counts[at] = rng.multinomial(trials[at], row.astype("float64"))
    return counts


_SAMPLERS: dict[str, Callable[..., Any]] = {
    "uniform": lambda rng, shape: rng.random_sample(shape),
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "binomial": lambda rng, shape, n, p: rng.binomial(n, p, shape),
    "poisson": lambda rng, shape, rate: rng.poisson(rate, shape),
    "integers": lambda rng, shape, low, high: rng.randint(low, high, shape),
    "choice": lambda rng, shape, n, replace, *p: rng.choice(int(n), shape, bool(replace), *p),
    "permutation": _permutations,
    "multinomial": _multinomials,
}


@dataclass(frozen=True)
class HostDraw(Opaque):
    """`HostDraw(...)(state, *sizes, *parameters)` gives an advanced copy of `state`, and a draw."""

    distribution: str
    ndim: int

    def make_node(self, state: Variable, *operands: Any) -> Apply:
        sizes = [as_size(size) for size in operands[: self.ndim]]
        dtype = "float64" if self.distribution in ("uniform", "normal") else "int64"
        outputs = [state.type(), new_tensor(dtype, [size_of(size) for size in sizes])]
        return Apply(self, [state, *sizes, *map(as_tensor, operands[self.ndim :])], outputs)

    def reference(self, state: RandomState, *values: Any) -> list[Any]:
        rng, shape = copy.deepcopy(state), tuple(map(int, values[: self.ndim]))
        return [rng, _SAMPLERS[self.distribution](rng, shape, *values[self.ndim :])]

    def declared_shapes(self, node: Apply) -> list[Any]:
        return [None, node.inputs[1 : 1 + self.ndim]]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        """Only distributions of integers take parameters here, so they have no gradient."""
        return [[True, True], *([False, False] for _ in node.inputs[1:])]

    def vjp(self, g: Any, out: Any, *inputs: Variable) -> list[Variable]:
        return []


class NumPyStream(Stream):
    """Gives each draw a `RandomState`, seeded from one master as Theano's `RandomStreams` does.

    It is slower than `RandomStream`, and is for reproducing the numbers of existing programs.
    """

    def _restart(self, seed: Any) -> None:
        self._seeds = RandomState(seed)

    def _next_state(self) -> RandomState:
        return RandomState(int(self._seeds.randint(2**30)))

    def _draw(self, distribution: str, sizes: Sequence[Extent], *parameters: Any) -> Variable:
        op = HostDraw(distribution, len(sizes))
        return self.apply(lambda state: op(state, *sizes, *parameters))

    def apply(self, sample: Callable[[Variable], Sequence[Variable]]) -> Variable:
        """The draw from `advanced, draw = sample(state)`, where `state` holds a `RandomState`."""
        state = self._state_for_draw(lambda first: shared(first, borrow=True))
        advanced, draw = sample(state)
        self._advance(state, advanced)
        return draw

    def _standard_uniform(self, sizes: Sequence[Extent], dtype: str) -> Variable:
        return self._draw("uniform", sizes)

    def _standard_normal(self, sizes: Sequence[Extent], dtype: str) -> Variable:
        return self._draw("normal", sizes)

    def binomial(
        self, shape: Any = None, n: Any = 1, p: Any = 0.5, dtype: Any = "int64"
    ) -> Variable:
        """The successes in `n` trials."""
        sizes = sizes_of_draw(shape, n, p)
        return whole_numbers(self._draw("binomial", sizes, n, cast(p, "float64")), 0, n, dtype)

    def poisson(self, shape: Any = None, rate: Any = 1.0, dtype: Any = "int64") -> Variable:
        """Counts of events, `rate` of them on average."""
        draw = self._draw("poisson", sizes_of_draw(shape, rate), cast(rate, "float64"))
        return whole_numbers(draw, 0, draw, dtype)

    def integers(
        self, shape: Any = None, low: Any = 0, high: Any = 2, dtype: Any = "int64"
    ) -> Variable:
        """Integers spread evenly from `low` up to, but not including, `high`."""
        draw = self._draw("integers", sizes_of_draw(shape, low, high), low, high)
        return whole_numbers(draw, low, cast(high, "int64") - 1, dtype)

    def multinomial(self, n: Any, p: Any, shape: Any = None, dtype: Any = "int64") -> Variable:
        """How often each outcome occurs in `n` trials. `p` sums to 1 along its last axis."""
        p = as_float(p if isinstance(p, Variable) else host_array(p))
        sizes = [*sizes_of_draw(shape, n, p[..., 0]), extent(p, -1)]
        return whole_numbers(self._draw("multinomial", sizes, n, p), 0, n, dtype)

    def permutation(self, a: Any, shape: Any = ()) -> Variable:
        """The rows of `a`, or the integers below it, in a new order for each place in `shape`."""
        count, items = population(a)
        order = self._draw("permutation", [*as_shape(shape), count])
        return order if items is None else take(items, order, 0)

    def choice(self, a: Any, shape: Any = (), replace: bool = True, p: Any = None) -> Variable:
        """Pick rows of `a`, or integers below it, evenly or by the vector of probabilities `p`."""
        count, items = population(a)
        chances = [] if p is None else [p if isinstance(p, Variable) else host_array(p)]
        picks = self._draw("choice", as_shape(shape), count, replace, *chances)
        return picks if items is None else take(items, picks, 0)


class StateStream(NumPyStream):
    """Makes all its draws from one variable that holds a `RandomState`. `state` is the latest."""

    def __init__(self, state: Variable) -> None:
        self.state = state

    def apply(self, sample: Callable[[Variable], Sequence[Variable]]) -> Variable:
        self.state, draw = sample(self.state)
        return draw
