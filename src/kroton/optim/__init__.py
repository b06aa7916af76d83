"""Optimisers, which return updates for `function`, and schedules, which are symbolic rates."""

from kroton.optim.optimizers import SGD, Adam, Momentum, Optimizer, clip_by_global_norm
from kroton.optim.schedules import one_cycle, step_counter

__all__ = [
    "SGD",
    "Adam",
    "Momentum",
    "Optimizer",
    "clip_by_global_norm",
    "one_cycle",
    "step_counter",
]
