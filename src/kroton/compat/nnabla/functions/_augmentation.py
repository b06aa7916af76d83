"""Random changes to training examples. Each place on the first `batch` axes has its own draw."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import kroton as kt
from kroton.errors import ShapeError
from kroton.extend.shapes import Extent, as_axes, extents

from ._common import Tensor

Range = Sequence[float]


def _per_example(sizes: Sequence[Extent], batch: int) -> list[Extent]:
    return [*sizes[:batch], *[1] * (len(sizes) - batch)]


def _window(
    x: Tensor, sizes: Sequence[Extent], starts: Mapping[int, Any], border: str, fill: Any = 0
) -> Tensor:
    lines = kt.meshgrid(*map(kt.arange, sizes), indexing="ij", sparse=True)
    places = [line + starts[axis] if axis in starts else line for axis, line in enumerate(lines)]
    return kt.sample_at(x, places, border=border, fill=fill)


def random_flip(rng: kt.RandomStream, x: Any, axes: Any = -1, batch: int = 1) -> Tensor:
    """Reverse each of `axes` with a probability of one half."""
    x = kt.asarray(x)
    for axis in as_axes(axes, x.ndim):
        x = kt.where(rng.bernoulli(_per_example(extents(x), min(batch, axis))), kt.flip(x, axis), x)
    return x


def random_crop(rng: kt.RandomStream, x: Any, size: Sequence[int], batch: int = 1) -> Tensor:
    """A part of the last axes that has this size."""
    x = kt.asarray(x)
    lengths = extents(x)
    sizes = [*lengths[: max(x.ndim - len(size), 0)], *size]
    pairs = list(zip(lengths, sizes, strict=False))
    if len(size) > x.ndim or any(isinstance(old, int) and new > old for old, new in pairs):
        raise ShapeError(f"cannot crop {x!r} to {tuple(size)}")
    # An axis of examples may be cropped too, so the draws follow the new sizes.
    starts = {
        axis: rng.integers(_per_example(sizes, min(batch, axis)), 0, old - new + 1)
        for axis, (old, new) in enumerate(pairs)
        if axis >= x.ndim - len(size) and not (isinstance(old, int) and old == new)
    }
    return _window(x, sizes, starts, "edge")


def random_shift(
    rng: kt.RandomStream,
    x: Any,
    limits: Sequence[int],
    border: str = "edge",
    fill: Any = 0,
    batch: int = 1,
) -> Tensor:
    """Move along each of the last axes by up to its limit. `border` is as for `sample_at`."""
    x = kt.asarray(x)
    if len(limits) > x.ndim:
        raise ShapeError(f"cannot shift {x!r} along {len(limits)} axes")
    starts = {
        axis: rng.integers(_per_example(extents(x), min(batch, axis)), -limit, limit + 1)
        for axis, limit in enumerate(limits, x.ndim - len(limits))
        if limit
    }
    return _window(x, extents(x), starts, border, fill)


def random_boxes(
    rng: kt.RandomStream, shape: Sequence[int], size: Sequence[int], area: Range, aspect: Range
) -> Tensor:
    """Masks of (rows, columns) `size`, one for each place in `shape`, that are true in one box.

    Its share of the area, and its height over its width, lie in the ranges given. Its far edges
    are included, as in random erasing.
    """
    each = (*shape, 1, 1)
    pixels, ratio = rng.uniform(each, *area) * math.prod(size), rng.uniform(each, *aspect)
    inside = []
    lines = kt.meshgrid(*map(kt.arange, size), indexing="ij", sparse=True)
    for line, length, square in zip(lines, size, (pixels * ratio, pixels / ratio), strict=True):
        side = kt.minimum(kt.astype(kt.sqrt(square), "int64"), length)
        start = rng.integers(each, 0, length - side + 1)
        inside.append((line >= start) & (line <= start + side))
    return inside[0] & inside[1]


def _log_uniform(rng: kt.RandomStream, shape: Sequence[Extent], low: float, high: float) -> Any:
    return low if low == high else kt.exp(rng.uniform(shape, math.log(low), math.log(high)))


def random_warp(
    rng: kt.RandomStream,
    x: Any,
    size: Sequence[int],
    *,
    padding: Sequence[int] = (0, 0),
    scale: Range = (1, 1),
    angle: float = 0,
    aspect: float = 1,
    distortion: float = 0,
    flips: Sequence[bool] = (False, False),
) -> Tensor:
    """Scale, stretch, turn, bulge and flip images (batch, channels, rows, columns), and crop them.

    The crop may reach `padding` beyond an image, where its edge is repeated. `flips` says whether
    rows and columns may be reversed.
    """
    x = kt.asarray(x)
    each = [*extents(x, [0]), 1, 1]
    zoom = _log_uniform(rng, each, *scale)
    stretch = _log_uniform(rng, each, aspect**-0.5, aspect**0.5)
    turn = rng.uniform(each, -angle, angle)
    lines = (kt.arange(length, dtype=x.dtype) for length in size)
    steps = kt.meshgrid(*lines, indexing="ij", sparse=True)
    if distortion:
        bulge = kt.expm1(rng.uniform(each, -distortion, distortion))
        units = [2 * step / length - 1 for step, length in zip(steps, size, strict=True)]
        factor = (1 + bulge * (units[0] ** 2 + units[1] ** 2)) / (1 + bulge)
        steps = tuple((u * factor + 1) * n / 2 for u, n in zip(units, size, strict=True))
    zooms = (zoom / stretch, zoom * stretch)
    down, right = ((steps[a] - (size[a] - 1) / 2) / zooms[a] for a in (0, 1))
    cos, sin = kt.cos(turn), kt.sin(turn)
    places = []
    for a, offset in enumerate((sin * right + cos * down, cos * right - sin * down)):
        if flips[a]:
            offset = kt.where(rng.bernoulli(each), -offset, offset)
        room = kt.astype(x.shape[2 + a] + 2 * padding[a], x.dtype) * zooms[a] - size[a]
        centre = (rng.uniform(each) * room + (size[a] - 1) / 2) / zooms[a]
        places.append(centre + offset - padding[a])
    return kt.warp(x, places)


def random_lighting(
    rng: kt.RandomStream,
    x: Any,
    *,
    brightness: float = 0,
    contrast: float = 1,
    centre: float = 0,
    noise: float = 0,
    each_channel: Sequence[bool] = (False, False),
) -> Tensor:
    """Add up to `brightness`, scale about `centre` by up to `contrast`, and add normal noise.

    `x` is (batch, channels, ...). `each_channel` gives channels their own brightness and contrast.
    """
    x = kt.asarray(x)
    offsets, gains = (_per_example(extents(x), 1 + bool(own)) for own in each_channel)
    if brightness:
        x = x + rng.uniform(offsets, -brightness, brightness)
    if contrast != 1:
        x = (x - centre) * _log_uniform(rng, gains, 1 / contrast, contrast) + centre
    return (
        x + rng.normal(extents(x)) * rng.uniform(_per_example(extents(x), 1), 0, noise)
        if noise
        else x
    )
