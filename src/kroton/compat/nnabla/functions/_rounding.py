"""Rounding to the few values that a small number format has. These steps have no slope."""

from __future__ import annotations

from typing import Any

import kroton as kt
from kroton.errors import ArgumentError

from ._common import Tensor


def quantize(x: Tensor, step: Any, low: Any, high: Any) -> Tensor:
    """The nearest multiple of `step` to `x` clipped to [low, high]. Halves round away from zero."""
    step, low, high = (kt.astype(value, x.dtype) for value in (step, low, high))
    return kt.round(kt.clip(x, low, high) / step, mode="half_away_from_zero") * step


def power_of_two(x: Tensor, lowest: Any, highest: Any, threshold: float = 2**0.5) -> Tensor:
    """`x` with its magnitude rounded to a power of two, with an exponent in [lowest, highest].

    From `threshold` times a power on, the next one is taken. Zero counts as positive.
    """
    exponent = kt.floor(kt.log2(kt.absolute(x) / kt.astype(threshold, x.dtype))) + 1
    magnitude = kt.exp2(kt.clip(exponent, kt.astype(lowest, x.dtype), kt.astype(highest, x.dtype)))
    return kt.where(x < 0, -magnitude, magnitude)


def prune(x: Tensor, rate: float) -> Tensor:
    """`x` with zeros in place of the elements whose magnitude is below the quantile `rate`."""
    if not 0 <= rate <= 1:
        raise ArgumentError(f"the rate of pruning must lie in [0, 1], not {rate}")
    ordered = kt.sort(kt.absolute(x), None)
    place = kt.astype(
        kt.astype(ordered.shape[0] - 1, "float32") * kt.astype(rate, "float32"), "int64"
    )
    return kt.where((kt.absolute(x) < ordered[place]) | (rate == 1), 0, x)
