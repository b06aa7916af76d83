"""NNabla's solvers, each with its rule, its arguments and the names of its states."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from . import _rules as rules
from ._solver import Solver, SolverState

__all__ = ["Solver", "SolverState"]


def _solver(
    name: str, states: str, rule: Callable[..., rules.Next], fused: bool = False, **defaults: Any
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


_ADAM: dict[str, Any] = {"alpha": 1e-3, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8}
_BOUND: dict[str, Any] = {**_ADAM, "final_lr": 0.1, "gamma": 1e-3}
_MOMENTUM: dict[str, Any] = {"lr": 1e-3, "momentum": 0.9}

# fmt: off
Sgd = _solver("Sgd", "", rules.sgd, lr=1e-3)
SgdW = _solver("SgdW", "m", rules.sgdw, True, **_MOMENTUM, wd=1e-4)
Momentum = _solver("Momentum", "m", rules.momentum, **_MOMENTUM)
Nesterov = _solver("Nesterov", "m", rules.nesterov, **_MOMENTUM)
Lars = _solver("Lars", "v", rules.lars, True, **_MOMENTUM, coefficient=1e-3, eps=1e-6)
Adadelta = _solver(
    "Adadelta", "e_sqr_grad e_sqr_delta", rules.adadelta, lr=1.0, decay=0.95, eps=1e-6
)
Adagrad = _solver("Adagrad", "v", rules.adagrad, lr=1e-2, eps=1e-8)
RMSprop = _solver("RMSprop", "v", rules.rmsprop, lr=1e-3, decay=0.9, eps=1e-8)
RMSpropGraves = _solver(
    "RMSpropGraves", "n g d", rules.rmsprop_graves, lr=1e-4, decay=0.95, momentum=0.9, eps=1e-4
)
Adam = _solver("Adam", "mean var", rules.adam, **_ADAM)
AdamW = _solver("AdamW", "mean var", rules.adamw, True, **_ADAM, wd=1e-4)
AdaBound = _solver("AdaBound", "mean var", rules.adabound, **_BOUND)
AMSGRAD = _solver("AMSGRAD", "m v v_hat", rules.amsgrad, **_ADAM, bias_correction=False)
AMSBound = _solver("AMSBound", "m v v_hat", rules.amsbound, **_BOUND, bias_correction=False)
Adamax = _solver("Adamax", "m u", rules.adamax, alpha=2e-3, beta1=0.9, beta2=0.999, eps=1e-8)
AdaBelief = _solver(
    "AdaBelief", "mean var", rules.adabelief,
    **_ADAM, wd=0.0, amsgrad=False, weight_decouple=False, fixed_decay=False, rectify=False,
)
Lamb = _solver(
    "Lamb", "mean var", rules.lamb, True,
    eta=1e-3, beta1=0.9, beta2=0.999, gamma_l=0.0, gamma_u=10.0, eps=1e-6, bias_correction=False,
)
Lion = _solver("Lion", "m", rules.lion, True, lr=1e-4, beta1=0.9, beta2=0.99)
# fmt: on
