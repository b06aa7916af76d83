"""Stacks of recurrent layers. States are (layers, directions, batch, units)."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import kroton as kt

from .._declare import require
from ._common import Ints, Tensor, chosen, declare, has_shape, shape_of

States = tuple[Tensor, ...]
# It gives the next states, from what the input and the state add to each gate, and the states.
Cell = Callable[[list[Tensor], list[Tensor], States], States]

_OPTIONS: dict[str, Any] = {"random": True, "unset": {"dropout": 0.0}}


def unrolled(
    cell: Cell, xs: Tensor, first: States, weights: Tensor, bias: Tensor, reverse: bool
) -> tuple[States, Tensor]:
    """The last states, and every step's output, of one layer in one direction.

    `weights` is (gates, units, features + units), and `bias` (gates, units). A GRU's bias has
    one more row, which goes to what the state adds to the last gate.
    """
    gates, features = shape_of(weights)[0], xs.shape[2]
    driven = kt.tensordot(xs, weights[..., :features], ([2], [2])) + bias[:gates]

    def step(states: States, x: Tensor) -> tuple[States, Tensor]:
        feedback = kt.tensordot(states[0], weights[..., features:], ([1], [2]))
        given, own = ([part[:, gate] for gate in range(gates)] for part in (x, feedback))
        if shape_of(bias)[0] > gates:
            own[-1] = own[-1] + bias[gates]
        states = cell(given, own, states)
        return states, states[0]

    return kt.scan(step, first, driven, reverse=reverse)


def lstm_cell(given: list[Tensor], own: list[Tensor], states: States) -> States:
    return kt.lstm_step(list(map(kt.add, given, own)), states[1])


def gru_cell(given: list[Tensor], own: list[Tensor], states: States) -> States:
    return (kt.gru_step(given, own, states[0]),)


def _stacked(
    cell: Cell,
    gates: tuple[Ints, Ints],
    x: Tensor,
    states: list[Tensor],
    parameters: tuple[Tensor, Any, Any],
    layers: int,
    bidirectional: bool,
    between: Callable[[Tensor], Tensor],
) -> list[Tensor]:
    """`gates` holds the axes that the weights, and the biases, have for their gates."""
    require(x.ndim == 3, "the input must be (time, batch, features)")
    first, later, bias = parameters
    ways, units, (_, batch, features) = 1 + bidirectional, shape_of(states[0])[-1], shape_of(x)
    for state in states:
        has_shape(state, (layers, ways, batch, units), "a state")
    require(layers == 1 or later is not None, "the layers after the first need a weight")
    has_shape(first, (ways, *gates[0], units, features + units), "weight_l0")
    has_shape(later, (layers - 1, ways, *gates[0], units, (ways + 1) * units), "the weight")
    has_shape(bias, (layers, ways, *gates[1], units), "the bias")
    last = []
    for depth in range(layers):
        weights, source = (later[depth - 1], between(x)) if depth else (first, x)
        biases = kt.zeros((ways, *gates[1], units)) if bias is None else bias[depth]
        if not gates[0]:
            weights, biases = weights[:, None], biases[:, None]
        runs = [
            unrolled(
                cell,
                source,
                tuple(state[depth, way] for state in states),
                weights[way],
                biases[way],
                reverse=bool(way),
            )
            for way in range(ways)
        ]
        x = kt.concatenate([ys for _, ys in runs], -1)
        last += [final for final, _ in runs]
    return [x, *(kt.reshape(kt.stack(s), shape_of(states[0])) for s in zip(*last, strict=True))]


def _dropping(rng: kt.RandomStream, rate: float, training: bool) -> Callable[[Tensor], Tensor]:
    require(0 <= rate < 1, f"dropout must lie in [0, 1), not {rate}")
    return functools.partial(rng.dropout, rate=rate if training else 0)


@declare("RNN", inputs=5, **_OPTIONS)
def rnn(
    x: Tensor,
    h: Tensor,
    weight_l0: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    num_layers: int = 1,
    nonlinearity: str = "tanh",
    dropout: Any = None,
    bidirectional: bool = False,
    training: bool = True,
    *,
    rng: kt.RandomStream,
) -> list[Tensor]:
    activation = chosen({"tanh": kt.tanh, "relu": kt.relu}, nonlinearity, "nonlinearity")

    def cell(given: list[Tensor], own: list[Tensor], states: States) -> States:
        return (activation(given[0] + own[0]),)

    options = num_layers, bidirectional, _dropping(rng, dropout, training)
    return _stacked(cell, ((), ()), x, [h], (weight_l0, weight, bias), *options)


@declare("LSTM", inputs=6, **_OPTIONS)
def lstm(
    x: Tensor,
    h: Tensor,
    c: Tensor,
    weight_l0: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    num_layers: int = 1,
    dropout: Any = None,
    bidirectional: bool = False,
    training: bool = True,
    *,
    rng: kt.RandomStream,
) -> list[Tensor]:
    options = num_layers, bidirectional, _dropping(rng, dropout, training)
    return _stacked(lstm_cell, ([4], [4]), x, [h, c], (weight_l0, weight, bias), *options)


@declare("GRU", inputs=5, **_OPTIONS)
def gru(
    x: Tensor,
    h: Tensor,
    weight_l0: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    num_layers: int = 1,
    dropout: Any = None,
    bidirectional: bool = False,
    training: bool = True,
    *,
    rng: kt.RandomStream,
) -> list[Tensor]:
    options = num_layers, bidirectional, _dropping(rng, dropout, training)
    return _stacked(gru_cell, ([3], [4]), x, [h], (weight_l0, weight, bias), *options)
