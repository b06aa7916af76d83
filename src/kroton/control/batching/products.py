"""Products, convolutions and linear systems of a batch.

If only one operand is mapped, its examples join an axis that the result keeps, so the batch is
still one product, one convolution or one factorisation.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from kroton.autodiff.reverse import Lop
from kroton.control.batching.operands import Operand, moved
from kroton.control.batching.rules import ignoring_first_axes, rule
from kroton.graph.variable import Variable, constant
from kroton.linalg.primitives import _Solver
from kroton.ops.broadcast import Broadcast
from kroton.ops.contraction import Conv, MatMul, transposed
from kroton.ops.slicing import STEPPED, WHOLE, Pad, Slice
from kroton.ops.views import Reshape, shuffle
from kroton.ops.window import Window
from kroton.tensor.arguments import Extent, extent, extents, product

Place = tuple[int, int]  # An axis of one example, and the number of groups that it holds.


def _resized(x: Variable, start: int, stop: int, sizes: Sequence[Extent]) -> Variable:
    """`x` with the axes from `start` up to `stop` reshaped to `sizes`."""
    old = extents(x)
    return Reshape(exact=True)(x, *old[:start], *sizes, *old[stop:])


def _joined(
    apply: Callable[[Variable], Variable], x: Variable, size: Extent, source: Place, target: Place
) -> Variable:
    """Put the examples side by side within each group at `source`, and part them at `target`."""
    axis, groups = source
    each = extent(x, axis + 1)
    if groups > 1:
        each = each // groups
        x = moved(_resized(x, axis + 1, axis + 2, [groups, each]), 0, axis + 1)
        y = apply(_resized(x, axis, axis + 3, [product([groups, size, each])]))
    else:
        y = apply(_resized(moved(x, 0, axis), axis, axis + 2, [product([size, each])]))
    axis, groups = target
    if groups == 1:
        return moved(_resized(y, axis, axis + 1, [size, each]), axis, 0)
    y = moved(_resized(y, axis, axis + 1, [groups, size, each]), axis + 1, 0)
    return _resized(y, axis + 1, axis + 3, [groups * each])


@rule.register
def _matmul(op: MatMul, size: Extent, a: Operand, b: Operand) -> Variable:
    if a.mapped and b.mapped:
        return op(a.value, b.value)
    if b.mapped:
        flipped = (x._replace(value=transposed(x.value)) for x in (b, a))
        return transposed(_matmul(op, size, *flipped))
    rows = (b.value.ndim - 2, 1)
    return _joined(lambda tall: op(tall, b.value), a.value, size, rows, rows)


@rule.register
def _solve(op: _Solver, size: Extent, a: Operand, b: Operand) -> Variable:
    if a.mapped:
        return ignoring_first_axes(op, size, a, b)
    columns = (a.value.ndim - 1, 1)
    return _joined(lambda wide: op(a.value, wide), b.value, size, columns, columns)


@rule.register
def _conv(op: Conv, size: Extent, a: Operand, b: Operand, *operands: Operand) -> Variable:
    sizes, groups = [n.value for n in operands], op.groups
    if a.mapped and b.mapped:
        return _by_patches(op, size, a.value, b.value, sizes)
    if a.mapped:
        places = ((1, groups), (1, 1)) if op.role == "filters" else ((0, 1), (0, 1))
        return _joined(lambda x: op(x, b.value, *sizes), a.value, size, *places)
    places = {
        "result": ((0, groups), (1, groups)),
        "images": ((1, 1), (1, groups)),
        "filters": ((1, groups), (0, groups)),
    }[op.role]
    return _joined(lambda x: op(a.value, x, *sizes), b.value, size, *places)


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
    grouped = _resized(windows, 2, 3, [op.groups, channels // op.groups])
    ordered = shuffle(grouped, [0, 2, 1, *range(4, 4 + n), 3, *range(4 + n, 4 + 2 * n)])
    rows, columns = product([count, *positions]), product([channels // op.groups, *kernel])
    return Reshape(exact=True)(ordered, size, op.groups, rows, columns), positions


def _by_patches(
    op: Conv, size: Extent, a: Variable, b: Variable, sizes: Sequence[Variable]
) -> Variable:
    """Each example has its own images and filters: a stack of products with the images' patches."""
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
        top = moved(_resized(b, 2, 3, [groups, filters // groups]), 1, 3)
        top = reshape(top, size, groups, filters // groups, product([count, *positions]))
        return reshape(MatMul()(top, patches), size, filters, channels, *given)
    patches, positions = _patches(op, a, extents(b)[3:], padding)
    filters = extent(b, 1)
    weights = reshape(b, size, groups, filters // groups, product(extents(b)[2:]))
    y = _resized(MatMul()(weights, transposed(patches)), 3, 4, [count, *positions])
    return _resized(moved(y, 3, 1), 2, 4, [filters])
