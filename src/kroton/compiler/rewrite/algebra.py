"""Rules of arithmetic. They keep NaN, infinity and the sign of zero.

Each takes an elementwise node as it is built, and gives a cheaper equal, or None to decline.

    x * 1    ->    x
    x ** 2   ->    square(x)
    x / 4    ->    x * 0.25
"""

from __future__ import annotations

import math

import numpy as np

from kroton.core.dtypes import DISCRETE, FLOATS, NARROW_FLOATS
from kroton.core.patterns import Rules, X, Y, Z, uniform_value
from kroton.core.variable import Variable
from kroton.ops.broadcast import filled_like
from kroton.ops.elemwise import Elemwise
from kroton.ops.functions import (
    absolute,
    cos,
    cosh,
    equal,
    multiply,
    negative,
    reciprocal,
    sqrt,
    square,
    where,
)

rules = Rules()
_negated = -X


@rules.on(X * 1)
@rules.on(X / 1)
@rules.on(X**1)
@rules.on(-_negated)
def drop_identity(x: Variable) -> Variable | None:
    return x if x.dtype in FLOATS or x.dtype in DISCRETE else None


@rules.on(X + Y)
def drop_added_zero(x: Variable, y: Variable) -> Variable | None:
    zero = uniform_value(y)  # -0.0 + 0.0 is 0.0, so only the negative zero changes nothing.
    exact = zero == 0 and (x.dtype in DISCRETE or (x.dtype in FLOATS and np.signbit(zero)))
    return x if exact else None


@rules.on(X - Y)
def drop_subtracted_zero(x: Variable, y: Variable) -> Variable | None:
    zero = uniform_value(y)
    exact = zero == 0 and (x.dtype in DISCRETE or (x.dtype in FLOATS and not np.signbit(zero)))
    return x if exact else None


@rules.on(X - X)
@rules.on(X * 0)
def cancel_integers(x: Variable) -> Variable | None:
    return filled_like(x, 0) if x.dtype in DISCRETE else None


@rules.on(X + -Y)
def subtract_instead(x: Variable, y: Variable) -> Variable:
    return x - y


@rules.on(X - -Y)
def add_instead(x: Variable, y: Variable) -> Variable:
    return x + y


@rules.on(X / Y)
def multiply_by_exact_reciprocal(x: Variable, y: Variable) -> Variable | None:
    divisor = uniform_value(y)
    if divisor is None or x.dtype not in FLOATS:
        return None
    fraction, exponent = math.frexp(divisor)
    return x * (1 / float(divisor)) if abs(fraction) == 0.5 and abs(exponent) < 100 else None


def _half_power(x: Variable) -> Variable:
    """Unlike a root, it is positive at -0.0 and at -inf."""
    return sqrt(where(equal(x, -math.inf), math.inf, x + 0.0))


@rules.on(X**Y)
def expand_small_power(x: Variable, y: Variable) -> Variable | None:
    exponent = uniform_value(y)
    if x.dtype in NARROW_FLOATS:  # A longer chain would round at each link.
        return square(x) if exponent == 2 else None
    if exponent is None or not (x.dtype in FLOATS or x.dtype in DISCRETE):
        return None
    match exponent.item():
        case 0:
            return filled_like(x, 1)
        case 2:
            return square(x)
        case 3:
            return square(x) * x
        case 4:
            return square(square(x))
        case 0.5:
            return sqrt(x)
        case -0.5:
            return reciprocal(_half_power(x))
        case 1.5:
            return _half_power(x) * absolute(x)
        case -1.5:
            return reciprocal(_half_power(x)) / absolute(x)
        case -1 if x.dtype in FLOATS:
            return reciprocal(x)
        case -2 if x.dtype in FLOATS:
            return square(reciprocal(x))
        case -3 if x.dtype in FLOATS:
            return square(reciprocal(x)) / x
    return None


def _magnitude(x: Variable) -> Variable:
    """`x`, without the operations on top of it that change only its sign."""
    while x.producer in (absolute, negative) and x.operands[0].dtype == x.dtype:
        x = x.operands[0]
    return x


@rules.on(Elemwise)
def even_function_ignores_sign(out: Variable, x: Variable, *others: Variable) -> Variable | None:
    """`x * x` counts as a function of `x`."""
    op = out.producer
    is_even = op in (absolute, cos, cosh, square) or (op == multiply and others[0] is x)
    if not is_even or x.dtype not in FLOATS or (plain := _magnitude(x)) is x:
        return None
    return op(plain, *[plain] * len(others))


@rules.on(where(X, Y, Z))
def choose_early(x: Variable, y: Variable, z: Variable) -> Variable | None:
    condition = uniform_value(x)
    if condition is None:
        return y if y is z else None
    return y if condition else z


@rules.on(where(X, where(X, Y, 0), Z))
def mask_once(x: Variable, y: Variable, z: Variable) -> Variable:
    return where(x, y, z)
