"""Reading tensors between their elements: resizing and warping."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

from kroton.core.dialect import native
from kroton.core.dtypes import DISCRETE
from kroton.core.op import Extent, as_tensor
from kroton.core.variable import Variable
from kroton.errors import ArgumentError, ShapeError
from kroton.ops.extents import extent, extents, larger
from kroton.ops.functions import floor, maximum, minimum, where
from kroton.ops.gather import Gather
from kroton.ops.promotion import cast
from kroton.ops.views import Iota, iota_along, pad_rank, restore_axes
from kroton.tensor.arguments import as_axis, as_shape
from kroton.tensor.elementwise import as_float, clip
from kroton.tensor.indexing import take
from kroton.tensor.pooling import interpolate, upsample
from kroton.tensor.products import tensordot
from kroton.tensor.shapes import broadcast_arrays, moveaxis, stack

_MODES = ("linear", "nearest", "floor")
_BORDERS = ("constant", "edge", "reflect", "symmetric")


def _one_of(value: str, choices: Sequence[str], what: str) -> None:
    if value not in choices:
        raise ArgumentError(f"{what} must be one of {', '.join(choices)}, not {value!r}")


def _folded(index: Variable, length: Extent, border: str) -> Variable:
    """The element that stands in for one that may be outside."""
    if border in ("constant", "edge"):
        return minimum(maximum(index, 0), length - 1)
    period = larger(2 * length - (2 if border == "reflect" else 0), 1)
    return minimum(index % period, period - index % period - int(border == "symmetric"))


def _neighbours(position: Variable, mode: str) -> list[tuple[Variable, Variable | None]]:
    """The elements that a position reads, each with its share unless it is the only one."""
    if position.dtype in DISCRETE:
        return [(cast(position, "int64"), None)]
    lower = floor(position + 0.5 if mode == "nearest" else position)
    index = cast(clip(lower, -(2**30), 2**30), "int64")
    if mode != "linear":
        return [(index, None)]
    return [(index, 1 - (position - lower)), (index + 1, position - lower)]


@native
def sample_at(
    x: Any, positions: Sequence[Any], mode: str = "linear", border: str = "edge", fill: Any = 0
) -> Variable:
    """`x[*positions]`, where the positions may be fractional, or outside.

    There is a tensor of positions for each of the first axes, and they broadcast together. `mode`
    is "linear", "nearest" or "floor". `x` goes on beyond its ends as `pad` would extend it with
    the mode `border`: "constant" (which gives `fill`), "edge", "reflect" or "symmetric".

    >>> sample_at([0.0, 10.0], [[-1.0, 0.25, 1.5]], border="constant").eval()
    array([0. , 2.5, 5. ], dtype=float32)
    """
    _one_of(mode, _MODES, "mode")
    _one_of(border, _BORDERS, "border")
    x, places = as_float(x), [as_tensor(position) for position in positions]
    if not 1 <= len(places) <= x.ndim:
        raise ShapeError(f"cannot read {x!r} at positions on {len(places)} axes")
    rank = max(place.ndim for place in places)
    rest = range(rank, rank + x.ndim - len(places))
    terms = []
    for corner in itertools.product(*(_neighbours(pad_rank(p, rank), mode) for p in places)):
        indices = list(zip((index for index, _ in corner), extents(x), strict=False))
        term = Gather()(x, *(_folded(index, length, border) for index, length in indices))
        if border == "constant":
            inside = functools.reduce(operator.and_, ((i >= 0) & (i < n) for i, n in indices))
            term = where(restore_axes(inside, rest), term, cast(fill, x.dtype))
        shares = [cast(share, x.dtype) for _, share in corner if share is not None]
        if shares:
            term = term * restore_axes(functools.reduce(operator.mul, shares), rest)
        terms.append(term)
    return functools.reduce(operator.add, terms)


@native
def interpolate_cubic(
    x: Any, positions: Any, axis: int = -1, slope: float = -0.75, *, inside_only: bool = False
) -> Variable:
    """`interpolate` by Keys's cubic kernel, which has this `slope` at a distance of 1.

    The ends are repeated or, with `inside_only`, the weights of the other elements are scaled up.

    >>> interpolate_cubic([0.0, 1.0, 4.0, 9.0], [1.5], slope=-0.5).eval()
    array([2.25], dtype=float32)
    """
    x = as_float(x)
    axis, positions = as_axis(axis, x.ndim), cast(positions, x.dtype)[:, None]
    taps = floor(positions) + cast(Iota()(4) - 1, x.dtype)
    d, indices = abs(positions - taps), cast(taps, "int64")
    near, far = ((slope + 2) * d - slope - 3) * d * d + 1, slope * (((d - 5) * d + 8) * d - 4)
    weights = where(d <= 1, near, far)
    if inside_only:
        weights = where((indices >= 0) & (indices < extent(x, axis)), weights, 0)
        weights = weights / weights.sum(1, keepdims=True)
    weights = restore_axes(weights, range(2, x.ndim - axis + 1))
    return (take(x, indices, axis, "clip") * weights).sum(axis + 1)


def _resized(x: Variable, axis: int, new: Extent, mode: str, align: str) -> Variable:
    old = extent(x, axis)
    repeats = (mode, align) in (("floor", "origins"), ("nearest", "centres"))
    if repeats and isinstance(old, int) and isinstance(new, int) and old and not new % old:
        return upsample(x, [new // old, *[1] * (x.ndim - 1 - axis)])
    spans = (old - 1, larger(new - 1, 1)) if align == "corners" else (old, new)
    step, steps = cast(spans[0], x.dtype) / cast(spans[1], x.dtype), cast(Iota()(new), x.dtype)
    positions = step * (steps + 0.5 if align == "centres" else steps)
    offset = 0.5 * (mode == "nearest") - 0.5 * (align == "centres")
    positions = positions + offset if offset else positions
    if mode == "linear":
        return interpolate(x, positions, axis)
    return take(x, cast(floor(positions), "int64"), axis, "clip")


@native
def resize(x: Any, size: Any, mode: str = "linear", align: str = "centres") -> Variable:
    """Stretch or shrink the last axes to `size`. `mode` is as for `sample_at`.

    `align` says where element `i` of `new` reads an axis of `old` elements:

    - "centres": at `(i + 0.5) * old / new - 0.5`, so both cover the same area
    - "corners": at `i * (old - 1) / (new - 1)`, so the ends stay
    - "origins": at `i * old / new`

    >>> resize([0.0, 3.0], (4,), align="corners").eval()
    array([0., 1., 2., 3.], dtype=float32)
    """
    _one_of(mode, _MODES, "mode")
    _one_of(align, ("centres", "corners", "origins"), "align")
    x, sizes = as_float(x), as_shape(size)
    if len(sizes) > x.ndim or any(isinstance(n, int) and n < 1 for n in sizes):
        raise ShapeError(f"cannot resize the last axes of {x!r} to {size}")
    for axis, new in enumerate(sizes, x.ndim - len(sizes)):
        x = _resized(x, axis, new, mode, align)
    return x


@native
def warp(
    x: Any, positions: Sequence[Any], mode: str = "linear", border: str = "edge", fill: Any = 0
) -> Variable:
    """`sample_at` for images (batch, channels, ...), each with positions (batch, ...) of its own.

    >>> warp([[[0.0, 10.0]]], [[[1.0, 0.5]]]).eval()
    array([[[10.,  5.]]], dtype=float32)
    """
    x, places = as_float(x), [as_tensor(position) for position in positions]
    if not places or len(places) != x.ndim - 2:
        raise ShapeError(f"cannot warp {x!r}: give positions for each axis after the channels")
    image = restore_axes(Iota()(extent(x, 0)), range(1, max(place.ndim for place in places)))
    return moveaxis(sample_at(moveaxis(x, 1, -1), [image, *places], mode, border, fill), -1, 1)


@native
def grid_sample(
    x: Any, grid: Any, mode: str = "linear", border: str = "constant", *, corners: bool = False
) -> Variable:
    """`warp` at the points of `grid`, whose last axis holds x, y, ... from -1 to 1.

    -1 and 1 are the outer edges of the image or, with `corners`, the centres of its end elements.

    >>> grid_sample([[[0.0, 10.0]]], [[[-1.0], [0.0]]], corners=True).eval()
    array([[[0., 5.]]], dtype=float32)
    """
    x, grid = as_float(x), as_float(grid)
    if grid.ndim < 2 or grid.static_shape[-1] not in (None, x.ndim - 2):
        raise ShapeError(f"{grid!r} must end with a coordinate for each spatial axis of {x!r}")
    positions = []
    for axis in range(2, x.ndim):
        unit, length = grid[..., x.ndim - 1 - axis] + 1, cast(extent(x, axis), grid.dtype)
        positions.append(unit * (length - 1) / 2 if corners else (unit * length - 1) / 2)
    return warp(x, positions, mode, border)


@native
def affine_grid(transforms: Any, size: Any, *, corners: bool = False) -> Variable:
    """The grids for `grid_sample` that apply matrices (batch, n, n + 1) to images of this size.

    >>> affine_grid([[[0.5, 1.0]]], (3,), corners=True).eval().ravel()
    array([0.5, 1. , 1.5], dtype=float32)
    """
    transforms, sizes = as_float(transforms), as_shape(size)
    if transforms.ndim != 3:
        raise ShapeError(f"{transforms!r} is not a batch of matrices")
    lines = []
    for later, length in enumerate(reversed(sizes)):
        steps, count = cast(Iota()(length), transforms.dtype), cast(length, transforms.dtype)
        line = 2 * steps / maximum(count - 1, 1) if corners else (2 * steps + 1) / count
        lines.append(restore_axes(line - 1, range(1, later + 1)))
    points = stack(broadcast_arrays(*lines, cast(1, transforms.dtype)))
    return moveaxis(tensordot(transforms, points, 1), 1, -1)


@native
def displace(x: Any, flow: Any, mode: str = "linear", border: str = "edge") -> Variable:
    """`warp`, reading each element at its own place plus `flow`, whose channels are x, y, ...

    >>> displace([[[0.0, 10.0]]], [[[0.5, -1.0]]]).eval()
    array([[[5., 0.]]], dtype=float32)
    """
    x, flow = as_float(x), as_float(flow)
    if flow.ndim != x.ndim or flow.static_shape[1] not in (None, x.ndim - 2):
        raise ShapeError(f"{flow!r} must have a channel for each spatial axis of {x!r}")
    moves = [flow[:, x.ndim - 1 - axis] for axis in range(2, x.ndim)]
    places = [move + cast(iota_along(move, a), flow.dtype) for a, move in enumerate(moves, 1)]
    return warp(x, places, mode, border)
