"""Elementwise functions."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

import kroton as kt
from kroton import Apply, Variable
from kroton.errors import GraphTypeError
from kroton.extend import primitives
from kroton.extend.protocol import provide_attributes
from kroton.extend.types import COMPLEXES, DISCRETE, as_tensor

from .._door import (
    DERIVING,
    RUNNING,
    StandIn,
    door,
    dtype_or,
    elementwise,
    only_default,
    overridden,
)
from .._folding import known_value
from ..scalar.basic import ScalarOp

_SAME_NAME = """add angle arccos arccosh arcsin arcsinh arctan arctan2 arctanh bitwise_and
    bitwise_or bitwise_xor ceil complex conj cos cosh erf erfc erfcinv erfcx erfinv exp exp2 expm1
    floor gamma gammainc gammaincc gammaln imag invert isinf isnan log log10 log1p log2 maximum
    minimum power real sin sinh sqrt square tan tanh trunc where"""
_RENAMED = {
    "abs_": kt.absolute,
    "and_": kt.bitwise_and,
    "bitwise_not": kt.invert,
    "eq": kt.equal,
    "floor_div": kt.floor_divide,
    "ge": kt.greater_equal,
    "gt": kt.greater,
    "int_div": kt.floor_divide,
    "inv": kt.reciprocal,
    "iv": kt.bessel_i,
    "jv": kt.bessel_j,
    "le": kt.less_equal,
    "lt": kt.less,
    "mod": kt.remainder,
    "mul": kt.multiply,
    "neg": kt.negative,
    "neq": kt.not_equal,
    "or_": kt.bitwise_or,
    "pow": kt.power,
    "psi": kt.digamma,
    "round_half_away_from_zero": primitives.round_away,
    "round_half_to_even": kt.rint,
    "sgn": kt.sign,
    "sqr": kt.square,
    "sub": kt.subtract,
    "switch": kt.where,
    "true_div": kt.divide,
    "xor": kt.bitwise_xor,
}
PRIMITIVES = {name: elementwise(getattr(kt, name)) for name in _SAME_NAME.split()}
PRIMITIVES |= {name: elementwise(function) for name, function in _RENAMED.items()}

deg2rad, rad2deg = door(kt.deg2rad), door(kt.rad2deg)
isclose = door(kt.isclose)
i0, i1 = (functools.partial(elementwise(kt.bessel_i), order) for order in (0, 1))
j0, j1 = (functools.partial(elementwise(kt.bessel_j), order) for order in (0, 1))
tri_gamma = functools.partial(elementwise(kt.polygamma), 1)


class Elemwise(primitives.Elemwise, metaclass=StandIn):
    """Scalar operations take tensors as they are, so there is nothing to wrap.

    Only a subclass with its own derivatives has instances.
    """

    lookalikes = (primitives.Identity,)
    stands_for = (ScalarOp,)
    fixed_methods = RUNNING
    scalar_op: Any = None
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __new__(
        cls,
        scalar_op: Any,
        inplace_pattern: Any = None,
        name: str | None = None,
        nfunc_spec: Any = None,
        openmp: Any = None,
    ) -> Any:
        only_default("inplace_pattern", inplace_pattern or None)
        if not isinstance(scalar_op, ScalarOp | primitives.Elemwise | primitives.Identity):
            raise GraphTypeError(f"{scalar_op!r} is not a scalar operation")
        own = object.__new__(cls)
        return own if overridden(own, Elemwise, DERIVING[:3]) else scalar_op

    def __init__(self, scalar_op: Any, *options: Any, **named: Any) -> None:
        self.scalar_op = scalar_op

    def __str__(self) -> str:
        return f"{type(self).__name__}{{{self.scalar_op}}}"

    __repr__ = __str__

    def prepare(self, *operands: Any) -> list[Variable]:
        return self.make_node(*operands).inputs

    def make_node(self, *operands: Any) -> Apply:
        return self.scalar_op.make_node(*operands)


class DimShuffle(primitives.DimShuffle, metaclass=StandIn):
    def __new__(cls, input_broadcastable: Any, new_order: Any, inplace: bool = True) -> Any:
        for axis, broadcasts in enumerate(input_broadcastable):
            if not broadcasts and axis not in new_order:
                raise ValueError(f"cannot drop axis {axis}, which is not broadcastable")
        return primitives.DimShuffle(
            tuple(None if axis == "x" else int(axis) for axis in new_order)
        )


provide_attributes(
    primitives.DimShuffle,
    new_order=lambda op: tuple("x" if axis is None else axis for axis in op.order),
)


@door
def cast(x: Any, dtype: Any) -> Variable:
    x, dtype = as_tensor(x), dtype_or(dtype, None)
    if x.dtype in COMPLEXES and dtype not in COMPLEXES:
        raise GraphTypeError(f"cannot cast {x!r} to {dtype}; take real, imag, angle or abs")
    return x if x.dtype == dtype else kt.astype(x, dtype)


@door
def clip(x: Any, min: Any, max: Any) -> Variable:
    """Where the bounds cross, what lies below `min` still becomes `min`."""
    clipped = kt.clip(x, min, max)
    ordered = min is None or max is None or np.all(known_value(kt.less_equal(min, max)))
    return clipped if ordered else kt.where(kt.less(x, min), min, clipped)


@door
def round(a: Any, mode: str | None = None) -> Variable:
    return kt.round(a, mode=mode or "half_to_even")


def iround(a: Any, mode: str | None = None) -> Variable:
    return cast(round(a, mode), "int64")


@door
def allclose(
    a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False
) -> Variable:
    return kt.all(kt.isclose(a, b, rtol, atol, equal_nan))


@door
def largest(*args: Any) -> Variable:
    return functools.reduce(kt.maximum, map(as_tensor, args))


@door
def smallest(*args: Any) -> Variable:
    return functools.reduce(kt.minimum, map(as_tensor, args))


@door
def fill(model: Any, value: Any) -> Variable:
    return kt.broadcast_arrays(model, value)[1]


second = fill


@door
def complex_from_polar(abs: Any, angle: Any) -> Variable:
    return kt.complex(abs * kt.cos(angle), abs * kt.sin(angle))


@door
def chi2sf(x: Any, k: Any) -> Variable:
    return kt.gammaincc(kt.astype(k, "float64") / 2, kt.maximum(kt.astype(x, "float64"), 0) / 2)


@door
def gammal(k: Any, x: Any) -> Variable:
    return kt.gammainc(k, x) * kt.gamma(k)


@door
def gammau(k: Any, x: Any) -> Variable:
    return kt.gammaincc(k, x) * kt.gamma(k)


@door
def divmod(x: Any, y: Any) -> tuple[Variable, Variable]:
    return kt.floor_divide(x, y), kt.remainder(x, y)


@door
def ceil_intdiv(a: Any, b: Any) -> Variable:
    quotient, rest = divmod(a, b)
    return quotient + kt.not_equal(rest, 0)


@door
def div_proxy(x: Any, y: Any) -> Variable:
    """Python 2's `/`, which rounds the quotient of integers down."""
    x, y = as_tensor(x), as_tensor(y)
    return x // y if x.dtype in DISCRETE and y.dtype in DISCRETE else x / y
