"""Resizing, and sampling at a grid."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from kroton import tensor as kt
from kroton.core.dtypes import ALL_FLOATS
from kroton.core.op import Extent
from kroton.core.variable import Constant, Variable
from kroton.io.onnx.importing.table import Node, along, fixed_axes, option, rule
from kroton.ops import functions as fn
from kroton.ops.extents import extent, extents, product

_ROUNDINGS: dict[str, Callable[[Variable], Variable]] = {
    "round_prefer_floor": lambda x: fn.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: fn.floor(x + 0.5),
    "floor": fn.floor,
    "ceil": fn.ceil,
}


def _real(x: Any) -> Variable:
    return kt.asarray(x, "float32")


def _linear(distance: Variable) -> Variable:
    return fn.maximum(1 - abs(distance), 0)


def _cubic(distance: Variable, a: float = -0.75) -> Variable:
    t = abs(distance)
    near, far = ((a + 2) * t - (a + 3)) * t * t + 1, ((t - 5) * t + 8) * t * a - 4 * a
    return fn.where(t <= 1, near, fn.where(t < 2, far, 0))


class _Axis(NamedTuple):
    """One axis that is resized. `start` and `end` are the shares of it that a crop keeps."""

    length: Extent
    new_length: Extent
    scale: Variable
    start: Any
    end: Any

    def positions(self, mode: str) -> Variable:
        """Where each new element lies among the old. The runtimes work this out in float32."""
        i, length, count = (
            _real(kt.arange(self.new_length)),
            _real(self.length),
            _real(self.new_length),
        )
        centres, gaps = (i + 0.5) / self.scale - 0.5, fn.maximum(count - 1, 1)
        reach = (self.end - self.start) * (length - 1)
        crop = self.start * (length - 1) + fn.where(count > 1, i * reach / gaps, reach / 2)
        modes = {
            "half_pixel": centres,
            "half_pixel_symmetric": centres + length / 2 * (1 - count / (self.scale * length)),
            "pytorch_half_pixel": fn.where(count > 1, centres, 0),
            "align_corners": i * (length - 1) / gaps,
            "asymmetric": i / self.scale,
            "tf_half_pixel_for_nn": (i + 0.5) / self.scale,
            "tf_crop_and_resize": crop,
        }
        return option(modes, mode, "coordinate transformation")


def _filtered(
    x: Variable,
    axis: int,
    positions: Variable,
    kernel: Callable[[Variable], Variable],
    radius: int,
    shrink: Variable | None,
    exclude_outside: int,
) -> Variable:
    """Weighted sums of the neighbours. Against aliasing, the kernel is widened by `shrink`."""
    reach: Any = radius if shrink is None else kt.astype(fn.ceil(radius / shrink), "int64")
    lower = fn.floor(positions)[:, None]
    offsets = kt.arange(1 - reach, reach + 1)
    places, distances = (
        kt.astype(lower, "int64") + offsets,
        lower - positions[:, None] + _real(offsets),
    )
    weights = kernel(distances if shrink is None else distances * shrink)
    if exclude_outside:
        weights = fn.where((places >= 0) & (places < extent(x, axis)), weights, 0)
    weights = kt.astype(weights / kt.sum(weights, 1, keepdims=True), x.dtype)
    if shrink is not None:
        spread = weights[(..., *[None] * (x.ndim - 1 - axis))]
        return kt.sum(kt.take(x, places, axis, "clip") * spread, axis + 1)
    terms = (
        kt.take(x, places[:, tap], axis, "clip") * along(weights[:, tap], axis, x.ndim)
        for tap in range(2 * radius)
    )
    return functools.reduce(fn.add, terms)


def _is_given(x: Variable | None) -> bool:
    return x is not None and x.static_shape != (0,)


def _new_sizes(
    node: Node, lengths: list[Extent], scales: Any, sizes: Any, policy: str
) -> list[tuple[Extent, Variable]]:
    """The new size and the scale of each axis."""
    if _is_given(sizes):
        counts = node.extents(sizes)
        ratios = [_real(count) / _real(n) for count, n in zip(counts, lengths, strict=True)]
        choices = {"stretch": None, "not_larger": fn.minimum, "not_smaller": fn.maximum}
        if (choose := option(choices, policy, "policy")) is None:
            return list(zip(counts, ratios, strict=True))
        scale = functools.reduce(choose, ratios)
        return [(kt.astype(scale * _real(n) + 0.5, "int64"), scale) for n in lengths]
    found: list[tuple[Extent, Variable]] = []
    for axis, length in enumerate(lengths):
        scale = node.inference.refined(scales[axis])
        if isinstance(scale, Constant) and float(scale.data).is_integer():
            found.append((product([length, int(scale.data)]), scale))
        else:
            found.append((kt.astype(scale * _real(length), "int64"), scale))
    return found


@rule("Resize")
def resize(
    node: Node,
    x: Variable,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    *,
    antialias: int = 0,
    axes: Any = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Variable:
    mapping, rounding = coordinate_transformation_mode, option(_ROUNDINGS, nearest_mode, "rounding")
    is_legacy, crops = node.opset < 11, mapping == "tf_crop_and_resize"
    if is_legacy:
        roi, scales, mapping = None, roi, "asymmetric"
    cubic = functools.partial(_cubic, a=cubic_coeff_a)
    kernels: dict[str, Any] = {"nearest": None, "linear": (_linear, 1), "cubic": (cubic, 2)}
    kernel = option(kernels, mode, "mode")
    axes = range(x.ndim) if axes is None else fixed_axes(axes, x.ndim)
    lengths = extents(x, axes)
    targets = _new_sizes(node, lengths, scales, sizes, keep_aspect_ratio_policy)
    y = x if kernel is None or x.dtype in ALL_FLOATS else _real(x)
    outside = []
    for place, (axis, length, (count, scale)) in enumerate(
        zip(axes, lengths, targets, strict=True)
    ):
        stays = node.inference.refined(fn.equal(kt.asarray(count), kt.asarray(length)))
        is_unscaled = keep_aspect_ratio_policy == "stretch" if _is_given(sizes) else count is length
        if isinstance(stays, Constant) and stays.data and is_unscaled and not crops:
            continue
        window = (_real(roi[place]), _real(roi[place + len(axes)])) if crops else (0, 1)
        positions = _Axis(length, count, scale, *window).positions(mapping)
        if kernel is not None:
            shrink = fn.minimum(scale, 1) if antialias else None
            weigh, radius = kernel
            y = _filtered(y, axis, positions, weigh, radius, shrink, exclude_outside)
        elif is_legacy:
            nearest = fn.where(scale < 1, fn.ceil(positions), fn.floor(positions))
            y = kt.take(y, kt.astype(nearest, "int64"), axis, "clip")
        else:
            y = kt.take(y, kt.astype(rounding(positions), "int64"), axis, "clip")
        if crops:
            outside.append(along((positions < 0) | (positions > _real(length - 1)), axis, x.ndim))
    for mask in outside:
        y = fn.where(mask, kt.constant(extrapolation_value, y.dtype), y)
    if y.dtype != x.dtype:
        y = kt.clip(fn.rint(y), kt.iinfo(x.dtype).min, kt.iinfo(x.dtype).max)
    return kt.astype(y, x.dtype)


@rule("Upsample")
def upsample(node: Node, x: Variable, scales: Any, *, mode: str = "nearest") -> Variable:
    options = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return resize(node, x, _real(scales), _real(scales), mode=mode, **options)  # type: ignore[arg-type]


@rule("GridSample")
def grid_sample(
    node: Node,
    x: Variable,
    grid: Variable,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Variable:
    mirror = "reflect" if align_corners else "symmetric"
    borders = {"zeros": "constant", "border": "edge", "reflection": mirror}
    border = option(borders, padding_mode, "padding mode")
    orders = {"nearest": 0, "linear": 1, "bilinear": 1, "cubic": 3, "bicubic": 3}
    if (order := option(orders, mode, "mode")) == 1:
        return kt.astype(
            kt.grid_sample(x, grid, "linear", border, corners=bool(align_corners)), x.dtype
        )
    positions = []
    for axis in range(2, x.ndim):
        unit, length = grid[..., x.ndim - 1 - axis] + 1, kt.asarray(extent(x, axis), grid.dtype)
        positions.append(unit * (length - 1) / 2 if align_corners else (unit * length - 1) / 2)
    if order == 0:  # ONNX rounds halves to even, and kroton's own "nearest" upwards.
        return kt.astype(kt.warp(x, list(map(fn.rint, positions)), "floor", border), x.dtype)
    terms = []
    for offsets in itertools.product(range(-1, 3), repeat=len(positions)):
        places = [fn.floor(p) + offset for p, offset in zip(positions, offsets, strict=True)]
        weight: Any = math.prod(_cubic(a - b) for a, b in zip(places, positions, strict=True))
        terms.append(kt.warp(x, places, "floor", border) * weight[:, None])
    return kt.astype(functools.reduce(fn.add, terms), x.dtype)
