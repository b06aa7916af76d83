"""Python 2's division, rounding, sums and hashes."""

from __future__ import annotations

import functools
import math
import numbers
import operator
from typing import Any

import numpy as np

from kroton.compat.launcher.arrays import peek
from kroton.compat.launcher.operators import ARITHMETIC
from kroton.compat.launcher.promotion import promote
from kroton.compat.launcher.py2.strings import as_text, old_ord

_WORD = 2**64


def _is_whole(x: Any) -> bool:
    """Arrays of integers count, and so do symbolic ones, which Theano also divided that way."""
    if isinstance(x, int | float):
        return isinstance(x, int)
    if type(x) in (list, tuple):
        return all(map(_is_whole, x))
    dtype = peek(x, "dtype")
    if isinstance(dtype, str):
        return dtype.startswith(("int", "uint", "bool"))
    return getattr(dtype, "kind", "f") in "biu"


def floors(a: Any, b: Any) -> bool:
    """pandas and SciPy's sparse matrices gave the true quotient, as did uint64 with a sign."""
    if not (_is_whole(a) and _is_whole(b)):
        return False
    if any(np.uint64 is getattr(peek(x, "dtype"), "type", None) for x in (a, b)):
        return np.result_type(*map(np.asarray, promote(a, b))).kind != "f"
    return not any(type(x).__module__.startswith(("pandas", "scipy.sparse")) for x in (a, b))


def divide(a: Any, b: Any) -> Any:
    if type(a) is int and type(b) is int:
        return a // b
    if type(a) is float and type(b) in (float, int):
        return a / b
    return ARITHMETIC["floordiv" if floors(a, b) else "truediv"](a, b)


def divide_in_place(a: Any, b: Any) -> Any:
    return ARITHMETIC["ifloordiv" if floors(a, b) else "itruediv"](a, b)


def _to_whole_float(function: np.ufunc, x: Any) -> float:
    return float(function(x.item() if isinstance(x, np.ndarray) else float(x)))


def ceil(x: Any) -> float:
    return _to_whole_float(np.ceil, x)


def floor(x: Any) -> float:
    return _to_whole_float(np.floor, x)


def old_round(number: Any, ndigits: int = 0) -> Any:
    """Gives a float, and takes halves away from zero."""
    if not isinstance(number, numbers.Real) and not hasattr(type(number), "__float__"):
        return round(number, ndigits)
    value = float(number.item() if isinstance(number, np.ndarray) else number)
    if math.isfinite(value):
        top, bottom = value.as_integer_ratio()
        unit = bottom * 10 ** max(-ndigits, 0)
        if 2 * top * 10 ** max(ndigits, 0) % (2 * unit) == unit:
            value = math.nextafter(value, math.copysign(math.inf, value))
    return round(value, ndigits)


def old_sum(items: Any, start: Any = 0) -> Any:
    """Small scalars widened as they were added, and floats had no compensation for rounding."""
    if type(items) in (list, tuple):
        types = {type(start), *map(type, items)}
        if types <= {bool, int}:
            return sum(items, start)
        if types <= {bool, float, int}:
            return functools.reduce(operator.add, items, start)
    return functools.reduce(ARITHMETIC["add"], items, start)


def old_hash(value: Any) -> int:
    """That of a string was the same in every run, so programs made features and seeds from it."""
    if isinstance(value, str | bytes):
        codes = [*map(old_ord, as_text(value))]
        state = codes[0] << 7 if codes else 0
        for code in codes:
            state = (state * 1000003 ^ code) % _WORD
        state ^= len(codes)
    elif type(value) is tuple:
        state, factor = 0x345678, 1000003
        for position, item in enumerate(value, 1):
            state = (state ^ old_hash(item)) * factor % _WORD
            factor += 82520 + 2 * (len(value) - position)
        state += 97531
    else:
        return hash(value)
    signed = (state + _WORD // 2) % _WORD - _WORD // 2
    return -2 if signed == -1 else signed
