"""NumPy 1's rules for the dtype of a result, in which a scalar counted by its value.

    float32 array * float64 scalar  ->  float32    (NumPy 2: float64)
    uint8 scalar + 100              ->  int64      (NumPy 2: uint8)
    uint8 array * -1                ->  int16      (NumPy 2: an error)

Scalars are cast to the dtype that NumPy 1 would have chosen, and NumPy 2 then agrees.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

_CATEGORIES = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 2}
_PYTHON_NUMBERS = (bool, int, float, complex)


def promote(*operands: Any) -> tuple[Any, ...]:
    """`operands` with their scalars cast, or as they are unless all are numbers or arrays."""
    np = sys.modules.get("numpy")
    if np is None:
        return operands
    arrays, scalars = [], []
    for x in operands:
        if isinstance(x, np.ndarray) and x.ndim:
            arrays.append(x.dtype)
        elif type(x) in _PYTHON_NUMBERS or isinstance(x, np.ndarray | np.generic):
            scalars.append(x)
        else:
            return operands
    if not scalars:
        return operands
    dtype = _result_type(tuple(arrays), *[_describe(np, x, bool(arrays)) for x in scalars])
    if dtype is None:
        return operands
    return tuple([_cast(np, x, dtype) for x in operands])


def promote_pair(a: Any, b: Any) -> tuple[Any, ...]:
    """The same for an operator, with the common cases decided by the operands' types alone."""
    try:
        rule = _rules[type(a), type(b)]
    except KeyError:
        rule = _rules[type(a), type(b)] = _rule_for(a, b)
    return rule(a, b) if rule else (a, b)


_rules: dict[tuple[type, type], Callable[[Any, Any], tuple[Any, ...]] | None] = {}


def _rule_for(a: Any, b: Any) -> Callable[[Any, Any], tuple[Any, ...]] | None:
    np, pair = sys.modules.get("numpy"), (a, b)
    if np is None or not all(
        type(x) in _PYTHON_NUMBERS or isinstance(x, np.ndarray | np.number | np.bool_) for x in pair
    ):
        return None
    arrays = [isinstance(x, np.ndarray) for x in pair]
    if all(arrays):
        return lambda a, b: (a, b) if a.ndim and b.ndim else promote(a, b)
    if any(arrays):
        if type(b if arrays[0] else a) not in (float, int):
            return promote
        if arrays[0]:
            return lambda a, b: (a, b) if _absorbs(a, b) else promote(a, b)
        return lambda a, b: (a, b) if _absorbs(b, a) else promote(a, b)
    if any(isinstance(x, np.floating) for x in pair):
        kind = np.result_type(*map(type, pair)).type
        return lambda a, b: (kind(a), kind(b))
    return promote


def _absorbs(array: Any, number: float) -> bool:
    """Whether both NumPys plainly give the array's dtype."""
    return array.ndim and array.dtype.char in "df" and -32768 <= number <= 65535


def _cast(np: Any, x: Any, dtype: Any) -> Any:
    if isinstance(x, np.ndarray):
        return x if x.ndim else x.astype(dtype, copy=False)
    return dtype.type(x)


def _describe(np: Any, scalar: Any, by_value: bool) -> tuple[Any, Any, bool]:
    """Its dtype, the least that holds its value, and whether a signed one of that size does."""
    array = np.asarray(scalar)
    least = np.min_scalar_type(array) if by_value else array.dtype
    return array.dtype, least, least.kind == "u" and int(array) < 1 << 8 * least.itemsize - 1


@functools.cache
def _result_type(arrays: tuple[Any, ...], *scalars: tuple[Any, Any, bool]) -> Any:
    np, dtypes = sys.modules["numpy"], [dtype for dtype, _, _ in scalars]
    if any(dtype.kind not in _CATEGORIES for dtype in (*arrays, *dtypes)):
        return None
    category = max((_CATEGORIES[dtype.kind] for dtype in arrays), default=-1)
    if any(_CATEGORIES[dtype.kind] > category for dtype in dtypes):
        return np.result_type(*arrays, *dtypes)
    result = np.result_type(*arrays)
    for _, least, fits_signed in scalars:
        signed = fits_signed and result.kind == "i"
        result = np.promote_types(result, f"i{least.itemsize}" if signed else least)
    return result
