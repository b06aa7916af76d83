"""The elementwise functions, one row each, and the operators that stand for them."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable, Sequence
from numbers import Number
from typing import Any

import numpy as np

from kroton.core.dialect import ambient
from kroton.core.dtypes import COMPLEXES
from kroton.core.patterns import Pattern, uniform_value
from kroton.core.types import is_array
from kroton.core.variable import Variable
from kroton.ops.broadcast import filled_like
from kroton.ops.elemwise import Elemwise, Scalar

Function = Callable[..., Any]
_SLOW = 8  # Divisions, and anything with a polynomial or a library call behind it.
_TINY_BASE = 1e-12  # Below it, the first few negative powers overflow float32.


def _row(name: str, arity: int, domain: str, pullback: Function | None, **options: Any) -> Elemwise:
    reference = options.pop("reference", None) or getattr(np, name)
    return Elemwise(Scalar(name, arity, domain, reference, pullback, **options))


def _smooth(name: str, pullback: Function | None, **options: Any) -> Elemwise:
    return _row(name, 1, "float", pullback, **{"cost": _SLOW, **options})


def _scipy(name: str) -> Function:
    # Importing SciPy takes longer than importing all of kroton, and few graphs need it.
    return lambda *values: getattr(importlib.import_module("scipy.special"), name)(*values)


def _special(name: str, pullback: Function | None, cost: int | None = None) -> Elemwise:
    return _smooth(name, pullback, reference=_scipy(name), cost=cost)


def _flat(g: Variable, out: Variable, *operands: Variable) -> tuple[Variable, ...]:
    return (filled_like(g, 0),) * len(operands)


def _step(name: str, reference: Function) -> Elemwise:
    def keep_integers(x: np.ndarray) -> np.ndarray:
        return x if x.dtype.kind in "biu" else reference(x)

    return _row(name, 1, "any", _flat, reference=keep_integers)


def _integer_power(base: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    """NumPy refuses negative integer exponents; they give the truncated quotient here."""
    if base.dtype.kind != "i":
        return np.power(base, exponent)
    truncated = np.where(np.abs(base) == 1, np.power(base, exponent & 1), 0)
    return np.where(exponent < 0, truncated, np.power(base, np.maximum(exponent, 0)))


def _power_pullback(g: Variable, out: Variable, x: Variable, y: Variable) -> tuple[Variable, ...]:
    known = uniform_value(y)
    if known is None or known == 0:  # Both slopes are 0 where the plain formula has 0 * inf.
        # At any other base the exponent stays, since this slope has one of its own for `y`.
        is_singular = equal(y, 0) & (absolute(x) < _TINY_BASE)
        to_base = g * y * x ** where(is_singular, 1, y - 1)
    else:
        to_base = g * y * x ** (known.item() - 1)
    return to_base, g * out * log(where(equal(x, 0), 1, x))


def _choose(first_wins: Function) -> Function:
    def pullback(g: Variable, out: Variable, x: Variable, y: Variable) -> tuple[Variable, ...]:
        wins: Variable = first_wins(x, y)
        return where(wins, g, 0), where(wins, 0, g)

    return pullback


def _sign_pullback(g: Variable, out: Variable, x: Variable) -> Variable:
    if x.dtype not in COMPLEXES:
        return filled_like(g, 0)
    return each_part(lambda part: over_length(part, absolute(x)), g - out * real(g * conj(out)))


def over_length(x: Variable, length: Variable) -> Variable:
    """The real `x / length`, but 0, with every derivative, where the length is 0."""
    return x / where(equal(length, 0), math.inf, length)


def _hypot_pullback(g: Variable, out: Variable, x: Variable, y: Variable) -> tuple[Variable, ...]:
    return g * over_length(x, out), g * over_length(y, out)


def _angle_slopes(g: Variable, y: Variable, x: Variable) -> tuple[Variable, Variable]:
    """The radius divides twice, because its square could overflow or underflow."""
    radius = hypot(x, y)
    cosine, sine = over_length(x, radius), over_length(y, radius)
    return g * over_length(cosine, radius), -g * over_length(sine, radius)


def _angle_pullback(g: Variable, z: Variable) -> Variable:
    to_imaginary, to_real = _angle_slopes(g, imag(z), real(z))
    return complex(to_real, to_imaginary)


def _round_away(x: np.ndarray) -> np.ndarray:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _philox(key: np.ndarray, counter: np.ndarray, index: np.ndarray) -> np.ndarray:
    low, half = np.uint64(0xFFFFFFFF), np.uint64(32)
    k0, k1 = key & low, key >> half
    c0, c1, c2, c3 = index & low, index >> half, counter & low, counter >> half
    for _ in range(10):
        p0, p1 = c0 * np.uint64(0xD2511F53), c2 * np.uint64(0xCD9E8D57)
        c0, c1, c2, c3 = (p1 >> half) ^ c1 ^ k0, p1 & low, (p0 >> half) ^ c3 ^ k1, p0 & low
        k0, k1 = (k0 + np.uint64(0x9E3779B9)) & low, (k1 + np.uint64(0xBB67AE85)) & low
    return c0 | (c1 << half)


add = _row("add", 2, "any", lambda g, out, x, y: (g, g), commutes=True)
subtract = _row("subtract", 2, "number", lambda g, out, x, y: (g, -g))
multiply = _row("multiply", 2, "any", lambda g, out, x, y: (g * y, g * x), commutes=True)
divide = _row("divide", 2, "quotient", lambda g, out, x, y: (g / y, -(g / y * out)), cost=_SLOW)
floor_divide = _row("floor_divide", 2, "number", _flat, cost=_SLOW)
remainder = _row("remainder", 2, "number", lambda g, out, x, y: (g, -g * (x // y)), cost=_SLOW)
power = _row("power", 2, "number", _power_pullback, reference=_integer_power, cost=_SLOW)
maximum = _row("maximum", 2, "any", _choose(lambda x, y: x >= y), commutes=True)
minimum = _row("minimum", 2, "any", _choose(lambda x, y: x <= y), commutes=True)
where: Elemwise = _row(
    "where", 3, "any", lambda g, out, c, x, y: (None, where(c, g, 0), where(c, 0, g))
)
negative = _row("negative", 1, "number", lambda g, out, x: -g)
absolute = _row("absolute", 1, "any", lambda g, out, x: g * sign(x))
sign: Elemwise = _row("sign", 1, "number", _sign_pullback)
square = _row("square", 1, "number", lambda g, out, x: g * (2 * x))
reciprocal = _row("reciprocal", 1, "quotient", lambda g, out, x: -g * square(out), cost=_SLOW)
copysign = _row("copysign", 2, "float", lambda g, out, x, y: (g * sign(x) * sign(out), g * 0))
nextafter = _row("nextafter", 2, "float", lambda g, out, x, y: (g, filled_like(g, 0)), cost=None)

floor = _step("floor", np.floor)
ceil = _step("ceil", np.ceil)
trunc = _step("trunc", np.trunc)
rint = _step("rint", np.rint)
round_away = _step("round_away", _round_away)

less = _row("less", 2, "comparison", _flat)
less_equal = _row("less_equal", 2, "comparison", _flat)
greater = _row("greater", 2, "comparison", _flat)
greater_equal = _row("greater_equal", 2, "comparison", _flat)
equal = _row("equal", 2, "comparison", _flat, commutes=True)
not_equal = _row("not_equal", 2, "comparison", _flat, commutes=True)
isnan = _row("isnan", 1, "float", _flat)
isinf = _row("isinf", 1, "float", _flat)

bitwise_and = _row("bitwise_and", 2, "integer", _flat, commutes=True)
bitwise_or = _row("bitwise_or", 2, "integer", _flat, commutes=True)
bitwise_xor = _row("bitwise_xor", 2, "integer", _flat, commutes=True)
invert = _row("invert", 1, "integer", _flat)
left_shift = _row("left_shift", 2, "integer", _flat)
right_shift = _row("right_shift", 2, "integer", _flat)
philox = _row("philox", 3, "integer", _flat, reference=_philox, cost=4 * _SLOW)

sqrt = _smooth("sqrt", lambda g, out, x: g * (0.5 / out))
exp = _smooth("exp", lambda g, out, x: g * out)
exp2 = _smooth("exp2", lambda g, out, x: g * out * math.log(2))
expm1 = _smooth("expm1", lambda g, out, x: g * exp(x))
log = _smooth("log", lambda g, out, x: g / x)
log2 = _smooth("log2", lambda g, out, x: g / (x * math.log(2)))
log10 = _smooth("log10", lambda g, out, x: g / (x * math.log(10)))
log1p = _smooth("log1p", lambda g, out, x: g / (1 + x))
sin = _smooth("sin", lambda g, out, x: g * cos(x))
cos: Elemwise = _smooth("cos", lambda g, out, x: -g * sin(x))
tan = _smooth("tan", lambda g, out, x: g * (1 + square(out)))
arcsin = _smooth("arcsin", lambda g, out, x: g / sqrt((1 - x) * (1 + x)))
arccos = _smooth("arccos", lambda g, out, x: -g / sqrt((1 - x) * (1 + x)))
arctan = _smooth("arctan", lambda g, out, x: g / (1 + square(x)))
sinh = _smooth("sinh", lambda g, out, x: g * cosh(x))
cosh: Elemwise = _smooth("cosh", lambda g, out, x: g * sinh(x))
tanh = _smooth("tanh", lambda g, out, x: g * (1 - square(out)))
arcsinh = _smooth("arcsinh", lambda g, out, x: g / sqrt(square(x) + 1))
arccosh = _smooth("arccosh", lambda g, out, x: g / sqrt((x - 1) * (x + 1)))
arctanh = _smooth("arctanh", lambda g, out, x: g / ((1 - x) * (1 + x)))
arctan2 = _row("arctan2", 2, "float", lambda g, out, y, x: _angle_slopes(g, y, x), cost=_SLOW)
hypot: Elemwise = _row("hypot", 2, "float", _hypot_pullback, cost=_SLOW)
sigmoid = _smooth("sigmoid", lambda g, out, x: g * out * (1 - out), reference=_scipy("expit"))
softplus = _smooth(
    "softplus", lambda g, out, x: g * sigmoid(x), reference=lambda x: np.logaddexp(0, x)
)

_ERF_SLOPE = 2 / math.sqrt(math.pi)
erf = _special("erf", lambda g, out, x: g * _ERF_SLOPE * exp(-square(x)), _SLOW)
erfc = _special("erfc", lambda g, out, x: g * -_ERF_SLOPE * exp(-square(x)), _SLOW)
erfcx = _special("erfcx", lambda g, out, x: g * (2 * x * out - _ERF_SLOPE))
erfinv = _special("erfinv", lambda g, out, x: g * exp(square(out)) / _ERF_SLOPE)
erfcinv = _special("erfcinv", lambda g, out, x: g * exp(square(out)) / -_ERF_SLOPE)
gamma = _special("gamma", lambda g, out, x: g * out * digamma(x), _SLOW)
gammaln = _special("gammaln", lambda g, out, x: g * digamma(x), _SLOW)
digamma: Elemwise = _special("digamma", lambda g, out, x: g * polygamma(1, x))


def _family(name: str, scipy_name: str, slope: Function) -> Elemwise:
    """A function of an order, which gets no gradient, and an argument."""
    return _row(
        name,
        2,
        "float",
        lambda g, out, order, x: (None, g * slope(order, x)),
        reference=_scipy(scipy_name),
        cost=None,
    )


polygamma: Elemwise = _family("polygamma", "polygamma", lambda n, x: polygamma(n + 1, x))
bessel_j: Elemwise = _family(
    "bessel_j", "jv", lambda n, x: (bessel_j(n - 1, x) - bessel_j(n + 1, x)) / 2
)
bessel_i: Elemwise = _family(
    "bessel_i", "iv", lambda n, x: (bessel_i(n - 1, x) + bessel_i(n + 1, x)) / 2
)


def _gamma_shape_slope(a: np.ndarray, x: np.ndarray) -> np.ndarray:
    """It has no closed form. Differences of the smaller tail are good to about nine digits."""
    a, x = a.astype("float64"), x.astype("float64")
    step = 1e-3 * np.minimum(a, np.sqrt(a)) / (1 + np.abs(np.log(np.where(x > 0, x / a, 1))))

    def tail(shape: np.ndarray) -> np.ndarray:
        return np.where(x < a, _scipy("gammainc")(shape, x), -_scipy("gammaincc")(shape, x))

    near, far = (tail(a + n * step) - tail(a - n * step) for n in (1, 2))
    return (8 * near - far) / (12 * step)


def _gamma_tail(name: str, sign: int) -> Elemwise:
    def pullback(g: Variable, out: Variable, a: Variable, x: Variable) -> tuple[Variable, ...]:
        density = exp((a - 1) * log(where(equal(a, 1), 1, x)) - x - gammaln(a))
        return sign * g * _gammainc_slope(a, x), sign * g * density

    return _row(name, 2, "float", pullback, reference=_scipy(name), cost=None)


_gammainc_slope = _row("gammainc_slope", 2, "float", None, reference=_gamma_shape_slope, cost=None)
gammainc, gammaincc = _gamma_tail("gammainc", 1), _gamma_tail("gammaincc", -1)


def _of_complex(pullback: Function) -> Function:
    return lambda g, out, x: pullback(g, x) if x.dtype in COMPLEXES else filled_like(g, 0)


def _complex(real: np.ndarray, imaginary: np.ndarray) -> np.ndarray:
    result = np.empty(np.broadcast(real, imaginary).shape, np.result_type(real, "complex64"))
    result.real, result.imag = real, imaginary  # `1j * inf` would have a real part of NaN.
    return result


real = _row("real", 1, "any", lambda g, out, x: g, cost=None)
imag = _row("imag", 1, "any", _of_complex(lambda g, x: complex(filled_like(g, 0), g)), cost=None)
conj = _row("conj", 1, "number", lambda g, out, x: conjugated(g), cost=None)
angle = _row("angle", 1, "float", _of_complex(_angle_pullback), cost=None)
complex: Elemwise = _row(
    "complex", 2, "float", lambda g, out, x, y: (real(g), imag(g)), reference=_complex, cost=None
)


def conjugated(x: Variable) -> Variable:
    """`conj(x)`, with no node at all if `x` is real."""
    return conj(x) if x.dtype in COMPLEXES else x


def each_part(function: Callable[[Variable], Variable], x: Variable) -> Variable:
    """A function of real numbers, applied to `x` or to both its parts."""
    return complex(function(real(x)), function(imag(x))) if x.dtype in COMPLEXES else function(x)


def signed_size(x: Variable) -> Variable:
    """Real numbers with the squares of `abs(x)`, which unlike it are smooth if `x` is real."""
    return absolute(x) if x.dtype in COMPLEXES else x


def safe_sqrt(total: Variable) -> Variable:
    """The root of a sum of squares, with a slope of 0 where that is 0."""
    is_zero = equal(total, 0)
    return where(is_zero, 0, sqrt(where(is_zero, 1, total)))


def _is_foreign(value: Any) -> bool:
    known = isinstance(value, Variable | Pattern | Number | Sequence)
    return not known and not is_array(value)


def _bind(name: str, function: Elemwise, *, reflect: bool) -> None:
    def forward(*operands: Any) -> Any:
        if reflect and _is_foreign(operands[-1]) and hasattr(operands[-1], f"__r{name}__"):
            return NotImplemented
        return function(*operands)

    def reflected(right: Any, left: Any) -> Any:
        return function(left, right)

    for owner in (Variable, Pattern):
        setattr(owner, f"__{name}__", ambient(forward))
        if reflect:
            setattr(owner, f"__r{name}__", ambient(reflected))


for _name, _function in {
    "add": add,
    "sub": subtract,
    "mul": multiply,
    "truediv": divide,
    "floordiv": floor_divide,
    "mod": remainder,
    "pow": power,
    "and": bitwise_and,
    "or": bitwise_or,
    "xor": bitwise_xor,
    "lshift": left_shift,
    "rshift": right_shift,
}.items():
    _bind(_name, _function, reflect=True)
for _name, _function in {
    "neg": negative,
    "abs": absolute,
    "invert": invert,
    "lt": less,
    "le": less_equal,
    "gt": greater,
    "ge": greater_equal,
}.items():
    _bind(_name, _function, reflect=False)
