"""Optimisers whose step is a pure function, so that their state can be kept anywhere.

Every number may be symbolic. `shrink` is the fraction of the parameter that a step takes away.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from kroton.core.variable import Variable
from kroton.ops.functions import absolute, maximum, sign, sqrt, square, where
from kroton.ops.promotion import cast
from kroton.optim import base
from kroton.optim.base import Next
from kroton.tensor.elementwise import clip
from kroton.tensor.reductions import norm

Number = Any


def _exact(number: Number) -> Variable:
    return cast(np.float64(number) if isinstance(number, int | float) else number, "float64")


def _times(number: Number, x: Variable) -> Variable:
    return cast(number, x.dtype) * x


def _plus(x: Variable, number: Number) -> Variable:
    return x + cast(number, x.dtype)


def mixed(old: Variable, new: Variable, keep: Number) -> Variable:
    return _times(keep, old) + _times(1 - _exact(keep), new)


def variance(power: Variable, mean: Variable) -> Variable:
    return maximum(power - square(mean), 0)  # Rounding can take it below 0.


def _shrunk(param: Variable, shrink: Number) -> Variable:
    return param if shrink is None else param - _times(shrink, param)


def _weight(keep: Number, steps: Variable) -> Variable:
    """The total weight of the terms in a running mean that started from zero."""
    return 1 - _exact(keep) ** steps


@dataclass(frozen=True)
class Rule(base.Rule):
    """Subclass it, and define `advance` and the number of `states`, which start as zeros.

    >>> w = kt.shared(1.0)
    >>> train = kt.function([], updates=Adagrad(0.25).updates(w**2, [w]))
    >>> _ = train()
    >>> float(w.get_value())
    0.75
    """

    rate: Number


@dataclass(frozen=True)
class Descent(Rule):
    """A step against the gradient."""

    states = 0

    def advance(self, param: Variable, grad: Variable, steps: Variable, *state: Variable) -> Next:
        return (param - _times(self.rate, grad),)


@dataclass(frozen=True)
class HeavyBall(Rule):
    """Momentum whose velocity includes the rate, so that a new rate takes effect gradually."""

    momentum: Number = 0.9
    shrink: Number = None

    def advance(self, param: Variable, grad: Variable, steps: Variable, *state: Variable) -> Next:
        velocity = _times(self.momentum, state[0]) + _times(self.rate, grad)
        return _shrunk(param, self.shrink) - velocity, velocity


@dataclass(frozen=True)
class Nesterov(Rule):
    """Nesterov's momentum, with the rate inside the velocity."""

    momentum: Number = 0.9

    def advance(self, param: Variable, grad: Variable, steps: Variable, *state: Variable) -> Next:
        push = _times(self.rate, grad)
        velocity = _times(self.momentum, state[0]) - push
        return param + (_times(self.momentum, velocity) - push), velocity


@dataclass(frozen=True)
class Lars(Rule):
    """`HeavyBall`, at a rate in proportion to the parameter's norm over the gradient's."""

    momentum: Number = 0.9
    trust: Number = 1e-3
    epsilon: Number = 1e-6
    weight_decay: Number = 0.0

    def advance(self, param: Variable, grad: Variable, steps: Variable, *state: Variable) -> Next:
        size, epsilon = _exact(norm(param)), _exact(self.epsilon)
        pull = norm(grad) + _exact(self.weight_decay) * size
        ratio = _exact(self.trust) * size / where(pull < epsilon, pull + epsilon, pull)
        inner = HeavyBall(_exact(self.rate) * where(size < epsilon, 1, ratio), self.momentum)
        return inner.advance(param, grad + _times(self.weight_decay, param), steps, *state)


@dataclass(frozen=True)
class Adagrad(Rule):
    """Divides by the root of the sum of all squared gradients."""

    epsilon: Number = 1e-8

    def advance(self, param: Variable, grad: Variable, steps: Variable, *state: Variable) -> Next:
        power = state[0] + square(grad)
        return param - _times(self.rate, grad) / _plus(sqrt(power), self.epsilon), power


@dataclass(frozen=True)
class RMSProp(Rule):
    """Divides by the root of a running mean of squared gradients."""

    decay: Number = 0.9
    epsilon: Number = 1e-8

    def advance(self, param: Variable, grad: Variable, steps: Variable, *state: Variable) -> Next:
        power = mixed(state[0], square(grad), self.decay)
        return param - _times(self.rate, grad) / _plus(sqrt(power), self.epsilon), power


@dataclass(frozen=True)
class GravesRMSProp(Rule):
    """Divides by the gradient's running standard deviation, and has momentum."""

    decay: Number = 0.95
    momentum: Number = 0.9
    epsilon: Number = 1e-4
    states = 3

    def advance(self, param: Variable, grad: Variable, steps: Variable, *state: Variable) -> Next:
        power, mean = mixed(state[0], square(grad), self.decay), mixed(state[1], grad, self.decay)
        spread = sqrt(_plus(variance(power, mean), self.epsilon))
        velocity = _times(self.momentum, state[2]) - _times(self.rate, grad) / spread
        return param + velocity, power, mean, velocity


@dataclass(frozen=True)
class Adadelta(Rule):
    """Scales the gradient by the size of recent steps over that of recent gradients."""

    decay: Number = 0.95
    epsilon: Number = 1e-6
    states = 2

    def advance(self, param: Variable, grad: Variable, steps: Variable, *state: Variable) -> Next:
        power = mixed(state[0], square(grad), self.decay)
        change = sqrt(_plus(state[1], self.epsilon) / _plus(power, self.epsilon)) * grad
        return (
            param - _times(self.rate, change),
            power,
            mixed(state[1], square(change), self.decay),
        )


@dataclass(frozen=True)
class _TwoMeans(Rule):
    beta1: Number = 0.9
    beta2: Number = 0.999
    epsilon: Number = 1e-8
    states = 2

    def _means(self, grad: Variable, state: Next) -> tuple[Variable, Variable]:
        return mixed(state[0], grad, self.beta1), mixed(state[1], square(grad), self.beta2)


@dataclass(frozen=True)
class Moments(_TwoMeans):
    """Adam with its bias correction in the rate, and so with `epsilon` added before it.

    `peak` divides by the largest mean square so far, as AMSGrad does. `bounds` are the least and
    the greatest rate that an element may get, as in AdaBound.
    """

    unbiased: bool = True
    peak: bool = False
    bounds: tuple[Number, Number] | None = None
    shrink: Number = None

    @property
    def states(self) -> int:  # type: ignore[override]
        return 2 + self.peak

    def advance(self, param: Variable, grad: Variable, steps: Variable, *state: Variable) -> Next:
        mean, power = self._means(grad, state)
        powers = (power, maximum(state[2], power)) if self.peak else (power,)
        rate = _exact(self.rate)
        if self.unbiased:
            rate = rate * sqrt(_weight(self.beta2, steps)) / _weight(self.beta1, steps)
        rates = cast(rate, param.dtype) / _plus(sqrt(powers[-1]), self.epsilon)
        if self.bounds:
            rates = clip(rates, *(cast(bound, param.dtype) for bound in self.bounds))
        return _shrunk(param, self.shrink) - rates * mean, mean, *powers


@dataclass(frozen=True)
class Adamax(_TwoMeans):
    """Adam with a decaying maximum in place of the root mean square."""

    def advance(self, param: Variable, grad: Variable, steps: Variable, *state: Variable) -> Next:
        mean = mixed(state[0], grad, self.beta1)
        peak = maximum(_times(self.beta2, state[1]), absolute(grad))
        rate = _exact(self.rate) / _weight(self.beta1, steps)
        return param - _times(rate, mean) / _plus(peak, self.epsilon), mean, peak


@dataclass(frozen=True)
class AdaBelief(_TwoMeans):
    """Adam with the gradient's spread about its mean. `rectified` warms it up as RAdam does."""

    peak: bool = False
    rectified: bool = False
    shrink: Number = None

    @property
    def states(self) -> int:  # type: ignore[override]
        return 2 + self.peak

    def advance(self, param: Variable, grad: Variable, steps: Variable, *state: Variable) -> Next:
        mean = mixed(state[0], grad, self.beta1)
        spread = mixed(state[1], square(grad - mean), self.beta2)
        last = _plus(maximum(state[2], spread) if self.peak else spread, self.epsilon)
        weight = _weight(self.beta2, steps)
        rate = _exact(self.rate) / _weight(self.beta1, steps)
        direction = mean / _plus(_times(1 / sqrt(weight), sqrt(last)), self.epsilon)
        if self.rectified:
            limit = 2 / (1 - _exact(self.beta2)) - 1
            length = limit - 2 * steps * (1 - weight) / weight
            share = (length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length)
            rate = where(length > 4, rate * sqrt(share), _exact(self.rate))
            direction = where(length > 4, direction, mean)
        moved = _shrunk(param, self.shrink) - _times(rate, direction)
        return (moved, mean, spread, last) if self.peak else (moved, mean, last)


@dataclass(frozen=True)
class Lamb(_TwoMeans):
    """Adam's direction, at a length in proportion to the parameter's norm, held within `norms`."""

    unbiased: bool = False
    norms: tuple[Number, Number] = (0.0, 10.0)
    weight_decay: Number = 0.0

    def advance(self, param: Variable, grad: Variable, steps: Variable, *state: Variable) -> Next:
        first, second = mean, power = self._means(grad, state)
        if self.unbiased:
            first = _times(1 / _weight(self.beta1, steps), mean)
            second = _times(1 / _weight(self.beta2, steps), power)
        direction = first / _plus(sqrt(second), self.epsilon) + _times(self.weight_decay, param)
        size, length = clip(_exact(norm(param)), *map(_exact, self.norms)), norm(direction)
        ratio = where(length > _exact(self.epsilon), size / length, 1)
        return param - _times(_exact(self.rate) * ratio, direction), mean, power


@dataclass(frozen=True)
class Lion(Rule):
    """Steps of one size, against the sign of a mixture of the gradient and its running mean."""

    beta1: Number = 0.9
    beta2: Number = 0.99
    weight_decay: Number = 0.0

    def advance(self, param: Variable, grad: Variable, steps: Variable, *state: Variable) -> Next:
        direction = sign(mixed(state[0], grad, self.beta1)) + _times(self.weight_decay, param)
        return param - _times(self.rate, direction), mixed(state[0], grad, self.beta2)
