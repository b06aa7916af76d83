"""Products of vectors and matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

import kroton as kt

from ._arrays import rest_from
from ._plans import run

__all__ = ["dot", "inner"]
__getattr__ = rest_from(np.linalg, __name__)


def dot(a: Any, b: Any, out: Any = None) -> Any:
    return run(kt.dot, [a, b], out=out)


def inner(a: Any, b: Any) -> Any:
    return run(kt.tensordot, [a, b], ((-1,), (-1,)))
