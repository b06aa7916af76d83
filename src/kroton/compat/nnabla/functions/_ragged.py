"""Functions whose shapes depend on their inputs' values, which they read when they are called."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import kroton as kt

from .._declare import require
from . import _vision as vision
from ._common import Tensor, declare, has_shape, shape_of, values_of


def _if_sizes_hold(y: Tensor, condition: Tensor) -> Tensor:
    return kt.require(
        y,
        condition,
        "the shape of this result was fixed by the values that its inputs held when it was built, "
        "and these need another; call the function again on them, or use nn.auto_forward()",
    )


def _at_hits(pick: Callable[[Tensor], Tensor], mask: Tensor, count: int) -> Tensor:
    """`pick` of the flat positions where `mask` is not zero, of which there must be `count`."""
    places = kt.argsort(kt.equal(mask, 0), None)[:count]
    return _if_sizes_hold(pick(places), kt.equal(kt.sum(kt.not_equal(mask, 0)), places.size))


def _descending(sizes: Tensor, what: str) -> Tensor:
    message = f"{what} must be in descending order; sort the sequences, longest first"
    return kt.require(sizes, kt.all(sizes[:-1] >= sizes[1:]), message)


@declare("BoolGather", name="bool_gather", inputs=2)
def _bool_gather(input: Tensor, mask: Tensor, count: int = 0) -> Tensor:
    leading, rest = shape_of(input)[: mask.ndim], shape_of(input)[mask.ndim :]
    has_shape(mask, leading, "the mask")
    lines = kt.reshape(input, (math.prod(leading), *([math.prod(rest)] if rest else [])))
    return _at_hits(lines.__getitem__, mask, count)


def bool_gather(input: Any, mask: Any, n_outputs: int = -1, outputs: Any = None) -> Any:
    """The rows of `input` where `mask` is true."""
    return _bool_gather(input, mask, int(np.count_nonzero(values_of(mask))), n_outputs, outputs)


@declare("NonZero", name="nonzero")
def _nonzero(x: Tensor, count: int = 0) -> Tensor:
    return _at_hits(lambda places: kt.stack(kt.unravel_index(places, shape_of(x))), x, count)


def nonzero(x: Any, n_outputs: int = -1, outputs: Any = None) -> Any:
    return _nonzero(x, int(np.count_nonzero(values_of(x))), n_outputs, outputs)


@declare("PackPaddedSequence", name="pack_padded_sequence", inputs=2, indices="lengths")
def _pack(
    padded_sequence: Tensor, lengths: Tensor, batch_first: bool, steps: int, count: int
) -> tuple[Tensor, Tensor]:
    x = kt.swapaxes(padded_sequence, 0, 1) if batch_first else padded_sequence
    has_shape(lengths, shape_of(x)[1:2], "the lengths")
    require(steps <= shape_of(x)[0], f"a length of {steps} does not fit")
    lengths = _if_sizes_hold(_descending(lengths, "the lengths"), kt.max(lengths) <= steps)
    running = kt.arange(steps)[:, None] < lengths
    packed = _at_hits(kt.reshape(x, (-1, *shape_of(x)[2:])).__getitem__, running, count)
    return packed, kt.sum(running, 1, "int32")


def pack_padded_sequence(
    padded_sequence: Any,
    lengths: Any,
    batch_first: bool = False,
    n_outputs: int = -1,
    outputs: Any = None,
) -> Any:
    """The steps of sequences, longest first, without their padding; and the size of each step."""
    known = values_of(lengths).astype(int)
    return _pack(
        padded_sequence,
        lengths,
        batch_first,
        int(known.max()),
        int(known.sum()),
        n_outputs,
        outputs,
    )


@declare("PadPackedSequence", name="pad_packed_sequence", inputs=2, indices="batch_sizes")
def _unpack(
    packed_sequence: Tensor,
    batch_sizes: Tensor,
    batch_first: bool,
    padding_value: float,
    total_length: int,
    batch: int,
) -> tuple[Tensor, Tensor]:
    fits = (kt.max(batch_sizes) <= batch) & (kt.sum(batch_sizes) <= shape_of(packed_sequence)[0])
    batch_sizes = _if_sizes_hold(_descending(batch_sizes, "the batch sizes"), fits)
    sizes = kt.pad(batch_sizes, (0, max(total_length - shape_of(batch_sizes)[0], 0)))[:, None]
    running = kt.arange(batch) < sizes
    steps = kt.take(packed_sequence, kt.cumsum(sizes, 0) - sizes + kt.arange(batch), 0, "clip")
    y = kt.where(kt.expand_dims(running, list(range(2, steps.ndim))), steps, padding_value)
    return kt.swapaxes(y, 0, 1) if batch_first else y, kt.sum(running, 0, "int32")


def pad_packed_sequence(
    packed_sequence: Any,
    batch_sizes: Any,
    batch_first: bool = False,
    padding_value: Any = None,
    total_length: Any = None,
    n_outputs: int = -1,
    outputs: Any = None,
) -> Any:
    """The inverse of `pack_padded_sequence`: the padded sequences, and their lengths."""
    options = (
        batch_first,
        padding_value or 0.0,
        total_length or -1,
        int(values_of(batch_sizes).max()),
    )
    return _unpack(packed_sequence, batch_sizes, *options, n_outputs, outputs)


@declare("Unique", name="unique")
def _unique(
    x: Tensor,
    flatten: bool,
    axis: Any,
    sorted: bool,
    with_index: bool,
    with_inverse: bool,
    with_counts: bool,
    count: int,
) -> list[Tensor]:
    items = kt.flatten(x) if flatten else kt.moveaxis(x, axis, 0)
    columns = kt.flatten(items[..., None], 2)
    size = shape_of(columns)[0]
    group = kt.zeros(size, "int64")
    for column in range(shape_of(columns)[1]):
        ranks = kt.unique(columns[:, column], return_inverse=True)[1]
        _, first, group, counts = kt.unique(group * size + ranks, True, True, True)
    first, counts = (kt.specify_shape(part, [count]) for part in (first, counts))
    if not sorted:
        order = kt.argsort(first)
        first, group, counts = first[order], kt.argsort(order)[group], counts[order]
    extras = zip((first, group, counts), (with_index, with_inverse, with_counts), strict=True)
    y = kt.disconnected_grad(kt.take(x, first, None if flatten else axis))
    return [y, *(part for part, wanted in extras if wanted)]


def unique(
    x: Any,
    flatten: bool = True,
    axis: Any = None,
    sorted: bool = True,
    with_index: bool = False,
    with_inverse: bool = False,
    with_counts: bool = False,
    n_outputs: int = -1,
    outputs: Any = None,
) -> Any:
    """The distinct elements, or without `flatten` the distinct slices along `axis`."""
    axis = axis or 0
    count = np.unique(values_of(x), axis=None if flatten else axis).shape[0 if flatten else axis]
    extras = with_index, with_inverse, with_counts
    return _unique(x, flatten, axis, sorted, *extras, count, n_outputs, outputs)


def _selected_boxes(
    boxes: Tensor, scores: Tensor, centred: int, most: int, overlap: float, least: float
) -> Tensor:
    require(scores.ndim == 3, "the scores must be (batch, classes, boxes)")
    has_shape(boxes, (*shape_of(scores)[::2], 4), "the boxes")
    a, b = boxes[..., :2], boxes[..., 2:]
    corners = (a - b / 2, a + b / 2) if centred else (kt.minimum(a, b), kt.maximum(a, b))
    kept = vision.non_max_suppression(scores, vision.box_overlaps(*corners) > overlap)
    order = kt.argsort(scores, descending=True)
    kept = kt.take_along_axis(kept & (scores >= least), order)
    image, kind, rank = kt.nonzero(kept & (kt.cumsum(kept, -1) <= most))
    return kt.stack([image, kind, order[image, kind, rank]], 1)


@declare("ONNXNonMaxSuppression", name="onnx_non_max_suppression", inputs=2)
def _suppression(
    boxes: Tensor,
    scores: Tensor,
    center_point_box: int,
    max_output_boxes_per_class: int,
    iou_threshold: float,
    score_threshold: float,
    count: int,
) -> Tensor:
    options = center_point_box, max_output_boxes_per_class, iou_threshold, score_threshold
    return kt.specify_shape(_selected_boxes(boxes, scores, *options), (count, 3))


def onnx_non_max_suppression(
    boxes: Any,
    scores: Any,
    center_point_box: Any = None,
    max_output_boxes_per_class: Any = None,
    iou_threshold: Any = None,
    score_threshold: Any = None,
    n_outputs: int = -1,
    outputs: Any = None,
) -> Any:
    """A row of image, class and box for each box that is selected."""
    given = center_point_box, max_output_boxes_per_class, iou_threshold, score_threshold
    options = [option or 0 for option in given]
    known = [kt.placeholder(shape=x.shape) for x in (boxes, scores)]
    find = kt.function(known, _selected_boxes(known[0], known[1], *options))
    count = len(find(*(values_of(x).astype("float32") for x in (boxes, scores))))
    return _suppression(boxes, scores, *options, count, n_outputs, outputs)
