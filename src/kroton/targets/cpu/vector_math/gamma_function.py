"""The gamma function, its logarithm, and that logarithm's derivatives."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from kroton.targets.cpu.emitter import Cell, Value
from kroton.targets.cpu.vector_math import polynomials
from kroton.targets.cpu.vector_math.exponentials import exp, exp_of_sum
from kroton.targets.cpu.vector_math.floats import (
    at_most,
    horner,
    known_order,
    like,
    outlined,
    patched,
    repeating,
    two_product,
    two_sum,
)
from kroton.targets.cpu.vector_math.logarithms import log, log_in_two_parts
from kroton.targets.cpu.vector_math.trigonometry import sine_and_cosine

__all__ = ["digamma", "gamma", "gammaln", "polygamma"]

STIRLING_FROM = 5.25
HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2
_FACTORIALS_BELOW = 24  # Beyond this, no factorial is exact in float64.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)


def gammaln_near_two(t: Value) -> Value:
    """`gammaln(2 + t)` for `-3/4 <= t <= 1/4`."""
    return t * horner(t, polynomials.GAMMALN[t.dtype])


def stirling_remainder(x: Value) -> Value:
    """`gammaln(x) - (x - 1/2) log(x) + x - log(2 pi) / 2`, from `STIRLING_FROM` up."""
    inverse = 1 / x
    return inverse * horner(inverse * inverse, polynomials.STIRLING[x.dtype])


def _raised(x: Value) -> tuple[Value, Value]:
    """For `x < 5/4`: `t` and `p` such that `gamma(x) = gamma(2 + t) / p`."""
    is_tiny = x < 0.25
    return is_tiny.select(x, x - 1), is_tiny.select(x.fma(x, x), x)


@outlined
def gammaln(x: Value) -> Value:
    z, falling = x, like(x, 1)
    for _ in range(3):
        is_above = z > 2.25
        z = is_above.select(z - 1, z)
        falling = is_above.select(falling * z, falling)
    is_low, is_high = x < 1.25, x >= STIRLING_FROM
    t, rising = _raised(x)
    logarithm = log(is_high.select(x, is_low.select(rising, falling)))
    near = gammaln_near_two(is_low.select(t, z - 2)) + is_low.select(-logarithm, logarithm)
    far = (x - 0.5).fma(logarithm - 1, stirling_remainder(x) + (HALF_LOG_TWO_PI - 0.5))
    # Between its poles it has zeros, near which only the C library keeps its digits.
    return patched(
        is_high.select(far, near), x < 0, lambda: x.equals(-math.inf).select(x, x.libm("lgamma"))
    )


def _large_gamma(x: Value) -> Value:
    x = at_most(x, 200)
    logarithm, logarithm_low = log_in_two_parts(x)
    product, product_low = two_product(x - 0.5, logarithm)
    exponent, exponent_low = two_sum(product, -x)
    low = (x - 0.5).fma(logarithm_low, product_low + exponent_low) + stirling_remainder(x)
    return exp_of_sum(*two_sum(exponent, low)) * math.sqrt(2 * math.pi)


@outlined
def gamma(x: Value) -> Value:
    """A product of whole numbers is exact, so factorials are."""
    is_large = x >= _FACTORIALS_BELOW
    z, falling = Cell(is_large.select(2, x)), Cell(like(x, 1))
    with repeating(z.get() > 2.25, _FACTORIALS_BELOW) as active:
        z.set(active.get().select(z.get() - 1, z.get()))
        falling.set(active.get().select(falling.get() * z.get(), falling.get()))
        active.set(z.get() > 2.25)
    is_low, (t, rising) = x < 1.25, _raised(x)
    near = exp(gammaln_near_two(is_low.select(t, z.get() - 2)))
    result = is_low.select(near / rising, near * falling.get())
    result = patched(result, is_large, lambda: _large_gamma(x))
    return patched(result, x <= 0, lambda: x.libm("tgamma"))


def _pi_cotangent(x: Value) -> Value:
    """`pi / tan(pi x)`, and NaN at its poles."""
    f = x - x.intrinsic("rint")
    size = f.intrinsic("fabs")
    is_near = size <= 0.25
    sine, cosine = sine_and_cosine(is_near.select(size, 0.5 - size) * math.pi)
    ratio = is_near.select(cosine, sine) / is_near.select(sine, cosine)
    return f.equals(0).select(math.nan, (ratio * math.pi).intrinsic("copysign", f))


@outlined
def digamma(x: Value) -> Value:
    positive = (x < 0).select(1 - x, x)
    # The reciprocals that the recurrence adds are summed as one fraction.
    z, numerator, denominator = positive, like(x, 0), like(x, 1)
    for _ in range(3):
        is_above = z > 2
        z = is_above.select(z - 1, z)
        numerator = is_above.select(numerator.fma(z, denominator), numerator)
        denominator = is_above.select(denominator * z, denominator)
    is_low, is_high = positive < 1, positive > 5
    quotient = (is_low | is_high).select(-1 / positive, numerator / denominator)
    root, root_low = polynomials.DIGAMMA_ROOT[x.dtype]
    t = (z - is_low.select(like(x, root - 1), root)) - root_low
    near = t.fma(horner(t, polynomials.DIGAMMA[x.dtype]), quotient)
    series = horner(quotient * quotient, polynomials.DIGAMMA_TAIL[x.dtype])
    result = is_high.select(quotient.fma((-quotient).fma(series, 0.5), log(positive)), near)
    return patched(result, x < 0, lambda: result - _pi_cotangent(x))


def _whole_power(x: Value, n: int) -> Value:
    if n == 1:
        return x
    root = _whole_power(x, n // 2)
    return root * root * x if n % 2 else root * root


@functools.cache
def _zeta_of(s: int) -> Callable[[Value], Value]:
    """Hurwitz's zeta function of a positive argument, by Euler and Maclaurin's formula."""

    def zeta(x: Value) -> Value:
        shift, terms = (3 + s, 4) if x.dtype == "float32" else (8 + 2 * s, 8)
        series = [
            b * math.perm(s + 2 * k - 2, 2 * k - 1) / math.factorial(2 * k)
            for k, b in enumerate(_BERNOULLI[:terms], 1)
        ]
        inverse = 1 / (x + shift)
        tail = inverse.fma(inverse.fma(horner(inverse * inverse, tuple(series)), 0.5), 1 / (s - 1))
        total = tail * _whole_power(inverse, s - 1)
        for k in reversed(range(shift)):
            total = total + _whole_power(1 / (x + k), s)
        return total

    zeta.__name__ = f"zeta{s}"
    return outlined(zeta)


def polygamma(order: Value, x: Value) -> Value:
    n = known_order(order)
    if n == 0:
        return digamma(x)
    zeta, sign = _zeta_of(n + 1), (-1) ** (n + 1)
    magnitude = zeta((x < 0).select(1 - x, x))

    def reflected() -> Value:
        """The sum over all whole numbers, less the terms below `x`."""
        whole = x.intrinsic("floor")
        everything = zeta(x - whole) + zeta(whole + 1 - x) * sign
        return x.equals(whole).select(math.inf, everything - magnitude * sign)

    return patched(magnitude, x <= 0, reflected) * (sign * math.factorial(n))
