"""Whether two values overlap in memory."""

from __future__ import annotations

from typing import Any

import numpy as np


def _arrays(value: Any, raise_other_type: bool) -> list[np.ndarray]:
    if isinstance(value, np.ndarray):
        return [value]
    if hasattr(value, "indptr"):  # A sparse matrix.
        return [value.data, value.indices, value.indptr]
    if raise_other_type:
        raise TypeError(f"expected an array or a sparse matrix, not a {type(value).__name__}")
    return []


def may_share_memory(a: Any, b: Any, raise_other_type: bool = True) -> bool:
    ours, theirs = (_arrays(value, raise_other_type) for value in (a, b))
    return any(np.may_share_memory(x, y) for x in ours for y in theirs)
