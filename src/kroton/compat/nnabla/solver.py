"""NNabla's solvers, as arguments and state names for the engine's rules."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from kroton.optim import rules

from ._solver import Solver, SolverState

__all__ = ["Solver", "SolverState"]


def _solver(
    name: str, states: str, rule: Callable[[Any], rules.Rule], fused: bool = False, **defaults: Any
) -> Any:
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [inspect.Parameter(key, kind, default=value) for key, value in defaults.items()]
    members = {
        "_defaults": defaults,
        "_states": states.split(),
        "_rule": staticmethod(rule),
        "_fuses_decay": fused,
        "__signature__": inspect.Signature(parameters),
        "__module__": __name__,
    }
    __all__.append(name)
    return type(name, (Solver,), members)


def _moments(a: Any, **options: Any) -> rules.Rule:
    return rules.Moments(a.alpha, a.beta1, a.beta2, a.eps, **options)


def _bounds(a: Any, headroom: Any) -> tuple[Any, Any]:
    final = a.final_lr * a.schedule
    return final * (1 - 1 / (a.gamma * a.t + 1)), final * (1 + headroom)


def _belief(a: Any) -> rules.Rule:
    shrink = (a.wd if a.fixed_decay else a.wd * a.alpha) if a.weight_decouple else None
    return rules.AdaBelief(a.alpha, a.beta1, a.beta2, a.eps, a.amsgrad, a.rectify, shrink)


def _lamb(a: Any) -> rules.Rule:
    return rules.Lamb(
        a.eta, a.beta1, a.beta2, a.eps, a.bias_correction, (a.gamma_l, a.gamma_u), a.wd
    )


_ADAM: dict[str, Any] = {"alpha": 1e-3, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8}
_BOUND: dict[str, Any] = {**_ADAM, "final_lr": 0.1, "gamma": 1e-3}
_MOMENTUM: dict[str, Any] = {"lr": 1e-3, "momentum": 0.9}

# fmt: off
Sgd = _solver("Sgd", "", lambda a: rules.Descent(a.lr), lr=1e-3)
SgdW = _solver(
    "SgdW", "m", lambda a: rules.HeavyBall(a.lr, a.momentum, a.schedule * a.wd), True,
    **_MOMENTUM, wd=1e-4,
)
Momentum = _solver("Momentum", "m", lambda a: rules.HeavyBall(a.lr, a.momentum), **_MOMENTUM)
Nesterov = _solver("Nesterov", "m", lambda a: rules.Nesterov(a.lr, a.momentum), **_MOMENTUM)
Lars = _solver(
    "Lars", "v", lambda a: rules.Lars(a.lr, a.momentum, a.coefficient, a.eps, a.wd), True,
    **_MOMENTUM, coefficient=1e-3, eps=1e-6,
)
Adadelta = _solver(
    "Adadelta", "e_sqr_grad e_sqr_delta", lambda a: rules.Adadelta(a.lr, a.decay, a.eps),
    lr=1.0, decay=0.95, eps=1e-6,
)
Adagrad = _solver("Adagrad", "v", lambda a: rules.Adagrad(a.lr, a.eps), lr=1e-2, eps=1e-8)
RMSprop = _solver(
    "RMSprop", "v", lambda a: rules.RMSProp(a.lr, a.decay, a.eps), lr=1e-3, decay=0.9, eps=1e-8
)
RMSpropGraves = _solver(
    "RMSpropGraves", "n g d", lambda a: rules.GravesRMSProp(a.lr, a.decay, a.momentum, a.eps),
    lr=1e-4, decay=0.95, momentum=0.9, eps=1e-4,
)
Adam = _solver("Adam", "mean var", _moments, **_ADAM)
AdamW = _solver(
    "AdamW", "mean var", lambda a: _moments(a, shrink=a.schedule * a.wd), True, **_ADAM, wd=1e-4
)
AdaBound = _solver(
    "AdaBound", "mean var", lambda a: _moments(a, bounds=_bounds(a, 1 / (a.gamma * a.t))), **_BOUND
)
AMSGRAD = _solver(
    "AMSGRAD", "m v v_hat", lambda a: _moments(a, unbiased=a.bias_correction, peak=True),
    **_ADAM, bias_correction=False,
)
AMSBound = _solver(  # NNabla's upper bound grows with time, unlike that of the paper.
    "AMSBound", "m v v_hat",
    lambda a: _moments(a, unbiased=a.bias_correction, peak=True, bounds=_bounds(a, a.t / a.gamma)),
    **_BOUND, bias_correction=False,
)
Adamax = _solver(
    "Adamax", "m u", lambda a: rules.Adamax(a.alpha, a.beta1, a.beta2, a.eps),
    alpha=2e-3, beta1=0.9, beta2=0.999, eps=1e-8,
)
AdaBelief = _solver(
    "AdaBelief", "mean var", _belief,
    **_ADAM, wd=0.0, amsgrad=False, weight_decouple=False, fixed_decay=False, rectify=False,
)
Lamb = _solver(
    "Lamb", "mean var", _lamb, True,
    eta=1e-3, beta1=0.9, beta2=0.999, gamma_l=0.0, gamma_u=10.0, eps=1e-6, bias_correction=False,
)
Lion = _solver(
    "Lion", "m", lambda a: rules.Lion(a.lr, a.beta1, a.beta2, a.wd), True,
    lr=1e-4, beta1=0.9, beta2=0.99,
)
# fmt: on
