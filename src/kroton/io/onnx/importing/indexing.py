"""Gathering, scattering and searching."""

from __future__ import annotations

from typing import Any

from kroton import tensor as kt
from kroton.core.dtypes import ALL_FLOATS
from kroton.core.variable import Constant, Variable
from kroton.io.onnx.importing.shapes import scalar
from kroton.io.onnx.importing.table import Node, along, option, rule
from kroton.ops.extents import extent, extents
from kroton.ops.functions import equal, maximum, minimum, where
from kroton.ops.views import iota_along
from kroton.transforms.control import scan

Index = tuple[Any, ...]


@rule("Gather")
def gather(node: Node, x: Variable, indices: Variable, *, axis: int = 0) -> Variable:
    axis = range(x.ndim)[axis]
    if not indices.ndim:
        return x[(*[slice(None)] * axis, *node.extents(indices))]
    if isinstance(indices, Constant) and indices.static_shape == (1,):
        return kt.expand_dims(gather(node, x, kt.constant(indices.data[0]), axis=axis), axis)
    return kt.take(x, indices, axis) if axis else kt.embedding(x, indices)


def _elements(indices: Variable, axis: int) -> Index:
    """The other axes of the data may be longer than those of the indices."""
    axis = range(indices.ndim)[axis]
    return tuple(indices if a == axis else iota_along(indices, a) for a in range(indices.ndim))


@rule("GatherElements")
def gather_elements(node: Node, x: Variable, indices: Variable, *, axis: int = 0) -> Variable:
    return x[_elements(indices, axis)]


@rule("GatherND")
def gather_nd(node: Node, x: Variable, indices: Variable, *, batch_dims: int = 0) -> Variable:
    columns = kt.unstack(indices, axis=-1)
    return x[(*(iota_along(columns[0], axis) for axis in range(batch_dims)), *columns)]


def _flat(x: Variable, index: Index, updates: Variable) -> tuple[Variable, Variable, Variable]:
    """The data, the place of each update in it, and the updates, as vectors."""
    places = kt.reshape(kt.arange(kt.size(x)), extents(x))[index]
    return kt.ravel(x), kt.ravel(places), kt.ravel(updates)


def _scatter_extreme(x: Variable, index: Index, updates: Variable, largest: bool) -> Variable:
    """The last write to a place wins, so the updates are sorted, with any NaN at the end."""
    flat, places, values = _flat(x, index, updates)
    order = kt.argsort(values if largest else -values if x.dtype in ALL_FLOATS else ~values)
    old = flat[places[order]]
    new = (maximum if largest else minimum)(old, values[order])
    return kt.reshape(kt.set_subtensor(old, new), extents(x))


def _scatter_product(x: Variable, index: Index, updates: Variable) -> Variable:
    def step(flat: Variable, update: tuple[Variable, Variable]) -> tuple[Variable, None]:
        place, factor = update
        return kt.set_subtensor(flat[place], flat[place] * factor), None

    flat, places, factors = _flat(x, index, updates)
    return kt.reshape(scan(step, flat, (places, factors))[0], extents(x))


def _scatter(x: Variable, index: Index, updates: Variable, reduction: str) -> Variable:
    ways = {
        "none": lambda: kt.set_subtensor(x[index], updates),
        "add": lambda: kt.inc_subtensor(x[index], updates),
        "mul": lambda: _scatter_product(x, index, updates),
        "max": lambda: _scatter_extreme(x, index, updates, largest=True),
        "min": lambda: _scatter_extreme(x, index, updates, largest=False),
    }
    return option(ways, reduction, "reduction")()


@rule("ScatterElements", "Scatter")
def scatter_elements(
    node: Node,
    x: Variable,
    indices: Variable,
    updates: Variable,
    *,
    axis: int = 0,
    reduction: str = "none",
) -> Variable:
    return _scatter(x, _elements(indices, axis), updates, reduction)


@rule("ScatterND")
def scatter_nd(
    node: Node, x: Variable, indices: Variable, updates: Variable, *, reduction: str = "none"
) -> Variable:
    return _scatter(x, kt.unstack(indices, axis=-1), updates, reduction)


@rule("TensorScatter")
def write_to_cache(
    node: Node,
    cache: Variable,
    update: Variable,
    starts: Variable | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Variable:
    axis = range(cache.ndim)[axis]
    *others, places = (along(kt.arange(extent(update, a)), a, axis + 1) for a in range(axis + 1))
    if starts is not None:
        places = places + along(starts, 0, axis + 1)
    if option({"linear": False, "circular": True}, mode, "mode"):
        places = places % extent(cache, axis)
    return kt.set_subtensor(cache[(*others, places)], update)


@rule("ReverseSequence")
def reverse_sequence(
    node: Node, x: Variable, lengths: Variable, *, batch_axis: int = 1, time_axis: int = 0
) -> Variable:
    time, ends = iota_along(x, time_axis), along(kt.astype(lengths, "int64"), batch_axis, x.ndim)
    return kt.take_along_axis(x, where(time < ends, ends - 1 - time, time), time_axis)


@rule("OneHot")
def one_hot(
    node: Node, indices: Variable, depth: Variable, values: Variable, *, axis: int = -1
) -> Variable:
    (count,) = node.extents(kt.astype(depth, "int64"))
    labels = kt.expand_dims(kt.astype(indices, "int64"), axis)
    classes = along(kt.arange(count), axis, labels.ndim)
    return where(equal(where(labels < 0, labels + count, labels), classes), values[1], values[0])


@rule("Compress")
def compress(node: Node, x: Variable, condition: Variable, *, axis: int | None = None) -> Variable:
    return kt.compress(condition, x, axis)


@rule("NonZero")
def nonzero(node: Node, x: Variable) -> Variable:
    return kt.stack(kt.nonzero(x if x.ndim else x[None]))


@rule("TopK")
def top(
    node: Node, x: Variable, k: Any, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Variable, Variable]:
    (count,) = node.extents(k) if isinstance(k, Variable) else [k]
    return kt.topk(x, count, axis, largest=bool(largest))


@rule("Unique")
def unique(
    node: Node, x: Variable, *, axis: int | None = None, sorted: int = 1
) -> tuple[Variable, ...]:
    values, first, inverse, counts = kt.unique(x, True, True, True, axis)
    if sorted:
        return values, first, kt.ravel(inverse), counts
    order = kt.argsort(first)
    ranks = kt.argsort(order)
    return kt.take(values, order, axis or 0), first[order], ranks[kt.ravel(inverse)], counts[order]


def _overlaps(box: Variable, boxes: Variable) -> Variable:
    """Intersection over union, for boxes given by their lower and upper corners."""

    def area(lower: Variable, upper: Variable) -> Variable:
        return kt.prod(maximum(upper - lower, 0), -1)

    common = area(maximum(box[:2], boxes[:, :2]), minimum(box[2:], boxes[:, 2:]))
    return common / (area(box[:2], box[2:]) + area(boxes[:, :2], boxes[:, 2:]) - common)


@rule("NonMaxSuppression")
def suppress(
    node: Node,
    boxes: Variable,
    scores: Variable,
    most: Variable | None = None,
    most_overlap: Variable | None = None,
    least_score: Variable | None = None,
    *,
    center_point_box: int = 0,
) -> Variable:
    a, b = boxes[..., :2], boxes[..., 2:]
    a, b = (a - b / 2, a + b / 2) if center_point_box else (minimum(a, b), maximum(a, b))
    corners = kt.concatenate([a, b], -1)
    batch, classes, count = extents(scores)
    picks = minimum(0 if most is None else maximum(scalar(most), 0), count)
    limit = 0.0 if most_overlap is None else scalar(most_overlap)

    def one_class(_: None, row: tuple[Variable, Variable]) -> tuple[None, Any]:
        own, ranking = corners[row[0] // classes], row[1]

        def pick(left: Variable, _: None) -> tuple[Variable, Variable]:
            best = kt.argmax(where(left, maximum(ranking, kt.finfo(scores.dtype).min), -kt.inf))
            stays = ~(_overlaps(own[best], own) > limit) & ~equal(kt.arange(count), best)
            return left & stays, where(kt.any(left), best, -1)

        left = (
            kt.ones_like(ranking, "bool") if least_score is None else ranking > scalar(least_score)
        )
        return None, scan(pick, left, length=picks)[1]

    rows = kt.arange(batch * classes), kt.reshape(scores, (batch * classes, count))
    chosen = kt.reshape(scan(one_class, None, rows)[1], (batch, classes, picks))
    found = kt.nonzero(chosen >= 0)
    return kt.stack([*found[:2], chosen[found]], 1)
