"""Elementary functions of float32 and float64 vectors, as polynomial code.

The largest errors measured on a processor with FMA, in units in the last place, over 20 million
float32 and 2 million float64 arguments sampled from the whole range:

             exp  exp2  expm1  log  log2  log10  log1p  tanh  sigmoid  softplus  erf  sin  cos
    float32  2.0  2.1   1.6    1.2  2.1   2.5    1.8    2.7   2.5      3.1       4.5  2.0  2.0
    float64  0.9  0.9   2.1    1.3  1.6   1.8    1.8    2.9   2.4      2.1       1.8  2.0  2.0

NaN, infinities, signed zeros and denormals behave as in NumPy, except that `sigmoid` and
`softplus` may give zero for a denormal result.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from kroton.targets.cpu import polynomials
from kroton.targets.cpu.emitter import BITS, Cell, Value

_LN2 = math.log(2)
_LOG2_E = math.log2(math.e)


@dataclass(frozen=True)
class _Format:
    """A float type. Constants that come in parts are the sum of those parts."""

    word: str
    fraction_bits: int
    bias: int
    ln2: tuple[float, float]
    log10_2: tuple[float, float]
    half_pi: tuple[float, ...]  # All positive, so that reducing -0.0 keeps its sign.
    largest_reduced_angle: float

    @property
    def tiny(self) -> float:
        return math.ldexp(1, 1 - self.bias)

    @property
    def rounder(self) -> float:
        """Adding this rounds to an integer, which is then found in the lowest bits of the sum."""
        return math.ldexp(1.5, self.fraction_bits)


_FORMATS = {
    "float32": _Format(
        word="uint32",
        fraction_bits=23,
        bias=127,
        ln2=(0.693145751953125, 1.4286068e-06),
        log10_2=(0.301025390625, 4.605039e-06),
        half_pi=tuple(map(float.fromhex, ("1.921fb4p0", "1.4442dp-24", "1.846988p-48"))),
        largest_reduced_angle=2.0**17,
    ),
    "float64": _Format(
        word="uint64",
        fraction_bits=52,
        bias=1023,
        ln2=(0.693147180559663, 2.8235290563031577e-13),
        log10_2=(0.30102999566361177, 3.694239077158931e-13),
        half_pi=tuple(
            map(float.fromhex, ("1.921fb54442d18p0", "1.1a62633145c06p-54", "1.c1cd129024ep-107"))
        ),
        largest_reduced_angle=2.0**30,
    ),
}


def like(x: Value, number: int | float) -> Value:
    """A constant with the dtype and lanes of `x`."""
    return x.emitter.constant(number, x.dtype, x.lanes)


def _bits(x: Value) -> Value:
    return x.bitcast(_FORMATS[x.dtype].word)


def _horner(x: Value, coefficients: polynomials.Polynomial) -> Value:
    total = like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.fma(x, coefficient)
    return total


def _at_least(x: Value, low: float) -> Value:
    """Keeps NaN."""
    return like(x, low).maximum(x)


def _at_most(x: Value, high: float) -> Value:
    """Keeps NaN."""
    return like(x, high).minimum(x)


def _round_product(x: Value, factor: float, offset: int) -> tuple[Value, Value]:
    """`n = rint(x * factor)` as a float, and an integer whose lowest bits hold `n + offset`."""
    rounder = _FORMATS[x.dtype].rounder + offset
    shifted = x.fma(factor, rounder)
    return shifted - rounder, _bits(shifted)


def _power_of_two(biased: Value, dtype: str) -> Value:
    """The lowest bits become the exponent field: all zeros give 0, and all ones infinity."""
    return (biased << _FORMATS[dtype].fraction_bits).bitcast(dtype)


def _scale_gradually(x: Value, twice_biased: Value) -> Value:
    """Multiply by a power of two in two halves, as it may itself lie outside the normal range."""
    half = twice_biased >> 1
    return x * _power_of_two(half, x.dtype) * _power_of_two(twice_biased - half, x.dtype)


def _minus_multiple_of_ln2(x: Value, n: Value, sign: int = 1) -> Value:
    high, low = _FORMATS[x.dtype].ln2
    return n.fma(-sign * low, n.fma(-sign * high, x))


def _exp_reduced(r: Value) -> Value:
    return _horner(r, (1.0, *polynomials.EXP[r.dtype]))


def _exponent_range(dtype: str) -> tuple[int, int]:
    """Powers of two that give zero and infinity.

    At the first, `_scale_gradually` multiplies by zero: Intel's processors underflow slowly.
    """
    form = _FORMATS[dtype]
    return -2 * form.bias, form.bias + 2


def exp(x: Value) -> Value:
    low, high = _exponent_range(x.dtype)
    x = _at_most(_at_least(x, low * _LN2), high * _LN2)
    n, twice_biased = _round_product(x, _LOG2_E, 2 * _FORMATS[x.dtype].bias)
    return _scale_gradually(_exp_reduced(_minus_multiple_of_ln2(x, n)), twice_biased)


def exp2(x: Value) -> Value:
    low, high = _exponent_range(x.dtype)
    x = _at_most(_at_least(x, low), high)
    n, twice_biased = _round_product(x, 1, 2 * _FORMATS[x.dtype].bias)
    series = [c * _LN2**k for k, c in enumerate((1.0, *polynomials.EXP[x.dtype]))]
    return _scale_gradually(_horner(x - n, tuple(series)), twice_biased)


def _exp_of_negative(x: Value) -> Value:
    """`exp` for `x <= 0`, giving zero for most denormal results."""
    bias = _FORMATS[x.dtype].bias
    x = _at_least(x, -bias * _LN2)
    n, biased = _round_product(x, _LOG2_E, bias)
    return _exp_reduced(_minus_multiple_of_ln2(x, n)) * _power_of_two(biased, x.dtype)


def expm1(x: Value) -> Value:
    bias = _FORMATS[x.dtype].bias
    clamped = _at_most(_at_least(x, -40), (bias + 1.25) * _LN2)
    n, biased = _round_product(clamped, _LOG2_E, bias - 1)
    r = _minus_multiple_of_ln2(clamped, n)
    reduced = (r * r).fma(_horner(r, polynomials.EXPM1[x.dtype]), r)
    half_scale = _power_of_two(biased, x.dtype)  # The whole scale overflows before the result.
    half = reduced.fma(half_scale, half_scale - 0.5)
    return (x.intrinsic("fabs") < 2.0**-60).select(x, half + half)


def tanh(x: Value) -> Value:
    form = _FORMATS[x.dtype]
    size = _at_most(x.intrinsic("fabs"), 20)
    n, biased = _round_product(size, 2 * _LOG2_E, form.bias - 1)
    r = n.fma(-_LN2 / 2, size)  # One part is enough: where n is large, tanh is flat.
    q = _horner(r * r, polynomials.COTH[x.dtype])
    # Substitute exp(2 x) = 2^n (q + r) / (q - r) in (exp(2 x) - 1) / (exp(2 x) + 1).
    h, total = _power_of_two(biased, x.dtype) - 0.5, q + r
    return (h.fma(total, r) / h.fma(total, q)).intrinsic("copysign", x)


def sigmoid(x: Value) -> Value:
    bias = _FORMATS[x.dtype].bias
    x = _at_most(_at_least(x, -(bias + 1) * _LN2), 40)
    n, biased = _round_product(x, -_LOG2_E, bias)
    r = _minus_multiple_of_ln2(x, n, sign=-1)
    q = _horner(r * r, tuple(2 * c / 4**k for k, c in enumerate(polynomials.COTH[x.dtype])))
    # Substitute exp(-x) = 2^n (q - r) / (q + r) in 1 / (1 + exp(-x)).
    total = q + r
    return total / _power_of_two(biased, x.dtype).fma(q - r, total)


def _log1p_reduced(f: Value, table: dict[str, polynomials.Polynomial]) -> Value:
    if f.dtype == "float32":
        return f.fma(f * _horner(f, table[f.dtype]), f)
    s = f / (f + 2)
    z = s * s
    return s.fma(z.fma(_horner(z, table[f.dtype]), -f), f)  # Because 2 s = f - s f.


def _split(x: Value) -> tuple[Value, Value]:
    """A normal `x` as `2^k (1 + f)`, with `1 + f` within sqrt(2) of 1: biased `k`, and `f`."""
    form = _FORMATS[x.dtype]
    unit = 1 << form.fraction_bits
    lowest = (form.bias - 2) * unit + round(math.sqrt(2) * unit)
    moved = _bits(x) + (form.bias * unit - lowest)
    return moved >> form.fraction_bits, ((moved & (unit - 1)) + lowest).bitcast(x.dtype) - 1


def _subtract_bias(biased: Value, bias: Value) -> Value:
    """Convert to float through the bits, since AVX2 cannot convert 64-bit integers."""
    rounder = like(bias, _FORMATS[bias.dtype].rounder)
    return (biased | _bits(rounder)).bitcast(bias.dtype) - (rounder + bias)


def _log_parts(x: Value) -> tuple[Value, Value]:
    """`k` and `m` such that `log(x) = k log(2) + m`, for a positive finite `x`."""
    form = _FORMATS[x.dtype]
    denormal = x < form.tiny
    biased, f = _split(denormal.select(x * 2.0**form.fraction_bits, x))
    bias = denormal.select(like(x, form.bias + form.fraction_bits), form.bias)
    return _subtract_bias(biased, bias), _log1p_reduced(f, polynomials.LOG_AROUND_ONE)


def _with_log_limits(x: Value, logarithm: Value) -> Value:
    outside = x.equals(0).select(like(x, -math.inf), math.nan)
    return (x > 0).select(x.equals(math.inf).select(x, logarithm), outside)


def log(x: Value) -> Value:
    k, m = _log_parts(x)
    return _with_log_limits(x, k.fma(_LN2, m))


def log2(x: Value) -> Value:
    k, m = _log_parts(x)
    return _with_log_limits(x, m.fma(_LOG2_E, k))


def log10(x: Value) -> Value:
    k, m = _log_parts(x)
    high, low = _FORMATS[x.dtype].log10_2
    return _with_log_limits(x, k.fma(high, m.fma(math.log10(math.e), k * low)))


def log1p(x: Value) -> Value:
    bias = _FORMATS[x.dtype].bias
    total = x + 1
    biased, f = _split(total)
    lost = x - (total - 1)
    f = lost.fma(_power_of_two(2 * bias - biased.minimum(2 * bias), x.dtype), f)
    k = _subtract_bias(biased, like(x, bias))
    logarithm = k.fma(_LN2, _log1p_reduced(f, polynomials.LOG_AROUND_ONE))
    return x.equals(0).select(x, _with_log_limits(total, logarithm))


def softplus(x: Value) -> Value:
    small = _exp_of_negative(-x.intrinsic("fabs"))
    if x.dtype == "float32":
        return small.fma(_horner(small, (1.0, *polynomials.LOG_UP_TO_TWO[x.dtype])), x.maximum(0))
    return x.maximum(0) + _log1p_reduced(small, polynomials.LOG_UP_TO_TWO)


def erf(x: Value) -> Value:
    size = x.intrinsic("fabs")
    return (_erf_float32 if x.dtype == "float32" else _erf_float64)(size).intrinsic("copysign", x)


def _erf_float32(x: Value) -> Value:
    x = _at_most(x, 4.25)
    # Two squarings give odds = (1 + (x + x P(x)) / 4)^4 - 1 = erf / erfc without cancellation.
    odds = x.fma(_horner(x, polynomials.ERF_FLOAT32), x)
    for factor in (1 / 8, 1 / 4):
        odds = (odds * factor).fma(odds, odds)
    return odds / (odds + 1)


def _erf_float64(x: Value) -> Value:
    x = _at_most(x, 6)
    centre = x.fma(_horner(x * x, polynomials.ERF_FLOAT64_CENTRE), x)
    tail = 1 - _exp_of_negative(_horner(x - 1, polynomials.ERF_FLOAT64_TAIL))
    return (x < 1).select(centre, tail)


def _sinusoid(x: Value, quarter_turns: int, libm_name: str) -> Value:
    """`sin(x + quarter_turns pi / 2)`."""
    form = _FORMATS[x.dtype]
    n, quadrant = _round_product(x, 2 / math.pi, quarter_turns)
    r = x
    for part in form.half_pi:
        r = n.intrinsic("fma", -part, r)  # Unlike `Value.fma`, never rounds the product.
    z = r * r
    sine, cosine = r * _horner(z, polynomials.SIN[x.dtype]), _horner(z, polynomials.COS[x.dtype])
    unsigned = (quadrant & 1).equals(0).select(sine, cosine)
    sign_bit = BITS[x.dtype] - 1
    result = Cell((_bits(unsigned) ^ (quadrant >> 1 << sign_bit)).bitcast(x.dtype))
    huge = x.intrinsic("fabs") > form.largest_reduced_angle
    with x.emitter.when(huge.any()):
        result.set(huge.select(x.libm(libm_name), result.get()))
    return result.get()


def sin(x: Value) -> Value:
    return _sinusoid(x, 0, "sin")


def cos(x: Value) -> Value:
    return _sinusoid(x, 1, "cos")
