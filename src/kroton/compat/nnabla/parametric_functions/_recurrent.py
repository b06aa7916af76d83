"""Recurrent layers."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import functions as F
from .._variable import Variable
from ..parameter import get_parameter
from ._common import (
    Ints,
    glorot,
    learned,
    parametric_function_api,
)
from ._linear import affine


def _stack_parameters(
    x: Any,
    h: Any,
    gates: Ints,
    inits: Any,
    bidirectional: bool,
    rng: Any,
    with_bias: bool,
    fixed: bool,
) -> Any:
    """`weight_l0`, `weight` and `bias`, for as many layers as the state `h` has."""
    layers, ways, units = h.shape[0], 1 + bidirectional, h.shape[3]

    def weight(name: str, init: Any, leading: Ints, features: int) -> Any:
        rows = (*leading, ways, *gates, units)
        # A layer without gates draws even for a weight that exists, as in NNabla.
        if init is None and not (gates and get_parameter(name) is not None):
            init = np.concatenate(
                [glorot(n, units, rng)((*rows, n)) for n in (features, units)], -1
            )
        return learned(name, (*rows, features + units), init, fixed)

    first = weight("weight_l0", inits[0], (), x.shape[2])
    later = weight("weight", inits[1], (layers - 1,), ways * units) if layers > 1 else None
    biases = (layers, ways, *[4] * len(gates), units)
    return first, later, learned("bias", biases, inits[2], fixed) if with_bias else None


@parametric_function_api("rnn")
def rnn(
    x: Any,
    h: Any,
    w0_init: Any = None,
    w_init: Any = None,
    b_init: Any = None,
    num_layers: int = 1,
    nonlinearity: str = "tanh",
    dropout: float = 0.0,
    bidirectional: bool = False,
    training: bool = True,
    rng: Any = None,
    with_bias: bool = True,
    fix_parameters: bool = False,
) -> Any:
    """`x` is (time, batch, features), and `h` (layers, directions, batch, units)."""
    held = _stack_parameters(
        x, h, (), (w0_init, w_init, b_init), bidirectional, rng, with_bias, fix_parameters
    )
    return F.rnn(x, h, *held, h.shape[0], nonlinearity, dropout, bidirectional, training)


@parametric_function_api("lstm")
def lstm(
    x: Any,
    h: Any,
    c: Any,
    w0_init: Any = None,
    w_init: Any = None,
    b_init: Any = None,
    num_layers: int = 1,
    dropout: float = 0.0,
    bidirectional: bool = False,
    training: bool = True,
    rng: Any = None,
    with_bias: bool = True,
    fix_parameters: bool = False,
) -> Any:
    if isinstance(w0_init, int):
        raise ValueError(
            "lstm runs over whole sequences; for one step of a given size use lstm_cell"
        )
    held = _stack_parameters(
        x, h, (4,), (w0_init, w_init, b_init), bidirectional, rng, with_bias, fix_parameters
    )
    return F.lstm(x, h, c, *held, h.shape[0], dropout, bidirectional, training)


@parametric_function_api("gru")
def gru(
    x: Any,
    h: Any,
    w0_init: Any = None,
    w_init: Any = None,
    b_init: Any = None,
    num_layers: int = 1,
    dropout: float = 0.0,
    bidirectional: bool = False,
    training: bool = True,
    rng: Any = None,
    with_bias: bool = True,
    fix_parameters: bool = False,
) -> Any:
    held = _stack_parameters(
        x, h, (3,), (w0_init, w_init, b_init), bidirectional, rng, with_bias, fix_parameters
    )
    return F.gru(x, h, *held, h.shape[0], dropout, bidirectional, training)


@parametric_function_api("lstm")
def lstm_cell(
    x: Any,
    h: Any,
    c: Any,
    state_size: int,
    w_init: Any = None,
    b_init: Any = None,
    fix_parameters: bool = False,
) -> Any:
    """One step, which gives the new `h` and `c`."""
    gates = affine(F.concatenate(x, h, axis=1), (4, state_size), 1, w_init, b_init, fix_parameters)
    write, read, keep, candidate = F.split(gates, 1)
    c = F.sigmoid(keep) * c + F.sigmoid(write) * F.tanh(candidate)
    return F.sigmoid(read) * F.tanh(c), c


class LSTMCell:
    """An `lstm_cell` that carries its states from call to call."""

    def __init__(
        self, batch_size: int, state_size: int, h: Any = None, c: Any = None, name: Any = None
    ) -> None:
        self.batch_size, self.state_size, self.name = batch_size, state_size, name
        self.h, self.c = (
            Variable.from_numpy_array(np.zeros((batch_size, state_size), "float32"))
            if given is None
            else given
            for given in (h, c)
        )

    def reset_state(self) -> None:
        self.h.data.zero()
        self.c.data.zero()

    def __call__(
        self, x: Any, w_init: Any = None, b_init: Any = None, fix_parameters: bool = False
    ) -> Any:
        options = self.state_size, w_init, b_init, fix_parameters
        self.h, self.c = lstm_cell(x, self.h, self.c, *options, name=self.name)
        return self.h
