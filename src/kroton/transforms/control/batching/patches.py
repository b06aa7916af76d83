"""A batch of convolutions in which each example has its own images and its own filters.

Takes a convolution with both operands mapped, and gives a stack of matrix products (im2col).

    conv(x[b], w[b]), for each b    ->    w @ patches(x).mT
"""

from __future__ import annotations

from collections.abc import Sequence

from kroton.core.op import Extent
from kroton.core.variable import Apply, Variable, constant
from kroton.ops.broadcast import Broadcast
from kroton.ops.contraction import Conv, MatMul, resized, transposed
from kroton.ops.extents import extent, extents, product
from kroton.ops.slicing import STEPPED, WHOLE, Pad, Slice
from kroton.ops.views import Reshape, moved, shuffle
from kroton.ops.window import Window
from kroton.transforms.autodiff.reverse import Lop
from kroton.transforms.control.batching.graphs import Batcher, as_operand, without_rule
from kroton.transforms.control.batching.operands import Operand


@without_rule.register
def _conv(op: Conv, batcher: Batcher, node: Apply, operands: list[Operand]) -> list[Operand]:
    a, b, *sizes = (x.value for x in operands)
    return [as_operand(_by_patches(op, batcher.size, a, b, sizes), node.outputs[0])]


def _patches(
    op: Conv, images: Variable, kernel: Sequence[Extent], padding: Sequence[Variable]
) -> tuple[Variable, list[Extent]]:
    """The matrices (example, group, image and position, channel and tap), and the positions."""
    n = len(op.strides)
    margins = [side for pair in zip(padding[:n], padding[n:], strict=True) for side in pair]
    padded = Pad(tuple(range(3, 3 + n)))(images, *margins)
    windows = Window(n)(padded, *op.spans(kernel), *op.strides)
    windows = Slice((WHOLE,) * (3 + n) + (STEPPED,) * n)(windows, *op.dilations)
    size, count, channels, *positions = extents(windows)[: 3 + n]
    grouped = resized(windows, 2, 3, [op.groups, channels // op.groups])
    ordered = shuffle(grouped, [0, 2, 1, *range(4, 4 + n), 3, *range(4 + n, 4 + 2 * n)])
    rows, columns = product([count, *positions]), product([channels // op.groups, *kernel])
    return Reshape(exact=True)(ordered, size, op.groups, rows, columns), positions


def _by_patches(
    op: Conv, size: Extent, a: Variable, b: Variable, sizes: Sequence[Variable]
) -> Variable:
    """A stack of products with the images' patches."""
    n, groups, reshape = len(op.strides), op.groups, Reshape(exact=True)
    padding, given = sizes[: 2 * n], sizes[2 * n :]
    if op.role == "images":  # The transpose of a linear function, taken at any point.
        shape = size, extent(a, 1), extent(b, 2) * groups, *given
        images = Broadcast()(constant(0, a.dtype), *shape)
        forward = Conv("result", op.strides, op.dilations, groups)
        return Lop(_by_patches(forward, size, images, b, padding), images, a)
    count, channels = extent(a, 1), extent(a, 2) // groups
    if op.role == "filters":
        patches, positions = _patches(op, a, given, padding)
        filters = extent(b, 2)
        top = moved(resized(b, 2, 3, [groups, filters // groups]), 1, 3)
        top = reshape(top, size, groups, filters // groups, product([count, *positions]))
        return reshape(MatMul()(top, patches), size, filters, channels, *given)
    patches, positions = _patches(op, a, extents(b)[3:], padding)
    filters = extent(b, 1)
    weights = reshape(b, size, groups, filters // groups, product(extents(b)[2:]))
    y = resized(MatMul()(weights, transposed(patches)), 3, 4, [count, *positions])
    return resized(moved(y, 3, 1), 2, 4, [filters])
