"""The elementwise functions of kernels, by their NumPy names, on scalars and vectors alike.

Operands share their lanes and dtype, but for the condition of `where`. Nothing traps: integer
division by zero gives zero, and overflow wraps.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence

from kroton.core.dtypes import COMPLEXES, NARROW_FLOATS
from kroton.core.kernel import complexes
from kroton.core.kernel.legalization import OF_REALS
from kroton.core.patterns import uniform_value
from kroton.core.variable import Variable
from kroton.ops.elemwise import Scalar
from kroton.targets.cpu import sampling, vector_math
from kroton.targets.cpu.emitter import BITS, Value
from kroton.targets.cpu.vector_math.exponentials import power
from kroton.targets.cpu.vector_math.floats import FORMATS, bits, exact_fma, like, patched

_ORDERS = {"polygamma": range(11), "bessel_i": range(-10, 11), "bessel_j": range(-10, 11)}


def _false(x: Value) -> Value:
    return x.emitter.constant(False, "bool", x.lanes)


def _add(a: Value, b: Value) -> Value:
    """This and the next also combine totals, and so meet dtypes that `legalized` removes."""
    if a.dtype in NARROW_FLOATS:
        return (a.cast("float32") + b.cast("float32")).cast(a.dtype)
    return a | b if a.dtype == "bool" else a + b


def _multiply(a: Value, b: Value) -> Value:
    if a.dtype in COMPLEXES:
        return Value.paired(*complexes.multiply(a.part(0), a.part(1), b.part(0), b.part(1)))
    return a & b if a.dtype == "bool" else a * b


def _fmod(a: Value, b: Value) -> Value:
    """Exact, as C's is. The rounded quotient is at most one too large."""
    dividend, divisor = a.intrinsic("fabs"), b.intrinsic("fabs")
    quotient = (dividend / divisor).intrinsic("floor")
    rest = exact_fma(-quotient, divisor, dividend)
    rest = (rest < 0).select(rest + divisor, rest).intrinsic("copysign", a)
    is_usual = (quotient < 2.0 ** FORMATS[a.dtype].fraction_bits) & (divisor < math.inf)
    return patched(rest, ~is_usual, lambda: a.libm("fmod", b))


def _truncated_quotient(a: Value, b: Value) -> Value:
    """Processors divide integers one lane at a time, so small ones are divided as floats."""
    if a.lanes == 1 or b.number is not None:
        return a // b
    if BITS[a.dtype] <= 32:
        wide = "float32" if BITS[a.dtype] <= 16 else "float64"
        return (a.cast(wide) / b.cast(wide)).cast(a.dtype)
    rounder = a.emitter.constant(FORMATS["float64"].rounder, "float64", a.lanes)
    offset = rounder.bitcast(a.dtype)
    x, y = ((n + offset).bitcast("float64") - rounder for n in (a, b))
    quotient = ((x / y).intrinsic("trunc") + rounder).bitcast(a.dtype) - offset
    is_large = ((_absolute(a) | _absolute(b)) >> 51).differs(0)
    return patched(quotient, is_large, lambda: a // b)


def _float_divmod(a: Value, b: Value) -> tuple[Value, Value]:
    rest = _fmod(a, b)
    wrong_side = rest.differs(0) & ((rest < 0) ^ (b < 0))
    ratio, quotient = a / b, (a - rest) / b
    quotient = wrong_side.select(quotient - 1, quotient)
    whole = quotient.intrinsic("floor")  # The division may have landed just below an integer.
    whole = (quotient - whole > 0.5).select(whole + 1, whole)
    whole = quotient.equals(0).select(like(a, 0).intrinsic("copysign", ratio), whole)
    rest = wrong_side.select(rest + b, rest)
    rest = rest.equals(0).select(like(a, 0).intrinsic("copysign", b), rest)
    return b.equals(0).select(ratio, whole), rest


def _integer_divmod(a: Value, b: Value) -> tuple[Value, Value]:
    by_zero = b.equals(0)
    by_minus_one = b.equals(-1) if b.is_signed else _false(b)
    divisor = b if b.number not in (None, 0, -1) else (by_zero | by_minus_one).select(1, b)
    quotient = _truncated_quotient(a, divisor)
    rest = a - quotient * divisor
    if a.is_signed:
        wrong_side = rest.differs(0) & ((rest ^ b) < 0)
        quotient = by_minus_one.select(-a, wrong_side.select(quotient - 1, quotient))
        rest = wrong_side.select(rest + b, rest)
    return by_zero.select(0, quotient), rest


def _divmod(a: Value, b: Value) -> tuple[Value, Value]:
    return _float_divmod(a, b) if a.is_float else _integer_divmod(a, b)


def _power(base: Value, exponent: Value) -> Value:
    if base.is_float:
        return power(base, exponent)
    result, square = like(base, 1), base
    for bit in range(BITS[base.dtype] - base.is_signed):
        result = result * (exponent & (1 << bit)).equals(0).select(1, square)
        square = square * square
    if not base.is_signed:
        return result
    return ((exponent < 0) & _absolute(base).differs(1)).select(0, result)


def _maximum(a: Value, b: Value) -> Value:
    return _isnan(a).select(a, a.maximum(b)) if a.is_float else a.maximum(b)


def _minimum(a: Value, b: Value) -> Value:
    return _isnan(a).select(a, a.minimum(b)) if a.is_float else a.minimum(b)


def _absolute(x: Value) -> Value:
    if x.is_float:
        return x.intrinsic("fabs")
    return (x < 0).select(-x, x) if x.is_signed else x


def _sign(x: Value) -> Value:
    if x.is_float:
        return (x > 0).select(1, (x < 0).select(-1, x.intrinsic("fabs")))
    return x.minimum(1).maximum(-1) if x.is_signed else x.minimum(1)


def _reciprocal(x: Value) -> Value:
    return 1 / x if x.is_float else _absolute(x).equals(1).select(x, 0)


def _isnan(x: Value) -> Value:
    return x.differs(x)


def _isinf(x: Value) -> Value:
    return x.intrinsic("fabs").equals(math.inf) if x.is_float else _false(x)


def _shift_is_defined(count: Value) -> Value:
    width = BITS[count.dtype]
    return count.cast(f"uint{width}") < width


def _left_shift(x: Value, count: Value) -> Value:
    return _shift_is_defined(count).select(x << count, 0)


def _right_shift(x: Value, count: Value) -> Value:
    if x.is_signed:
        return x >> _shift_is_defined(count).select(count, BITS[x.dtype] - 1)
    return _shift_is_defined(count).select(x >> count, 0)


def _rounding(intrinsic: str) -> Callable[[Value], Value]:
    return lambda x: x.intrinsic(intrinsic) if x.is_float else x


def _nextafter(x: Value, goal: Value) -> Value:
    word = bits(x)
    stepped = ((x < goal) ^ (x < 0)).select(word + 1, word - 1).bitcast(x.dtype)
    least = like(word, 1).bitcast(x.dtype).intrinsic("copysign", goal)
    moved = x.equals(goal).select(goal, x.equals(0).select(least, stepped))
    return (_isnan(x) | _isnan(goal)).select(math.nan, moved)


SCALARS: dict[str, Callable[..., Value]] = {
    "add": _add,
    "subtract": operator.sub,
    "multiply": _multiply,
    "divide": operator.truediv,
    "floor_divide": lambda a, b: _divmod(a, b)[0],
    "remainder": lambda a, b: _divmod(a, b)[1],
    "power": _power,
    "maximum": _maximum,
    "minimum": _minimum,
    "negative": operator.neg,
    "absolute": _absolute,
    "sign": _sign,
    "square": lambda x: _multiply(x, x),
    "reciprocal": _reciprocal,
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "floor": _rounding("floor"),
    "ceil": _rounding("ceil"),
    "trunc": _rounding("trunc"),
    "rint": _rounding("rint"),
    "round_away": _rounding("round"),
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": Value.equals,
    "not_equal": Value.differs,
    "isnan": _isnan,
    "isinf": _isinf,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "left_shift": _left_shift,
    "right_shift": _right_shift,
    "where": Value.select,
    "copysign": lambda a, b: a.intrinsic("copysign", b),
    "nextafter": _nextafter,
    "real": lambda z: z.part(0),
    "imag": lambda z: z.part(1),
    "complex": Value.paired,
    "philox": sampling.philox,
    "binomial_count": sampling.binomial_count,
    **vector_math.FUNCTIONS,
}


def has_code(function: Scalar, operands: Sequence[Variable]) -> bool:
    if function.has_order:
        return uniform_value(operands[0]) in _ORDERS[function.name]
    return function.name in SCALARS or function.name in OF_REALS
