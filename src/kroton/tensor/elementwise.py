"""Elementwise functions that are composed from the primitive ones."""

from __future__ import annotations

import math
from typing import Any

from kroton.core.dtypes import COMPLEXES, DISCRETE
from kroton.core.op import as_tensor
from kroton.core.variable import Variable, constant
from kroton.errors import GraphTypeError
from kroton.ops.functions import (
    absolute,
    copysign,
    equal,
    isinf,
    isnan,
    maximum,
    minimum,
    rint,
    round_away,
    softplus,
    where,
)
from kroton.ops.gather import Require
from kroton.ops.promotion import cast, promote
from kroton.tensor.arguments import check_device, known_integer


def number_like(number: float, x: Variable) -> Variable:
    """A constant with the dtype of `x`, so that it neither widens `x` nor loses digits."""
    return constant(number, x.dtype)


def as_float(x: Any) -> Variable:
    return promote([as_tensor(x)], "float")[0]


def astype(x: Any, dtype: Any, *, copy: bool = True, device: str | None = None) -> Variable:
    """`x` converted as NumPy does: floats are truncated to integers, and integers wrap.

    Variables are immutable, so a copy is the same as none.
    """
    check_device(device)
    return cast(x, dtype)


def positive(x: Any) -> Variable:
    """`+x`, which is `x`."""
    return as_tensor(x)


def signbit(x: Any) -> Variable:
    """Whether the sign bit is set, as it is in -0.0.

    >>> kt.signbit([-0.0, 0.0, -2.0]).eval()
    array([ True, False,  True])
    """
    x = as_float(x)
    if x.dtype in COMPLEXES:
        raise GraphTypeError(f"{x!r} is complex, so it has no sign bit")
    return copysign(1, x) < 0


def require(x: Any, condition: Any, message: str = "a required condition is false") -> Variable:
    """`x`; but a function that computes it raises `CheckError` if the scalar `condition` is false.

    >>> x = kt.scalar("x")
    >>> float(kt.require(x, x > 0, "x must be positive").eval({x: 2}))
    2.0
    """
    return Require(message)(x, condition)


def clip(x: Any, min: Any = None, max: Any = None) -> Variable:
    """`x` limited to [min, max]. None leaves a side open. At a bound, `x` gets the gradient."""
    x = as_tensor(x)
    x = x if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)


def round(x: Any, decimals: int = 0, mode: str = "half_to_even") -> Variable:
    """Round to `decimals` places. `mode` may also be "half_away_from_zero"."""
    modes = {"half_to_even": rint, "half_away_from_zero": round_away}
    if mode not in modes:
        raise GraphTypeError(f"mode must be {' or '.join(modes)}, not {mode!r}")
    x, decimals = as_tensor(x), known_integer(decimals, "decimals")
    if x.dtype in DISCRETE:
        return x if decimals >= 0 else cast(round(cast(x, "float64"), decimals, mode), x.dtype)
    if not decimals:
        return modes[mode](x)
    scale = number_like(10.0 ** abs(decimals), x)
    return modes[mode](x * scale) / scale if decimals > 0 else modes[mode](x / scale) * scale


def deg2rad(x: Any) -> Variable:
    """Degrees in radians."""
    x = as_float(x)
    return x * number_like(math.pi / 180, x)


def rad2deg(x: Any) -> Variable:
    """Radians in degrees."""
    x = as_float(x)
    return x * number_like(180 / math.pi, x)


def logaddexp(a: Any, b: Any) -> Variable:
    """`log(exp(a) + exp(b))`, without overflow."""
    a, b = promote([a, b], "float")
    first = a >= b
    high, low = where(first, a, b), where(first, b, a)
    return high + softplus(where(isinf(high) & equal(low, high), 0, low - high))


def isfinite(x: Any) -> Variable:
    """Whether each element is neither infinite nor NaN."""
    x = as_tensor(x)
    return ~(isnan(x) | isinf(x))


def isclose(
    a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False
) -> Variable:
    """Whether `|a - b| <= atol + rtol * |b|`. An infinity is close only to itself."""
    a, b = promote([a, b], "float")
    close = (absolute(a - b) <= atol + rtol * absolute(b)) & isfinite(b) | equal(a, b)
    return close | isnan(a) & isnan(b) if equal_nan else close


def logical_and(a: Any, b: Any) -> Variable:
    """Where both are not zero."""
    return cast(a, "bool") & cast(b, "bool")


def logical_or(a: Any, b: Any) -> Variable:
    """Where either is not zero."""
    return cast(a, "bool") | cast(b, "bool")


def logical_xor(a: Any, b: Any) -> Variable:
    """Where just one of them is zero."""
    return cast(a, "bool") ^ cast(b, "bool")


def logical_not(x: Any) -> Variable:
    """Where `x` is zero."""
    return ~cast(x, "bool")
