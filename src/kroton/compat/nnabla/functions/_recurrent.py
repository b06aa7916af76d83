"""Stacks of recurrent layers. States are (layers, directions, batch, units)."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import kroton as kt
from kroton.nn import recurrent

from .._declare import require
from ._common import Ints, Tensor, chosen, declare, has_shape, shape_of

_OPTIONS: dict[str, Any] = {"random": True, "unset": {"dropout": 0.0}}


def _stacked(
    layer: Callable[..., tuple[Tensor, ...]],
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
        runs = [
            layer(
                source,
                *(state[depth, way] for state in states),
                weights[way] if gates[0] else weights[way, None],
                kt.zeros((*gates[1], units)) if bias is None else bias[depth, way],
                reverse=bool(way),
            )
            for way in range(ways)
        ]
        x = kt.concatenate([run[0] for run in runs], -1)
        last += [run[1:] for run in runs]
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
    layer = functools.partial(recurrent.rnn, activation=activation)
    options = num_layers, bidirectional, _dropping(rng, dropout, training)
    return _stacked(layer, ((), ()), x, [h], (weight_l0, weight, bias), *options)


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
    return _stacked(recurrent.lstm, ([4], [4]), x, [h, c], (weight_l0, weight, bias), *options)


def _gru_layer(x: Tensor, h: Tensor, weights: Tensor, bias: Tensor, reverse: bool) -> Any:
    return recurrent.gru(x, h, weights, bias[:3], bias[3], reverse=reverse)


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
    return _stacked(_gru_layer, ([3], [4]), x, [h], (weight_l0, weight, bias), *options)
