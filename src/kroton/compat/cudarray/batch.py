"""Products of stacks of matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

import kroton as kt
from kroton.errors import ShapeError

from ._arrays import empty
from ._plans import run

__all__ = ["Dot", "dot"]


class Dot:
    """Each `perform` multiplies what `a` and `b` hold at that time, into the same `out`."""

    def __init__(self, a: np.ndarray, b: np.ndarray, out: Any = None) -> None:
        if not (a.ndim == b.ndim == 3 and len(a) == len(b) and a.shape[2] == b.shape[1]):
            raise ShapeError(f"cannot multiply stacks of matrices of shapes {a.shape}, {b.shape}")
        self.a, self.b, self.batch_size = a, b, len(a)
        self.out = empty((*a.shape[:2], b.shape[2]), np.result_type(a, b)) if out is None else out

    def perform(self) -> Any:
        return run(kt.matmul, [self.a, self.b], out=self.out)


def dot(a: np.ndarray, b: np.ndarray, out: Any = None) -> Any:
    return Dot(a, b, out).perform()
