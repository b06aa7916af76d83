"""Learning rates that depend on the step."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from kroton.core.shared import SharedVariable, shared
from kroton.core.variable import Variable
from kroton.errors import ArgumentError
from kroton.ops.functions import cos, floor, minimum, sqrt, where
from kroton.ops.promotion import cast
from kroton.optim.base import require_within
from kroton.tensor import clip
from kroton.tensor.arguments import whole_number


def step_counter() -> SharedVariable:
    """An int64 that starts at 0, and goes up by one in each call whose updates depend on it.

    >>> step, total = kt.optim.step_counter(), kt.shared(np.int64(0))
    >>> advance = kt.function([], updates={total: total + step})
    >>> _ = advance(), advance()
    >>> int(step.eval()), int(step.eval())
    (2, 2)
    """
    step = shared(np.int64(0), "step")
    step.default_update, step.counts_steps = step + 1, True
    return step


def _now(step: Variable | None) -> Variable:
    return cast(step_counter() if step is None else step, "float64")


def _rate(peak: float | Variable, factor: Variable) -> Variable:
    require_within("a rate", peak)
    return cast(cast(peak, "float64") * factor, "float32")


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

    >>> step = kt.scalar(dtype="int64")
    >>> rate = kt.function([step], kt.optim.one_cycle(1.0, 4, step, warmup=0.5, start=0, end=0))
    >>> [round(float(rate(n)), 3) for n in range(6)]
    [0.0, 0.5, 1.0, 0.5, 0.0, 0.0]
    """
    if steps < 1 or not 0 < warmup < 1:
        raise ArgumentError(f"one_cycle needs steps >= 1 and 0 < warmup < 1: {steps}, {warmup}")
    progress = clip(_now(step) / steps, 0, 1)
    rising = progress < warmup
    from_peak = where(rising, 1 - progress / warmup, (progress - warmup) / (1 - warmup))
    lowest = where(rising, cast(start, "float64"), end)
    return cast(peak * (lowest + (1 - lowest) * (1 + cos(math.pi * from_peak)) / 2), "float32")


def linear_decay(
    peak: float | Variable, steps: int, *, end: float = 0.0, step: Variable | None = None
) -> Variable:
    """A rate that falls in a straight line to `end * peak` over `steps`, and stays there.

    >>> step = kt.scalar(dtype="int64")
    >>> rate = kt.function([step], kt.optim.linear_decay(1.0, 2, step=step))
    >>> [float(rate(n)) for n in range(4)]
    [1.0, 0.5, 0.0, 0.0]
    """
    whole_number("steps", steps, 1)
    require_within("end", end)
    return _rate(peak, 1 + (end - 1) * minimum(_now(step) / steps, 1))


def cosine_decay(
    peak: float | Variable,
    steps: int,
    *,
    end: float = 0.0,
    restart: bool = False,
    step: Variable | None = None,
) -> Variable:
    """A rate that falls on a cosine to `end * peak` over `steps`, and stays there or restarts.

    >>> step = kt.scalar(dtype="int64")
    >>> rate = kt.function([step], kt.optim.cosine_decay(1.0, 2, restart=True, step=step))
    >>> [float(rate(n)) for n in range(4)]
    [1.0, 0.5, 1.0, 0.5]
    """
    whole_number("steps", steps, 1)
    require_within("end", end)
    cycles = _now(step) / steps
    progress = cycles - floor(cycles) if restart else minimum(cycles, 1)
    return _rate(peak, end + (1 - end) * (1 + cos(math.pi * progress)) / 2)


def exponential_decay(
    peak: float | Variable, factor: float, every: int = 1, *, step: Variable | None = None
) -> Variable:
    """A rate that is multiplied by `factor` after each `every` steps.

    >>> step = kt.scalar(dtype="int64")
    >>> rate = kt.function([step], kt.optim.exponential_decay(1.0, 0.5, every=2, step=step))
    >>> [float(rate(n)) for n in range(5)]
    [1.0, 1.0, 0.5, 0.5, 0.25]
    """
    whole_number("every", every, 1)
    require_within("factor", factor)
    return _rate(peak, float(factor) ** floor(_now(step) / every))


def piecewise(
    rates: Sequence[float | Variable], boundaries: Sequence[int], *, step: Variable | None = None
) -> Variable:
    """The first of `rates`, and the next one from each of the steps in `boundaries` on.

    >>> step = kt.scalar(dtype="int64")
    >>> rate = kt.function([step], kt.optim.piecewise([1.0, 0.5], [2], step=step))
    >>> [float(rate(n)) for n in range(4)]
    [1.0, 1.0, 0.5, 0.5]
    """
    if len(rates) != len(boundaries) + 1 or any(a >= b for a, b in itertools.pairwise(boundaries)):
        raise ArgumentError(
            f"piecewise needs rising boundaries, and one rate more than those: got {len(rates)} "
            f"rates and {list(boundaries)}"
        )
    for rate in rates:
        require_within("a rate", rate)
    now, chosen = _now(step), cast(rates[0], "float32")
    for boundary, rate in zip(boundaries, rates[1:], strict=True):
        chosen = where(now >= boundary, cast(rate, "float32"), chosen)
    return chosen


def warm_up(rate: float | Variable, steps: int, *, step: Variable | None = None) -> Variable:
    """`rate`, which may be a schedule, scaled by a factor that rises to 1 over the first `steps`.

    >>> step = kt.scalar(dtype="int64")
    >>> rate = kt.function([step], kt.optim.warm_up(1.0, 4, step=step))
    >>> [float(rate(n)) for n in range(5)]
    [0.25, 0.5, 0.75, 1.0, 1.0]
    """
    whole_number("steps", steps, 1)
    return _rate(rate, minimum((_now(step) + 1) / steps, 1))


def inverse_sqrt(peak: float | Variable, steps: int, *, step: Variable | None = None) -> Variable:
    """A rate that warms up to `peak` over `steps`, then falls as the root of the step rises.

    >>> step = kt.scalar(dtype="int64")
    >>> rate = kt.function([step], kt.optim.inverse_sqrt(1.0, 2, step=step))
    >>> [round(float(rate(n)), 2) for n in range(8)]
    [0.5, 1.0, 0.82, 0.71, 0.63, 0.58, 0.53, 0.5]
    """
    whole_number("steps", steps, 1)
    progress = (_now(step) + 1) / steps
    return _rate(peak, minimum(progress, 1 / sqrt(progress)))


class Plateau:
    """Its symbolic `rate` is multiplied by `factor` when a figure has stopped falling.

    That is when more than `patience` figures in a row have not been below the best by a share
    `threshold` of it. The rate never goes under `lowest`.

    >>> plateau = kt.optim.Plateau(1.0, factor=0.5, patience=1)
    >>> [plateau.observe(loss) for loss in (3, 2, 2, 2)]
    [1.0, 1.0, 1.0, 0.5]
    """

    def __init__(
        self,
        rate: float,
        *,
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        lowest: float = 0.0,
    ) -> None:
        for name, value in ("rate", rate), ("patience", patience), ("lowest", lowest):
            require_within(name, value)
        for name, value in ("factor", factor), ("threshold", threshold):
            require_within(name, value, 1)
        self.factor, self.patience = factor, patience
        self.threshold, self.lowest = threshold, lowest
        # One variable, so that the checkpoint of a function that reads the rate holds the rest too.
        self._state = shared(np.array([rate, math.inf, 0], "float64"), "plateau")
        self._state.is_owned = True
        self.rate = cast(self._state[0], "float32")

    def named_variables(self) -> dict[str, SharedVariable]:
        """What a checkpoint saves."""
        return {"plateau": self._state}

    def observe(self, figure: float) -> float:
        """Take note of a validation loss or the like, and return the rate from now on."""
        rate, best, waited = self._state.get_value().tolist()
        if float(figure) < best * (1 - math.copysign(self.threshold, best)):
            best, waited = float(figure), 0
        elif (waited := waited + 1) > self.patience:
            rate, waited = max(rate * self.factor, min(rate, self.lowest)), 0
        self._state.set_value(np.array([rate, best, waited], "float64"))
        return rate
