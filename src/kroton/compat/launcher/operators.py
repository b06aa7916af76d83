"""Arithmetic as NumPy 1 did it, for the code that `operator_syntax` has rewritten."""

from __future__ import annotations

import builtins
import operator
import sys
from collections.abc import Callable
from typing import Any

from kroton.compat.launcher.promotion import promote_pair

Binary = Callable[[Any, Any], Any]

# Between two values of these types, an operator means what it always has.
NUMBERS = {bool, float, int}
PLAIN = {*NUMBERS, complex, dict, list, set, str, tuple, type(None)}
SEQUENCES = {list, str, tuple}

_UFUNCS = {
    **{"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "true_divide"},
    **{"floordiv": "floor_divide", "mod": "remainder", "pow": "power"},
    **{"lshift": "left_shift", "rshift": "right_shift"},
    **{"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"},
}


def install_helpers(helpers: dict[str, Any]) -> None:
    """Rewritten code finds these among the built-in names, whatever globals it is run with."""
    vars(builtins).update({helper_name(name): helper for name, helper in helpers.items()})


def helper_name(name: str) -> str:
    return f"__old_{name}__"


def admit_wide_scalars(np: Any) -> None:
    """These are the dtypes of Python's own numbers, so they need no promotion either."""
    NUMBERS.update([np.float64, np.int64])
    PLAIN.update(NUMBERS)


def _is_numpy(x: Any, kinds: str) -> bool:
    np = sys.modules.get("numpy")
    return np is not None and isinstance(x, np.ndarray | np.generic) and x.dtype.kind in kinds


def _subtract(a: Any, b: Any) -> Any:
    try:
        return a - b
    except TypeError:
        if not (_is_numpy(a, "b") and _is_numpy(b, "b")):
            raise
    return a ^ b


def negative(x: Any) -> Any:
    return ~x if type(x) not in PLAIN and _is_numpy(x, "b") else -x


def power(a: Any, b: Any) -> Any:
    """A negative power of an integer was a float, which in an array was then truncated."""
    try:
        return a**b
    except ValueError:
        if not (_is_numpy(a, "iu") or _is_numpy(b, "i")):
            raise
    np = sys.modules["numpy"]
    result = np.float_power(a, b)
    return result.astype(np.result_type(a, b)) if result.ndim else result


def promoting(function: Binary, plain: Binary | None = None) -> Binary:
    plain = plain or function

    def apply(a: Any, b: Any) -> Any:
        if type(a) in PLAIN and type(b) in PLAIN:
            return plain(a, b)
        a, b = promote_pair(a, b)
        return function(a, b)

    return apply


def _in_place(name: str, binary: Binary) -> Binary:
    function = getattr(operator, f"__i{name}__")

    def apply(a: Any, b: Any) -> Any:
        if type(a) in PLAIN and type(b) in PLAIN:
            return function(a, b)
        if not _is_numpy(a, "biufc"):
            return function(*promote_pair(a, b))
        np = sys.modules["numpy"]
        if not isinstance(a, np.ndarray):
            return binary(a, b)
        b = promote_pair(a, b)[1]
        try:
            return function(a, b)
        except TypeError as error:
            if "same_kind" not in str(error):
                raise
        # Until NumPy 1.10, an array of integers could be scaled by a float.
        return getattr(np, _UFUNCS[name])(a, b, out=a, casting="unsafe")

    return apply


ARITHMETIC = {name: promoting(getattr(operator, f"__{name}__")) for name in _UFUNCS}
ARITHMETIC |= {"sub": promoting(_subtract, operator.sub), "pow": promoting(power)}
ARITHMETIC |= {f"i{name}": _in_place(name, ARITHMETIC[name]) for name in _UFUNCS}

HELPERS = ARITHMETIC | {
    **{"neg": negative, "type": type, "slice": slice},
    **{"numbers": NUMBERS, "plain": PLAIN, "sequences": SEQUENCES},
}
