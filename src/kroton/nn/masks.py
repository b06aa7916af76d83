"""Masks, which are true or non-zero for the elements that count."""

from __future__ import annotations

from typing import Any

import numpy as np

from kroton import tensor as kt
from kroton.errors import ArgumentError, ShapeError
from kroton.graph.variable import Constant, Variable


def as_mask(mask: Any, *layouts: str) -> Variable:
    """Booleans, with as many axes as one of the `layouts`, such as "(batch, time)", lists."""
    mask = kt.asarray(mask)
    if layouts and mask.ndim not in [layout.count(",") + 1 for layout in layouts]:
        raise ShapeError(f"the mask must be {' or '.join(layouts)}, not {mask!r}")
    if isinstance(mask, Constant) and (mask.data < 0).any():
        raise ArgumentError(
            "a mask is true or 1 for what counts and false or 0 for the rest, but this one has "
            "negative numbers. What is to be added to attention's scores is its `bias`."
        )
    return mask if mask.dtype == "bool" else kt.not_equal(mask, 0)


def masked_softmax(scores: Variable, mask: Variable) -> Variable:
    """The softmax of the last axis's visible scores. A row with none gives zeros, not NaN."""
    lowest = kt.constant(np.finfo(scores.dtype).min, dtype=scores.dtype)
    return kt.where(mask, kt.softmax(kt.where(mask, scores, lowest)), 0)
