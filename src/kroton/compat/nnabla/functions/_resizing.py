"""Resizing and displacing images, by reading them between their elements."""

from __future__ import annotations

from typing import Any

import kroton as kt
from kroton.errors import ShapeError
from kroton.extend.shapes import Extent, as_shape, extent, larger

from ._common import Tensor, along, axis_of


def interpolate_cubic(
    x: Tensor, positions: Any, axis: int = -1, slope: float = -0.75, *, inside_only: bool = False
) -> Tensor:
    """`interpolate` by Keys's cubic kernel, which has this `slope` at a distance of 1.

    The ends are repeated or, with `inside_only`, the weights of the other elements are scaled up.
    """
    axis, positions = axis_of(x, axis), kt.astype(positions, x.dtype)[:, None]
    taps = kt.floor(positions) + kt.astype(kt.arange(4) - 1, x.dtype)
    d, indices = abs(positions - taps), kt.astype(taps, "int64")
    near, far = ((slope + 2) * d - slope - 3) * d * d + 1, slope * (((d - 5) * d + 8) * d - 4)
    weights = kt.where(d <= 1, near, far)
    if inside_only:
        weights = kt.where((indices >= 0) & (indices < extent(x, axis)), weights, 0)
        weights = weights / weights.sum(1, keepdims=True)
    weights = kt.expand_dims(weights, list(range(2, x.ndim - axis + 1)))
    return (kt.take(x, indices, axis, "clip") * weights).sum(axis + 1)


def _resized(x: Tensor, axis: int, new: Extent, mode: str, align: str) -> Tensor:
    old = extent(x, axis)
    repeats = (mode, align) in (("floor", "origins"), ("nearest", "centres"))
    if repeats and isinstance(old, int) and isinstance(new, int) and old and not new % old:
        return kt.upsample(x, [new // old, *[1] * (x.ndim - 1 - axis)])
    spans = (old - 1, larger(new - 1, 1)) if align == "corners" else (old, new)
    step, steps = (
        kt.astype(spans[0], x.dtype) / kt.astype(spans[1], x.dtype),
        kt.astype(kt.arange(new), x.dtype),
    )
    positions = step * (steps + 0.5 if align == "centres" else steps)
    offset = 0.5 * (mode == "nearest") - 0.5 * (align == "centres")
    positions = positions + offset if offset else positions
    if mode == "linear":
        return kt.interpolate(x, positions, axis)
    return kt.take(x, kt.astype(kt.floor(positions), "int64"), axis, "clip")


def resize(x: Tensor, size: Any, mode: str = "linear", align: str = "centres") -> Tensor:
    """Stretch or shrink the last axes to `size`. `mode` is as for `sample_at`.

    `align` says where element `i` of `new` reads an axis of `old` elements:

    - "centres": at `(i + 0.5) * old / new - 0.5`, so both cover the same area
    - "corners": at `i * (old - 1) / (new - 1)`, so the ends stay
    - "origins": at `i * old / new`
    """
    sizes = as_shape(size)
    if len(sizes) > x.ndim or any(isinstance(n, int) and n < 1 for n in sizes):
        raise ShapeError(f"cannot resize the last axes of {x!r} to {size}")
    for axis, new in enumerate(sizes, x.ndim - len(sizes)):
        x = _resized(x, axis, new, mode, align)
    return x


def displace(x: Tensor, flow: Tensor, mode: str = "linear", border: str = "edge") -> Tensor:
    """`warp`, reading each element at its own place plus `flow`, whose channels are x, y, ..."""
    if flow.ndim != x.ndim or flow.static_shape[1] not in (None, x.ndim - 2):
        raise ShapeError(f"{flow!r} must have a channel for each spatial axis of {x!r}")
    moves = [flow[:, x.ndim - 1 - axis] for axis in range(2, x.ndim)]
    places = [
        move + along(kt.arange(extent(move, axis), dtype=flow.dtype), move, axis)
        for axis, move in enumerate(moves, 1)
    ]
    return kt.warp(x, places, mode, border)
