"""The elementwise functions, one row each, and the operators that stand for them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from numbers import Number
from typing import Any

import numpy as np

from kroton.core.dialect import NATIVE
from kroton.core.dtypes import COMPLEXES
from kroton.core.patterns import Pattern, uniform_value
from kroton.core.types import is_array
from kroton.core.variable import Variable
from kroton.ops.broadcast import filled_like
from kroton.ops.elemwise import Elemwise
from kroton.ops.rows import SLOW, Function, row, smooth

# fmt: off
__all__ = [
    "absolute",
    "add",
    "angle",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "ceil",
    "complex",
    "conj",
    "copysign",
    "cos",
    "cosh",
    "divide",
    "equal",
    "exp",
    "exp2",
    "expm1",
    "floor",
    "floor_divide",
    "greater",
    "greater_equal",
    "hypot",
    "imag",
    "invert",
    "isinf",
    "isnan",
    "left_shift",
    "less",
    "less_equal",
    "log",
    "log1p",
    "log2",
    "log10",
    "maximum",
    "minimum",
    "multiply",
    "negative",
    "nextafter",
    "not_equal",
    "power",
    "real",
    "reciprocal",
    "remainder",
    "right_shift",
    "rint",
    "sigmoid",
    "sign",
    "sin",
    "sinh",
    "softplus",
    "sqrt",
    "square",
    "subtract",
    "tan",
    "tanh",
    "trunc",
    "where",
]
# fmt: on

_TINY_BASE = 1e-12  # Below it, the first few negative powers overflow float32.


def _flat(g: Variable, out: Variable, *operands: Variable) -> tuple[Variable, ...]:
    return (filled_like(g, 0),) * len(operands)


def _step(name: str, reference: Function, doc: str | None = None) -> Elemwise:
    def keep_integers(x: np.ndarray) -> np.ndarray:
        return x if x.dtype.kind in "biu" else reference(x)

    return row(name, 1, "any", _flat, reference=keep_integers, doc=doc)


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


add = row("add", 2, "any", lambda g, out, x, y: (g, g), commutes=True, doc="`x1 + x2`.")
subtract = row("subtract", 2, "number", lambda g, out, x, y: (g, -g), doc="`x1 - x2`.")
multiply = row(
    "multiply", 2, "any", lambda g, out, x, y: (g * y, g * x), commutes=True, doc="`x1 * x2`."
)
divide = row(
    "divide",
    2,
    "quotient",
    lambda g, out, x, y: (g / y, -(g / y * out)),
    cost=SLOW,
    doc="`x1 / x2`, which is a float for integers too.",
)
floor_divide = row(
    "floor_divide",
    2,
    "number",
    _flat,
    cost=SLOW,
    doc="`x1 // x2`, rounded down. Dividing an integer by zero gives 0.",
)
remainder = row(
    "remainder",
    2,
    "number",
    lambda g, out, x, y: (g, -g * (x // y)),
    cost=SLOW,
    doc="`x1 % x2`, which has the sign of `x2`.",
)
power = row(
    "power",
    2,
    "number",
    _power_pullback,
    reference=_integer_power,
    cost=3 * SLOW,
    doc="`x1 ** x2`. An integer to a negative power is truncated.",
)
maximum = row(
    "maximum",
    2,
    "any",
    _choose(lambda x, y: x >= y),
    commutes=True,
    doc="The larger operand, or NaN if either is. At a tie, `x1` gets the gradient.",
)
minimum = row(
    "minimum",
    2,
    "any",
    _choose(lambda x, y: x <= y),
    commutes=True,
    doc="The smaller operand, or NaN if either is. At a tie, `x1` gets the gradient.",
)
where: Elemwise = row(
    "where",
    3,
    "any",
    lambda g, out, c, x, y: (None, where(c, g, 0), where(c, 0, g)),
    parameters="condition x1 x2",
    doc="`x1` where `condition` is true, and `x2` elsewhere. Both are computed.",
)
negative = row("negative", 1, "number", lambda g, out, x: -g, doc="`-x`.")
absolute = row(
    "absolute",
    1,
    "any",
    lambda g, out, x: g * sign(x),
    doc="`|x|`, which is real for a complex `x`.",
)
sign: Elemwise = row(
    "sign",
    1,
    "number",
    _sign_pullback,
    doc="-1, 0 or 1 by the sign of `x`, and `x / |x|` for a complex number that is not 0.",
)
square = row("square", 1, "number", lambda g, out, x: g * (2 * x), doc="`x * x`.")


def _reciprocal(x: Any) -> Any:
    """Before 2.6, NumPy's own is NaN at a complex zero, where `1 / x` is infinite."""
    return np.where(x == 0, 1 / x, np.reciprocal(x)) if np.iscomplexobj(x) else np.reciprocal(x)


reciprocal = row(
    "reciprocal",
    1,
    "quotient",
    lambda g, out, x: -g * square(out),
    cost=SLOW,
    doc="`1 / x`.",
    reference=_reciprocal,
)
copysign = row(
    "copysign",
    2,
    "float",
    lambda g, out, x, y: (g * sign(x) * sign(out), g * 0),
    doc="The magnitude of `x1` with the sign of `x2`.",
)
nextafter = row(
    "nextafter",
    2,
    "float",
    lambda g, out, x, y: (g, filled_like(g, 0)),
    doc="The float next to `x1` in the direction of `x2`.",
)

floor = _step("floor", np.floor, doc="The largest whole number that is not above `x`.")
ceil = _step("ceil", np.ceil, doc="The smallest whole number that is not below `x`.")
trunc = _step("trunc", np.trunc, doc="`x` without its fraction.")
rint = _step("rint", np.rint, doc="The nearest whole number, and the even one at a tie.")
round_away = _step("round_away", _round_away)

less = row("less", 2, "comparison", _flat, doc="`x1 < x2`.")
less_equal = row("less_equal", 2, "comparison", _flat, doc="`x1 <= x2`.")
greater = row("greater", 2, "comparison", _flat, doc="`x1 > x2`.")
greater_equal = row("greater_equal", 2, "comparison", _flat, doc="`x1 >= x2`.")
equal = row("equal", 2, "comparison", _flat, commutes=True, doc="`x1 == x2`. NaN equals nothing.")
not_equal = row(
    "not_equal",
    2,
    "comparison",
    _flat,
    commutes=True,
    doc="`x1 != x2`. NaN differs from everything.",
)
isnan = row("isnan", 1, "float", _flat, doc="Whether `x` is NaN.")
isinf = row("isinf", 1, "float", _flat, doc="Whether `x` is infinite, of either sign.")

bitwise_and = row("bitwise_and", 2, "integer", _flat, commutes=True, doc="`x1 & x2`.")
bitwise_or = row("bitwise_or", 2, "integer", _flat, commutes=True, doc="`x1 | x2`.")
bitwise_xor = row("bitwise_xor", 2, "integer", _flat, commutes=True, doc="`x1 ^ x2`.")
invert = row(
    "invert", 1, "integer", _flat, doc="`~x`: every bit flipped, or the opposite of a boolean."
)
left_shift = row("left_shift", 2, "integer", _flat, doc="`x1 << x2`.")
right_shift = row("right_shift", 2, "integer", _flat, doc="`x1 >> x2`.")
philox = row("philox", 3, "integer", _flat, reference=_philox, cost=4 * SLOW)

sqrt = smooth("sqrt", lambda g, out, x: g * (0.5 / out), doc="The square root.")
exp = smooth("exp", lambda g, out, x: g * out, doc="`e ** x`.")
exp2 = smooth("exp2", lambda g, out, x: g * out * math.log(2), doc="`2 ** x`.")
expm1 = smooth(
    "expm1",
    lambda g, out, x: g * exp(x),
    doc="`exp(x) - 1`, which keeps its digits for a small `x`.",
)
log = smooth("log", lambda g, out, x: g / x, doc="The natural logarithm.")
log2 = smooth("log2", lambda g, out, x: g / (x * math.log(2)), doc="The logarithm to base 2.")
log10 = smooth("log10", lambda g, out, x: g / (x * math.log(10)), doc="The logarithm to base 10.")
log1p = smooth(
    "log1p",
    lambda g, out, x: g / (1 + x),
    doc="`log(1 + x)`, which keeps its digits for a small `x`.",
)
sin = smooth("sin", lambda g, out, x: g * cos(x), doc="The sine of an angle in radians.")
cos: Elemwise = smooth(
    "cos", lambda g, out, x: -g * sin(x), doc="The cosine of an angle in radians."
)
tan = smooth(
    "tan", lambda g, out, x: g * (1 + square(out)), doc="The tangent of an angle in radians."
)
arcsin = smooth(
    "arcsin",
    lambda g, out, x: g / sqrt((1 - x) * (1 + x)),
    doc="The inverse sine, in radians from -pi / 2 to pi / 2.",
)
arccos = smooth(
    "arccos",
    lambda g, out, x: -g / sqrt((1 - x) * (1 + x)),
    doc="The inverse cosine, in radians from 0 to pi.",
)
arctan = smooth(
    "arctan",
    lambda g, out, x: g / (1 + square(x)),
    doc="The inverse tangent, in radians from -pi / 2 to pi / 2.",
)
sinh = smooth("sinh", lambda g, out, x: g * cosh(x), doc="The hyperbolic sine.")
cosh: Elemwise = smooth("cosh", lambda g, out, x: g * sinh(x), doc="The hyperbolic cosine.")
tanh = smooth("tanh", lambda g, out, x: g * (1 - square(out)), doc="The hyperbolic tangent.")
arcsinh = smooth(
    "arcsinh", lambda g, out, x: g / sqrt(square(x) + 1), doc="The inverse hyperbolic sine."
)
arccosh = smooth(
    "arccosh", lambda g, out, x: g / sqrt((x - 1) * (x + 1)), doc="The inverse hyperbolic cosine."
)
arctanh = smooth(
    "arctanh", lambda g, out, x: g / ((1 - x) * (1 + x)), doc="The inverse hyperbolic tangent."
)
arctan2 = row(
    "arctan2",
    2,
    "float",
    lambda g, out, y, x: _angle_slopes(g, y, x),
    cost=SLOW,
    parameters="y x",
    doc="The angle of the point (x, y), in radians from -pi to pi.",
)
hypot: Elemwise = row(
    "hypot", 2, "float", _hypot_pullback, cost=SLOW, doc="`sqrt(x1**2 + x2**2)`, without overflow."
)


def _logistic(x: np.ndarray) -> np.ndarray:
    """SciPy has it, but takes longer to import than a small model takes to run."""
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-np.asarray(x, np.promote_types(np.result_type(x), "float32"))))


sigmoid = smooth(
    "sigmoid",
    lambda g, out, x: g * out * (1 - out),
    reference=_logistic,
    doc="`1 / (1 + exp(-x))`, without overflow.",
)
softplus = smooth(
    "softplus",
    lambda g, out, x: g * sigmoid(x),
    reference=lambda x: np.logaddexp(0, x),
    doc="`log(1 + exp(x))`, without overflow.",
)


def _of_complex(pullback: Function) -> Function:
    return lambda g, out, x: pullback(g, x) if x.dtype in COMPLEXES else filled_like(g, 0)


def _complex(real: np.ndarray, imaginary: np.ndarray) -> np.ndarray:
    result = np.empty(np.broadcast(real, imaginary).shape, np.result_type(real, "complex64"))
    result.real, result.imag = real, imaginary  # `1j * inf` would have a real part of NaN.
    return result


real = row("real", 1, "any", lambda g, out, x: g, doc="The real part.")
imag = row(
    "imag",
    1,
    "any",
    _of_complex(lambda g, x: complex(filled_like(g, 0), g)),
    doc="The imaginary part, which is 0 for a real `x`.",
)
conj = row("conj", 1, "number", lambda g, out, x: conjugated(g), doc="The complex conjugate.")
angle = row(
    "angle",
    1,
    "float",
    _of_complex(_angle_pullback),
    cost=SLOW,
    doc="The argument of a complex number, in radians from -pi to pi.",
)
complex: Elemwise = row(
    "complex",
    2,
    "float",
    lambda g, out, x, y: (real(g), imag(g)),
    reference=_complex,
    parameters="real imag",
    doc="The complex number with these real and imaginary parts.",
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


def _outranks(right: Any, left: Any) -> bool:
    """Whether `right` has a door's rules, which a mixed operation follows, and `left` has not."""
    is_doors = isinstance(right, Variable) and right.dialect is not NATIVE
    return is_doors and isinstance(left, Variable) and left.dialect is NATIVE


def _bind(name: str, function: Elemwise, *, reflect: bool) -> None:
    def forward(*operands: Any) -> Any:
        if reflect and _is_foreign(operands[-1]) and hasattr(operands[-1], f"__r{name}__"):
            return NotImplemented
        if reflect and _outranks(operands[-1], operands[0]):
            return NotImplemented
        return function(*operands)

    def reflected(right: Any, left: Any) -> Any:
        return function(left, right)

    for owner in (Variable, Pattern):
        setattr(owner, f"__{name}__", forward)
        if reflect:
            setattr(owner, f"__r{name}__", reflected)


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
