"""Pooling, as it was called until Theano 0.9."""

from __future__ import annotations

from typing import Any

from kroton import Variable

from .pool import (
    AveragePoolGrad,
    DownsampleFactorMaxGradGrad,
    MaxPoolGrad,
    Pool,
    PoolGrad,
    max_pool_2d_same_size,
    pool_2d,
)

DownsampleFactorMax = Pool


def DownsampleFactorMaxGrad(
    ds: Any, ignore_border: bool, st: Any = None, padding: Any = (0, 0), mode: str = "max"
) -> PoolGrad:
    kind = MaxPoolGrad if mode == "max" else AveragePoolGrad
    return kind(ds, ignore_border, st, padding, mode)


def max_pool_2d(
    input: Any,
    ds: Any,
    ignore_border: bool | None = False,
    st: Any = None,
    padding: Any = (0, 0),
    mode: str = "max",
) -> Variable:
    return pool_2d(input, ds, ignore_border, st, padding, mode)
