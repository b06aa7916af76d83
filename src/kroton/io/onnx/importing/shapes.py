"""Reading shapes, making tensors, and rearranging, joining and cutting them."""

from __future__ import annotations

from typing import Any

import numpy as np

from kroton import tensor as kt
from kroton.core.dtypes import NARROW_FLOATS
from kroton.core.op import Extent
from kroton.core.variable import Constant, Variable
from kroton.io.onnx.importing.table import Node, fixed, fixed_axes, option, rule
from kroton.io.onnx.importing.tensors import dtype_of
from kroton.ops.extents import extent, extents, is_number, larger, product
from kroton.ops.functions import equal, where
from kroton.tensor.shapes import between, size_vector

_NO_END = 2**63 - 1


def scalar(x: Variable) -> Variable:
    """Files often give a vector of one element where a scalar is meant."""
    return kt.reshape(x, ()) if x.ndim else x


@rule("Shape")
def shape(node: Node, x: Variable, *, start: int = 0, end: int | None = None) -> Variable:
    return size_vector([kt.asarray(n, "int64") for n in extents(x)[start:end]])


@rule("Size")
def size(node: Node, x: Variable) -> Variable:
    return kt.size(x)


@rule("ConstantOfShape")
def full(node: Node, shape: Variable, *, value: np.ndarray | None = None) -> Variable:
    fill = np.float32(0) if value is None else value.reshape(())
    return kt.broadcast_to(kt.constant(fill), node.extents(shape))


@rule("EyeLike")
def eye(node: Node, x: Variable, *, dtype: int | None = None, k: int = 0) -> Variable:
    rows, columns = extents(x)
    return kt.eye(rows, columns, k, x.dtype if dtype is None else dtype_of(dtype))


@rule("Range")
def arange(
    node: Node, start: Variable, limit: Variable, delta: Variable, *, stash_type: int = 1
) -> Variable:
    bounds: list[Any] = [scalar(bound) for bound in (start, limit, delta)]
    if start.dtype in ("int32", "int64"):
        bounds = [node.extents(bound)[0] for bound in bounds]
    elif start.dtype in NARROW_FLOATS:
        bounds = [kt.astype(bound, "float32") for bound in bounds]
    first, last, step = bounds
    return kt.arange(first, last, step, start.dtype)


@rule("Reshape")
def reshape(node: Node, x: Variable, shape: Variable, *, allowzero: int = 0) -> Variable:
    """A 0 keeps an axis. A size that was read from a tensor is taken at its word."""
    sizes, is_data = node.extents(shape), not node.inference.is_made_of_sizes(shape)
    for axis, n in enumerate([] if allowzero else sizes[: x.ndim]):
        if is_number(n, 0):
            sizes[axis] = extent(x, axis)
        elif is_data and isinstance(n, Variable):
            sizes[axis] = where(equal(n, 0), extent(x, axis), n)
    return kt.reshape(x, sizes)


@rule("Flatten")
def flatten(node: Node, x: Variable, *, axis: int = 1) -> Variable:
    return kt.reshape(x, (product(extents(x)[:axis]), product(extents(x)[axis:])))


@rule("Squeeze")
def squeeze(node: Node, x: Variable, axes: Any = None) -> Variable:
    if axes is not None:
        return kt.squeeze(x, fixed_axes(axes, x.ndim))
    for axis in (axis for axis, n in enumerate(x.static_shape) if n is None):
        problem = "Squeeze would drop an axis that was not declared with size 1"
        x = kt.require(x, ~equal(extent(x, axis), 1), problem)
    return kt.squeeze(x)


@rule("Unsqueeze")
def unsqueeze(node: Node, x: Variable, axes: Any) -> Variable:
    return kt.expand_dims(x, fixed(axes, "the axes").ravel().tolist())


@rule("Transpose")
def transpose(node: Node, x: Variable, *, perm: list[int] | None = None) -> Variable:
    return kt.transpose(x, perm)


@rule("Expand")
def expand(node: Node, x: Variable, shape: Variable) -> Variable:
    """Unlike `broadcast_to`, this leaves an axis as it is where 1 is asked for."""
    wanted, is_data = node.extents(shape), not node.inference.is_made_of_sizes(shape)
    x = kt.expand_dims(x, range(max(len(wanted) - x.ndim, 0)))
    sizes = extents(x)
    for axis, n in enumerate(wanted, x.ndim - len(wanted)):
        if is_data and isinstance(n, Variable) and not x.broadcastable[axis]:
            problem = "Expand would broadcast an axis that was not declared with size 1"
            x = kt.require(x, equal(n, 1) | equal(n, sizes[axis]), problem)
        elif not is_number(n, 1):
            sizes[axis] = n
    return kt.broadcast_to(x, sizes)


@rule("Tile")
def tile(node: Node, x: Variable, repeats: Variable) -> Variable:
    return kt.tile(x, node.extents(repeats))


@rule("Concat")
def concatenate(node: Node, *pieces: Variable, axis: int) -> Variable:
    return kt.concatenate(pieces, axis)


@rule("Split")
def split(
    node: Node, x: Variable, split: Any = None, *, axis: int = 0, num_outputs: int | None = None
) -> tuple[Variable, ...]:
    if split is not None:
        return tuple(kt.split_sizes(x, node.extents(split), axis))
    length, others = extent(x, axis), node.outputs - 1
    most = (length + others) // node.outputs
    return tuple(kt.split_sizes(x, [*[most] * others, length - most * others], axis))


@rule("Slice")
def slice_axes(
    node: Node, x: Variable, starts: Any, ends: Any, axes: Any = None, steps: Any = None
) -> Variable:
    starts, ends = node.extents(starts), node.extents(ends)
    axes = range(len(starts)) if axes is None else fixed_axes(axes, x.ndim)
    steps = [1] * len(starts) if steps is None else node.extents(steps)
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        is_open = is_number(end, _NO_END) and is_number(step, 1)
        index[axis] = slice(start, None if is_open else end, step)
    return x[tuple(index)]


@rule("Pad")
def pad(
    node: Node,
    x: Variable,
    pads: Any,
    value: Any = None,
    axes: Any = None,
    *,
    mode: str = "constant",
) -> Variable:
    """Negative padding crops: after a constant is added, but before the edges are copied."""
    amounts = node.extents(pads)
    axes = range(x.ndim) if axes is None else fixed_axes(axes, x.ndim)
    pairs = dict(
        zip(axes, zip(amounts[: len(axes)], amounts[len(axes) :], strict=True), strict=True)
    )
    widths = [[larger(n, 0) for n in pairs.get(axis, (0, 0))] for axis in range(x.ndim)]
    if isinstance(pads, Variable) and node.inference.is_nonnegative(pads):
        pairs = {}
    if mode != "constant":
        return kt.pad(_cropped(x, pairs), widths, mode)
    if isinstance(value, Variable):
        value = node.inference.refined(scalar(value))
    fill = 0 if value is None else value.data if isinstance(value, Constant) else value
    return _cropped(kt.pad(x, widths, mode, fill), pairs) if x.ndim else x


def _cropped(x: Variable, paddings: dict[int, tuple[Extent, Extent]]) -> Variable:
    for axis, (before, after) in paddings.items():
        start, cut = larger(-before, 0), larger(-after, 0)
        if not (is_number(start, 0) and is_number(cut, 0)):
            x = between(x, axis, start, extent(x, axis) - cut)
    return x


@rule("Trilu")
def triangle(node: Node, x: Variable, k: Any = (0,), *, upper: int = 1) -> Variable:
    return (kt.triu if upper else kt.tril)(x, *node.extents(k))


@rule("DepthToSpace")
def depth_to_space(node: Node, x: Variable, *, blocksize: int, mode: str = "DCR") -> Variable:
    batch, channels, height, width = extents(x)
    depth, block = channels // blocksize**2, (blocksize, blocksize)
    layouts = {
        "DCR": ((*block, depth), (0, 3, 4, 1, 5, 2)),
        "CRD": ((depth, *block), (0, 1, 4, 2, 5, 3)),
    }
    parts, order = option(layouts, mode, "mode")
    blocks = kt.transpose(kt.reshape(x, (batch, *parts, height, width)), order)
    return kt.reshape(blocks, (batch, depth, height * blocksize, width * blocksize))


@rule("SpaceToDepth")
def space_to_depth(node: Node, x: Variable, *, blocksize: int, mode: str = "DCR") -> Variable:
    batch, channels, height, width = extents(x)
    rows, columns = height // blocksize, width // blocksize
    blocks = kt.reshape(x, (batch, channels, rows, blocksize, columns, blocksize))
    order = option({"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)}, mode, "mode")
    return kt.reshape(kt.transpose(blocks, order), (batch, channels * blocksize**2, rows, columns))
