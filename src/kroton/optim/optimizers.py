"""The optimisers, with PyTorch's formulas. `weight_decay` adds to the gradient, except in Adam."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from kroton.core.shared import SharedVariable
from kroton.core.variable import Variable
from kroton.errors import ArgumentError
from kroton.ops.functions import maximum, sqrt, square
from kroton.ops.gather import Scatter
from kroton.ops.promotion import cast
from kroton.optim.base import Next, Rule, Updates, require_number, require_within
from kroton.transforms.autodiff.rows import scatters

_NOT_A_RATE = "; call a schedule, take a Plateau's `rate`, and give parameters to `updates`"


def _mixed(old: Variable, new: Variable, keep: float | Variable) -> Variable:
    """A step of a running mean. The new term's share is worked out in float64."""
    return cast(keep, old.dtype) * old + cast(1 - cast(keep, "float64"), new.dtype) * new


class _Standard(Rule):
    weight_decay: float | Variable
    counts_steps = False

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name == "betas":
                if not isinstance(value, Collection) or len(value) != 2:
                    raise ArgumentError(f"betas must be a pair such as (0.9, 0.999), not {value}")
                for beta in value:
                    require_within("each of betas", beta, 1)
            elif name in ("decay", "momentum"):
                require_within(name, value, 1)
            elif name in ("epsilon", "weight_decay"):
                require_within(name, value)
            elif name == "rate":
                require_number("a rate", value, _NOT_A_RATE)
                if isinstance(value, float) and not math.isfinite(value):
                    raise ArgumentError(f"a rate must be finite, not {value}")

    @property
    def _decays(self) -> bool:
        return isinstance(self.weight_decay, Variable) or self.weight_decay != 0

    def _pulled(self, param: Variable, grad: Variable) -> Variable:
        return grad + cast(self.weight_decay, param.dtype) * param if self._decays else grad


@dataclass(frozen=True)
class SGD(_Standard):
    """Plain gradient descent. An embedding's update touches only the rows that were used."""

    rate: float | Variable
    weight_decay: float | Variable = field(default=0.0, kw_only=True)
    state_names = ()

    def advance(self, param: Variable, grad: Variable, steps: Variable, *state: Variable) -> Next:
        return (param - cast(self.rate, grad.dtype) * self._pulled(param, grad),)

    def step(self, param: SharedVariable, grad: Variable) -> Updates:
        rate, parts = cast(self.rate, param.dtype), scatters(grad)
        if parts is None or rate.ndim or self._decays:
            return super().step(param, grad)
        moved: Variable = param
        for rows, indices in parts:
            moved = Scatter(accumulate=True)(moved, -rate * rows, *indices)
        return {param: moved}


@dataclass(frozen=True)
class Momentum(_Standard):
    """Descent along a decaying sum of the gradients so far."""

    rate: float | Variable
    decay: float | Variable = 0.9
    nesterov: bool = False
    weight_decay: float | Variable = field(default=0.0, kw_only=True)
    state_names = ("velocity",)

    def advance(self, param: Variable, grad: Variable, steps: Variable, *state: Variable) -> Next:
        grad, decay = self._pulled(param, grad), cast(self.decay, param.dtype)
        velocity = decay * state[0] + grad
        direction = decay * velocity + grad if self.nesterov else velocity
        return param - cast(self.rate, param.dtype) * direction, velocity


@dataclass(frozen=True)
class Nesterov(Momentum):
    """`Momentum` that looks one step ahead."""

    nesterov: bool = field(default=True, init=False, repr=False)


@dataclass(frozen=True)
class Adagrad(_Standard):
    """Divides each gradient by the root of the sum of its squares so far."""

    rate: float | Variable = 1e-2
    epsilon: float | Variable = 1e-10
    weight_decay: float | Variable = field(default=0.0, kw_only=True)
    state_names = ("power",)

    def advance(self, param: Variable, grad: Variable, steps: Variable, *state: Variable) -> Next:
        grad = self._pulled(param, grad)
        power = state[0] + square(grad)
        root = sqrt(power) + cast(self.epsilon, power.dtype)
        return param - cast(self.rate, grad.dtype) * grad / root, power


@dataclass(frozen=True)
class Adadelta(_Standard):
    """Scales each gradient by the size of recent steps over that of recent gradients."""

    rate: float | Variable = 1.0
    decay: float | Variable = 0.9
    epsilon: float | Variable = 1e-6
    weight_decay: float | Variable = field(default=0.0, kw_only=True)
    state_names = ("power", "travel")

    def advance(self, param: Variable, grad: Variable, steps: Variable, *state: Variable) -> Next:
        grad, epsilon = self._pulled(param, grad), cast(self.epsilon, param.dtype)
        power = _mixed(state[0], square(grad), self.decay)
        change = sqrt((state[1] + epsilon) / (power + epsilon)) * grad
        travel = _mixed(state[1], square(change), self.decay)
        return param - cast(self.rate, change.dtype) * change, power, travel


@dataclass(frozen=True)
class RMSprop(_Standard):
    """Divides each gradient by its running root mean square or, if `centered`, its deviation."""

    rate: float | Variable = 1e-2
    decay: float | Variable = 0.99
    epsilon: float | Variable = 1e-8
    momentum: float = field(default=0.0, kw_only=True)
    centered: bool = field(default=False, kw_only=True)
    weight_decay: float | Variable = field(default=0.0, kw_only=True)

    @property
    def state_names(self) -> Sequence[str]:
        return ["power", *["mean"] * self.centered, *["velocity"] * bool(self.momentum)]

    def advance(self, param: Variable, grad: Variable, steps: Variable, *state: Variable) -> Next:
        grad = self._pulled(param, grad)
        spread = _mixed(state[0], square(grad), self.decay)
        kept = [spread]
        if self.centered:
            kept.append(_mixed(state[1], grad, self.decay))
            spread = maximum(spread - square(kept[1]), 0)  # Rounding can take it below 0.
        direction = grad / (sqrt(spread) + cast(self.epsilon, param.dtype))
        if self.momentum:
            direction = cast(self.momentum, param.dtype) * state[-1] + direction
            kept.append(direction)
        return param - cast(self.rate, param.dtype) * direction, *kept


@dataclass(frozen=True)
class Adam(_Standard):
    """Kingma and Ba's Adam. `weight_decay` is decoupled from the gradient, as in AdamW."""

    rate: float | Variable = 1e-3
    betas: tuple[float | Variable, float | Variable] = (0.9, 0.999)
    epsilon: float | Variable = 1e-8
    weight_decay: float | Variable = 0.0
    state_names = ("mean", "power")
    counts_steps = True

    def advance(self, param: Variable, grad: Variable, steps: Variable, *state: Variable) -> Next:
        first, second = (cast(beta, "float64") for beta in self.betas)
        mean, power = _mixed(state[0], grad, first), _mixed(state[1], square(grad), second)
        rate = cast(self.rate, "float64")
        stride = cast(rate / (1 - first**steps), param.dtype)
        unbias = cast(1 / sqrt(1 - second**steps), param.dtype)
        change = stride * mean / (sqrt(power) * unbias + cast(self.epsilon, param.dtype))
        if self._decays:
            change = change + cast(rate * self.weight_decay, param.dtype) * param
        return param - change, mean, power


@dataclass(frozen=True)
class AdamW(Adam):
    """`Adam` that by default also shrinks each parameter, by a share `0.01 * rate` at each step."""

    weight_decay: float | Variable = 0.01
