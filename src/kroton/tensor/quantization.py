"""Rounding to the few values that a small number format has. These steps have no slope."""

from __future__ import annotations

from typing import Any

from kroton.core.dialect import native
from kroton.core.variable import Variable
from kroton.errors import ArgumentError
from kroton.ops.extents import extent
from kroton.ops.functions import absolute, exp2, floor, log2, round_away, where
from kroton.ops.promotion import cast
from kroton.tensor.elementwise import as_float, clip
from kroton.tensor.searching import sort


@native
def quantize(x: Any, step: Any, low: Any, high: Any) -> Variable:
    """The nearest multiple of `step` to `x` clipped to [low, high]. Halves round away from zero.

    >>> quantize([-9.0, 0.3, 0.75], 0.5, -1, 1).eval()
    array([-1. ,  0.5,  1. ], dtype=float32)
    """
    x = as_float(x)
    step, low, high = (cast(value, x.dtype) for value in (step, low, high))
    return round_away(clip(x, low, high) / step) * step


@native
def power_of_two(x: Any, lowest: Any, highest: Any, threshold: float = 2**0.5) -> Variable:
    """`x` with its magnitude rounded to a power of two, with an exponent in [lowest, highest].

    From `threshold` times a power on, the next one is taken. Zero counts as positive.

    >>> power_of_two([-5.0, 0.0, 100.0], -1, 3).eval()
    array([-4. ,  0.5,  8. ], dtype=float32)
    """
    x = as_float(x)
    exponent = floor(log2(absolute(x) / cast(threshold, x.dtype))) + 1
    magnitude = exp2(clip(exponent, cast(lowest, x.dtype), cast(highest, x.dtype)))
    return where(x < 0, -magnitude, magnitude)


@native
def prune(x: Any, rate: float) -> Variable:
    """`x` with zeros in place of the elements whose magnitude is below the quantile `rate`.

    >>> prune([3.0, -1.0, 2.0], 0.5).eval()
    array([3., 0., 2.], dtype=float32)
    """
    if not 0 <= rate <= 1:
        raise ArgumentError(f"the rate of pruning must lie in [0, 1], not {rate}")
    x = as_float(x)
    ordered = sort(absolute(x), None)
    place = cast(cast(extent(ordered, 0) - 1, "float32") * cast(rate, "float32"), "int64")
    return where((absolute(x) < ordered[place]) | (rate == 1), 0, x)
