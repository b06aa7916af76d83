"""Resizing and warping images, and the parts of detectors."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

import kroton as kt

from .._declare import require
from . import _vision as vision
from ._arrays import transpose
from ._common import (
    Ints,
    Tensor,
    along,
    channels_back,
    channels_first,
    chosen,
    declare,
    has_shape,
    same_shape,
    shape_of,
)
from ._pooling import on_spatial_axes
from ._resizing import displace, interpolate_cubic, resize

_MODES = {"linear": "linear", "nearest": "floor"}
_ROUNDINGS = {
    "round_prefer_floor": lambda x: kt.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: kt.floor(x + 0.5),
    "floor": kt.floor,
    "ceil": kt.ceil,
}


@declare("Interpolate", name="interpolate")
def _interpolate(
    x: Tensor,
    output_size: Ints,
    mode: str,
    align_corners: bool = True,
    half_pixel: bool = False,
    half_pixel_for_nn: bool = False,
    channel_last: bool = False,
) -> Tensor:
    require(not (align_corners and half_pixel), "align_corners and half_pixel exclude each other")
    require(1 <= len(output_size) <= x.ndim - channel_last, "output_size does not fit the input")
    reading = chosen(_MODES, mode, "mode")
    align = "corners" if align_corners else "centres" if half_pixel else "origins"

    def rule(x: Tensor) -> Tensor:
        if mode == "nearest" and half_pixel_for_nn:
            return resize(x, output_size, "nearest", "centres")
        # An axis that shrinks to one element keeps its first.
        x = x[(..., *(slice(1 if size == 1 else None) for size in output_size))]
        return resize(x, output_size, reading, align)

    return on_spatial_axes(rule, x, len(output_size), channel_last)


def interpolate(
    x: Any,
    scale: Any = None,
    output_size: Any = None,
    mode: str = "linear",
    align_corners: bool = False,
    half_pixel: bool = False,
    half_pixel_for_nn: bool = False,
    channel_last: bool = False,
) -> Any:
    """Resize the spatial axes by the factors `scale`, or to `output_size`."""
    if output_size is None:
        if scale is None:
            raise ValueError("give either scale or output_size")
        sizes = x.shape[: -1 if channel_last else None][-len(scale) :]
        output_size = [math.floor(n * factor) for n, factor in zip(sizes, scale, strict=True)]
    alignment = align_corners, half_pixel, half_pixel_for_nn
    return _interpolate(x, output_size, mode, *alignment, channel_last)


def _source_positions(kind: str, old: int, new: int, scale: float, roi: Any) -> Tensor:
    """Where each element of a resized axis reads, by one of ONNX's conventions."""
    steps, (start, end) = kt.arange(new, dtype="float32"), roi
    centres = (steps + 0.5) / scale
    spread = steps * (end - start) * (old - 1) / max(new - 1, 1)
    conventions = {
        "half_pixel": centres - 0.5,
        "pytorch_half_pixel": centres - 0.5 if new > 1 else steps,
        "align_corners": spread,
        "asymmetric": steps / scale,
        "tf_half_pixel_for_nn": centres,
        "tf_crop_and_resize": (start if new > 1 else (start + end) / 2) * (old - 1) + spread,
    }
    return chosen(conventions, kind, "coordinate_transformation_mode")


@declare(
    "ONNXResize", unset={"cubic_coeff_a": -0.75, "exclude_outside": 0, "extrapolation_value": 0.0}
)
def onnx_resize(
    x: Tensor,
    roi: Any = (),
    scales: Any = (),
    sizes: Ints = (),
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: Any = None,
    exclude_outside: Any = None,
    extrapolation_value: Any = None,
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    """ONNX's `Resize`."""
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    require(sorted(map(len, (scales, sizes))) == [0, x.ndim], "give scales or sizes for all axes")
    require(not crops or len(roi) == 2 * x.ndim, "roi must have a start and an end for each axis")
    rounded = chosen(_ROUNDINGS, nearest_mode, "nearest_mode")
    readers = {
        "nearest": lambda x, at, axis: kt.take(x, kt.astype(rounded(at), "int64"), axis, "clip"),
        "linear": kt.interpolate,
        "cubic": functools.partial(
            interpolate_cubic, slope=cubic_coeff_a, inside_only=bool(exclude_outside)
        ),
    }
    read, outside = chosen(readers, mode, "mode"), kt.asarray(False)
    for axis, old in enumerate(shape_of(x)):
        scale = scales[axis] if scales else sizes[axis] / old
        if scale != 1:
            new = sizes[axis] if sizes else int(np.float32(scale) * np.float32(old))
            part = roi[axis :: x.ndim] if crops else (0, 1)
            places = _source_positions(coordinate_transformation_mode, old, new, scale, part)
            x = read(x, places, axis)
            outside |= along((places < 0) | (places > old - 1), x, axis)
    return kt.where(outside, extrapolation_value, x) if crops else x


@declare("AffineGrid")
def affine_grid(theta: Tensor, size: Ints, align_corners: bool = False) -> Tensor:
    has_shape(theta, (*shape_of(theta)[:1], len(size), len(size) + 1), "theta")
    return kt.affine_grid(theta, size, corners=align_corners)


@declare("WarpByGrid", inputs=2)
def warp_by_grid(
    x: Tensor,
    grid: Tensor,
    mode: str = "linear",
    padding_mode: str = "zero",
    align_corners: bool = False,
    channel_last: bool = False,
) -> Tensor:
    require(shape_of(x)[:1] == shape_of(grid)[:1], "there must be a grid for each image")
    mirror = "reflect" if align_corners else "symmetric"
    borders = {"zero": "constant", "repeat": "edge", "reflect": mirror}
    reading = chosen({"linear": "linear", "nearest": "nearest"}, mode, "mode")
    border = chosen(borders, padding_mode, "padding_mode")
    images = channels_first(x, channel_last)
    y = kt.grid_sample(images, grid, reading, border, corners=align_corners)
    return channels_back(y, channel_last)


@declare("WarpByFlow", inputs=2)
def warp_by_flow(data: Tensor, flow: Tensor) -> Tensor:
    has_shape(flow, (*shape_of(data)[:1], 2, *shape_of(data)[2:]), "the flow")
    return displace(data, flow)


@declare("RoiAlign", inputs=2, unset={"sampling_ratio": -1, "channel_last": False})
def roi_align(
    input: Tensor,
    boxes: Tensor,
    output_size: Ints,
    spatial_scale: Any = (1.0, 1.0),
    sampling_ratio: Any = None,
    channel_last: Any = None,
) -> Tensor:
    """Each box is the number of an image, and then left, top, right and bottom."""
    require(input.ndim == 4 and shape_of(boxes)[1:] == (5,), "give images, and rows of 5 numbers")
    boxes = kt.disconnected_grad(boxes)
    edges = boxes[:, 1:] * kt.constant(spatial_scale[::-1] * 2, boxes.dtype)
    images, which = channels_first(input, channel_last), kt.astype(boxes[:, 0], "int64")
    y = vision.roi_align(images, which, edges, output_size, sampling_ratio)
    return channels_back(y, channel_last)


@declare("NmsDetection2d", unset={"thresh": 0.5, "nms": 0.45, "nms_per_class": True})
def nms_detection2d(
    x: Tensor, thresh: Any = None, nms: Any = None, nms_per_class: Any = None
) -> Tensor:
    """Each row is a centre, a size, an objectness and class scores. Those that lose become 0."""
    require(x.ndim == 3 and shape_of(x)[2] > 5, "the input must be (batch, boxes, 5 + classes)")
    centres, halves = x[..., :2], x[..., 2:4] / 2
    clashes = vision.box_overlaps(centres - halves, centres + halves) > nms
    objectness = kt.where(x[..., 4:5] < thresh, 0, x[..., 4:5])
    scores = objectness * x[..., 5:]
    scores = kt.where(scores < thresh, 0, scores)
    if nms_per_class:
        kept = kt.matrix_transpose(vision.non_max_suppression(kt.matrix_transpose(scores), clashes))
    else:
        # Here even a box that has lost suppresses those below it.
        rank = kt.argsort(kt.argsort(objectness, 1, descending=True), 1)
        kept = ~kt.any(clashes & (kt.matrix_transpose(rank) < rank), -1, keepdims=True)
        objectness = kt.where(kept, objectness, 0)
    y = kt.concatenate([x[..., :4], objectness, kt.where(kept, scores, 0)], -1)
    return kt.disconnected_grad(y)


@declare("PatchCorrelation", name="patch_correlation", inputs=2)
def _patch_correlation(
    x1: Tensor,
    x2: Tensor,
    patch: Ints = (1, 1),
    shift: Ints = (0, 0),
    patch_step: Ints = (1, 1),
    shift_step: Ints = (1, 1),
    padding: Ints = (0, 0, 0, 0),
) -> Tensor:
    same_shape(x1, x2)
    widths = [(0, 0), (0, 0), padding[:2], padding[2:]]
    a, b = (kt.pad(channels_first(x, True), widths) for x in (x1, x2))
    y = vision.patch_correlation(a, b, patch, shift, patch_step, shift_step)
    return kt.transpose(y, (0, 3, 4, 1, 2))


def patch_correlation(
    x1: Any,
    x2: Any,
    patch: Any = (1, 1),
    shift: Any = (0, 0),
    patch_step: Any = (1, 1),
    shift_step: Any = (1, 1),
    padding: Any = (0, 0, 0, 0),
    channel_last: bool = False,
) -> Any:
    if len(x1.shape) != 4 or x1.shape != x2.shape:
        raise ValueError("x1 and x2 must have the same shape, with four axes")
    given = patch, shift, patch_step, shift_step, padding
    *pairs, padding = ((n, n) if isinstance(n, int) else n for n in given)
    if len(padding) == 2:
        padding = (padding[0], padding[0], padding[1], padding[1])
    if channel_last:
        return _patch_correlation(x1, x2, *pairs, padding)
    y = _patch_correlation(*(transpose(x, (0, 2, 3, 1)) for x in (x1, x2)), *pairs, padding)
    return transpose(y, (0, 3, 4, 1, 2))
