"""Recurrent layers as functions of their weights.

Sequences are (time, batch, features). Weights are (gates, units, features + units) and biases
(gates, units). Each function gives the output of every step, and then the last states.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from kroton import tensor as kt
from kroton.core.variable import Variable
from kroton.transforms.control import scan


def _prepared(xs: Any, weights: Any, bias: Any) -> tuple[Variable, Callable[..., Variable]]:
    """What the inputs add to every step's gates, and the function that gives what a state adds."""
    xs, weights = kt.asarray(xs), kt.asarray(weights)
    features = xs.shape[2]
    driven = kt.tensordot(xs, weights[..., :features], ([2], [2]))
    feedback = weights[..., features:]
    return driven + bias, lambda h: kt.tensordot(h, feedback, ([1], [2]))


def rnn(
    xs: Any,
    h: Any,
    weights: Any,
    bias: Any = 0,
    *,
    activation: Callable[[Variable], Variable] = kt.tanh,
    reverse: bool = False,
) -> tuple[Variable, Variable]:
    """An Elman layer, which has one gate.

    >>> rnn([[[1.0]], [[2.0]]], [[0.0]], [[[1.0, 10.0]]], activation=kt.relu)[1].eval()
    array([[12.]], dtype=float32)
    """
    driven, feedback = _prepared(xs, weights, bias)

    def step(h: Variable, x: Variable) -> tuple[Variable, Variable]:
        h = activation((x + feedback(h))[:, 0])
        return h, h

    h, ys = scan(step, kt.asarray(h), driven, reverse=reverse)
    return ys, h


def lstm(
    xs: Any, h: Any, c: Any, weights: Any, bias: Any = 0, *, reverse: bool = False
) -> tuple[Variable, Variable, Variable]:
    """An LSTM layer. The gates are input, forget, candidate and output.

    >>> lstm([[[1.0]]], [[0.0]], [[4.0]], kt.zeros((4, 1, 2)))[2].eval()
    array([[2.]], dtype=float32)
    """
    driven, feedback = _prepared(xs, weights, bias)

    def step(state: tuple[Variable, Variable], x: Variable) -> tuple[Any, Variable]:
        gates = x + feedback(state[0])
        c = kt.sigmoid(gates[:, 1]) * state[1] + kt.sigmoid(gates[:, 0]) * kt.tanh(gates[:, 2])
        h = kt.sigmoid(gates[:, 3]) * kt.tanh(c)
        return (h, c), h

    (h, c), ys = scan(step, (kt.asarray(h), kt.asarray(c)), driven, reverse=reverse)
    return ys, h, c


def gru(
    xs: Any, h: Any, weights: Any, bias: Any = 0, state_bias: Any = 0, *, reverse: bool = False
) -> tuple[Variable, Variable]:
    """A GRU layer. The gates are reset, update and candidate; `state_bias` is reset too.

    >>> gru([[[1.0]]], [[4.0]], kt.zeros((3, 1, 2)))[1].eval()
    array([[2.]], dtype=float32)
    """
    driven, feedback = _prepared(xs, weights, bias)

    def step(h: Variable, x: Variable) -> tuple[Variable, Variable]:
        own = feedback(h)
        reset, update = (kt.sigmoid(x[:, gate] + own[:, gate]) for gate in (0, 1))
        h = (1 - update) * kt.tanh(x[:, 2] + reset * (own[:, 2] + state_bias)) + update * h
        return h, h

    h, ys = scan(step, kt.asarray(h), driven, reverse=reverse)
    return ys, h
