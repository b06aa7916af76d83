"""NumPy's functions whose results have changed, for the calls in code of NumPy 1's time."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from kroton.compat.launcher.arrays import peek
from kroton.compat.launcher.promotion import promote


def _promoted(operands: slice, function: Any, /, *args: Any, **keywords: Any) -> Any:
    arguments = list(args)
    if "dtype" not in keywords:
        places = [i for i in range(len(args))[operands] if args[i] is not None]
        for place, value in zip(places, promote(*(args[i] for i in places)), strict=True):
            arguments[place] = value
    return function(*arguments, **keywords)


def _rounded(function: Any, x: Any, /, *args: Any, **keywords: Any) -> Any:
    """Integers gave floats."""
    np, result = sys.modules["numpy"], function(x, *args, **keywords)
    whole = isinstance(result, np.ndarray | np.generic) and result.dtype.kind in "biu"
    return result.astype(np.promote_types(result.dtype, "float16")) if whole else result


def _expanded(function: Any, a: Any, axis: Any) -> Any:
    """An axis beyond the last stood for the last."""
    return function(a, min(axis, sys.modules["numpy"].ndim(a)) if type(axis) is int else axis)


def _summed(function: Any, a: Any, *args: Any, **keywords: Any) -> Any:
    return sum(a) if hasattr(type(a), "__next__") else function(a, *args, **keywords)


_BINARY = """add arctan2 equal floor_divide fmax fmin fmod greater greater_equal hypot less
    less_equal logaddexp maximum minimum mod multiply not_equal power remainder subtract
    true_divide divide"""
NUMPY1_CALLS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(_BINARY.split(), partial(_promoted, slice(2))),
    **dict.fromkeys(("ceil", "fix", "floor", "trunc"), _rounded),
    "clip": partial(_promoted, slice(3)),
    "expand_dims": _expanded,
    "sum": _summed,
    "where": partial(_promoted, slice(1, 3)),
}


def as_it_was(calls: dict[str, Callable[..., Any]], function: Any, name: str) -> Any:
    """`function`, which the program calls `name`, with its old results if it is NumPy's."""
    np = sys.modules.get("numpy")
    if np and function is vars(np).get(name):
        return partial(calls[name], function)
    if np and name == "clip" and type(peek(function, "__self__")) is np.ndarray:
        return partial(calls[name], np.ndarray.clip, function.__self__)
    return function
