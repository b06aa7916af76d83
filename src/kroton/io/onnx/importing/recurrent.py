"""RNN, GRU and LSTM."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from kroton import tensor as kt
from kroton.core.variable import Variable
from kroton.io.onnx.importing.table import RULES, Node, option
from kroton.ops.extents import extent
from kroton.ops.functions import tanh, where
from kroton.transforms.control import scan

States = tuple[Variable, ...]
Activation = Callable[[Variable], Variable]

# Each takes its coefficients from the node's lists, for as long as those last.
_COEFFICIENTS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus"), ()),
    **dict.fromkeys(("LeakyRelu", "ThresholdedRelu", "Elu"), ("alpha",)),
    **dict.fromkeys(("HardSigmoid", "Affine", "ScaledTanh"), ("alpha", "beta")),
}
_OWN_ACTIVATIONS: dict[str, Callable[..., Variable]] = {
    "Affine": lambda node, x, alpha=1.0, beta=0.0: alpha * x + beta,
    "ScaledTanh": lambda node, x, alpha=1.0, beta=1.0: alpha * tanh(beta * x),
}


class _Cell(NamedTuple):
    """One direction's weights and settings. A step is given its input's product, with its bias."""

    weights: Variable
    bias: Variable
    peepholes: Variable | None
    activations: Sequence[Activation]
    clip: float | None
    linear_before_reset: int
    input_forget: int

    def gate(self, number: int, x: Variable) -> Variable:
        return self.activations[number](
            x if self.clip is None else kt.clip(x, -self.clip, self.clip)
        )

    def rnn(self, x: Variable, h: Variable) -> States:
        return (self.gate(0, x + h @ self.weights.T + self.bias),)

    def gru(self, x: Variable, h: Variable) -> States:
        given, own = kt.split(x, 3, 1), kt.split(h @ self.weights.T + self.bias, 3, 1)
        update, reset = (self.gate(0, given[i] + own[i]) for i in (0, 1))
        if self.linear_before_reset:
            recurrent = reset * own[2]
        else:
            recurrent = (reset * h) @ kt.split(self.weights, 3)[2].T + kt.split(self.bias, 3)[2]
        return ((1 - update) * self.gate(1, given[2] + recurrent) + update * h,)

    def lstm(self, x: Variable, h: Variable, c: Variable) -> States:
        enter, leave, forget, candidate = kt.split(x + h @ self.weights.T + self.bias, 4, 1)
        if self.peepholes is not None:
            on_enter, on_leave, on_forget = kt.split(self.peepholes, 3)
            enter, forget = enter + on_enter * c, forget + on_forget * c
        enter = self.gate(0, enter)
        forget = 1 - enter if self.input_forget else self.gate(0, forget)
        c = forget * c + enter * self.gate(1, candidate)
        leave = leave if self.peepholes is None else leave + on_leave * c
        return self.gate(0, leave) * self.activations[2](c), c


def _activations(
    node: Node, names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[Activation]:
    left, found = {"alpha": list(alphas), "beta": list(betas)}, []
    spellings = {name.lower(): name for name in _COEFFICIENTS}
    for given in names:
        name = option(spellings, given.lower(), "activation")
        options = {key: left[key].pop(0) for key in _COEFFICIENTS[name] if left[key]}
        found.append(functools.partial(_OWN_ACTIVATIONS.get(name) or RULES[name], node, **options))
    return found  # type: ignore[return-value]


def _run(
    step: Callable[..., States], xs: Variable, first: States, lengths: Any, back: bool
) -> tuple[Variable, States]:
    """Beyond its length a sequence keeps its state, and gives zeros."""

    def advance(states: States, row: tuple[Variable, Variable]) -> tuple[States, Variable]:
        new = step(row[0], *states)
        if lengths is None:
            return new, new[0]
        runs = (row[1] < lengths)[:, None]
        kept = tuple(where(runs, a, b) for a, b in zip(new, states, strict=True))
        return kept, where(runs, new[0], 0)

    last, ys = scan(advance, first, (xs, kt.arange(extent(xs, 0))), reverse=back)
    return ys, last


def _layer(step: Callable[..., States], usual: list[str], states: int) -> Callable[..., States]:
    def layer(
        node: Node,
        x: Variable,
        w: Variable,
        r: Variable,
        b: Variable | None = None,
        lengths: Variable | None = None,
        h: Variable | None = None,
        c: Variable | None = None,
        peepholes: Variable | None = None,
        *,
        activation_alpha: Sequence[float] = (),
        activation_beta: Sequence[float] = (),
        activations: Sequence[str] = (),
        clip: float | None = None,
        direction: str = "forward",
        hidden_size: int | None = None,
        input_forget: int = 0,
        layout: int = 0,
        linear_before_reset: int = 0,
    ) -> States:
        ways = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
        backwards = option(ways, direction, "direction")
        functions = _activations(node, activations or usual * 2, activation_alpha, activation_beta)
        x, h, c = (kt.swapaxes(y, 0, 1) if layout and y is not None else y for y in (x, h, c))  # type: ignore[assignment]
        zeros = kt.zeros((extent(x, 1), hidden_size or extent(r, 2)), x.dtype)
        runs = []
        for i, back in enumerate(backwards):
            biases = kt.zeros([2 * extent(w, 1)], x.dtype) if b is None else b[i]
            of_input, of_state = kt.split(biases, 2)
            own = None if peepholes is None else peepholes[i], functions[i * len(usual) :]
            cell = _Cell(r[i], of_state, *own, clip, linear_before_reset, input_forget)
            first = tuple(zeros if y is None else y[i] for y in (h, c)[:states])
            inputs = x @ w[i].T + of_input
            ys, last = _run(functools.partial(step, cell), inputs, first, lengths, back)
            runs.append((ys, *last))
        ys, *finals = (kt.stack(parts) for parts in zip(*runs, strict=True))
        if layout:
            return kt.transpose(ys, (2, 1, 0, 3)), *(kt.swapaxes(y, 0, 1) for y in finals)
        return kt.swapaxes(ys, 0, 1), *finals

    return layer


RULES.update(
    RNN=_layer(_Cell.rnn, ["Tanh"], states=1),
    GRU=_layer(_Cell.gru, ["Sigmoid", "Tanh"], states=1),
    LSTM=_layer(_Cell.lstm, ["Sigmoid", "Tanh", "Tanh"], states=2),
)
