"""Pooling, as it was called until Theano 0.9."""

from __future__ import annotations

from typing import Any

from kroton.graph.variable import Variable

from .pool import pool_2d


def max_pool_2d(
    input: Any,
    ds: Any,
    ignore_border: bool | None = False,
    st: Any = None,
    padding: Any = (0, 0),
    mode: str = "max",
) -> Variable:
    return pool_2d(input, ds, ignore_border, st, padding, mode)
