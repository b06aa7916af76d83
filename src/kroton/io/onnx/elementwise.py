"""Casts and elementwise functions, one row each."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from kroton.io.onnx import special
from kroton.io.onnx.control import Step, loop
from kroton.io.onnx.graph import Builder, Value, floor_quotient, larger, smaller
from kroton.io.onnx.rules import Sizes, rule, signed, widened
from kroton.ops.composite import Relu
from kroton.ops.elemwise import Elemwise
from kroton.ops.functions import sigmoid
from kroton.ops.promotion import Cast
from kroton.ops.special import ndtr

Table = dict[str, Callable[..., Any]]


def _operators(**kinds: str) -> Table:
    return {
        name: lambda x, *others, kind=kind: x.apply(kind, *others) for name, kind in kinds.items()
    }


def _truncated_remainder(x: Value, y: Value) -> tuple[Value, Value]:
    """C's remainder, and whether NumPy's is one `y` further on."""
    rest = x.apply("Mod", y, fmod=1)
    return rest, ((rest < 0) & (y > 0)) | ((rest > 0) & (y < 0))


def _floor_divide(x: Value, y: Value) -> Value:
    rest, further = _truncated_remainder(x, y)
    return y.equals(0).where(x / y, ((x - rest) / y).apply("Round") - further.cast(x.dtype))


def _remainder(x: Value, y: Value) -> Value:
    rest, further = _truncated_remainder(x, y)
    return further.where(rest + y, rest)


def _trunc(x: Value) -> Value:
    return abs(x).apply("Floor") * x.apply("Sign")


def _round_away(x: Value) -> Value:
    whole = _trunc(x)
    return (abs(x - whole) >= 0.5).where(whole + x.apply("Sign"), whole)


def _shifted(x: Value, count: Value, direction: str) -> Value:
    count = count.cast("uint64")
    moved = x.cast("uint64").apply("BitShift", count.apply("BitwiseAnd", 63), direction=direction)
    return (moved * (count < 64).cast("uint64")).cast(x.dtype)


def _right_shift(x: Value, count: Value) -> Value:
    ones = 0 - (x < 0).cast(x.dtype)
    return _shifted(x.apply("BitwiseXor", ones), count, "RIGHT").apply("BitwiseXor", ones)


def _integer_power(base: Value, exponent: Value, sizes: Sizes) -> Value:
    """By squaring, because `Pow` goes through floats."""
    g, odd = base.builder, exponent.apply("BitwiseAnd", 1).equals(1)

    def step(_: Value, total: Value, square: Value, bits: Value) -> Step:
        total = bits.apply("BitwiseAnd", 1).equals(1).where(total * square, total)
        return Step([total, square * square, bits / 2])

    known = exponent.uniform
    steps = known.bit_length() if known is not None and known >= 0 else 64
    firsts = [g.size(1), signed(base), exponent.cast("uint64")]
    (total, *_), _, _ = loop(
        g, steps, [replace(x.expand(sizes), sizes=sizes) for x in firsts], step
    )
    if base.dtype == "uint64":
        return total
    return (exponent < 0).where(abs(base).equals(1).where(odd.where(base, 1), 0), total)


_BOOLEANS: Table = {
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "equal": lambda x, y: x.equals(y),
    "not_equal": operator.xor,
}
_NUMBERS: Table = {
    **_operators(add="Add", subtract="Sub", multiply="Mul", absolute="Abs", equal="Equal"),
    **_operators(less="Less", less_equal="LessOrEqual"),
    **_operators(greater="Greater", greater_equal="GreaterOrEqual"),
    **dict.fromkeys(["real", "conj"], lambda x: x),
    "imag": lambda x: x.builder.literal(np.array(0), x.dtype).expand(x.sizes),
    "not_equal": lambda x, y: ~x.equals(y),
    "maximum": larger,
    "minimum": smaller,
    "negative": lambda x: -signed(x),
    "square": lambda x: x * x,
}
_INTEGERS: Table = {
    **_NUMBERS,
    **_operators(bitwise_and="BitwiseAnd", bitwise_or="BitwiseOr", bitwise_xor="BitwiseXor"),
    **_operators(invert="BitwiseNot"),
    **dict.fromkeys(["floor", "ceil", "trunc", "rint", "round_away"], lambda x: x),
    "sign": lambda x: (x > 0).cast("int64") - (x < 0).cast("int64"),
    "floor_divide": floor_quotient,
    "remainder": lambda x, y: y.equals(0).where(0, x - floor_quotient(x, y) * y),
    "left_shift": lambda x, count: _shifted(x, count, "LEFT"),
    "right_shift": _right_shift,
}
_FLOATS: Table = {
    **_NUMBERS,
    **_operators(divide="Div", reciprocal="Reciprocal", power="Pow", sqrt="Sqrt"),
    **_operators(floor="Floor", ceil="Ceil", rint="Round", isnan="IsNaN", isinf="IsInf"),
    **_operators(sin="Sin", cos="Cos", tanh="Tanh"),
    **{name: getattr(special, name) for name in special.__all__},
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "trunc": _trunc,
    "round_away": _round_away,
    "sign": lambda x: x.apply("IsNaN").where(x, x.apply("Sign")),
    "exp2": lambda x: x.builder.op("Pow", 2, x),
    "log2": lambda x: special.log(x) / math.log(2),
    "log10": lambda x: special.log(x) / math.log(10),
    "angle": lambda x: x.apply("IsNaN").where(x, special.signbit(x).cast(x.dtype) * math.pi),
}


def _gelu(x: Value, gate: Value) -> Value | None:
    """The formula that runtimes have one kernel for, if this is `x * ndtr(x)`."""
    if x.dtype != "float32" or not gate.source or gate.source.op != ndtr:
        return None
    if x.wire is not gate.source.arguments[0].wire or x.sizes != gate.sizes:
        return None
    return x * 0.5 * ((x / math.sqrt(2)).apply("Erf") + 1)


def _as_gate(x: Value, other: Value) -> Value:
    """A sigmoid that scales an activation needs only the absolute accuracy of the fast kernel."""
    if x.dtype == "float32" and x.source and x.source.op == sigmoid and other.data is None:
        return x.source.arguments[0].cast(x.dtype).apply("Sigmoid")
    return x


def _where(sizes: Sizes, condition: Value, then: Value, otherwise: Value) -> Value:
    """A switch that is fixed, as one for dropout may be, needs nothing of its other side."""
    if condition.uniform is None:
        return condition.where(then, otherwise)
    chosen = then if condition.uniform else otherwise
    return chosen if chosen.sizes == sizes else chosen.expand(sizes)


def elementwise(name: str, sizes: Sizes, *operands: Value) -> Value | None:
    """None if ONNX has nothing for the function of that name."""
    if name == "where":
        condition, *sides = operands
        return _where(sizes, condition, *(widened(x) if x.is_float else x for x in sides))
    if operands[0].dtype == "bool" and name in _BOOLEANS:
        return _BOOLEANS[name](*operands)
    operands = tuple(map(widened, operands))
    if name == "multiply":
        a, b = operands
        return _gelu(a, b) or _as_gate(a, b) * _as_gate(b, a)
    if name == "power" and not operands[0].is_float:
        return _integer_power(operands[0], operands[1], sizes)
    function = (_FLOATS if operands[0].is_float else _INTEGERS).get(name)
    return function(*operands) if function else None


@rule(Elemwise, widens=False)
def _elementwise(g: Builder, op: Elemwise, sizes: Sizes, *operands: Value) -> Value | None:
    return elementwise(op.scalar.name, sizes, *operands)


@rule(Cast, widens=False)
def _cast(g: Builder, op: Cast, sizes: Sizes, x: Value) -> Value:
    return x


@rule(Relu)
def _relu(g: Builder, op: Relu, sizes: Sizes, x: Value) -> Value | None:
    return x.apply("Relu") if x.is_float else None
