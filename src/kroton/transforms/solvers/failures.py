"""What a solver gives when it has not reached its tolerance."""

from __future__ import annotations

import math

from kroton import tensor as kt
from kroton.core.variable import Variable
from kroton.errors import ArgumentError


def check_options(on_error: str, **positive: float) -> None:
    if on_error not in ("raise", "nan"):
        raise ArgumentError(f'on_error is "raise" or "nan", not {on_error!r}')
    for name, value in positive.items():
        if not (isinstance(value, int | float) and value > 0):
            raise ArgumentError(f"{name} must be a positive number, not {value!r}")


def if_solved(x: Variable, is_solved: Variable, on_error: str, message: str) -> Variable:
    if on_error == "raise":
        return kt.require(x, is_solved, message)
    return x * kt.astype(kt.where(is_solved, 1.0, math.nan), x.dtype)  # Its gradient is NaN too.
