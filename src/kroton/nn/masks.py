"""Masks, which are true or 1 for the elements that count, and false or 0 for the rest."""

from __future__ import annotations

from typing import Any

import numpy as np

from kroton import tensor as kt
from kroton.core.dtypes import DISCRETE
from kroton.core.variable import Constant, Variable
from kroton.errors import ArgumentError, ShapeError

_RULE = (
    "a mask is true or 1 for what counts and false or 0 for the rest, but this one holds other "
    "numbers, or is floats that are all 0. Give booleans, such as `ids != 0`"
)
_BIAS_REMEDY = ". A mask that is to be added to the scores goes in `bias=`"


def require_layout(x: Variable, what: str, *layouts: str) -> None:
    """`x` must have as many axes as one of the `layouts`, such as "(batch, time)", lists."""
    if layouts and x.ndim not in [layout.count(",") + 1 for layout in layouts]:
        raise ShapeError(f"the {what} must be {' or '.join(layouts)}, not {x!r}")


def _is_plain(mask: Any, xp: Any) -> Any:
    """Whether `mask` cannot be an additive one, in the array library `xp`.

    Floats that are all 0 hide nothing when they are added, and everything when they multiply.
    """
    binary = xp.all(xp.equal(mask, 0) | xp.equal(mask, 1))
    if str(mask.dtype) in DISCRETE:
        return binary
    return binary & (xp.any(mask) | xp.equal(mask.size, 0))


def as_mask(mask: Any, *layouts: str, takes_bias: bool = False) -> Variable:
    """Booleans, in one of the `layouts`. `takes_bias` says that the caller has a `bias=`."""
    mask = kt.asarray(mask)
    require_layout(mask, "mask", *layouts)
    if mask.dtype == "bool":
        return mask
    message = _RULE + _BIAS_REMEDY if takes_bias else _RULE
    if not isinstance(mask, Constant):
        return kt.require(kt.not_equal(mask, 0), _is_plain(mask, kt), message)
    if not _is_plain(mask.data, np):
        raise ArgumentError(message)
    return kt.not_equal(mask, 0)


def as_bias(bias: Any, dtype: str) -> Variable:
    """A bias in this dtype. What was finite stays so, because only -inf hides a key."""
    bias = kt.asarray(bias, "float64" if isinstance(bias, list | tuple | float) else None)
    if bias.dtype == "bool":
        raise ArgumentError(
            f"a bias is added to the scores; booleans such as {bias!r} are a `mask=`"
        )
    if bias.dtype not in DISCRETE and kt.finfo(bias.dtype).min < kt.finfo(dtype).min:
        bias = kt.where(kt.isinf(bias), bias, kt.maximum(bias, kt.finfo(dtype).min))
    return kt.astype(bias, dtype)
