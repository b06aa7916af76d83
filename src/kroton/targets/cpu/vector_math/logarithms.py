"""Logarithms, and the inverse hyperbolic functions."""

from __future__ import annotations

import math

from kroton.targets.cpu.emitter import Value
from kroton.targets.cpu.vector_math import polynomials
from kroton.targets.cpu.vector_math.floats import (
    FORMATS,
    LN2,
    LOG2_E,
    bits,
    exact_fma,
    horner,
    like,
    power_of_two,
    two_product,
    two_sum,
)

__all__ = ["arccosh", "arcsinh", "arctanh", "log", "log1p", "log2", "log10"]


def log1p_reduced(f: Value, table: dict[str, polynomials.Polynomial]) -> Value:
    if f.dtype == "float32":
        return f.fma(f * horner(f, table[f.dtype]), f)
    s = f / (f + 2)
    z = s * s
    return s.fma(z.fma(horner(z, table[f.dtype]), -f), f)  # Because 2 s = f - s f.


def _split(x: Value) -> tuple[Value, Value]:
    """A normal `x` as `2^k (1 + f)`, with `1 + f` within sqrt(2) of 1: biased `k`, and `f`."""
    form = FORMATS[x.dtype]
    unit = 1 << form.fraction_bits
    lowest = (form.bias - 2) * unit + round(math.sqrt(2) * unit)
    moved = bits(x) + (form.bias * unit - lowest)
    return moved >> form.fraction_bits, ((moved & (unit - 1)) + lowest).bitcast(x.dtype) - 1


def _subtract_bias(biased: Value, bias: Value) -> Value:
    """Convert to float through the bits, since AVX2 cannot convert 64-bit integers."""
    rounder = like(bias, FORMATS[bias.dtype].rounder)
    return (biased | bits(rounder)).bitcast(bias.dtype) - (rounder + bias)


def _exponent_and_fraction(x: Value) -> tuple[Value, Value]:
    """`k` and `f` such that `x = 2^k (1 + f)`, for a positive finite `x`."""
    form = FORMATS[x.dtype]
    denormal = x < form.tiny
    biased, f = _split(denormal.select(x * 2.0**form.fraction_bits, x))
    bias = denormal.select(like(x, form.bias + form.fraction_bits), form.bias)
    return _subtract_bias(biased, bias), f


def _log_parts(x: Value) -> tuple[Value, Value]:
    """`k` and `m` such that `log(x) = k log(2) + m`."""
    k, f = _exponent_and_fraction(x)
    return k, log1p_reduced(f, polynomials.LOG_AROUND_ONE)


def _with_log_limits(x: Value, logarithm: Value) -> Value:
    outside = x.equals(0).select(like(x, -math.inf), math.nan)
    return (x > 0).select(x.equals(math.inf).select(x, logarithm), outside)


def log(x: Value) -> Value:
    k, m = _log_parts(x)
    return _with_log_limits(x, k.fma(LN2, m))


def log2(x: Value) -> Value:
    k, m = _log_parts(x)
    return _with_log_limits(x, m.fma(LOG2_E, k))


def log10(x: Value) -> Value:
    k, m = _log_parts(x)
    high, low = FORMATS[x.dtype].log10_2
    return _with_log_limits(x, k.fma(high, m.fma(math.log10(math.e), k * low)))


def log1p(x: Value) -> Value:
    bias = FORMATS[x.dtype].bias
    total = x + 1
    biased, f = _split(total)
    lost = x - (total - 1)
    f = lost.fma(power_of_two(2 * bias - biased.minimum(2 * bias), x.dtype), f)
    k = _subtract_bias(biased, like(x, bias))
    logarithm = k.fma(LN2, log1p_reduced(f, polynomials.LOG_AROUND_ONE))
    return x.equals(0).select(x, _with_log_limits(total, logarithm))


def log_in_two_parts(x: Value) -> tuple[Value, Value]:
    """The logarithm of a positive finite `x` as a sum, with enough extra bits to be scaled up."""
    k, f = _exponent_and_fraction(x)
    divisor, divisor_low = two_sum(like(x, 2), f)
    inverse = 1 / divisor
    s = f * inverse
    s_low = (-s).fma(divisor_low, exact_fma(-s, divisor, f)) * inverse
    z, z_low = two_product(s, s)
    cube, cube_low = two_product(z, s)
    factor, factor_low = FORMATS[x.dtype].two_thirds
    second, low = two_product(cube, factor)
    rest = z.fma(horner(z, polynomials.LOG_TAIL[x.dtype]), factor_low)
    low = cube.fma(rest, z_low.fma(s, cube_low).fma(factor, low))
    low = s_low.fma(z.fma(z.fma(2, 2), 2), low)  # The series' slope is 2 / (1 - z).
    series, series_low = two_sum(s + s, second)
    ln2, ln2_low = FORMATS[x.dtype].ln2
    total, total_low = two_sum(k * ln2, series)
    return two_sum(total, k.fma(ln2_low, total_low + (series_low + low)))


def _log_of_sum_with_root(x: Value, less_one: Value) -> Value:
    """`log(x + root)`, given that sum less 1. Where `x * x` could overflow, the sum is 2 x."""
    is_large = x > 2.0 ** (FORMATS[x.dtype].fraction_bits + 2)
    return log1p(is_large.select(x, less_one)) + is_large.select(like(x, LN2), 0)


def arcsinh(x: Value) -> Value:
    size = x.intrinsic("fabs")
    less_one = size.fma(size / (1 + x.fma(x, 1).intrinsic("sqrt")), size)
    return _log_of_sum_with_root(size, less_one).intrinsic("copysign", x)


def arccosh(x: Value) -> Value:
    above = (x < 1).select(math.nan, x - 1)
    return _log_of_sum_with_root(x, above + above.fma(above, above + above).intrinsic("sqrt"))


def arctanh(x: Value) -> Value:
    size = x.intrinsic("fabs")
    return (log1p((size + size) / (1 - size)) * 0.5).intrinsic("copysign", x)
