"""`np.asarray`, for which "floatX" is a dtype."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._door import dtype_or


def _asarray(a: Any, dtype: Any, order: Any = None) -> np.ndarray:
    return np.asarray(a, dtype_or(dtype) if dtype in (None, "floatX") else dtype, order)
