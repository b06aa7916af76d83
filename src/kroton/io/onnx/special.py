"""Functions of floats that ONNX lacks, from those that it has."""

from __future__ import annotations

import functools
import importlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kroton.io.onnx.graph import Value, larger, smaller

__all__ = [
    "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "copysign", "cosh",
    "digamma", "erf", "erfc", "erfcx", "exp", "expm1", "gamma", "gammaln", "hypot", "log", "log1p",
    "log_ndtr", "ndtr", "sigmoid", "sinh", "softplus", "tan",
]  # fmt: skip

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)  # Of even order.
_SHIFT = 8  # From here up, the asymptotic series of the gamma function are good to 14 digits.


def exp(x: Value) -> Value:
    return x.apply("Exp")


def log(x: Value) -> Value:
    return x.apply("Log")


def expm1(x: Value) -> Value:
    """Kahan's way: the rounding of the power cancels against its logarithm."""
    power = exp(x)
    return (abs(x) < 0.5).where(power.equals(1).where(x, (power - 1) * x / log(power)), power - 1)


def log1p(x: Value) -> Value:
    total = 1 + x
    corrected = total.equals(1).where(x, log(total) * (x / (total - 1)))
    return (abs(x) < 0.5).where(corrected, log(total))


def sqrt(x: Value) -> Value:
    return x.apply("Sqrt")


def _in_float32(kind: str, otherwise: Callable[[Value], Value]) -> Callable[[Value], Value]:
    """ONNX Runtime has this operator for float32 only."""
    return lambda x: x.apply(kind) if x.dtype == "float32" else otherwise(x)


def _refined_arctan(x: Value) -> Value:
    """The float32 result, plus the tangent of its error."""
    x = x.apply("Clip", -1e20, 1e20)
    rough = x.cast("float32").apply("Atan").cast(x.dtype)
    sine, cosine = rough.apply("Sin"), rough.apply("Cos")
    return rough + (x * cosine - sine) / (cosine + x * sine)


def _arcsinh(x: Value) -> Value:
    inverse = 1 / abs(x)
    return copysign(log1p(abs(x) + abs(x) / (inverse + sqrt(1 + inverse * inverse))), x)


def sigmoid(x: Value) -> Value:
    """ONNX Runtime's own is out by up to 1e-7, which is all of a small probability."""
    return (1 + exp(-x)).apply("Reciprocal")


softplus = _in_float32("Softplus", lambda x: larger(x, 0) + log1p(exp(-abs(x))))
tan = _in_float32("Tan", lambda x: x.apply("Sin") / x.apply("Cos"))
arctan = _in_float32("Atan", _refined_arctan)
arcsin = _in_float32("Asin", lambda x: arctan(x / sqrt((1 - x) * (1 + x))))
arccos = _in_float32("Acos", lambda x: 2 * arctan(sqrt((1 - x) / (1 + x))))
sinh = _in_float32("Sinh", lambda x: (expm1(x) - expm1(-x)) / 2)
cosh = _in_float32("Cosh", lambda x: (exp(x) + exp(-x)) / 2)
arcsinh = _in_float32("Asinh", _arcsinh)
arccosh = _in_float32("Acosh", lambda x: log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1)))
arctanh = _in_float32("Atanh", lambda x: (log1p(x) - log1p(-x)) / 2)


def signbit(x: Value) -> Value:
    return (x < 0) | (1 / x < 0)


def copysign(x: Value, y: Value) -> Value:
    return abs(x) * (1 - 2 * signbit(y).cast(x.dtype))


def hypot(x: Value, y: Value) -> Value:
    long, short = larger(abs(x), abs(y)), smaller(abs(x), abs(y))
    ratio = short / long.equals(0).where(1, long)
    infinite = x.apply("IsInf") | y.apply("IsInf")
    return infinite.where(np.inf, long * sqrt(1 + ratio * ratio))


def arctan2(y: Value, x: Value) -> Value:
    angle = arctan(abs(y).equals(abs(x)).where(abs(y).apply("Sign"), abs(y / x)))
    return copysign(signbit(x).where(math.pi - angle, angle), y)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The constant comes first."""
    total = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total = (total + coefficient) * x
    return total + coefficients[0]


@functools.cache
def _erfcx_fit(degree: int) -> list[float]:
    """`(1 + x) * erfcx(x)` as a polynomial in `(x - 4) / (x + 4)`, for all positive `x`."""

    def scaled(t: Any) -> Any:
        x = 4 * (1 + t) / (1 - t)
        return (1 + x) * importlib.import_module("scipy.special").erfcx(x)

    series = np.polynomial.chebyshev.chebinterpolate(scaled, degree)
    return np.polynomial.chebyshev.cheb2poly(series).tolist()


def _erfcx_of_magnitude(x: Value) -> Value:
    fit = _erfcx_fit(10 if x.dtype == "float32" else 22)
    return _polynomial(1 - 8 / (abs(x) + 4), fit) / (1 + abs(x))


def erfcx(x: Value) -> Value:
    scaled = _erfcx_of_magnitude(x)
    return (x < 0).where(2 * exp(x * x) - scaled, scaled)


def erfc(x: Value) -> Value:
    tail = _erfcx_of_magnitude(x) * exp(-(x * x))
    return (x < 0).where(2 - tail, tail)


def ndtr(x: Value) -> Value:
    return erfc(x * -math.sqrt(0.5)) * 0.5


def log_ndtr(x: Value) -> Value:
    scaled, exponent = _erfcx_of_magnitude(x * math.sqrt(0.5)) * 0.5, x * x * -0.5
    return (x < 0).where(log(scaled) + exponent, log1p(-scaled * exp(exponent)))


def _erf(x: Value) -> Value:
    taylor = [(-1) ** n / math.factorial(n) / (n + 0.5) / math.sqrt(math.pi) for n in range(12)]
    return (abs(x) < 0.5).where(x * _polynomial(x * x, taylor), 1 - erfc(x))


erf = _in_float32("Erf", _erf)


def _reflection(x: Value) -> tuple[Value, Value, Value]:
    """Whether `x` is reflected, the argument then, and `pi * x` less whole multiples of pi."""
    return x < 0, (x < 0).where(1 - x, x), math.pi * (x - x.apply("Round"))


def gammaln(x: Value) -> Value:
    """In the widest float of the file, since the terms cancel."""
    x = x.cast(x.builder.stored("float64"))
    reflected, positive, angle = _reflection(x)
    small = positive < _SHIFT
    z = small.where(positive + _SHIFT, positive)
    rising = functools.reduce(lambda total, k: total * (positive + k), range(1, _SHIFT), positive)
    series = [b / (2 * n * (2 * n - 1)) for n, b in enumerate(_BERNOULLI, 1)]
    stirling = (z - 0.5) * (log(z) - 1) + (math.log(2 * math.pi) - 1) / 2
    direct = stirling + _polynomial(1 / (z * z), series) / z - log(small.where(abs(rising), 1))
    mirrored = log(math.pi / abs(angle.apply("Sin"))) - direct
    return x.apply("IsInf").where(x, reflected.where(mirrored, direct))


def gamma(x: Value) -> Value:
    magnitude = exp(gammaln(x))
    whole = x.apply("Floor")
    negative = signbit(x) & (x.equals(0) | ~whole.apply("Mod", 2, fmod=1).equals(0))
    return ((x < 0) & x.equals(whole)).where(np.nan, negative.where(-magnitude, magnitude))


def digamma(x: Value) -> Value:
    reflected, positive, angle = _reflection(x)
    z = positive + _SHIFT
    series = [0, *(b / (2 * n) for n, b in enumerate(_BERNOULLI, 1))]
    direct = log(z) - 0.5 / z - _polynomial(1 / (z * z), series)
    for k in range(_SHIFT):
        direct -= 1 / (positive + k)
    mirrored = direct - math.pi * angle.apply("Cos") / angle.apply("Sin")
    return reflected.where(angle.equals(0).where(np.nan, mirrored), direct)
