"""The arithmetic of gated recurrent cells, for any layout of their weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kroton import tensor as kt
from kroton.core.variable import Variable
from kroton.errors import ArgumentError


def _counted(gates: Sequence[Any], count: int, name: str) -> list[Variable]:
    if not isinstance(gates, list | tuple) or len(gates) != count:
        raise ArgumentError(
            f"{name} must be a list of {count} tensors; make one with split(x, {count}, -1)"
        )
    return [kt.asarray(gate) for gate in gates]


def lstm_step(gates: Sequence[Any], c: Any) -> tuple[Variable, Variable]:
    """The next `(h, c)` of an LSTM, from the sums that drive its four gates.

    These are the input, forget, candidate and output gates, before their activations.

    >>> h, c = kt.lstm_step([0.0, 0.0, 0.0, 0.0], 4.0)
    >>> float(c.eval())
    2.0
    """
    write, keep, candidate, show = _counted(gates, 4, "gates")
    c = kt.sigmoid(keep) * c + kt.sigmoid(write) * kt.tanh(candidate)
    return kt.sigmoid(show) * kt.tanh(c), c


def gru_step(from_input: Sequence[Any], from_state: Sequence[Any], h: Any) -> Variable:
    """The next `h` of a GRU, from what the input and the state add to its three gates.

    These are the reset, update and candidate gates. The first scales `from_state[2]`.

    >>> float(kt.gru_step([0.0, 0.0, 0.0], [0.0, 0.0, 0.0], 4.0).eval())
    2.0
    """
    given, own = _counted(from_input, 3, "from_input"), _counted(from_state, 3, "from_state")
    reset, update = kt.sigmoid(given[0] + own[0]), kt.sigmoid(given[1] + own[1])
    return (1 - update) * kt.tanh(given[2] + reset * own[2]) + update * h
