"""Joining two arrays, and splitting one in two."""

from __future__ import annotations

from typing import Any

import numpy as np

import kroton as kt
from kroton.errors import ShapeError

from ._arrays import empty
from ._plans import plain, run

__all__ = ["concatenate", "split"]


def _joined(a: kt.Variable, b: kt.Variable, axis: int) -> kt.Variable:
    return kt.concatenate([a, b], axis)


def concatenate(a: Any, b: Any, axis: int = 0, out: Any = None) -> Any:
    return run(_joined, [a, b], axis, out=out)


def split(
    arr: np.ndarray, a_size: int, axis: int = 0, out_a: Any = None, out_b: Any = None
) -> tuple[Any, Any]:
    if not 0 <= a_size <= arr.shape[axis]:
        raise ShapeError(f"cannot split {a_size} off axis {axis} of shape {arr.shape}")
    parts = np.split(plain(arr), [a_size], axis)
    pairs = [
        (empty(part.shape, arr.dtype) if out is None else out, part)
        for part, out in zip(parts, (out_a, out_b), strict=True)
    ]
    for out, part in pairs:
        if out.shape != part.shape:
            raise ShapeError(f"a part of shape {part.shape} does not fit shape {out.shape}")
    for out, part in pairs:
        np.copyto(out, part)
    return pairs[0][0], pairs[1][0]
