"""Rules that turn gradients into updates."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from kroton.autodiff import grad as gradient
from kroton.errors import ArgumentError
from kroton.graph.dialect import native
from kroton.graph.patterns import uniform_value
from kroton.graph.shared import SharedVariable, shared
from kroton.graph.types import FLOATS
from kroton.graph.variable import Variable
from kroton.ops.functions import add, maximum, sqrt, square
from kroton.ops.gather import Scatter
from kroton.ops.promotion import cast
from kroton.ops.views import Declare

Updates = dict[SharedVariable, Variable]


def shared_zeros_like(param: SharedVariable) -> SharedVariable:
    return shared(np.zeros_like(param.get_value(borrow=True)), shape=param.static_shape)


def _require_fraction(name: str, value: float) -> None:
    if not 0 <= value < 1:
        raise ArgumentError(f"{name} must lie in [0, 1), not {value}")


@native
def clip_by_global_norm(grads: Iterable[Variable], limit: float) -> list[Variable]:
    """`grads`, all scaled by one factor so that their joint Euclidean norm is at most `limit`.

    >>> [float(g.eval()) for g in kt.optim.clip_by_global_norm([kt.constant(-4.0)], 2)]
    [-2.0]
    """
    if not 0 < limit < np.inf:
        raise ArgumentError(f"the limit on a norm must be positive and finite, not {limit}")
    grads = list(grads)
    # Squares of float32 overflow long before the gradients that most need clipping do.
    squares = sum(square(cast(g, "float64")).sum() for g in grads)
    factor = float(limit) / maximum(sqrt(squares), float(limit))
    return [g * cast(factor, g.dtype) for g in grads]


class Optimizer(ABC):
    """Subclass it and define `step`. It holds no state: each call of `updates` makes its own.

    >>> w = kt.shared(1.0)
    >>> train = kt.function([], updates=kt.optim.SGD(0.25).updates(w**2, [w]))
    >>> _ = train()
    >>> float(w.get_value())
    0.5
    """

    @abstractmethod
    def step(self, param: SharedVariable, grad: Variable) -> Updates:
        """The next value of one parameter, and of any state kept for it."""

    @native
    def updates(self, loss: Variable, params: Iterable[SharedVariable]) -> Updates:
        """One step down the gradient of the scalar `loss`."""
        params = list(params)
        return self.apply(params, gradient(loss, params))

    @native
    def apply(self, params: Iterable[SharedVariable], grads: Iterable[Variable]) -> Updates:
        """One step with gradients of your own, such as clipped ones."""
        params, grads = list(params), list(grads)
        if not params or len(params) != len(grads):
            raise ArgumentError(f"got {len(params)} parameters and {len(grads)} gradients")
        updates: Updates = {}
        for param, grad in zip(params, grads, strict=True):
            if not isinstance(param, SharedVariable) or param.dtype not in FLOATS:
                raise ArgumentError(f"cannot train {param!r}: it is not a shared float tensor")
            if param in updates:
                raise ArgumentError(f"{param!r} is listed twice among the parameters")
            updates.update(self.step(param, grad))
        return updates


def _scatters(grad: Variable) -> list[Variable] | None:
    """The scatters into zeros whose sum `grad` is, if that is all that it is."""
    found, pending = [], [grad]
    while pending:
        part = pending.pop()
        if isinstance(part.producer, Scatter) and part.producer.accumulate:
            found.append(part)
            pending.append(part.operands[0])
        elif isinstance(part.producer, Declare) or (
            part.producer == add
            and all(x.broadcastable == part.broadcastable for x in part.operands)
        ):
            pending += part.operands
        elif uniform_value(part) != 0:
            return None
    return found


@dataclass(frozen=True)
class SGD(Optimizer):
    """Plain gradient descent. An embedding's update touches only the rows that were used."""

    rate: float | Variable

    def step(self, param: SharedVariable, grad: Variable) -> Updates:
        rate, scatters = cast(self.rate, param.dtype), _scatters(grad)
        if scatters is None or rate.ndim:
            return {param: param - rate * grad}
        moved: Variable = param
        for scatter in scatters:
            _, rows, *indices = scatter.operands
            moved = Scatter(accumulate=True)(moved, -rate * rows, *indices)
        return {param: moved}


@dataclass(frozen=True)
class Momentum(Optimizer):
    """Descent along a decaying sum of the gradients so far."""

    rate: float | Variable
    decay: float = 0.9
    nesterov: bool = False

    def __post_init__(self) -> None:
        _require_fraction("decay", self.decay)

    def step(self, param: SharedVariable, grad: Variable) -> Updates:
        velocity, decay = shared_zeros_like(param), cast(self.decay, param.dtype)
        moved = decay * velocity + grad
        direction = decay * moved + grad if self.nesterov else moved
        return {velocity: moved, param: param - cast(self.rate, param.dtype) * direction}


@dataclass(frozen=True)
class Adam(Optimizer):
    """Kingma and Ba's Adam. `weight_decay` is decoupled from the gradient, as in AdamW."""

    rate: float | Variable = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    epsilon: float = 1e-8
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        for beta in self.betas:
            _require_fraction("each of betas", beta)

    def step(self, param: SharedVariable, grad: Variable) -> Updates:
        count, mean, power = shared(np.int64(0)), shared_zeros_like(param), shared_zeros_like(param)
        first, second = map(float, self.betas)
        new_mean = first * mean + (1 - first) * grad
        new_power = second * power + (1 - second) * square(grad)
        steps, rate = cast(count + 1, "float64"), cast(self.rate, "float64")
        stride = cast(rate / (1 - first**steps), param.dtype)
        unbias = cast(1 / sqrt(1 - second**steps), param.dtype)
        change = stride * new_mean / (sqrt(new_power) * unbias + float(self.epsilon))
        if self.weight_decay:
            change = change + cast(rate * self.weight_decay, param.dtype) * param
        return {count: count + 1, mean: new_mean, power: new_power, param: param - change}
