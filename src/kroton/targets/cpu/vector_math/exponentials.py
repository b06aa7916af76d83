"""Exponentials, powers and the hyperbolic functions."""

from __future__ import annotations

import math

from kroton.targets.cpu.emitter import Value
from kroton.targets.cpu.vector_math import polynomials
from kroton.targets.cpu.vector_math.floats import (
    FORMATS,
    LN2,
    LOG2_E,
    at_least,
    at_most,
    exact_fma,
    horner,
    like,
    outlined,
    patched,
    power_of_two,
    round_product,
    two_product,
    two_sum,
)
from kroton.targets.cpu.vector_math.logarithms import log1p_reduced, log_in_two_parts

__all__ = ["cosh", "exp", "exp2", "expm1", "sigmoid", "sinh", "softplus", "tanh"]


def _scale_gradually(x: Value, twice_biased: Value) -> Value:
    """Multiply by a power of two in two halves, as it may itself lie outside the normal range."""
    half = twice_biased >> 1
    return x * power_of_two(half, x.dtype) * power_of_two(twice_biased - half, x.dtype)


def _minus_multiple_of_ln2(x: Value, n: Value, sign: int = 1) -> Value:
    high, low = FORMATS[x.dtype].ln2
    return n.fma(-sign * low, n.fma(-sign * high, x))


def _exp_reduced(r: Value) -> Value:
    return horner(r, (1.0, *polynomials.EXP[r.dtype]))


def _expm1_reduced(r: Value) -> Value:
    return (r * r).fma(horner(r, polynomials.EXPM1[r.dtype]), r)


def _exponent_range(dtype: str) -> tuple[int, int]:
    """Powers of two that give zero and infinity.

    At the first, `_scale_gradually` multiplies by zero: Intel's processors underflow slowly.
    """
    form = FORMATS[dtype]
    return -2 * form.bias, form.bias + 2


def _clamped(x: Value) -> Value:
    low, high = _exponent_range(x.dtype)
    return at_most(at_least(x, low * LN2), high * LN2)


def exp(x: Value) -> Value:
    x = _clamped(x)
    n, twice_biased = round_product(x, LOG2_E, 2 * FORMATS[x.dtype].bias)
    return _scale_gradually(_exp_reduced(_minus_multiple_of_ln2(x, n)), twice_biased)


def exp_of_sum(high: Value, low: Value) -> Value:
    """`exp(high + low)` for a `low` of a few ulps of `high`. It is exact wherever it can be."""
    x = _clamped(high)
    n, twice_biased = round_product(x, LOG2_E, 2 * FORMATS[x.dtype].bias)
    ln2, ln2_low = FORMATS[x.dtype].ln2
    r, r_low = two_sum(n.fma(-ln2, x), n.fma(-ln2_low, x.equals(high).select(low, 0)))
    head, head_low = two_sum(like(x, 1), r)
    tail = (r * r).fma(horner(r, polynomials.EXPM1[x.dtype]), r_low.fma(head, head_low))
    return _scale_gradually(head + tail, twice_biased)


def gaussian_headroom(dtype: str) -> int:
    return FORMATS[dtype].fraction_bits + 3


def raised_gaussian(size: Value, rate: float) -> tuple[Value, Value]:
    """`size`, limited to where it matters, and `exp(-rate * size * size) * 2^gaussian_headroom`.

    That is never denormal, so one product underflows gradually. `rate` is a power of two, and the
    square is not rounded.
    """
    bias = FORMATS[size.dtype].bias + gaussian_headroom(size.dtype)
    size = at_most(size, math.sqrt(bias * LN2 / rate))
    n, biased = round_product(size * size, -rate * LOG2_E, bias)
    ln2, ln2_low = FORMATS[size.dtype].ln2
    r = n.fma(ln2_low / rate, exact_fma(size, size, n * (ln2 / rate)))
    series = [c * (-rate) ** k for k, c in enumerate((1.0, *polynomials.EXP[size.dtype]))]
    return size, horner(r, tuple(series)) * power_of_two(biased, size.dtype)


def exp2(x: Value) -> Value:
    low, high = _exponent_range(x.dtype)
    x = at_most(at_least(x, low), high)
    n, twice_biased = round_product(x, 1, 2 * FORMATS[x.dtype].bias)
    series = [c * LN2**k for k, c in enumerate((1.0, *polynomials.EXP[x.dtype]))]
    return _scale_gradually(horner(x - n, tuple(series)), twice_biased)


def exp_of_negative(x: Value) -> Value:
    """`exp` for `x <= 0`, giving zero for most denormal results."""
    bias = FORMATS[x.dtype].bias
    x = at_least(x, -bias * LN2)
    n, biased = round_product(x, LOG2_E, bias)
    return _exp_reduced(_minus_multiple_of_ln2(x, n)) * power_of_two(biased, x.dtype)


def expm1(x: Value) -> Value:
    bias = FORMATS[x.dtype].bias
    clamped = at_most(at_least(x, -40), (bias + 1.25) * LN2)
    n, biased = round_product(clamped, LOG2_E, bias - 1)
    reduced = _expm1_reduced(_minus_multiple_of_ln2(clamped, n))
    half_scale = power_of_two(biased, x.dtype)  # The whole scale overflows before the result.
    half = reduced.fma(half_scale, half_scale - 0.5)
    return (x.intrinsic("fabs") < 2.0**-60).select(x, half + half)


def tanh(x: Value) -> Value:
    form = FORMATS[x.dtype]
    size = at_most(x.intrinsic("fabs"), 20)
    n, biased = round_product(size, 2 * LOG2_E, form.bias - 1)
    r = n.fma(-LN2 / 2, size)  # One part is enough: where n is large, tanh is flat.
    q = horner(r * r, polynomials.COTH[x.dtype])
    # Substitute exp(2 x) = 2^n (q + r) / (q - r) in (exp(2 x) - 1) / (exp(2 x) + 1).
    h, total = power_of_two(biased, x.dtype) - 0.5, q + r
    return (h.fma(total, r) / h.fma(total, q)).intrinsic("copysign", x)


def sigmoid(x: Value) -> Value:
    bias = FORMATS[x.dtype].bias
    x = at_most(at_least(x, -(bias + 1) * LN2), 40)
    n, biased = round_product(x, -LOG2_E, bias)
    r = _minus_multiple_of_ln2(x, n, sign=-1)
    q = horner(r * r, tuple(2 * c / 4**k for k, c in enumerate(polynomials.COTH[x.dtype])))
    # Substitute exp(-x) = 2^n (q - r) / (q + r) in 1 / (1 + exp(-x)).
    total = q + r
    return total / power_of_two(biased, x.dtype).fma(q - r, total)


def softplus(x: Value) -> Value:
    small = exp_of_negative(-x.intrinsic("fabs"))
    if x.dtype == "float32":
        return small.fma(horner(small, (1.0, *polynomials.LOG_UP_TO_TWO[x.dtype])), x.maximum(0))
    return x.maximum(0) + log1p_reduced(small, polynomials.LOG_UP_TO_TWO)


def _half_exp(size: Value) -> Value:
    """`exp(size) / 2` for `size >= 0`, which is finite for a little longer than `exp`."""
    bias = FORMATS[size.dtype].bias
    size = at_most(size, (bias + 2.25) * LN2)
    n, biased = round_product(size, LOG2_E, bias - 2)
    quarter_scale = power_of_two(biased, size.dtype)
    quarter = _expm1_reduced(_minus_multiple_of_ln2(size, n)).fma(quarter_scale, quarter_scale)
    return quarter + quarter


def cosh(x: Value) -> Value:
    half = _half_exp(x.intrinsic("fabs"))
    return half + 0.25 / half


def sinh(x: Value) -> Value:
    size, z = x.intrinsic("fabs"), x * x
    taylor = [1 / math.factorial(k) for k in range(3, 11 if x.dtype == "float32" else 19, 2)]
    half = _half_exp(size)
    small = (size * z).fma(horner(z, tuple(taylor)), size)
    return (size < 1).select(small, half - 0.25 / half).intrinsic("copysign", x)


def _power_of_parts(high: Value, low: Value, y: Value) -> Value:
    product, product_low = two_product(y, high)
    return exp_of_sum(product, y.fma(low, product_low))


@outlined
def power(x: Value, y: Value) -> Value:
    size = x.intrinsic("fabs")
    magnitude = _power_of_parts(*log_in_two_parts(size), y)

    def at_the_edges() -> Value:
        limit = ((size > 1) ^ (y < 0)).select(like(x, math.inf), 0)
        is_limit = size.equals(0) | size.equals(math.inf) | y.intrinsic("fabs").equals(math.inf)
        result = (x.differs(x) | y.differs(y)).select(math.nan, is_limit.select(limit, magnitude))
        result = (size.equals(1) | y.equals(0)).select(1, result)
        is_whole, half = y.intrinsic("rint").equals(y), y * 0.5
        is_odd = is_whole & half.intrinsic("rint").differs(half)
        is_complex = (x < 0) & (x > -math.inf) & ~is_whole
        return is_odd.select(result.intrinsic("copysign", x), is_complex.select(math.nan, result))

    is_usual = (x > 0) & (x < math.inf) & (y.intrinsic("fabs") < math.inf)
    return patched(magnitude, ~is_usual, at_the_edges)
