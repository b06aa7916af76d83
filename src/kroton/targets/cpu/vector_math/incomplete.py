"""The incomplete gamma and beta functions, and their slopes for the shapes.

They are computed in float64, and for float32 the iterations stop sooner. A lane that has converged
stands still, so its result does not depend on its neighbours.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from fractions import Fraction

from kroton.targets.cpu.emitter import Cell, Value
from kroton.targets.cpu.vector_math import polynomials
from kroton.targets.cpu.vector_math.error_function import erfc
from kroton.targets.cpu.vector_math.exponentials import exp, expm1
from kroton.targets.cpu.vector_math.floats import (
    at_most,
    exact_fma,
    horner,
    like,
    outlined,
    patched,
    repeating,
    two_sum,
)
from kroton.targets.cpu.vector_math.gamma_function import (
    HALF_LOG_TWO_PI,
    STIRLING_FROM,
    gammaln,
    gammaln_near_two,
    stirling_remainder,
)
from kroton.targets.cpu.vector_math.logarithms import log, log1p

__all__ = ["betainc", "betainc_slope", "gammainc", "gammainc_slope", "gammaincc"]

_TOLERANCES = {"float32": 2.0**-28, "float64": 2.0**-52}
_MOST_ITERATIONS = 1 << 17  # Enough for the beta function with shapes of 1e12.
_UNIFORM_FROM = 1000  # From this shape up, and within a quarter of it, Temme's expansion serves.
_UNIFORM_TERMS = (15, 12, 9, 7, 4)  # For each power of the shape.


@outlined
def any_stirling_remainder(a: Value) -> Value:
    """What Stirling's formula leaves of `gammaln(a)`, for any positive `a`."""
    return patched(
        stirling_remainder(a),
        a < STIRLING_FROM,
        lambda: gammaln(a) - (a - 0.5).fma(log(a), HALF_LOG_TWO_PI - a),
    )


@outlined
def _deviance(a: Value, x: Value, excess: Value) -> Value:
    """`a log(a / x) + excess`, where `excess = x - a`. The terms cancel where that is small."""
    s = excess / (x + a)
    z = s * s
    near = s * (excess - 2 * a * z * horner(z, tuple(1 / k for k in range(3, 25, 2))))
    ratio = a / x
    is_normal = (ratio > 1e-300) & (ratio < 1e300)
    logarithm = patched(log(ratio), ~is_normal, lambda: log(a) - log(x))
    return (z < 1 / 25).select(near, a.fma(logarithm, excess))


def _series(ratio: Callable[[Value], Value], wanted: Value, tolerance: Value) -> Value:
    """`1 + ratio(1) + ratio(1) ratio(2) + ...`, in the lanes that are wanted."""
    term, total, n = (
        Cell(wanted.select(like(tolerance, 1), 0)),
        Cell(like(tolerance, 1)),
        Cell(like(tolerance, 0)),
    )
    with repeating(wanted, _MOST_ITERATIONS) as active:
        for _ in range(4):
            n.set(n.get() + 1)
            term.set(term.get() * ratio(n.get()))
            total.set(total.get() + term.get())
        active.set(term.get() > total.get() * tolerance)
        term.set(active.get().select(term.get(), 0))
    return wanted.select(total.get(), 0)


def _continued_fraction(
    first: Value, terms: Callable[[Value], tuple[Value, Value]], wanted: Value, tolerance: Value
) -> Value:
    """`1 / (first + a(1) / (b(1) + a(2) / (b(2) + ...)))` by Steed's method, or NaN if too slow."""
    inverse = 1 / first
    d, step, total, n = Cell(inverse), Cell(inverse), Cell(inverse), Cell(like(first, 0))
    with repeating(wanted, _MOST_ITERATIONS) as active:
        n.set(n.get() + 1)
        a, b = terms(n.get())
        earlier = a * d.get()
        d.set(1 / (b + earlier))
        step.set(active.get().select(step.get() * -earlier * d.get(), 0))
        total.set(total.get() + step.get())
        active.set(step.get().intrinsic("fabs") > total.get().intrinsic("fabs") * tolerance / 8)
    return active.get().select(math.nan, total.get())


@functools.cache
def _uniform_coefficients() -> list[polynomials.Polynomial]:
    """The power series of Temme's `c_k(eta)`, where `eta^2 / 2 = m - log(1 + m)`."""
    count = _UNIFORM_TERMS[0] + 2 * len(_UNIFORM_TERMS)
    m = [Fraction(0), Fraction(1)]  # From `m m' = eta (1 + m)`.
    for n in range(2, count + 2):
        m.append(
            m[n - 1] / (n + 1) - sum((m[j] * m[n + 1 - j] for j in range(2, n)), Fraction(0)) / 2
        )
    ratio = [Fraction(1)]  # Of `eta / m`.
    for n in range(1, count + 1):
        ratio.append(-sum((m[j + 1] * ratio[n - j] for j in range(1, n + 1)), Fraction(0)))
    rows = [ratio[1:]]
    for _ in _UNIFORM_TERMS[1:]:
        last = rows[-1]
        rows.append([(n + 2) * last[n + 2] - last[1] * rows[0][n] for n in range(len(last) - 2)])
    return [tuple(map(float, row[:n])) for row, n in zip(rows, _UNIFORM_TERMS, strict=True)]


def _uniform_tail(a: Value, x: Value, deviance: Value, is_upper: Value) -> Value:
    root = deviance.intrinsic("sqrt").intrinsic("copysign", x - a)
    eta, total = root * (2 / a).intrinsic("sqrt"), like(a, 0)
    for row in reversed(_uniform_coefficients()):
        total = total / a + horner(eta, row)
    sign = is_upper.select(like(a, 1), -1)
    correction = exp(-deviance) * total / (a * (2 * math.pi)).intrinsic("sqrt")
    return sign.fma(correction, erfc(sign * root) * 0.5)


def _upper_tail_of_small_shape(a: Value, x: Value) -> Value:
    """For `a < 1/4` and `x < a + 1`, where the lower tail is too near 1 to be subtracted."""
    exponent = a.fma(log(x), log1p(a) - gammaln_near_two(a))
    term, total = Cell(like(a, 1)), Cell(like(a, 0))
    with a.emitter.loop(1, 22) as counter:
        n = counter.cast(a.dtype)
        term.set(term.get() * -x / n)
        total.set(total.get() + term.get() / (a + n))
    return -expm1(exponent) - exp(exponent) * a * total.get()


@outlined
def _gamma_tail(a: Value, x: Value, is_upper: Value, tolerance: Value) -> Value:
    is_inside = (a > 0) & (a < math.inf) & (x > 0) & (x < math.inf)
    is_uniform = is_inside & (a >= _UNIFORM_FROM) & ((x - a).intrinsic("fabs") < a * 0.25)
    # The series is the faster, and is always right for the lower tail.
    is_below = x < a + is_upper.select(like(a, 1), 12)
    deviance = _deviance(a, x, x - a)
    scale = exp(-deviance - any_stirling_remainder(a)) / (
        a.intrinsic("sqrt") * math.sqrt(2 * math.pi)
    )
    iterates = is_inside & ~is_uniform
    lower = _series(lambda n: x / (a + n), iterates & is_below, tolerance)
    upper = _continued_fraction(
        x - a + 1, lambda n: (n * (a - n), n.fma(2, x - a + 1)), iterates & ~is_below, tolerance
    )
    tail = at_most(scale * is_below.select(lower, upper * a), 1)
    tail = (is_below ^ is_upper).select(tail, 1 - tail)
    tail = patched(tail, is_uniform, lambda: _uniform_tail(a, x, deviance, is_upper))
    is_small = is_inside & is_upper & is_below & (a < 0.25)
    tail = patched(tail, is_small, lambda: _upper_tail_of_small_shape(a, x))
    is_defined = (a >= 0) & (x >= 0) & a.differs(x)
    limit = is_defined.select(((x > a) ^ is_upper).cast(a.dtype), math.nan)
    return is_inside.select(tail, limit)


@outlined
def _beta_tail(a: Value, b: Value, x: Value, is_upper: Value, tolerance: Value) -> Value:
    is_inside = (a > 0) & (a < math.inf) & (b > 0) & (b < math.inf) & (x > 0) & (x < 1)
    total, total_low = two_sum(a.maximum(b), a.minimum(b))
    excess = total_low.fma(x, exact_fma(total, x, -a))
    exponent = any_stirling_remainder(total) - any_stirling_remainder(a) - any_stirling_remainder(b)
    exponent -= _deviance(a, total * x, excess) + _deviance(b, total * (1 - x), -excess)
    scale = exp(exponent) * (a / total).intrinsic("sqrt") * (b / (2 * math.pi)).intrinsic("sqrt")
    # The fraction converges below the mean, so above it the other tail is taken.
    is_above = x > (a + 1) / (total + 2)
    p, q, u = is_above.select(b, a), is_above.select(a, b), is_above.select(1 - x, x)
    gap, other = is_above.select(excess, -excess) + 1, is_above.select(x, 1 - x)

    def terms(n: Value) -> tuple[Value, Value]:
        """The even part of the fraction, in a form that has no cancellation."""
        before, last = n.fma(2, p) - 1, n - 1
        inner = n * (q - n) * u / before
        numerator = (p + last) * (total + last) * u / before * inner
        return numerator, n + inner + (p + n) / (before + 2) * n.fma(1 + other, gap)

    tail = at_most(scale * _continued_fraction(p * gap / (p + 1), terms, is_inside, tolerance), 1)
    tail = (is_above ^ is_upper).select(1 - tail, tail)
    at_zero, at_one = a.equals(0) | b.equals(math.inf), b.equals(0) | a.equals(math.inf)
    is_defined = (a >= 0) & (b >= 0) & (x >= 0) & (x <= 1) & ~(at_zero & at_one & a.equals(b))
    is_all = x.equals(1) | (at_zero & (x > 0))
    return is_inside.select(tail, is_defined.select((is_all ^ is_upper).cast(a.dtype), math.nan))


def _in_float64(tail: Callable[..., Value], *operands: Value, is_upper: bool) -> Value:
    wide, dtype = [x.cast("float64") for x in operands], operands[0].dtype
    side = wide[0].emitter.constant(is_upper, "bool", wide[0].lanes)
    return tail(*wide, side, like(wide[0], _TOLERANCES[dtype])).cast(dtype)


def gammainc(a: Value, x: Value) -> Value:
    return _in_float64(_gamma_tail, a, x, is_upper=False)


def gammaincc(a: Value, x: Value) -> Value:
    return _in_float64(_gamma_tail, a, x, is_upper=True)


def betainc(a: Value, b: Value, x: Value) -> Value:
    return _in_float64(_beta_tail, a, b, x, is_upper=False)


def _slope(
    tail: Callable[..., Value], a: Value, others: list[Value], ratio: Value, spread: Value
) -> Value:
    """By differences of the smaller tail. `ratio` is that of `x` to the distribution's mean."""
    is_upper, tolerance = ratio >= 1, like(a, _TOLERANCES["float64"])
    step = 1e-3 * a.minimum(spread) / (1 + log((ratio > 0).select(ratio, 1)).intrinsic("fabs"))

    def difference(n: int) -> Value:
        ahead, behind = (tail(step.fma(k, a), *others, is_upper, tolerance) for k in (n, -n))
        return ahead - behind

    return (8 * difference(1) - difference(2)) / (step * is_upper.select(like(a, -12), 12))


def gammainc_slope(a: Value, x: Value) -> Value:
    dtype, a, x = a.dtype, a.cast("float64"), x.cast("float64")
    return _slope(_gamma_tail, a, [x], x / a, a.intrinsic("sqrt")).cast(dtype)


def betainc_slope(a: Value, b: Value, x: Value) -> Value:
    dtype, a, b, x = a.dtype, a.cast("float64"), b.cast("float64"), x.cast("float64")
    spread = (a * (a + b) / b).intrinsic("sqrt")
    return _slope(_beta_tail, a, [b, x], x * (a + b) / a, spread).cast(dtype)
