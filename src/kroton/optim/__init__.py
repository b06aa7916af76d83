"""Optimisers, which return updates for `function`, and schedules, which are symbolic rates."""

from kroton.optim.averaging import Average
from kroton.optim.base import Optimizer
from kroton.optim.clipping import clip_by_global_norm, global_norm
from kroton.optim.minimizing import Objective, minimize
from kroton.optim.optimizers import SGD, Adadelta, Adagrad, Adam, AdamW, Momentum, Nesterov, RMSprop
from kroton.optim.schedules import (
    Plateau,
    cosine_decay,
    exponential_decay,
    inverse_sqrt,
    linear_decay,
    one_cycle,
    piecewise,
    step_counter,
    warm_up,
)
from kroton.optim.wrappers import Accumulated, Clipped, Groups, RowSparse

__all__ = [
    "SGD",
    "Accumulated",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Average",
    "Clipped",
    "Groups",
    "Momentum",
    "Nesterov",
    "Objective",
    "Optimizer",
    "Plateau",
    "RMSprop",
    "RowSparse",
    "clip_by_global_norm",
    "cosine_decay",
    "exponential_decay",
    "global_norm",
    "inverse_sqrt",
    "linear_decay",
    "minimize",
    "one_cycle",
    "piecewise",
    "step_counter",
    "warm_up",
]
