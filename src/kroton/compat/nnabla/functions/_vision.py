"""Building blocks of detectors and of optical flow. Images are (batch, channels, rows, columns)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import kroton as kt
from kroton.extend.shapes import extent, extents

from ._common import Tensor


def box_overlaps(low: Any, high: Any) -> Tensor:
    """Intersection over union for all pairs of boxes, given opposite corners (..., boxes, axes)."""
    low, high = kt.asarray(low), kt.asarray(high)
    sides = kt.minimum(high[..., None, :], high[..., None, :, :])
    sides -= kt.maximum(low[..., None, :], low[..., None, :, :])
    common, areas = kt.prod(kt.maximum(sides, 0), -1), kt.prod(high - low, -1)
    return kt.where(common > 0, common / (areas[..., None] + areas[..., None, :] - common), 0)


def non_max_suppression(scores: Any, clashes: Any) -> Tensor:
    """Which boxes stay if each in turn, from the best down, drops the later ones it clashes with.

    `scores` is (batch, classes, boxes), and `clashes` a mask (batch, boxes, boxes).
    """
    scores, clashes = kt.asarray(scores), kt.asarray(clashes)
    images, boxes = kt.arange(extent(scores, 0))[:, None], kt.arange(extent(scores, 2))

    def step(state: tuple[Tensor, Tensor], best: Tensor) -> tuple[Any, None]:
        kept, dropped = state
        taken = kt.equal(boxes, best[..., None]) & ~dropped
        dropped |= clashes[images, best] & kt.any(taken, -1, keepdims=True)
        return (kept | taken, dropped), None

    none = kt.zeros_like(scores, "bool")
    turns = kt.moveaxis(kt.argsort(scores, descending=True), -1, 0)
    return kt.scan(step, (none, none), turns)[0][0]


def _bin_weights(start: Tensor, stop: Tensor, bins: int, length: Any, samples: int) -> Tensor:
    """How much each element of an axis counts in each bin of each box: (boxes, bins, length)."""
    step = ((stop - start) / bins)[:, None, None]
    count = kt.full_like(step, samples) if samples > 0 else kt.maximum(kt.ceil(step), 1)
    turns = kt.arange(samples if samples > 0 else kt.astype(kt.max(count), "int64"))
    within = (kt.astype(turns, step.dtype) + 0.5) / count
    places = start[:, None, None] + step * (kt.arange(bins, dtype=step.dtype)[:, None] + within)
    end = kt.astype(length, step.dtype)
    counted = (within < 1) & (places >= -1) & (places <= end)
    distances = abs(kt.clip(places, 0, end - 1)[..., None] - kt.arange(length, dtype=step.dtype))
    return kt.sum(kt.where(counted[..., None], kt.maximum(1 - distances, 0), 0), 2) / count


def roi_align(x: Any, images: Any, boxes: Any, size: Sequence[int], samples: int = 0) -> Tensor:
    """Cut boxes (left, top, right, bottom) from `x[images]`, and average each down to `size`.

    A bin averages `samples` interpolated points along each axis, or by default one per pixel.
    """
    x, edges = kt.asarray(x), kt.asarray(boxes) - 0.5
    rows = _bin_weights(edges[:, 1], edges[:, 3], size[0], extent(x, 2), samples)
    columns = _bin_weights(edges[:, 0], edges[:, 2], size[1], extent(x, 3), samples)
    return kt.einsum("bcyx,biy,bjx->bcij", kt.take(x, images, 0), rows, columns)


def deformable_conv(
    x: Any,
    filters: Any,
    offsets: Any,
    mask: Any = 1,
    *,
    stride: Sequence[int] = (1, 1),
    padding: Sequence[int] = (0, 0),
    dilation: Sequence[int] = (1, 1),
    groups: int = 1,
) -> Tensor:
    """`conv`, with every tap moved by an offset and weighted by `mask`.

    `offsets` is (batch, channel groups, filter rows, filter columns, 2, result rows, result
    columns), with the move down before the move right. `mask` lacks the axis of size 2.
    """
    x, filters, offsets = kt.asarray(x), kt.asarray(filters), kt.asarray(offsets)
    batch, parts, *kernel = extents(offsets, range(4))
    size = extents(offsets, (5, 6))
    image, part, *steps = kt.meshgrid(
        *map(kt.arange, (batch, parts, *kernel, *size)), indexing="ij", sparse=True
    )
    places = [
        offsets[:, :, :, :, a]
        + kt.astype(steps[a] * dilation[a] + steps[a + 2] * stride[a] - padding[a], x.dtype)
        for a in (0, 1)
    ]
    source = kt.moveaxis(kt.reshape(x, (batch, parts, -1, *extents(x, (2, 3)))), 2, -1)
    taps = kt.sample_at(source, [image, part, *places], border="constant")
    taps = kt.moveaxis(taps * kt.asarray(mask, x.dtype)[..., None], -1, 2)
    taps = kt.reshape(taps, (batch, -1, *size))
    return kt.conv(taps, kt.flatten(filters, 2)[..., None, None], groups=groups)


def patch_correlation(
    a: Any,
    b: Any,
    patch: Sequence[int],
    reach: Sequence[int],
    stride: Sequence[int] = (1, 1),
    reach_stride: Sequence[int] = (1, 1),
) -> Tensor:
    """The dot product of each patch of `a` with those of `b` that are up to `reach` away.

    The result is (batch, moves down, moves right, rows, columns). Beyond `b` lie zeros.
    """
    a = kt.asarray(a)
    moved = kt.patches(b, extents(a, (2, 3)), reach_stride, reach)
    return kt.sum_pool(kt.sum(a[:, :, None, None] * moved, 1), patch, stride)


def adaptive_separable_conv(x: Any, vertical: Any, horizontal: Any) -> Tensor:
    """Filter each pixel with the outer product of two kernels (batch, taps, rows, columns)."""
    down, across = (kt.moveaxis(k, 1, -1)[:, None] for k in (vertical, horizontal))
    windows = kt.patches(x, (extent(down, 4), extent(across, 4)), 1)
    return kt.sum(kt.sum(windows * across[..., None, :], -1) * down, -1)
