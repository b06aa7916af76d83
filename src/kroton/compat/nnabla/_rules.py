"""One step of each of NNabla's solvers. Those that kroton has too are taken from `kroton.optim`.

A rule takes the solver's arguments `a`, a parameter, its gradient and its states, and gives the
next parameter and states. The numbers in `a` are float64 scalars: see `Solver`.
"""

from __future__ import annotations

from typing import Any

import kroton as kt
from kroton import optim

Tensor = kt.Variable
Next = tuple[Tensor, ...]


def _single(number: Any) -> Tensor:
    return kt.astype(number, "float32")


def _mixed(old: Tensor, new: Tensor, keep: Tensor) -> Tensor:
    return _single(keep) * old + _single(1 - keep) * new


def _weight(keep: Tensor, steps: Tensor) -> Tensor:
    """The total weight of the terms in a running mean that started from zero."""
    return 1 - keep**steps


def _shrunk(param: Tensor, share: Tensor) -> Tensor:
    return param - _single(share) * param


def sgd(a: Any, param: Tensor, grad: Tensor) -> Next:
    return optim.SGD(a.lr).advance(param, grad, a.t)


def _heavy_ball(a: Any, rate: Tensor, param: Tensor, grad: Tensor, velocity: Tensor) -> Next:
    """Unlike in `optim.Momentum`, the velocity includes the rate."""
    velocity = _single(a.momentum) * velocity + _single(rate) * grad
    return param - velocity, velocity


def momentum(a: Any, param: Tensor, grad: Tensor, velocity: Tensor) -> Next:
    return _heavy_ball(a, a.lr, param, grad, velocity)


def sgdw(a: Any, param: Tensor, grad: Tensor, velocity: Tensor) -> Next:
    return momentum(a, _shrunk(param, a.schedule * a.wd), grad, velocity)


def nesterov(a: Any, param: Tensor, grad: Tensor, velocity: Tensor) -> Next:
    push = _single(a.lr) * grad
    velocity = _single(a.momentum) * velocity - push
    return param + (_single(a.momentum) * velocity - push), velocity


def lars(a: Any, param: Tensor, grad: Tensor, velocity: Tensor) -> Next:
    """Momentum, at a rate in proportion to the parameter's norm over the gradient's."""
    size = kt.astype(kt.norm(param), "float64")
    pull = kt.norm(grad) + a.wd * size
    ratio = a.coefficient * size / kt.where(pull < a.eps, pull + a.eps, pull)
    rate = a.lr * kt.where(size < a.eps, 1, ratio)
    return _heavy_ball(a, rate, param, grad + _single(a.wd) * param, velocity)


def adadelta(a: Any, param: Tensor, grad: Tensor, *state: Tensor) -> Next:
    return optim.Adadelta(a.lr, a.decay, a.eps).advance(param, grad, a.t, *state)


def adagrad(a: Any, param: Tensor, grad: Tensor, *state: Tensor) -> Next:
    return optim.Adagrad(a.lr, a.eps).advance(param, grad, a.t, *state)


def rmsprop(a: Any, param: Tensor, grad: Tensor, *state: Tensor) -> Next:
    return optim.RMSprop(a.lr, a.decay, a.eps).advance(param, grad, a.t, *state)


def rmsprop_graves(a: Any, param: Tensor, grad: Tensor, *state: Tensor) -> Next:
    """Centred RMSprop with `eps` under the root, and with the rate inside the velocity."""
    _, power, mean = optim.RMSprop(a.lr, a.decay, centered=True).advance(param, grad, a.t, *state)
    variance = kt.maximum(power - kt.square(mean), 0)  # Rounding can take it below 0.
    push = _single(a.lr) * grad / kt.sqrt(variance + _single(a.eps))
    velocity = _single(a.momentum) * state[2] - push
    return param + velocity, power, mean, velocity


def adam(a: Any, param: Tensor, grad: Tensor, *state: Tensor) -> Next:
    """NNabla adds `eps` to the root before its bias is corrected, and `optim.Adam` after."""
    epsilon = a.eps / kt.sqrt(_weight(a.beta2, a.t))
    return optim.Adam(a.alpha, (a.beta1, a.beta2), epsilon).advance(param, grad, a.t, *state)


def adamw(a: Any, param: Tensor, grad: Tensor, *state: Tensor) -> Next:
    return adam(a, _shrunk(param, a.schedule * a.wd), grad, *state)


def _moments(a: Any, param: Tensor, grad: Tensor, *state: Tensor) -> Next:
    """Adam's running mean and mean square, for its relatives."""
    return optim.Adam(betas=(a.beta1, a.beta2)).advance(param, grad, a.t, *state)[1:]


def _rates(a: Any, power: Tensor, unbiased: bool) -> Tensor:
    """The rate that Adam gives to each element."""
    correction = kt.sqrt(_weight(a.beta2, a.t)) / _weight(a.beta1, a.t) if unbiased else 1
    return _single(a.alpha * correction) / (kt.sqrt(power) + _single(a.eps))


def _bounded(a: Any, rates: Tensor, headroom: Tensor) -> Tensor:
    final = a.final_lr * a.schedule
    low, high = final * (1 - 1 / (a.gamma * a.t + 1)), final * (1 + headroom)
    return kt.clip(rates, _single(low), _single(high))


def adabound(a: Any, param: Tensor, grad: Tensor, *state: Tensor) -> Next:
    mean, power = _moments(a, param, grad, *state)
    return param - _bounded(a, _rates(a, power, True), 1 / (a.gamma * a.t)) * mean, mean, power


def amsgrad(a: Any, param: Tensor, grad: Tensor, *state: Tensor) -> Next:
    mean, power = _moments(a, param, grad, *state)
    peak = kt.maximum(state[2], power)
    return param - _rates(a, peak, a.bias_correction) * mean, mean, power, peak


def amsbound(a: Any, param: Tensor, grad: Tensor, *state: Tensor) -> Next:
    """NNabla's upper bound grows with time, unlike that of the paper."""
    _, mean, power, peak = amsgrad(a, param, grad, *state)
    rates = _bounded(a, _rates(a, peak, a.bias_correction), a.t / a.gamma)
    return param - rates * mean, mean, power, peak


def adamax(a: Any, param: Tensor, grad: Tensor, mean: Tensor, peak: Tensor) -> Next:
    mean, peak = _mixed(mean, grad, a.beta1), kt.maximum(_single(a.beta2) * peak, kt.abs(grad))
    rate = a.alpha / _weight(a.beta1, a.t)
    return param - _single(rate) * mean / (peak + _single(a.eps)), mean, peak


def adabelief(a: Any, param: Tensor, grad: Tensor, *state: Tensor) -> Next:
    """Adam with the gradient's spread about its mean. `rectify` warms it up as RAdam does."""
    mean = _mixed(state[0], grad, a.beta1)
    spread = _mixed(state[1], kt.square(grad - mean), a.beta2)
    last = (kt.maximum(state[2], spread) if a.amsgrad else spread) + _single(a.eps)
    weight, rate = _weight(a.beta2, a.t), a.alpha / _weight(a.beta1, a.t)
    direction = mean / (_single(1 / kt.sqrt(weight)) * kt.sqrt(last) + _single(a.eps))
    if a.rectify:
        limit = 2 / (1 - a.beta2) - 1
        length = limit - 2 * a.t * (1 - weight) / weight
        share = (length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length)
        rate = kt.where(length > 4, rate * kt.sqrt(share), a.alpha)
        direction = kt.where(length > 4, direction, mean)
    if a.weight_decouple:
        param = _shrunk(param, a.wd if a.fixed_decay else a.wd * a.alpha)
    moved = param - _single(rate) * direction
    return (moved, mean, spread, last) if a.amsgrad else (moved, mean, last)


def lamb(a: Any, param: Tensor, grad: Tensor, *state: Tensor) -> Next:
    """Adam's direction, at a length in proportion to the parameter's norm, within bounds."""
    first, second = mean, power = _moments(a, param, grad, *state)
    if a.bias_correction:
        first = _single(1 / _weight(a.beta1, a.t)) * mean
        second = _single(1 / _weight(a.beta2, a.t)) * power
    direction = first / (kt.sqrt(second) + _single(a.eps)) + _single(a.wd) * param
    size = kt.clip(kt.astype(kt.norm(param), "float64"), a.gamma_l, a.gamma_u)
    length = kt.norm(direction)
    ratio = kt.where(length > a.eps, size / length, 1)
    return param - _single(a.eta * ratio) * direction, mean, power


def lion(a: Any, param: Tensor, grad: Tensor, mean: Tensor) -> Next:
    direction = kt.sign(_mixed(mean, grad, a.beta1)) + _single(a.wd) * param
    return param - _single(a.lr) * direction, _mixed(mean, grad, a.beta2)
