"""Recurrent modules: cells that take one step, and layers that run them over padded batches."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

from kroton import tensor as kt
from kroton.core.variable import Variable
from kroton.errors import ArgumentError, ShapeError
from kroton.nn.gates import gru_step, lstm_step
from kroton.nn.init import Initializer, glorot_uniform, orthogonal
from kroton.nn.layers import Dropout, Seed, filled
from kroton.nn.masks import as_mask
from kroton.nn.module import Module, Parameter, TorchTensor
from kroton.ops.extents import extent, extents
from kroton.tensor.elementwise import as_float
from kroton.transforms.control import scan

States = tuple[Variable, ...]


class _Cell(Module):
    """The gates lie side by side in the columns of each weight, in PyTorch's order."""

    _gates: ClassVar[int]
    _states: ClassVar[int] = 1
    _torch_transposed = ("input_weight", "state_weight")
    _torch_names: ClassVar[Mapping[str, str]] = {
        "input_weight": "weight_ih",
        "state_weight": "weight_hh",
        "input_bias": "bias_ih",
        "state_bias": "bias_hh",
    }

    def __init__(
        self,
        n_in: int,
        size: int,
        *,
        rng: Seed,
        init: Initializer = glorot_uniform,
        state_init: Initializer = orthogonal,
    ) -> None:
        generator, gates = np.random.default_rng(rng), range(self._gates)
        inputs = np.hstack([init(generator, (n_in, size)) for _ in gates])
        states = np.hstack([state_init(generator, (size, size)) for _ in gates])
        self.input_weight = Parameter(inputs, "input_weight")
        self.state_weight = Parameter(states.astype(inputs.dtype), "state_weight")
        self.input_bias = filled(self._gates * size, 0, "input_bias", self.input_weight.dtype)
        self.state_bias = filled(self._gates * size, 0, "state_bias", self.input_weight.dtype)
        self.size = size

    def __call__(self, x: Variable, state: Any = None) -> Any:
        """The state after one step on `x` (batch, features). None is a state of zeros."""
        driven = self._driven(as_float(x))
        shape = (*extents(driven)[:-1], self.size)
        return self._public(self._step(driven, self._given(state, shape, driven.dtype)))

    def _given(self, state: Any, shape: tuple[Any, ...], dtype: str) -> States:
        if state is None:
            return (kt.zeros(shape, dtype),) * self._states
        if self._states > 1 and not (isinstance(state, tuple | list) and len(state) == 2):
            raise ArgumentError(f"an LSTM's state is a pair (h, c), not {state!r}")
        parts = [kt.asarray(part, dtype) for part in (state if self._states > 1 else [state])]
        for part in parts:
            if part.ndim != len(shape):
                raise ShapeError(f"the state must have {len(shape)} axes, unlike {part!r}")
        return tuple(kt.broadcast_to(part, shape) for part in parts)

    def _public(self, states: States) -> Any:
        return states if self._states > 1 else states[0]

    def _driven(self, x: Variable) -> Variable:
        """What the input adds to the gates."""
        return x @ self.input_weight + (self.input_bias + self.state_bias)

    def _step(self, driven: Variable, states: States) -> States:
        raise NotImplementedError


class RNNCell(_Cell):
    """An Elman cell: `activation(x @ input_weight + h @ state_weight + biases)`."""

    _gates = 1

    def __init__(
        self,
        n_in: int,
        size: int,
        *,
        rng: Seed,
        activation: Callable[[Variable], Variable] = kt.tanh,
        **options: Any,
    ) -> None:
        super().__init__(n_in, size, rng=rng, **options)
        self.activation = activation

    def _step(self, driven: Variable, states: States) -> States:
        return (self.activation(driven + states[0] @ self.state_weight),)


class GRUCell(_Cell):
    """A gated recurrent unit. The reset gate acts after the product with the state.

    >>> kt.nn.GRUCell(3, 5, rng=0)(kt.zeros((2, 3))).static_shape
    (2, 5)
    """

    _gates = 3

    def _driven(self, x: Variable) -> Variable:
        return x @ self.input_weight + self.input_bias

    def _step(self, driven: Variable, states: States) -> States:
        (h,) = states
        own = h @ self.state_weight + self.state_bias
        return (gru_step(kt.split(driven, 3, -1), kt.split(own, 3, -1), h),)


class LSTMCell(_Cell):
    """An LSTM cell, whose state is a pair `(h, c)`. The forget gate's bias starts at 1."""

    _gates, _states = 4, 2

    def __init__(self, n_in: int, size: int, *, rng: Seed, **options: Any) -> None:
        super().__init__(n_in, size, rng=rng, **options)
        self.input_bias.set_value(np.repeat(np.array([0, 1, 0, 0], self.input_bias.dtype), size))

    def _step(self, driven: Variable, states: States) -> States:
        h, c = states
        return lstm_step(kt.split(driven + h @ self.state_weight, 4, -1), c)


def _unrolled(
    cell: _Cell, xs: Variable, mask: Variable | None, first: States, reverse: bool
) -> tuple[States, Variable]:
    def step(old: States, row: tuple[Variable, Variable | None]) -> tuple[States, Variable]:
        driven, present = row
        new = cell._step(driven, old)
        if present is not None:
            new = tuple(kt.where(present, *pair) for pair in zip(new, old, strict=True))
        return new, new[0]

    last, ys = scan(step, first, (cell._driven(xs), mask), reverse=reverse)
    shape = (xs.static_shape[1], cell.size)  # A loop's results forget their sizes.
    return tuple(kt.specify_shape(x, shape) for x in last), kt.specify_shape(ys, (None, *shape))


class _Recurrent(Module):
    _cell: ClassVar[type[_Cell]]

    def __init__(
        self,
        n_in: int,
        size: int,
        *,
        rng: Seed,
        layers: int = 1,
        bidirectional: bool = False,
        dropout: float = 0.0,
        **options: Any,
    ) -> None:
        if layers < 1:
            raise ArgumentError(f"there must be at least one layer, not {layers}")
        if dropout and layers == 1:
            raise ArgumentError("dropout acts between layers, so it needs two or more")
        generator = np.random.default_rng(rng)
        self.directions = 2 if bidirectional else 1
        self.cells = [
            self._cell(size * self.directions if depth else n_in, size, rng=generator, **options)
            for depth in range(layers)
            for _ in range(self.directions)
        ]
        self.dropout = Dropout(dropout, rng=generator)

    def __call__(self, x: Variable, mask: Any = None, state: Any = None) -> tuple[Variable, Any]:
        """The outputs (batch, time, directions * size) for `x` (batch, time, features), and the
        last state.

        A state is (layers * directions, batch, size), or for an LSTM a pair of them; None is zeros.
        Where `mask` (batch, time) is false, the state stands still and the output is zero.
        """
        x, lead = as_float(x), self.cells[0]
        if x.ndim != 3:
            raise ShapeError(f"a recurrent layer takes (batch, time, features), not {x!r}")
        if mask is not None:
            mask = kt.broadcast_to(as_mask(mask, "(batch, time)"), extents(x, (0, 1))).T[:, :, None]
        shape = (len(self.cells), extent(x, 0), lead.size)
        firsts = lead._given(state, shape, np.result_type(x.dtype, lead.input_weight.dtype).name)

        def cleared(xs: Variable) -> Variable:
            return xs if mask is None else kt.where(mask, xs, 0)

        xs, lasts = cleared(kt.swapaxes(x, 0, 1)), []
        for start in range(0, len(self.cells), self.directions):
            inputs, outputs = self.dropout(xs) if start else xs, []
            for i in range(start, start + self.directions):
                first = tuple(part[i] for part in firsts)
                last, ys = _unrolled(self.cells[i], inputs, mask, first, reverse=i > start)
                lasts.append(last)
                outputs.append(ys)
            xs = cleared(kt.concatenate(outputs, -1))
        return kt.swapaxes(xs, 0, 1), lead._public(tuple(map(kt.stack, zip(*lasts, strict=True))))

    def _in_torch(self, entry: TorchTensor) -> TorchTensor:
        if not entry.name.startswith("cells."):
            return entry
        _, index, name = entry.name.split(".", 2)
        depth, backward = divmod(int(index), self.directions)
        return entry._replace(name=f"{name}_l{depth}{'_reverse' * backward}")


class RNN(_Recurrent):
    """`RNNCell`s over a batch of sequences, called as `LSTM` is. Other options go to the cells."""

    _cell = RNNCell


class GRU(_Recurrent):
    """`GRUCell`s over a batch of sequences, called as `LSTM` is. Other options go to the cells."""

    _cell = GRUCell


class LSTM(_Recurrent):
    """`LSTMCell`s over a batch of sequences: `outputs, state = layer(x, mask, state)`.

    `layers` are stacked with `dropout` between them. Other options go to the cells.

    >>> layer = kt.nn.LSTM(3, 5, bidirectional=True, rng=0)
    >>> outputs, (h, c) = layer(kt.ones((2, 4, 3)), mask=[[1, 1, 1, 1], [1, 1, 0, 0]])
    >>> outputs.static_shape, h.static_shape
    ((2, 4, 10), (2, 2, 5))
    """

    _cell = LSTMCell
