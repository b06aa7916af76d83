"""Learning rates that depend on the step."""

from __future__ import annotations

import math

import numpy as np

from kroton.errors import ArgumentError
from kroton.graph.dialect import native
from kroton.graph.shared import SharedVariable, shared
from kroton.graph.variable import Variable
from kroton.ops.functions import cos, where
from kroton.ops.promotion import cast
from kroton.tensor import clip


@native
def step_counter() -> SharedVariable:
    """An int64 that starts at 0, and goes up by one in each call of a function that reads it."""
    step = shared(np.int64(0), "step")
    step.default_update = step + 1
    return step


@native
def one_cycle(
    peak: float,
    steps: int,
    step: Variable | None = None,
    *,
    warmup: float = 0.3,
    start: float = 0.04,
    end: float = 1e-4,
) -> Variable:
    """A rate that rises to `peak` over a share `warmup` of `steps`, then falls, both on a cosine.

    It begins at `start * peak`, and stays at `end * peak` once the steps are over. `step` is by
    default a new `step_counter`.

    >>> rate = kt.function([], kt.optim.one_cycle(1.0, 4, warmup=0.5, start=0, end=0))
    >>> [round(float(rate()), 3) for _ in range(6)]
    [0.0, 0.5, 1.0, 0.5, 0.0, 0.0]
    """
    if steps < 1 or not 0 < warmup < 1:
        raise ArgumentError(f"one_cycle needs steps >= 1 and 0 < warmup < 1: {steps}, {warmup}")
    progress = clip(cast(step_counter() if step is None else step, "float64") / steps, 0, 1)
    rising = progress < warmup
    from_peak = where(rising, 1 - progress / warmup, (progress - warmup) / (1 - warmup))
    lowest = where(rising, cast(start, "float64"), end)
    return cast(peak * (lowest + (1 - lowest) * (1 + cos(math.pi * from_peak)) / 2), "float32")
