"""The elementwise functions of complex numbers, as real arithmetic on their parts.

Kernels and the ONNX exporter both compute them so. Infinities and the signs of zeros, which choose
the side of a branch cut, are treated as NumPy treats them.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from kroton.core.kernel.expr import Expr, convert, literal, scalar

_MULTIPLIED_POWERS = 100  # Whole exponents below it are products, so that `1j ** 2` is exactly -1.
_SATURATED_TANH = 20


def _operator(name: str, *, reflected: bool = False) -> Callable[..., Real]:
    return lambda *operands: apply(name, *operands[:: -1 if reflected else 1])


@dataclass(frozen=True)
class Real:
    """An expression with operators. A Python number takes the dtype of the other operand."""

    expr: Expr

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("multiply")
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __neg__, __abs__ = _operator("negative"), _operator("absolute")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __and__, __or__ = _operator("bitwise_and"), _operator("bitwise_or")
    __invert__, equals = _operator("invert"), _operator("equal")

    def like(self, number: float) -> Real:
        return Real(literal(number, self.expr.dtype))

    def where(self, then: Real | float, otherwise: Real | float) -> Real:
        return Real(scalar("where", self.expr, *_expressions(then, otherwise)))

    @property
    def known(self) -> float | None:
        return self.expr.number if self.expr.op == "constant" else None


Pair: TypeAlias = tuple[Real, Real]


def _expressions(*operands: Real | float) -> list[Expr]:
    first = next(x for x in operands if isinstance(x, Real))
    return [(x if isinstance(x, Real) else first.like(x)).expr for x in operands]


def apply(name: str, *operands: Real | float) -> Real:
    return Real(scalar(name, *_expressions(*operands)))


def _chosen(condition: Real, then: tuple[Any, Any], otherwise: Pair) -> Pair:
    return condition.where(then[0], otherwise[0]), condition.where(then[1], otherwise[1])


def _times(x: Real, y: Real) -> Real:
    """A product in which an exact zero outweighs an infinity or a NaN."""
    return (apply("isnan", x * y) & (x.equals(0) | y.equals(0))).where(0, x * y)


def multiply(a: Any, b: Any, c: Any, d: Any) -> tuple[Any, Any]:
    """It serves whatever has operators."""
    return a * c - b * d, a * d + b * c


def _inverse(c: Real, d: Real) -> tuple[Real, Real, Real]:
    """`1 / (c + id)` is `(u - iv) * scale`. Smith's method squares nothing, so cannot overflow."""
    is_wide = abs(c) >= abs(d)
    larger, smaller = _chosen(is_wide, (c, d), (d, c))
    ratio = smaller / larger
    return is_wide.where(1, ratio), is_wide.where(ratio, 1), 1 / (larger + smaller * ratio)


def _divide(a: Real, b: Real, c: Real, d: Real) -> Pair:
    u, v, scale = _inverse(c, d)
    quotient = (a * u + b * v) * scale, (b * u - a * v) * scale
    return _chosen(c.equals(0) & d.equals(0), (a * math.inf, b * math.inf), quotient)


def _reciprocal(a: Real, b: Real) -> Pair:
    u, v, scale = _inverse(a, b)
    return _chosen(a.equals(0) & b.equals(0), (math.inf, math.nan), (u * scale, -v * scale))


def _sign(a: Real, b: Real) -> Pair:
    a, b, _ = _rescaled(a, b)
    length = apply("hypot", a, b)
    x, y = (apply("isinf", part).where(apply("sign", part), 0) for part in (a, b))
    on_an_axis = (abs(x) + abs(y)).equals(1)
    direction = _chosen(on_an_axis, (x, y), (a / length, b / length))
    return _chosen(length.equals(0), (0, 0), direction)


def _rescaled(a: Real, b: Real) -> tuple[Real, Real, Callable[[Callable[[float], float]], Real]]:
    """Parts whose length neither overflows nor is denormal, and any function of their divisor."""
    limits, largest = np.finfo(a.expr.dtype), apply("maximum", abs(a), abs(b))
    is_huge, is_tiny = largest > float(limits.max) / 4, largest < float(limits.tiny) * 4

    def of_divisor(function: Callable[[float], float]) -> Real:
        small = is_tiny.where(function(4.0**-limits.nmant), a.like(function(1)))
        return is_huge.where(function(4), small)

    factor = of_divisor(lambda divisor: 1 / divisor)
    return a * factor, b * factor, of_divisor


def _sqrt(a: Real, b: Real) -> Pair:
    x, y, of_divisor = _rescaled(a, b)
    larger = apply("sqrt", (abs(x) + apply("hypot", x, y)) * 0.5) * of_divisor(math.sqrt)
    smaller = larger.equals(0).where(b, b / (larger + larger))
    root = _chosen(a < 0, (abs(smaller), apply("copysign", larger, b)), (larger, smaller))
    return _chosen(apply("isinf", b), (math.inf, b), root)


def _exp(a: Real, b: Real) -> Pair:
    # A part may be finite though the length is not, so a great length is applied in two factors.
    is_long = a > math.log(np.finfo(a.expr.dtype).max) - 1
    length = apply("exp", is_long.where(a * 0.5, a))
    again = is_long.where(length, 1)
    x, y = (apply(name, b) * length * again for name in ("cos", "sin"))
    has_no_angle = apply("isinf", a) & ~(abs(b) < math.inf)
    return _chosen(has_no_angle, (length, length * 0), (x, b.equals(0).where(b, y)))


def _log(a: Real, b: Real) -> Pair:
    x, y, of_divisor = _rescaled(a, b)
    length = apply("hypot", x, y)
    larger, smaller = _chosen(abs(a) > abs(b), (a, b), (b, a))
    near_one = apply("log1p", (larger - 1) * (larger + 1) + smaller * smaller) * 0.5
    far = apply("log", length) + of_divisor(math.log)
    return (abs(length - 1) < 0.25).where(near_one, far), apply("arctan2", b, a)


def _log_to_base(base: float) -> Callable[[Real, Real], Pair]:
    def logarithm(a: Real, b: Real) -> Pair:
        x, y = _log(a, b)
        return x * (1 / math.log(base)), y * (1 / math.log(base))

    return logarithm


def _log1p(a: Real, b: Real) -> Pair:
    x, y = _log(a + 1, b)
    return (abs(a) + abs(b) < 0.5).where(apply("log1p", a * (a + 2) + b * b) * 0.5, x), y


def _expm1(a: Real, b: Real) -> Pair:
    sine = apply("sin", b * 0.5)
    return apply("expm1", a) * apply("cos", b) - 2 * sine * sine, apply("exp", a) * apply("sin", b)


def _known_power(z: Pair, count: int) -> Pair:
    if count == 1:
        return z
    half = _known_power(multiply(*z, *z), count // 2)
    return multiply(*z, *half) if count % 2 else half


def _whole_power(z: Pair, count: Real) -> Pair:
    total = z[0].like(1), z[0].like(0)
    has_factor = Real(literal(False, "bool"))
    for _ in range(_MULTIPLIED_POWERS.bit_length()):
        half = apply("floor", count * 0.5)
        is_odd = half + half < count
        total = _chosen(is_odd, _chosen(has_factor, multiply(*total, *z), z), total)
        count, z, has_factor = half, multiply(*z, *z), has_factor | is_odd
    return total


def _power(a: Real, b: Real, c: Real, d: Real) -> Pair:
    one, known = (a.like(1), a.like(0)), c.known if d.known == 0 else None
    if known == 0:
        return one
    if known is not None and known % 1 == 0 and abs(known) < _MULTIPLIED_POWERS:
        power = _known_power((a, b), abs(int(known)))
        power = _divide(*one, *power) if known < 0 else power
    else:
        power = _exp(*multiply(*_log(a, b), c, d))
    if c.known is None or d.known is None:
        is_whole = d.equals(0) & apply("floor", c).equals(c) & (abs(c) < _MULTIPLIED_POWERS)
        product = _whole_power((a, b), abs(c))
        power = _chosen(is_whole, _chosen(c < 0, _divide(*one, *product), product), power)
    of_zero = (c > 0).where(0, a.like(math.nan))
    power = _chosen(a.equals(0) & b.equals(0), (of_zero, of_zero), power)
    return _chosen(c.equals(0) & d.equals(0), one, power)


def _sinh(a: Real, b: Real) -> Pair:
    return _times(apply("sinh", a), apply("cos", b)), _times(apply("cosh", a), apply("sin", b))


def _cosh(a: Real, b: Real) -> Pair:
    return _times(apply("cosh", a), apply("cos", b)), _times(apply("sinh", a), apply("sin", b))


def _tanh(a: Real, b: Real) -> Pair:
    sinh, cosine = apply("sinh", a), apply("cos", b)
    divisor = sinh * sinh + cosine * cosine
    x = (abs(a) > _SATURATED_TANH).where(apply("sign", a), _times(sinh, apply("cosh", a) / divisor))
    return x, _times(apply("sin", b) * cosine, apply("isinf", a).where(0, 1 / divisor))


# The inverse functions follow Kahan, "Branch cuts for complex elementary functions".
def _arcsin(a: Real, b: Real) -> Pair:
    (p, q), (r, s) = _sqrt(1 - a, -b), _sqrt(1 + a, b)
    cosine, sinh = _times(p, r) - _times(q, s), _times(p, s) - _times(q, r)
    return apply("arctan2", a, cosine), apply("arcsinh", sinh)


def _arccos(a: Real, b: Real) -> Pair:
    (p, q), (r, s) = _sqrt(1 - a, -b), _sqrt(1 + a, b)
    return 2 * apply("arctan2", p, r), apply("arcsinh", _times(r, q) - _times(s, p))


def _arccosh(a: Real, b: Real) -> Pair:
    x, y = _arccos(a, b)
    return abs(y), apply("copysign", x, b)


def _arctanh(a: Real, b: Real) -> Pair:
    gap = apply("hypot", 1 - abs(a), b)
    ratio = apply("isinf", gap).where(0, abs(a) / gap / gap * 4)
    # Beside the pole that ratio overflows, and the logarithm of its root does not.
    near_pole = math.log(2) - apply("log", gap)
    x = apply("isinf", ratio).where(near_pole * 0.5, apply("log1p", ratio) * 0.25)
    y = (apply("arctan2", b, 1 + a) + apply("arctan2", b, 1 - a)) * 0.5
    return apply("copysign", x, a), y


def _turned(function: Callable[[Real, Real], Pair]) -> Callable[[Real, Real], Pair]:
    """`f(iz) / i`, which leads from an odd hyperbolic function to the circular one, and back."""
    return lambda a, b: function(b, a)[::-1]


def _equal(a: Real, b: Real, c: Real, d: Real) -> Real:
    return a.equals(c) & b.equals(d)


def _ordered(relation: str) -> Callable[..., Real]:
    """By the real parts, and then by the imaginary ones."""

    def compare(a: Real, b: Real, c: Real, d: Real) -> Real:
        first = apply(relation.removesuffix("_equal"), a, c) & ~_isnan(b, d)
        return first | (a.equals(c) & apply(relation, b, d))

    return compare


def _isnan(a: Real, b: Real) -> Real:
    return apply("isnan", a) | apply("isnan", b)


def _extreme(relation: str) -> Callable[..., Pair]:
    wins = _ordered(relation)
    return lambda a, b, c, d: _chosen(_isnan(a, b) | wins(a, b, c, d), (a, b), (c, d))


# Each takes the parts of its operands in turn, and gives a pair or a real number.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "real": lambda a, b: a,
    "imag": lambda a, b: b,
    "conj": lambda a, b: (a, -b),
    "absolute": lambda a, b: apply("hypot", a, b),
    "angle": lambda a, b: apply("arctan2", b, a),
    "sign": _sign,
    "rint": lambda a, b: (apply("rint", a), apply("rint", b)),
    "negative": lambda a, b: (-a, -b),
    "add": lambda a, b, c, d: (a + c, b + d),
    "subtract": lambda a, b, c, d: (a - c, b - d),
    "multiply": multiply,
    "square": lambda a, b: multiply(a, b, a, b),
    "divide": _divide,
    "reciprocal": _reciprocal,
    "power": _power,
    "sqrt": _sqrt,
    "exp": _exp,
    "exp2": lambda a, b: _exp(a * math.log(2), b * math.log(2)),
    "expm1": _expm1,
    "log": _log,
    "log2": _log_to_base(2),
    "log10": _log_to_base(10),
    "log1p": _log1p,
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "sin": _turned(_sinh),
    "cos": lambda a, b: _cosh(-b, a),
    "tan": _turned(_tanh),
    "arcsin": _arcsin,
    "arccos": _arccos,
    "arctan": _turned(_arctanh),
    "arcsinh": _turned(_arcsin),
    "arccosh": _arccosh,
    "arctanh": _arctanh,
    "isnan": _isnan,
    "isinf": lambda a, b: apply("isinf", a) | apply("isinf", b),
    "equal": _equal,
    "not_equal": lambda *parts: ~_equal(*parts),
    **{name: _ordered(name) for name in ("less", "less_equal", "greater", "greater_equal")},
    "maximum": _extreme("greater_equal"),
    "minimum": _extreme("less_equal"),
}


def is_nonzero(a: Expr, b: Expr) -> Expr:
    return scalar("bitwise_or", convert(a, "bool"), convert(b, "bool"))


def in_parts(name: str, *parts: Expr) -> tuple[Expr, ...]:
    """The two parts of a function's value, or the value alone if it is not complex."""
    result = FUNCTIONS[name](*map(Real, parts))
    return (result.expr,) if isinstance(result, Real) else (result[0].expr, result[1].expr)
