"""Arithmetic, comparisons, casts, activations and random draws."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from kroton import tensor as kt
from kroton.core.dtypes import ALL_FLOATS, SIGNED
from kroton.core.variable import Variable
from kroton.io.onnx.importing.table import RULES, Node, fixed, option, rule
from kroton.io.onnx.importing.tensors import dtype_of
from kroton.ops import functions as fn
from kroton.ops.extents import extents
from kroton.ops.special import erf

_UNARY: dict[str, Callable[..., Variable]] = {
    "Abs": fn.absolute,
    "Acos": fn.arccos,
    "Acosh": fn.arccosh,
    "Asin": fn.arcsin,
    "Asinh": fn.arcsinh,
    "Atan": fn.arctan,
    "Atanh": fn.arctanh,
    "BitwiseNot": fn.invert,
    "Ceil": fn.ceil,
    "Cos": fn.cos,
    "Cosh": fn.cosh,
    "Erf": erf,
    "Exp": fn.exp,
    "Expm1": fn.expm1,
    "Floor": fn.floor,
    "HardSwish": kt.hard_swish,
    "Identity": lambda x: x,
    "IsNaN": fn.isnan,
    "Log": fn.log,
    "Log1p": fn.log1p,
    "Mish": kt.mish,
    "Neg": fn.negative,
    "Not": kt.logical_not,
    "Reciprocal": fn.reciprocal,
    "Relu": kt.relu,
    "Round": fn.rint,
    "Sigmoid": fn.sigmoid,
    "Sign": fn.sign,
    "Sin": fn.sin,
    "Sinh": fn.sinh,
    "Softplus": fn.softplus,
    "Softsign": kt.softsign,
    "Sqrt": fn.sqrt,
    "Tan": fn.tan,
    "Tanh": fn.tanh,
}
_BINARY: dict[str, Callable[..., Variable]] = {
    "Add": fn.add,
    "And": kt.logical_and,
    "BitwiseAnd": fn.bitwise_and,
    "BitwiseOr": fn.bitwise_or,
    "BitwiseXor": fn.bitwise_xor,
    "Equal": fn.equal,
    "Greater": fn.greater,
    "GreaterOrEqual": fn.greater_equal,
    "Less": fn.less,
    "LessOrEqual": fn.less_equal,
    "Max": fn.maximum,
    "Min": fn.minimum,
    "Mul": fn.multiply,
    "Or": kt.logical_or,
    "PRelu": lambda x, slope: fn.where(x > 0, x, x * slope),
    "Sub": fn.subtract,
    "Sum": fn.add,
    "Xor": kt.logical_xor,
}


def _unary(function: Callable[..., Variable]) -> Callable[..., Variable]:
    return lambda node, x: function(x)


def _folded(function: Callable[..., Variable]) -> Callable[..., Variable]:
    return lambda node, *operands: functools.reduce(function, operands)


RULES.update({name: _unary(function) for name, function in _UNARY.items()})
RULES.update({name: _folded(function) for name, function in _BINARY.items()})


@rule("Mean")
def mean(node: Node, *terms: Variable) -> Variable:
    return functools.reduce(fn.add, terms) / len(terms)


@rule("Where")
def where(node: Node, condition: Variable, x: Variable, y: Variable) -> Variable:
    return fn.where(condition, x, y)


def _rounds_alike(node: Node, a: Variable, b: Variable) -> bool:
    """Whether the quotient of integers is the same rounded down as rounded towards zero."""
    return a.dtype not in SIGNED or all(map(node.inference.is_nonnegative, (a, b)))


@rule("Div")
def divide(node: Node, a: Variable, b: Variable) -> Variable:
    if a.dtype in ALL_FLOATS:
        return a / b
    if _rounds_alike(node, a, b):
        return a // b
    return a // b + kt.astype(fn.not_equal(a % b, 0) & ((a < 0) ^ (b < 0)), a.dtype)


@rule("Mod")
def modulo(node: Node, a: Variable, b: Variable, *, fmod: int = 0) -> Variable:
    if not fmod:
        return a % b
    if a.dtype in ALL_FLOATS:
        return fn.copysign(abs(a) % abs(b), a)
    return a - divide(node, a, b) * b


@rule("Pow")
def power(node: Node, x: Variable, y: Variable) -> Variable:
    dtype = "float64" if y.dtype in ALL_FLOATS and x.dtype not in ALL_FLOATS else x.dtype
    return kt.astype(fn.power(kt.astype(x, dtype), kt.astype(y, dtype)), x.dtype)


@rule("BitShift")
def shift(node: Node, x: Variable, y: Variable, *, direction: str) -> Variable:
    return option({"LEFT": fn.left_shift, "RIGHT": fn.right_shift}, direction, "direction")(x, y)


@rule("IsInf")
def is_inf(node: Node, x: Variable, *, detect_negative: int = 1, detect_positive: int = 1) -> Any:
    return fn.isinf(x) & fn.where(x < 0, bool(detect_negative), bool(detect_positive))


@rule("Clip")
def clip(node: Node, x: Variable, min: Any = None, max: Any = None) -> Variable:
    return kt.clip(x, min, max)


@rule("Cast")
def cast(node: Node, x: Variable, *, to: int, saturate: int = 1, round_mode: str = "up") -> Any:
    """The last two attributes are for 8-bit floats alone."""
    return kt.astype(x, dtype_of(to))


@rule("CastLike")
def cast_like(
    node: Node, x: Variable, like: Variable, *, saturate: int = 1, round_mode: str = "up"
) -> Variable:
    return kt.astype(x, like.dtype)


@rule("Constant")
def constant(
    node: Node,
    *,
    value: np.ndarray | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
) -> Variable:
    forms = zip(
        (value, value_float, value_floats, value_int, value_ints),
        (None, "float32", "float32", "int64", "int64"),
        strict=True,
    )
    ((given, dtype),) = (form for form in forms if form[0] is not None)
    return kt.constant(given, dtype)


@rule("LeakyRelu")
def leaky_relu(node: Node, x: Variable, *, alpha: float = 0.01) -> Variable:
    return kt.leaky_relu(x, alpha)


@rule("ThresholdedRelu")
def thresholded_relu(node: Node, x: Variable, *, alpha: float = 1.0) -> Variable:
    return fn.where(x > alpha, x, 0)


@rule("Elu")
def elu(node: Node, x: Variable, *, alpha: float = 1.0) -> Variable:
    return kt.elu(x, alpha)


@rule("Selu")
def selu(node: Node, x: Variable, *, alpha: float = 1.67326319, gamma: float = 1.05070102) -> Any:
    return gamma * kt.elu(x, alpha)


@rule("HardSigmoid")
def hard_sigmoid(node: Node, x: Variable, *, alpha: float = 0.2, beta: float = 0.5) -> Variable:
    return kt.clip(alpha * x + beta, 0, 1)


@rule("Gelu")
def gelu(node: Node, x: Variable, *, approximate: str = "none") -> Variable:
    return kt.gelu(x, approximate=option({"none": False, "tanh": True}, approximate, "form"))


@rule("Dropout")
def dropout(
    node: Node, x: Variable, ratio: Any = None, training: Any = False, *, seed: int = 0
) -> tuple[Variable, Variable]:
    if not fixed(training, "the training mode"):
        return x, kt.ones_like(x, "bool")
    ratio = 0.5 if ratio is None else kt.astype(ratio, x.dtype)
    kept = node.stream.uniform(extents(x), dtype="float32") >= ratio
    return fn.where(kept, x / (1 - ratio), 0), kept


@rule("RandomNormal", "RandomNormalLike")
def normal(
    node: Node,
    like: Any = None,
    *,
    shape: Any = None,
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float = 0.0,
) -> Variable:
    sizes, kind = _form_of_draw(like, shape, dtype)
    return node.stream.normal(sizes, mean, scale, dtype=kind)


@rule("RandomUniform", "RandomUniformLike")
def uniform(
    node: Node,
    like: Any = None,
    *,
    shape: Any = None,
    dtype: int | None = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: float = 0.0,
) -> Variable:
    sizes, kind = _form_of_draw(like, shape, dtype)
    return node.stream.uniform(sizes, low, high, dtype=kind)


def _form_of_draw(like: Variable | None, shape: Any, dtype: int | None) -> tuple[Any, str]:
    sizes, usual = (shape, "float32") if like is None else (extents(like), like.dtype)
    return sizes, usual if dtype is None else dtype_of(dtype)
