"""The error function, its relatives and their inverses."""

from __future__ import annotations

import math

from kroton.targets.cpu.emitter import Value
from kroton.targets.cpu.vector_math import polynomials
from kroton.targets.cpu.vector_math.exponentials import (
    exp_of_negative,
    exp_of_sum,
    gaussian_headroom,
    raised_gaussian,
)
from kroton.targets.cpu.vector_math.floats import (
    FORMATS,
    at_most,
    exact_fma,
    horner,
    outlined,
    patched,
    two_product,
)
from kroton.targets.cpu.vector_math.logarithms import log, log1p

__all__ = ["erf", "erfc", "erfcinv", "erfcx", "erfinv", "log_ndtr", "ndtr"]


def erf(x: Value) -> Value:
    size = x.intrinsic("fabs")
    return (_erf_float32 if x.dtype == "float32" else _erf_float64)(size).intrinsic("copysign", x)


def _erf_float32(x: Value) -> Value:
    x = at_most(x, 4.25)
    # Two squarings give odds = (1 + (x + x P(x)) / 4)^4 - 1 = erf / erfc without cancellation.
    odds = x.fma(horner(x, polynomials.ERF_FLOAT32), x)
    for factor in (1 / 8, 1 / 4):
        odds = (odds * factor).fma(odds, odds)
    return odds / (odds + 1)


def _erf_float64(x: Value) -> Value:
    x = at_most(x, 6)
    centre = x.fma(horner(x * x, polynomials.ERF_FLOAT64_CENTRE), x)
    tail = 1 - exp_of_negative(horner(x - 1, polynomials.ERF_FLOAT64_TAIL))
    return (x < 1).select(centre, tail)


def _falling(size: Value, pole: float, coefficients: polynomials.Polynomial) -> Value:
    """A rounding error in `inverse` moves the polynomial so as to cancel a part of itself."""
    inverse = 1 / (size + pole)
    return horner(size.fma(inverse, -0.5), coefficients) * inverse


def _erfcx_of_size(size: Value) -> Value:
    finite = at_most(size, FORMATS[size.dtype].largest)
    scaled = _falling(finite, polynomials.ERFCX_POLE[size.dtype], polynomials.ERFCX[size.dtype])
    return size.equals(math.inf).select(0, scaled)


def _tail(x: Value, rate: float, pole: float, table: dict[str, polynomials.Polynomial]) -> Value:
    size, gaussian = raised_gaussian(x.intrinsic("fabs"), rate)
    lowered = tuple(math.ldexp(c, -gaussian_headroom(x.dtype)) for c in table[x.dtype])
    return _falling(size, pole, lowered) * gaussian


def _normal_tail(x: Value) -> Value:
    return _tail(x, 0.5, 4, polynomials.NORMAL_TAIL)


def erfcx(x: Value) -> Value:
    scaled = _erfcx_of_size(x.intrinsic("fabs"))
    return (x < 0).select(exp_of_sum(*two_product(x, x)).fma(2, -scaled), scaled)


def erfc(x: Value) -> Value:
    tail = _tail(x, 1, polynomials.ERFCX_POLE[x.dtype], polynomials.ERFCX)
    return (x < 0).select(2 - tail, tail)


def ndtr(x: Value) -> Value:
    tail = _normal_tail(x)
    return (x < 0).select(tail, 1 - tail)


@outlined
def log_ndtr(x: Value) -> Value:
    scaled = _erfcx_of_size(x.intrinsic("fabs") * math.sqrt(0.5)) * 0.5
    return (x < 0).select((x * -0.5).fma(x, log(scaled)), log1p(-_normal_tail(x)))


@outlined
def _inverse(x: Value, gap: Value) -> Value:
    """`erfinv(x)`, given also `gap = 1 - x * x`, which has the digits that `x` lacks near 1."""
    w, middle = -log(gap), polynomials.ERFINV_MIDDLE[x.dtype]

    def tail() -> Value:
        root = w.intrinsic("sqrt")
        argument = 1 / root.intrinsic("sqrt")
        near = horner(argument - 9 / 16, polynomials.ERFINV_NEAR_TAIL[x.dtype])
        far = horner(argument - 5 / 16, polynomials.ERFINV_FAR_TAIL[x.dtype])
        return gap.equals(0).select(math.inf, root * (w < 24).select(near, far))

    return x * patched(horner(w - middle, polynomials.ERFINV[x.dtype]), w > 2 * middle, tail)


def erfinv(x: Value) -> Value:
    return _inverse(x, exact_fma(-x, x, 1))


def erfcinv(x: Value) -> Value:
    return _inverse(1 - x, x * (2 - x))
