"""The special functions, one row each, under SciPy's names."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from kroton.core.variable import Variable
from kroton.ops.elemwise import Elemwise
from kroton.ops.functions import equal, exp, log, log1p, maximum, minimum, square, where
from kroton.ops.rows import SLOW, Function, from_scipy, row

# fmt: off
__all__ = [
    "bessel_i", "bessel_j", "betainc", "digamma", "erf", "erfc", "erfcinv", "erfcx", "erfinv",
    "gamma", "gammainc", "gammaincc", "gammaln", "log_ndtr", "ndtr", "polygamma",
]
# fmt: on

_LONG, _ITERATED = 3 * SLOW, 32 * SLOW
_ERF_SLOPE, _NORMAL_PEAK = 2 / math.sqrt(math.pi), 1 / math.sqrt(math.tau)


def _special(name: str, pullback: Function, parameters: str = "x", **options: Any) -> Elemwise:
    options = {"reference": from_scipy(name), "cost": _LONG, "parameters": parameters, **options}
    return row(name, len(parameters.split()), "float", pullback, **options)


def _normal_density(x: Variable) -> Variable:
    return _NORMAL_PEAK * exp(-0.5 * square(x))


def _log_ndtr_pullback(g: Variable, out: Variable, x: Variable) -> Variable:
    """On the left, the density and the probability both underflow, and their ratio does not."""
    left, right = minimum(x, 0), maximum(x, 0)
    tail = 2 * _NORMAL_PEAK / erfcx(left * -math.sqrt(0.5))
    return g * where(x < 0, tail, _normal_density(right) / ndtr(right))


erf = _special(
    "erf", lambda g, out, x: g * _ERF_SLOPE * exp(-square(x)), cost=SLOW, doc="The error function."
)
erfc = _special(
    "erfc",
    lambda g, out, x: g * -_ERF_SLOPE * exp(-square(x)),
    doc="`1 - erf(x)`, which keeps its digits for a large `x`.",
)
erfcx = _special(
    "erfcx",
    lambda g, out, x: g * (2 * x * out - _ERF_SLOPE),
    doc="`exp(x**2) * erfc(x)`, without overflow for a large `x`.",
)
erfinv = _special(
    "erfinv", lambda g, out, x: g * exp(square(out)) / _ERF_SLOPE, doc="The inverse of `erf`."
)
erfcinv = _special(
    "erfcinv", lambda g, out, x: g * exp(square(out)) / -_ERF_SLOPE, doc="The inverse of `erfc`."
)
ndtr = _special(
    "ndtr",
    lambda g, out, x: g * _normal_density(x),
    doc="The probability that a standard normal variable is less than `x`.",
)
log_ndtr = _special(
    "log_ndtr", _log_ndtr_pullback, doc="`log(ndtr(x))`, which keeps its digits in both tails."
)
gamma = _special("gamma", lambda g, out, x: g * out * digamma(x), doc="The gamma function.")
gammaln = _special(
    "gammaln", lambda g, out, x: g * digamma(x), doc="`log(abs(gamma(x)))`, without overflow."
)
digamma: Elemwise = _special(
    "digamma", lambda g, out, x: g * polygamma(1, x), doc="The derivative of `gammaln`."
)


def _family(name: str, scipy_name: str, slope: Function, parameters: str, doc: str) -> Elemwise:
    """A function of an order, which gets no gradient, and an argument."""
    return _special(
        name,
        lambda g, out, order, x: (None, g * slope(order, x)),
        parameters,
        reference=from_scipy(scipy_name),
        cost=8 * SLOW,
        has_order=True,
        doc=doc,
    )


polygamma: Elemwise = _family(
    "polygamma",
    "polygamma",
    lambda n, x: polygamma(n + 1, x),
    "n x",
    "Derivative number `n` of `digamma`. `n` gets no gradient.",
)
bessel_j: Elemwise = _family(
    "bessel_j",
    "jv",
    lambda n, x: (bessel_j(n - 1, x) - bessel_j(n + 1, x)) / 2,
    "order x",
    "The Bessel function of the first kind. `order` gets no gradient.",
)
bessel_i: Elemwise = _family(
    "bessel_i",
    "iv",
    lambda n, x: (bessel_i(n - 1, x) + bessel_i(n + 1, x)) / 2,
    "order x",
    "The modified Bessel function of the first kind. `order` gets no gradient.",
)


def _shape_slope(name: str, others: list[Any], a: Any, ratio: Any, spread: Any) -> np.ndarray:
    """It has no closed form. Differences of the smaller tail are good to about nine digits.

    `ratio` is that of `x` to the distribution's mean, and the tail changes over about `spread`.
    """
    step = 1e-3 * np.minimum(a, spread) / (1 + np.abs(np.log(np.where(ratio > 0, ratio, 1))))

    def tail(shape: np.ndarray) -> np.ndarray:
        lower, upper = (from_scipy(side)(shape, *others) for side in (name, f"{name}c"))
        return np.where(ratio < 1, lower, -upper)

    near, far = (tail(a + n * step) - tail(a - n * step) for n in (1, 2))
    return (8 * near - far) / (12 * step)


def _gamma_slope(a: np.ndarray, x: np.ndarray) -> np.ndarray:
    a, x = a.astype("float64"), x.astype("float64")
    return _shape_slope("gammainc", [x], a, x / a, np.sqrt(a))


def _beta_slope(a: np.ndarray, b: np.ndarray, x: np.ndarray) -> np.ndarray:
    a, b, x = (operand.astype("float64") for operand in (a, b, x))
    return _shape_slope("betainc", [b, x], a, x * (a + b) / a, np.sqrt(a * (a + b) / b))


def _gamma_tail(name: str, sign: int, doc: str) -> Elemwise:
    def pullback(g: Variable, out: Variable, a: Variable, x: Variable) -> tuple[Variable, ...]:
        density = exp((a - 1) * log(where(equal(a, 1), 1, x)) - x - gammaln(a))
        return sign * g * _gammainc_slope(a, x), sign * g * density

    return _special(name, pullback, "a x", cost=_ITERATED, doc=doc)


def _betainc_pullback(
    g: Variable, out: Variable, a: Variable, b: Variable, x: Variable
) -> tuple[Variable, ...]:
    powers = (a - 1) * log(where(equal(a, 1), 1, x)) + (b - 1) * log1p(-where(equal(b, 1), 0, x))
    density = exp(powers + gammaln(a + b) - gammaln(a) - gammaln(b))
    return g * _betainc_slope(a, b, x), -g * _betainc_slope(b, a, 1 - x), g * density


_gammainc_slope = row("gammainc_slope", 2, "float", None, reference=_gamma_slope, cost=_ITERATED)
_betainc_slope = row("betainc_slope", 3, "float", None, reference=_beta_slope, cost=_ITERATED)
gammainc = _gamma_tail("gammainc", 1, "The regularised lower incomplete gamma function.")
gammaincc = _gamma_tail(
    "gammaincc", -1, "`1 - gammainc(a, x)`, which keeps its digits for a large `x`."
)
betainc = _special(
    "betainc",
    _betainc_pullback,
    "a b x",
    cost=_ITERATED,
    doc="The regularised incomplete beta function.",
)
