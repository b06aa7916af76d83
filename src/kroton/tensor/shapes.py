"""Reading shapes, and rearranging, joining and cutting tensors."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from kroton.core.dialect import NATIVE
from kroton.core.op import Extent, as_tensor, size_of
from kroton.core.variable import Variable, constant
from kroton.errors import GraphTypeError, ShapeError
from kroton.ops import slicing
from kroton.ops.broadcast import Broadcast
from kroton.ops.extents import extent, extents, is_number, larger, product
from kroton.ops.promotion import promote
from kroton.ops.slicing import INDEX, WHOLE, Concat, Cut, Slice, reverse, spans
from kroton.ops.views import (
    Dim,
    Identity,
    Reshape,
    dims,
    pad_rank,
    restore_axes,
    shuffle,
    sizes_agree,
)
from kroton.tensor.arguments import (
    Axes,
    as_axes,
    as_axis,
    as_extent,
    as_shape,
    axis_list,
    known_integer,
    per_axis,
)


def size_vector(sizes: Sequence[Variable]) -> Variable:
    return slicing.stack(sizes) if sizes else constant(np.zeros(0, "int64"))


def shape(x: Any) -> Variable:
    """The sizes of `x`, as an int64 vector that can be unpacked. Using it never computes `x`.

    >>> x = kt.matrix("x")
    >>> rows, columns = kt.shape(x)
    >>> int((rows * columns).eval({x: np.ones((2, 3), "float32")}))
    6
    """
    x = as_tensor(x)
    sizes = size_vector(dims(x))
    if sizes.dialect is NATIVE:
        sizes.tag.listed_sizes = x.static_shape
    return sizes


def size(x: Any) -> Variable:
    """The number of elements."""
    count = product(dims(as_tensor(x)))
    return constant(count, "int64") if isinstance(count, int) else count


def specify_shape(x: Any, shape: Any) -> Variable:
    """`x`, checked to have these sizes. None leaves an axis as it is; a literal 1 broadcasts."""
    x = as_tensor(x)
    given = shape if isinstance(shape, list | tuple) else as_shape(shape, x.ndim)
    if len(given) != x.ndim:
        raise ShapeError(f"{x!r} has {x.ndim} axes, and the shape {shape} has {len(given)}")
    wanted = [None if n is None else as_extent(n) for n in given]
    for axis, n in enumerate(wanted):
        if isinstance(n, Variable):
            check = sizes_agree("specify the shape of", f"axis {axis} is {{}}, not {{}}")
            x = check(x, Dim(axis)(x), n)
    pairs = zip(wanted, x.static_shape, strict=True)
    fixed = tuple(n if isinstance(n, int) else known for n, known in pairs)
    return x if fixed == x.static_shape else Identity(declared=fixed)(x)


def reshape(x: Any, shape: Any, ndim: int | None = None, *, copy: bool | None = None) -> Variable:
    """The same elements in row-major order, with other sizes, one of which may be -1.

    `ndim` is needed only if `shape` is a vector of unknown length. Variables are immutable, so a
    `copy` is the same as none.
    """
    return Reshape()(x, *as_shape(shape, ndim))


def flatten(x: Any, ndim: int = 1) -> Variable:
    """Keep the first `ndim - 1` axes and merge the rest into one.

    >>> kt.flatten(kt.zeros((2, 3, 4)), 2).static_shape
    (2, 12)
    """
    x = as_tensor(x)
    if not 1 <= ndim <= max(x.ndim, 1):
        raise ShapeError(f"cannot flatten {x!r} to {ndim} axes")
    sizes = extents(x)
    return x if x.ndim == ndim else Reshape()(x, *sizes[: ndim - 1], product(sizes[ndim - 1 :]))


def ravel(x: Any) -> Variable:
    """All the elements as a vector, in row-major order."""
    return flatten(x)


def along(x: Any, axis: Any) -> tuple[Variable, int]:
    """A tensor and one of its axes. As in NumPy, None stands for the tensor flattened."""
    x = as_tensor(x)
    return (flatten(x), 0) if axis is None else (x, as_axis(axis, x.ndim))


def transpose(x: Any, axes: Axes = None) -> Variable:
    """Put the axes in the order given, or reverse them."""
    x = as_tensor(x)
    order = axis_list(axes, x.ndim)
    if len(order) != x.ndim:
        raise ShapeError(f"{axes} is not an order of the {x.ndim} axes of {x!r}")
    return shuffle(x, order[::-1] if axes is None else order)


def dimshuffle(x: Any, order: Sequence[int | str | None]) -> Variable:
    """Reorder axes. "x" or None adds one of size 1; one left out must be declared with size 1."""
    x = as_tensor(x)
    axes = [None if axis is None or axis == "x" else as_axis(axis, x.ndim) for axis in order]
    for axis in range(x.ndim):
        if axis not in axes and not x.broadcastable[axis]:
            raise ShapeError(f"cannot drop axis {axis} of {x!r}: it is not declared with size 1")
    return shuffle(x, axes)


def swapaxes(x: Any, axis1: int, axis2: int) -> Variable:
    """`x` with two axes swapped."""
    x = as_tensor(x)
    a, b = as_axis(axis1, x.ndim), as_axis(axis2, x.ndim)
    return shuffle(x, [{a: b, b: a}.get(axis, axis) for axis in range(x.ndim)])


def matrix_transpose(x: Any) -> Variable:
    """`x` with its last two axes swapped."""
    return swapaxes(x, -1, -2)


def moveaxis(x: Any, source: Axes, destination: Axes) -> Variable:
    """Move some axes to new places. The others keep their order."""
    x = as_tensor(x)
    sources, places = axis_list(source, x.ndim), axis_list(destination, x.ndim)
    if len(sources) != len(places):
        raise ShapeError(f"cannot move the axes {source} to {destination}: the counts differ")
    moved = dict(zip(places, sources, strict=True))
    others = (axis for axis in range(x.ndim) if axis not in sources)
    return shuffle(x, [moved[a] if a in moved else next(others) for a in range(x.ndim)])


def expand_dims(x: Any, axis: int | Sequence[int] = 0) -> Variable:
    """Insert axes of size 1, which broadcast, at these places of the result."""
    x = as_tensor(x)
    added = len(axis) if isinstance(axis, Sequence) else 1
    return restore_axes(x, as_axes(axis, x.ndim + added))


def squeeze(x: Any, axis: Axes = None) -> Variable:
    """Drop these axes, which must have size 1. By default, drop all that are declared so."""
    x = as_tensor(x)
    dropped = [a for a in as_axes(axis, x.ndim) if axis is not None or x.broadcastable[a]]
    return shuffle(x, [a for a in range(x.ndim) if a not in dropped])


def broadcast_to(x: Any, shape: Any) -> Variable:
    """`x` broadcast to `shape`, whose sizes may be symbolic."""
    return Broadcast()(x, *as_shape(shape))


def broadcast_arrays(*tensors: Any) -> tuple[Variable, ...]:
    """The tensors, each broadcast to their common shape."""
    given = [as_tensor(x) for x in tensors]
    ndim = max((x.ndim for x in given), default=0)
    padded = [pad_rank(x, ndim) for x in given]
    sizes = [
        next((extent(x, axis) for x in padded if not x.broadcastable[axis]), 1)
        for axis in range(ndim)
    ]
    return tuple(Broadcast()(x, *sizes) for x in padded)


def _common_size(sizes: Sequence[Extent | None]) -> Extent | None:
    known = [size_of(n) if isinstance(n, Variable) else n for n in sizes]
    fixed = {n for n in known if isinstance(n, int) and n != 1}
    if len(fixed) > 1 or min(fixed, default=0) < 0:
        raise ShapeError(f"cannot broadcast the sizes {sorted(fixed)} of one axis together")
    symbolic = [
        n for n, value in zip(sizes, known, strict=True) if not isinstance(value, int | None)
    ]
    if not symbolic:
        return fixed.pop() if fixed else None if None in known else 1
    common = symbolic[0]
    for other in (*symbolic[1:], *fixed):
        common = sizes_agree("broadcast", "one axis is both {} and {}")(common, common, other)
    return common


def broadcast_shapes(*shapes: Any) -> tuple[Extent | None, ...]:
    """The shape that tensors of these shapes broadcast to. A size may be symbolic, or None.

    >>> kt.broadcast_shapes((None, 1, 3), (2, 1))
    (None, 2, 3)
    """
    rows = [
        [n if n is None else as_extent(n) for n in s] if isinstance(s, Sequence) else as_shape(s)
        for s in shapes
    ]
    axes = itertools.zip_longest(*map(reversed, rows), fillvalue=1)
    return tuple(map(_common_size, axes))[::-1]


def _pieces(tensors: Any, action: str) -> list[Variable]:
    if not isinstance(tensors, Sequence):
        raise GraphTypeError(f"{action} takes a list or tuple of tensors, not {tensors!r}")
    if not tensors:
        raise ShapeError(f"cannot {action} no tensors; give at least one")
    return promote(tensors)


def concatenate(tensors: Sequence[Any], axis: int | None = 0) -> Variable:
    """Join tensors along an axis that they have.

    >>> kt.concatenate([[1, 2], [3]]).eval()
    array([1, 2, 3])
    """
    pieces = _pieces(tensors, "concatenate")
    if axis is None:
        pieces, axis = [flatten(x) for x in pieces], 0
    op = Concat(as_axis(axis, pieces[0].ndim))
    return op(*pieces) if len(pieces) > 1 else pieces[0]


def stack(tensors: Sequence[Any], axis: int = 0) -> Variable:
    """Join tensors of one shape along a new axis."""
    pieces = _pieces(tensors, "stack")
    if len({x.ndim for x in pieces}) > 1:
        raise GraphTypeError(f"cannot stack {', '.join(map(repr, pieces))}: ranks differ")
    return slicing.stack(pieces, as_axis(axis, pieces[0].ndim + 1))


def unstack(x: Any, *, axis: int = 0) -> tuple[Variable, ...]:
    """The slices of `x` along an axis whose size is fixed: the inverse of `stack`.

    >>> [column.eval().tolist() for column in kt.unstack([[1, 2], [3, 4]], axis=1)]
    [[1, 3], [2, 4]]
    """
    x = as_tensor(x)
    axis = as_axis(axis, x.ndim)
    count = x.static_shape[axis]
    if count is None:
        raise ShapeError(f"axis {axis} of {x!r} has no fixed size; declare it with specify_shape")
    pick = Slice(tuple(INDEX if a == axis else WHOLE for a in range(x.ndim)))
    return tuple(pick(x, i) for i in range(count))


def between(x: Variable, axis: int, start: Extent | None, stop: Extent | None) -> Variable:
    """Python's `start:stop` on one axis."""
    cut = Cut("slice", (start is not None, stop is not None, False))
    cuts = tuple(cut if a == axis else WHOLE for a in range(x.ndim))
    return Slice(cuts)(x, *(bound for bound in (start, stop) if bound is not None))


def split_sizes(x: Any, sizes: Any, axis: int = 0) -> list[Variable]:
    """Cut `x` into parts with these sizes along `axis`, which they must fill."""
    x, axis = along(x, as_axis(axis, as_tensor(x).ndim))
    counts = as_shape(sizes)
    starts = list(itertools.accumulate(counts, initial=0))
    check = sizes_agree("split", f"axis {axis} is {{}}, and the parts add up to {{}}")
    x = check(x, Dim(axis)(x), starts.pop())
    return [spans(x, {axis: part}) for part in zip(starts, counts, strict=True)]


def split(x: Any, indices_or_sections: Any, axis: int = 0) -> list[Variable]:
    """Cut `x` into a number of equal parts, or before each of some positions."""
    x, axis = along(x, as_axis(axis, as_tensor(x).ndim))
    if as_tensor(indices_or_sections).ndim:
        cuts = [None, *as_shape(indices_or_sections), None]
        return [between(x, axis, start, stop) for start, stop in itertools.pairwise(cuts)]
    sections = known_integer(indices_or_sections, "the number of parts")
    if sections < 1:
        raise ShapeError(f"cannot split {x!r} into {sections} parts")
    return split_sizes(x, [extent(x, axis) // sections] * sections, axis)


def repeat_axes(x: Variable, counts: dict[int, Extent], *, whole: bool) -> Variable:
    """Repeat along some axes: the `whole` axis over and over, or else each element in turn."""
    counts = {axis: n for axis, n in counts.items() if not is_number(n, 1)}
    if not counts:
        return x
    order: list[int | None] = []
    broadcast: list[Extent] = []
    merged: list[Extent] = []
    for axis, length in enumerate(extents(x)):
        parts: list[tuple[int | None, Extent]] = [(axis, length)]
        if axis in counts:
            parts.insert(0 if whole else 1, (None, counts[axis]))
        order += [source for source, _ in parts]
        broadcast += [n for _, n in parts]
        merged.append(product(n for _, n in parts))
    return Reshape()(Broadcast()(shuffle(x, order), *broadcast), *merged)


def tile(x: Any, reps: Any) -> Variable:
    """Lay copies of `x` side by side: `reps` of them along each of the last axes."""
    counts = as_shape(reps)
    x = pad_rank(as_tensor(x), len(counts))
    return repeat_axes(x, dict(enumerate(counts, x.ndim - len(counts))), whole=True)


def flip(x: Any, axis: Axes = None) -> Variable:
    """Reverse the elements along `axis`, or along every axis."""
    x = as_tensor(x)
    axes = as_axes(axis, x.ndim)
    return reverse(x, axes) if axes else x


def roll(x: Any, shift: Any, axis: Axes = None) -> Variable:
    """Move the elements `shift` places along `axis`; those that fall off come back in front."""
    x = as_tensor(x)
    if axis is None:
        return Reshape()(roll(flatten(x), shift, 0), *extents(x))
    axes = axis_list(axis, x.ndim)
    for a, places in zip(axes, per_axis(shift, len(axes), "shift"), strict=True):
        length = extent(x, a)
        period = larger(length, 1)
        kept = length - places + places // period * period  # Unlike `%`, this stays a size.
        rolled = Concat(a)(spans(x, {a: (kept, length - kept)}), spans(x, {a: (0, kept)}))
        x = Broadcast()(rolled, *extents(x))  # Restores what is known of the shape.
    return x


concat = concatenate
permute_dims = transpose
