"""Products of vectors and matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

import kroton as kt

from ._arrays import rest_from
from ._plans import operation, run

__all__ = ["dot", "inner"]
__getattr__ = rest_from(np.linalg, __name__)

_dot = operation(kt.dot)


def dot(a: Any, b: Any, out: Any = None) -> Any:
    return _dot(a, b, out)


def inner(a: Any, b: Any) -> Any:
    return run(kt.tensordot, [a, b], ((-1,), (-1,)))
