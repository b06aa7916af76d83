"""Learning rates as functions of the iteration."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

__all__ = [
    "BaseLearningRateScheduler",
    "CosineScheduler",
    "ExponentialScheduler",
    "LinearWarmupScheduler",
    "PolynomialScheduler",
    "StepScheduler",
]


class BaseLearningRateScheduler:
    def get_learning_rate(self, iter: int) -> float:
        raise NotImplementedError(f"{type(self).__name__} must define get_learning_rate")


@dataclass(eq=False)
class PolynomialScheduler(BaseLearningRateScheduler):
    init_lr: float
    max_iter: float
    power: float

    def get_learning_rate(self, iter: int) -> float:
        return self.init_lr * (1 - iter / self.max_iter) ** self.power


@dataclass(eq=False)
class CosineScheduler(BaseLearningRateScheduler):
    init_lr: float
    max_iter: float

    def get_learning_rate(self, iter: int) -> float:
        return self.init_lr * (1 + math.cos(iter / self.max_iter * math.pi)) / 2


@dataclass(eq=False)
class ExponentialScheduler(BaseLearningRateScheduler):
    init_lr: float
    gamma: float
    iter_interval: int = 1

    def get_learning_rate(self, iter: int) -> float:
        return self.init_lr * self.gamma ** (iter // self.iter_interval)


@dataclass(eq=False)
class StepScheduler(BaseLearningRateScheduler):
    init_lr: float
    gamma: float
    iter_steps: Sequence[int]

    def get_learning_rate(self, iter: int) -> float:
        passed = (self.gamma for step in self.iter_steps if step <= iter)
        return math.prod(passed, start=self.init_lr)


@dataclass(eq=False)
class LinearWarmupScheduler(BaseLearningRateScheduler):
    scheduler: BaseLearningRateScheduler
    warmup_iter: int

    def get_learning_rate(self, iter: int) -> float:
        share = (iter + 1) / self.warmup_iter if iter < self.warmup_iter else 1
        return self.scheduler.get_learning_rate(iter) * share
