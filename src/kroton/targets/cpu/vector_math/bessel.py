"""Bessel functions of small whole orders, computed in float64."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable

from kroton.targets.cpu.emitter import Cell, Value
from kroton.targets.cpu.vector_math.exponentials import exp
from kroton.targets.cpu.vector_math.floats import (
    horner,
    known_order,
    like,
    outlined,
    patched,
)
from kroton.targets.cpu.vector_math.trigonometry import cos, sin

__all__ = ["bessel_i", "bessel_j"]

_HANKEL_TERMS = 22


def _hankel_from(n: int) -> float:
    return 22 + n * n / 2


def _hankel(n: int) -> list[float]:
    """The coefficients of the powers of `1 / x` in the expansions for a large `x`."""
    series = [1.0]
    for k in range(1, _HANKEL_TERMS):
        series.append(series[-1] * (4 * n * n - (2 * k - 1) ** 2) / (8 * k))
    return series


def _by_recurrence(n: int, x: Value, first_order: Value, *, is_modified: bool) -> Value:
    """Miller's method: `J_n(x)`, or `I_n(x) exp(-x)`, from `first_order` down, for `x >= 0`.

    Order `k` is kept divided by `(x / 2)^k`, so that nothing is divided by `x`. The even orders of
    `J`, and all those of `I`, have a known sum, which sets the scale.
    """
    half = x * 0.5
    square = half * half
    signed = square if is_modified else -square
    first = (first_order * 0.5).intrinsic("ceil") * 2
    higher, current, total, wanted = (Cell(like(x, 0)) for _ in range(4))
    highest = functools.reduce(Value.maximum, map(first.lane, range(x.lanes)))
    with x.emitter.loop(0, highest.cast("int64"), 2) as done:
        k = (highest - done.cast(x.dtype)).splat(x.lanes)
        even = k.equals(first).select(1, current.get())
        odd = k.fma(even, signed * higher.get())
        if is_modified:
            total.set(total.get().fma(square, even.fma(half, odd) * half))
        else:
            total.set((total.get() + even) * square)
        higher.set(odd)
        current.set((k - 1).fma(odd, signed * even))
        found = odd if n % 2 else current.get()
        wanted.set(k.equals(n // 2 * 2 + 2).select(found, wanted.get()))
    result = wanted.get() / total.get().fma(2, current.get())
    return functools.reduce(operator.mul, [half] * n, result)


def _scaled_hankel_j(n: int, x: Value) -> Value:
    series, inverse = _hankel(n), 1 / x
    z = -inverse * inverse
    p, q = horner(z, tuple(series[::2])), horner(z, tuple(series[1::2])) * inverse
    for _ in range(n % 4):  # Each order lags a quarter of a turn behind the last.
        p, q = q, -p
    return x.equals(math.inf).select(math.nan, (p + q) * cos(x) + (p - q) * sin(x))


@functools.cache
def _bessel_of(n: int, dtype: str, *, is_modified: bool) -> Callable[[Value], Value]:
    def bessel(x: Value) -> Value:
        is_far = ~(x < _hankel_from(n))
        near = is_far.select(0, x)
        root = near.intrinsic("sqrt")
        margin = root.fma(3, 7 + n) if dtype == "float32" else root.fma(5.5, 13 + n)
        first = margin + (near.minimum(root * 3.5) if is_modified else near)
        result = _by_recurrence(n, near, first, is_modified=is_modified)
        if not is_modified:
            scale = x.intrinsic("sqrt") * math.sqrt(math.pi)
            return patched(result, is_far, lambda: _scaled_hankel_j(n, x) / scale)

        def far() -> Value:
            return horner(-1 / x, tuple(_hankel(n))) / (x.intrinsic("sqrt") * math.sqrt(math.tau))

        growth = exp(x * 0.5)  # The whole would overflow before the result does.
        return patched(result, is_far, far) * growth * growth

    bessel.__name__ = f"bessel_{'i' if is_modified else 'j'}{n}_{dtype}"
    return outlined(bessel)


def _bessel(order: Value, x: Value, *, is_modified: bool) -> Value:
    n = known_order(order)
    of_size = _bessel_of(abs(n), x.dtype, is_modified=is_modified)
    result = of_size(x.intrinsic("fabs").cast("float64")).cast(x.dtype)
    if n % 2 == 0:
        return result
    return result * like(x, 1).intrinsic("copysign", x if is_modified or n > 0 else -x)


def bessel_i(order: Value, x: Value) -> Value:
    return _bessel(order, x, is_modified=True)


def bessel_j(order: Value, x: Value) -> Value:
    return _bessel(order, x, is_modified=False)
