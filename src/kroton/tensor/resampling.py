"""Reading tensors between their elements: sampling and warping."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

from kroton.core.dtypes import DISCRETE
from kroton.core.op import Extent, as_tensor
from kroton.core.variable import Variable
from kroton.errors import ArgumentError, ShapeError
from kroton.ops.extents import extent, extents, larger
from kroton.ops.functions import floor, maximum, minimum, where
from kroton.ops.gather import Gather
from kroton.ops.promotion import cast
from kroton.ops.views import Iota, pad_rank, restore_axes
from kroton.tensor.arguments import as_shape
from kroton.tensor.elementwise import as_float, clip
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


def sample_at(
    x: Any, positions: Sequence[Any], mode: str = "linear", border: str = "edge", fill: Any = 0
) -> Variable:
    """`x[*positions]`, where the positions may be fractional, or outside.

    There is a tensor of positions for each of the first axes, and they broadcast together. `mode`
    is "linear", "nearest" or "floor". `x` goes on beyond its ends as `pad` would extend it with
    the mode `border`: "constant" (which gives `fill`), "edge", "reflect" or "symmetric".

    >>> kt.sample_at([0.0, 10.0], [[-1.0, 0.25, 1.5]], border="constant").eval()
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


def warp(
    x: Any, positions: Sequence[Any], mode: str = "linear", border: str = "edge", fill: Any = 0
) -> Variable:
    """`sample_at` for images (batch, channels, ...), each with positions (batch, ...) of its own.

    >>> kt.warp([[[0.0, 10.0]]], [[[1.0, 0.5]]]).eval()
    array([[[10.,  5.]]], dtype=float32)
    """
    x, places = as_float(x), [as_tensor(position) for position in positions]
    if not places or len(places) != x.ndim - 2:
        raise ShapeError(f"cannot warp {x!r}: give positions for each axis after the channels")
    image = restore_axes(Iota()(extent(x, 0)), range(1, max(place.ndim for place in places)))
    return moveaxis(sample_at(moveaxis(x, 1, -1), [image, *places], mode, border, fill), -1, 1)


def grid_sample(
    x: Any, grid: Any, mode: str = "linear", border: str = "constant", *, corners: bool = False
) -> Variable:
    """Read images (batch, channels, ...) at the points of `grid` (batch, ..., coordinates).

    The coordinates are x, y, ... from -1 to 1. These are the outer edges of an image or, with
    `corners`, the centres of its end elements. `mode` and `border` are as for `sample_at`.

    >>> kt.grid_sample([[[0.0, 10.0]]], [[[-1.0], [0.0]]], corners=True).eval()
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


def affine_grid(transforms: Any, size: Any, *, corners: bool = False) -> Variable:
    """The grids for `grid_sample` that apply matrices (batch, n, n + 1) to images of this size.

    >>> kt.affine_grid([[[0.5, 1.0]]], (3,), corners=True).eval().ravel()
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
