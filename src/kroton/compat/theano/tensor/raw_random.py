"""Draws from an explicit `RandomState`. Each function gives the advanced state, and the draw."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

import kroton as kt
from kroton import Apply, Op, Variable
from kroton.errors import NullGradientError, ShapeError
from kroton.extend.shapes import as_shape, extents
from kroton.extend.streams import StateStream
from kroton.extend.types import as_tensor

from .._door import door, dtype_or
from .._streams import sizes_for
from ..gof.type import Generic

Draw = tuple[Variable, Variable]


class RandomStateType(Generic):
    holds = np.random.RandomState  # Theano's own pickles of this type have no state.

    def __init__(self) -> None:
        super().__init__(self.holds)

    def values_eq(self, a: np.random.RandomState, b: np.random.RandomState) -> bool:
        return all(map(np.array_equal, a.get_state(), b.get_state()))


random_state_type = RandomStateType()


@dataclass(frozen=True)
class RandomFunction(Op):
    """Calls `fn(state, *parameters, shape)`. A string names a method of `RandomState`."""

    fn: Any
    outtype: Any
    inplace: bool = False
    ndim_added: int = 0

    @door
    def make_node(self, r: Variable, shape: Any, *args: Any) -> Apply:
        sizes = kt.astype(as_tensor(shape), "int64")
        return Apply(self, [r, sizes, *map(as_tensor, args)], [r.type(), self.outtype()])

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        state, shape = copy.deepcopy(inputs[0]), tuple(inputs[1].tolist())
        sample = getattr(np.random.RandomState, self.fn) if isinstance(self.fn, str) else self.fn
        draw = np.asarray(sample(state, *inputs[2:], shape or None), self.outtype.dtype)
        if draw.ndim != self.outtype.ndim or draw.shape[: len(shape)] != shape:
            raise ShapeError(f"{self} drew {draw.shape}, but was asked for {shape}")
        output_storage[0][0], output_storage[1][0] = state, draw

    def grad(self, inputs: Any, output_gradients: Any) -> list[Any]:
        raise NullGradientError(f"{self} has no gradient with respect to its parameters")


def _shape(size: Any, ndim: int | None) -> list[Any]:
    return [] if size is None else as_shape(size, ndim)


def _drawn(state: Variable, distribution: str, *arguments: Any, dtype: Any = None) -> Draw:
    stream = StateStream(state)
    draw = getattr(stream, distribution)(*arguments)
    return stream.state, draw if dtype is None else kt.astype(draw, dtype_or(dtype))


@door
def uniform(
    random_state: Variable,
    size: Any = None,
    low: Any = 0.0,
    high: Any = 1.0,
    ndim: int | None = None,
    dtype: Any = None,
) -> Draw:
    bounds = as_tensor(low), as_tensor(high)
    sizes = sizes_for(size, ndim, *bounds)
    return _drawn(random_state, "uniform", sizes, *bounds, dtype_or(dtype, None))


@door
def normal(
    random_state: Variable,
    size: Any = None,
    avg: Any = 0.0,
    std: Any = 1.0,
    ndim: int | None = None,
    dtype: Any = None,
) -> Draw:
    moments = as_tensor(avg), as_tensor(std)
    sizes = sizes_for(size, ndim, *moments)
    return _drawn(random_state, "normal", sizes, *moments, dtype_or(dtype, None))


@door
def binomial(
    random_state: Variable,
    size: Any = None,
    n: Any = 1,
    p: Any = 0.5,
    ndim: int | None = None,
    dtype: Any = "int64",
    prob: Any = None,
) -> Draw:
    p = as_tensor(p if prob is None else prob)
    return _drawn(random_state, "binomial", sizes_for(size, ndim, n, p), n, p, dtype=dtype)


@door
def poisson(
    random_state: Variable,
    size: Any = None,
    lam: Any = None,
    ndim: int | None = None,
    dtype: Any = "int64",
) -> Draw:
    rate = as_tensor(1.0 if lam is None else lam)
    return _drawn(random_state, "poisson", sizes_for(size, ndim, rate), rate, dtype=dtype)


@door
def random_integers(
    random_state: Variable,
    size: Any = None,
    low: Any = 0,
    high: Any = 1,
    ndim: int | None = None,
    dtype: Any = "int64",
) -> Draw:
    sizes, stop = sizes_for(size, ndim, low, high), kt.astype(high, "int64") + 1
    return _drawn(random_state, "integers", sizes, low, stop, dtype=dtype)


@door
def choice(
    random_state: Variable,
    size: Any = None,
    a: Any = 2,
    replace: Any = True,
    p: Any = None,
    ndim: int | None = None,
    dtype: Any = "int64",
) -> Draw:
    chances = None if isinstance(p, list | tuple | int) and not p else p
    return _drawn(random_state, "choice", a, _shape(size, ndim), replace, chances, dtype=dtype)


@door
def permutation(
    random_state: Variable,
    size: Any = None,
    n: Any = 1,
    ndim: int | None = None,
    dtype: Any = "int64",
) -> Draw:
    single = isinstance(size, tuple) and not size
    return _drawn(random_state, "permutation", n, [] if single else _shape(size, ndim), dtype=dtype)


@door
def multinomial(
    random_state: Variable,
    size: Any = None,
    n: Any = 1,
    pvals: Any = (0.5, 0.5),
    ndim: int | None = None,
    dtype: Any = "int64",
) -> Draw:
    chances = as_tensor(pvals)
    sizes = sizes_for(size, ndim, n, chances[..., 0])
    return _drawn(random_state, "multinomial", n, chances, sizes, dtype=dtype)


def _method(function: Any) -> Any:
    def draw(self: RandomStreamsBase, *args: Any, **kwargs: Any) -> Variable:
        return self.gen(function, *args, **kwargs)

    draw.__name__ = draw.__qualname__ = function.__name__
    return draw


class RandomStreamsBase:
    """The functions above as methods, which get their states from a subclass's `gen`."""

    gen: Any

    binomial = _method(binomial)
    choice = _method(choice)
    multinomial = _method(multinomial)
    normal = _method(normal)
    permutation = _method(permutation)
    poisson = _method(poisson)
    random_integers = _method(random_integers)
    uniform = _method(uniform)

    @door
    def shuffle_row_elements(self, input: Any) -> Variable:
        *batch, length = extents(as_tensor(input))
        order = self.permutation(batch, length)
        shuffled = kt.take_along_axis(input, order)
        vars(shuffled).update(permutation=order, rng=order.rng, update=order.update)
        return shuffled
