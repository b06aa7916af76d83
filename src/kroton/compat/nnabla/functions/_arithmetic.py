"""Elementwise arithmetic, comparisons and mathematical functions."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import kroton as kt

from .._declare import require, with_gradient
from ._common import Tensor, chosen, declare, same_rank, same_shape, straight_through

Rule = Callable[..., Any]


def unary(type_name: str, rule: Rule, name: str | None = None) -> Any:
    return declare(type_name, name=name or type_name.lower())(lambda x: rule(x))


def _paired(rule: Rule, x0: Tensor, x1: Tensor) -> Tensor:
    same_rank(x0, x1)
    return rule(x0, x1)


def binary(type_name: str, rule: Rule, name: str | None = None) -> Any:
    declared = declare(type_name, name=name or type_name.lower(), inputs=2)
    return declared(lambda x0, x1: _paired(rule, x0, x1))


def _operator(type_name: str, rule: Rule, name: str | None = None) -> Any:
    declared = declare(type_name, name=name or type_name.lower(), inputs=2)
    return declared(lambda x0, x1, inplace=False: _paired(rule, x0, x1))


def _scalar(type_name: str, name: str, build: Rule) -> Any:
    return declare(type_name, name=name, numbers="val")(build)


def _compare(type_name: str, name: str) -> tuple[Any, Any]:
    """A comparison or a logical function, and its form that takes a scalar."""
    rule = getattr(kt, name)
    with_scalar = _scalar(f"{type_name}Scalar", f"{name}_scalar", lambda x0, val=1: rule(x0, val))
    return binary(type_name, rule, name), with_scalar


def magnitude(x: Tensor) -> Tensor:
    """`abs`, with a slope of 1 at 0."""
    return with_gradient(kt.abs(x), [x], lambda g, y, x: [kt.where(x < 0, -g, g)])


add2 = _operator("Add2", operator.add)
bc_add2 = _operator("BcAdd2", operator.add, "bc_add2")
sub2 = _operator("Sub2", operator.sub)
mul2 = _operator("Mul2", operator.mul)
div2 = _operator("Div2", operator.truediv)
pow2 = _operator("Pow2", operator.pow)
atan2 = binary("ATan2", kt.arctan2)
minimum2 = binary("Minimum2", lambda a, b: kt.where(a < b, a, b))
maximum2 = binary("Maximum2", lambda a, b: kt.where(a > b, a, b))

add_scalar = _scalar("AddScalar", "add_scalar", lambda x, val=1, inplace=False: x + val)
mul_scalar = _scalar("MulScalar", "mul_scalar", lambda x, val=1, inplace=False: x * val)
r_sub_scalar = _scalar("RSubScalar", "r_sub_scalar", lambda x, val=1: val - x)
r_div_scalar = _scalar("RDivScalar", "r_div_scalar", lambda x, val=1: val / x)
r_pow_scalar = _scalar("RPowScalar", "r_pow_scalar", lambda x, val=1: val**x)
minimum_scalar = _scalar(
    "MinimumScalar", "minimum_scalar", lambda x, val=1.0: kt.where(x < val, x, val)
)
maximum_scalar = _scalar(
    "MaximumScalar", "maximum_scalar", lambda x, val=1.0: kt.where(x > val, x, val)
)
reset_nan = _scalar("ResetNaN", "reset_nan", lambda x0, val=0: kt.where(kt.isnan(x0), val, x0))
reset_inf = _scalar("ResetInf", "reset_inf", lambda x0, val=0: kt.where(kt.isinf(x0), val, x0))

equal, equal_scalar = _compare("Equal", "equal")
not_equal, not_equal_scalar = _compare("NotEqual", "not_equal")
greater, greater_scalar = _compare("Greater", "greater")
greater_equal, greater_equal_scalar = _compare("GreaterEqual", "greater_equal")
less, less_scalar = _compare("Less", "less")
less_equal, less_equal_scalar = _compare("LessEqual", "less_equal")
logical_and, logical_and_scalar = _compare("LogicalAnd", "logical_and")
logical_or, logical_or_scalar = _compare("LogicalOr", "logical_or")
logical_xor, logical_xor_scalar = _compare("LogicalXor", "logical_xor")
logical_not = declare("LogicalNot", name="logical_not")(lambda x0: kt.logical_not(x0))
isnan = declare("IsNaN", name="isnan")(lambda x0: kt.isnan(x0))
isinf = declare("IsInf", name="isinf")(lambda x0: kt.isinf(x0))

identity = unary("Identity", lambda x: x)
abs = unary("Abs", magnitude)
exp = unary("Exp", kt.exp)
log = unary("Log", kt.log)
erf = unary("Erf", kt.erf)
sin = unary("Sin", kt.sin)
cos = unary("Cos", kt.cos)
tan = unary("Tan", kt.tan)
sinh = unary("Sinh", kt.sinh)
cosh = unary("Cosh", kt.cosh)
asin = unary("ASin", kt.arcsin)
acos = unary("ACos", kt.arccos)
atan = unary("ATan", kt.arctan)
asinh = unary("ASinh", kt.arcsinh)
acosh = unary("ACosh", kt.arccosh)
atanh = unary("ATanh", kt.arctanh)
ceil = unary("Ceil", lambda x: straight_through(kt.ceil(x), x))
floor = unary("Floor", lambda x: straight_through(kt.floor(x), x))
round = unary("Round", lambda x: straight_through(kt.round(x, mode="half_away_from_zero"), x))


@declare("PowScalar")
def pow_scalar(x: Tensor, val: float = 1, inplace: bool = False) -> Tensor:
    return kt.sqrt(x) if val == 0.5 else x ** float(val)


@declare("Sign", numbers="alpha")
def sign(x: Tensor, alpha: Any = 1.0) -> Tensor:
    """-1, 1, or `alpha` at zero. The gradient passes straight through."""
    return straight_through(kt.where(x > 0, 1, kt.where(x < 0, -1, kt.asarray(alpha, x.dtype))), x)


@declare("AddN")
def add_n(*x: Tensor) -> Tensor:
    same_shape(*x)
    return functools.reduce(operator.add, x)


@declare("MulN")
def mul_n(*x: Tensor) -> Tensor:
    same_shape(*x)
    return functools.reduce(operator.mul, x)


@declare("Mod2", inputs=2, typed=True)
def mod2(x0: Tensor, x1: Tensor, fmod: bool = False) -> Tensor:
    """The remainder, with the sign of `x0`; for integers without `fmod`, that of `x1`."""
    rest = _paired(kt.remainder, x0, x1)
    if x0.dtype == "float32":
        rest = kt.copysign(kt.abs(x0) % kt.abs(x1), x0)
    elif fmod:
        rest = kt.where(kt.not_equal(rest, 0) & ((x0 < 0) ^ (x1 < 0)), rest - x1, rest)
    return kt.disconnected_grad(rest)


@declare("BitShift", inputs=2, indices="shift", typed=True)
def bit_shift(x: Tensor, shift: Tensor, direction: str = "LEFT") -> Tensor:
    """Shift within the width of the integers that `x` holds."""
    rule = chosen({"LEFT": kt.left_shift, "RIGHT": kt.right_shift}, direction, "direction")
    dtype = "int64" if x.dtype == "float32" else x.dtype
    moved = _paired(rule, kt.astype(x, dtype), kt.astype(shift, dtype))
    return kt.where((shift >= 0) & (shift < 8 * np.dtype(dtype).itemsize), moved, 0)


@declare("Where", inputs=3)
def where(condition: Tensor, x_true: Tensor, x_false: Tensor) -> Tensor:
    """Choose by a condition that has the leading axes of the two others."""
    same_shape(x_true, x_false)
    fits = condition.static_shape == x_true.static_shape[: condition.ndim]
    require(fits, "the condition must have the leading axes of the other inputs")
    mask = kt.expand_dims(kt.not_equal(condition, 0), list(range(condition.ndim, x_true.ndim)))
    return kt.where(mask, x_true, x_false)
