"""Sorting, searching and counting."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from kroton.core.dtypes import FLOATS
from kroton.core.op import as_tensor
from kroton.core.serial import registered
from kroton.core.variable import Variable
from kroton.errors import GraphTypeError, ShapeError
from kroton.ops.extents import extent, larger, product, smaller
from kroton.ops.functions import equal, isnan, minimum, not_equal
from kroton.ops.gather import Gather, Require, Scatter
from kroton.ops.promotion import cast, promote
from kroton.ops.search import ArgSort, SearchSorted, SliceRanks, Sort, TopK, picked
from kroton.ops.slicing import Pad, spans
from kroton.ops.views import Dim, Reshape, dims, iota_along, sizes_agree
from kroton.tensor import reductions
from kroton.tensor.arguments import as_axis, as_extent, as_shape, as_vector
from kroton.tensor.creation import zeros, zeros_like
from kroton.tensor.indexing import index_tensor, mask_positions, take
from kroton.tensor.shapes import along, concatenate, flatten


@registered("UniqueAll")
class UniqueAll(NamedTuple):
    values: Variable
    indices: Variable
    inverse_indices: Variable
    counts: Variable


@registered("UniqueCounts")
class UniqueCounts(NamedTuple):
    values: Variable
    counts: Variable


@registered("UniqueInverse")
class UniqueInverse(NamedTuple):
    values: Variable
    inverse_indices: Variable


def argsort(
    x: Any, axis: int | None = -1, *, descending: bool = False, stable: bool = True
) -> Variable:
    """The positions that sort `x`. NaN counts as largest.

    Equal elements keep their order, which `stable=False` would not require.
    """
    x, axis = along(x, axis)
    return ArgSort(axis, bool(descending))(x)


def sort(
    x: Any, axis: int | None = -1, *, descending: bool = False, stable: bool = True
) -> Variable:
    """The elements along `axis`, in the order that `argsort` gives."""
    x, axis = along(x, axis)
    return Sort(axis, bool(descending))(x)


def topk(
    x: Any, k: Any, axis: int | None = -1, *, largest: bool = True
) -> tuple[Variable, Variable]:
    """The `k` largest (or smallest) elements along `axis`, best first, and their positions.

    >>> [part.eval().tolist() for part in kt.topk([3, 9, 1, 7], 2)]
    [[9, 7], [1, 3]]
    """
    x, axis = along(x, axis)
    positions = TopK(axis, bool(largest))(x, as_extent(k))
    return picked(x, positions, axis), positions


def nonzero(x: Any) -> tuple[Variable, ...]:
    """The positions of the elements that are not zero: one vector for each axis."""
    x = as_tensor(x)
    if not x.ndim:
        raise ShapeError(f"nonzero needs at least one axis, and {x!r} has none")
    return tuple(mask_positions(x))


def flatnonzero(x: Any) -> Variable:
    """The positions in the flattened tensor of the elements that are not zero."""
    return nonzero(flatten(x))[0]


def compress(condition: Any, x: Any, axis: int | None = None) -> Variable:
    """The slices of `x` along `axis` at which the vector `condition` is true."""
    return take(x, flatnonzero(as_vector(condition, "a condition")), axis)


def unique(
    x: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
) -> Any:
    """The distinct elements, or slices along `axis`, ascending. Options add results as in NumPy."""
    x = as_tensor(x)
    if axis is not None:
        ranks = SliceRanks(as_axis(axis, x.ndim))(x)
        _, first, *others = unique(ranks, True, return_inverse, return_counts)
        found = (take(x, first, axis), *([first] if return_index else []), *others)
        return found if len(found) > 1 else found[0]
    found = _distinct(x, merge_nan=True)
    wanted = (True, return_index, return_inverse, return_counts)
    results = tuple(part for part, asked in zip(found, wanted, strict=True) if asked)
    return results if len(results) > 1 else results[0]


def _distinct(x: Variable, merge_nan: bool) -> UniqueAll:
    flat = flatten(x)
    length, order = Dim(0)(flat), argsort(flat)
    ordered = sort(flat)
    previous = spans(Pad((0,))(ordered, 1, 0), {0: (0, length)})
    new = not_equal(ordered, previous)
    if merge_nan and x.dtype in FLOATS:
        new &= ~isnan(previous)
    new |= equal(iota_along(flat, 0), 0)
    starts, group = flatnonzero(new), reductions.cumsum(new) - 1
    return UniqueAll(
        Gather()(ordered, starts),
        Gather()(order, starts),
        Reshape()(Scatter(False)(zeros_like(order), group, order), *dims(x)),
        concatenate([starts, [length]])[1:] - starts,
    )


def unique_all(x: Any) -> UniqueAll:
    """The distinct elements, ascending; where each first is; which each element is; their counts.

    Unlike `unique`, it takes every NaN to be distinct.

    >>> [part.eval().tolist() for part in kt.unique_all([7, 3, 7])]
    [[3, 7], [1, 0], [1, 0, 1], [1, 2]]
    """
    return _distinct(as_tensor(x), merge_nan=False)


def unique_counts(x: Any) -> UniqueCounts:
    """The `values` and `counts` of `unique_all`."""
    found = unique_all(x)
    return UniqueCounts(found.values, found.counts)


def unique_inverse(x: Any) -> UniqueInverse:
    """The `values` and `inverse_indices` of `unique_all`."""
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)


def unique_values(x: Any) -> Variable:
    """The `values` of `unique_all`."""
    return unique_all(x).values


def isin(x1: Any, x2: Any, *, invert: bool = False) -> Variable:
    """Whether each element of `x1` equals some element of `x2`; with `invert`, none.

    >>> kt.isin([1, 2, 3], [3, 1]).eval()
    array([ True, False,  True])
    """
    x, members = promote([x1, x2], "comparison")
    members = sort(members, None)
    place, count = SearchSorted("left")(members, x), extent(members, 0)
    found = (place < count) & equal(Gather(checked=True)(Pad((0,))(members, 0, 1), place), x)
    return ~found if invert else found


def searchsorted(
    ordered: Any, values: Any, side: Literal["left", "right"] = "left", sorter: Any = None
) -> Variable:
    """Where each value would go in a vector that ascends, or does so when taken at `sorter`."""
    if side not in ("left", "right"):
        raise GraphTypeError(f'side must be "left" or "right", not {side!r}')
    ordered = as_vector(ordered, "what is searched")
    if sorter is not None:
        ordered = take(ordered, as_vector(sorter, "sorter"))
    return SearchSorted(side)(*promote([ordered, values], "comparison"))


def bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Variable:
    """How often each of 0, 1, ... occurs in a vector, or the sum of the weights where it does."""
    x = cast(as_vector(index_tensor(x), "what is counted"), "int64")
    lowest, highest = reductions.min(Pad((0,))(x, 1, 0)), reductions.max(Pad((0,), -1)(x, 1, 0))
    require = Require("bincount cannot count negative numbers")
    x, highest = require(x, lowest >= 0), require(highest, lowest >= 0)
    # Allocating refuses the bound, whereas a length that overflowed would be too short.
    length = larger(minimum(highest, 2**62) + 1, as_extent(minlength))
    add_at = Scatter(accumulate=True, checked=True)
    if weights is None:
        return add_at(zeros(length, "int64"), cast(1, "int64"), x)
    weights = as_vector(weights, "weights")
    check = sizes_agree("count with the weights", "there are {} for {} numbers")
    return add_at(zeros(length, weights.dtype), check(weights, *dims(weights), *dims(x)), x)


def _inside(positions: Variable, size: Any, function: str) -> Variable:
    fits = reductions.all((positions >= 0) & (positions < size))
    return Require(f"an index given to {function} is out of range")(positions, fits)


def _fastest_first(items: Sequence[Any], order: str) -> Sequence[Any]:
    if order not in ("C", "F"):
        raise GraphTypeError(f'order must be "C" or "F", not {order!r}')
    return items[::-1] if order == "C" else items


def unravel_index(indices: Any, shape: Any, order: str = "C") -> tuple[Variable, ...]:
    """Turn positions in a flattened tensor of this shape into positions on each axis."""
    sizes = as_shape(shape)
    rest = _inside(cast(index_tensor(indices), "int64"), product(sizes), "unravel_index")
    positions = []
    for size in _fastest_first(sizes, order):
        positions.append(rest % size)
        rest = rest // size
    return tuple(_fastest_first(positions, order))


def ravel_multi_index(
    multi_index: Sequence[Any], dims: Any, mode: str = "raise", order: str = "C"
) -> Variable:
    """The inverse of `unravel_index`. `mode` is as for `take`, but a negative index is outside."""
    if mode not in ("raise", "wrap", "clip"):
        raise GraphTypeError(f'mode must be "raise", "wrap" or "clip", not {mode!r}')
    indices = [cast(index_tensor(index), "int64") for index in multi_index]
    if not indices:
        raise ShapeError("ravel_multi_index needs the positions on at least one axis")
    terms: list[Any] = []
    stride: Any = 1
    pairs = list(zip(indices, as_shape(dims, len(indices)), strict=True))
    for index, size in _fastest_first(pairs, order):
        if mode == "raise":
            index = _inside(index, size, "ravel_multi_index")
        else:
            index = index % size if mode == "wrap" else larger(smaller(index, size - 1), 0)
        terms.append(index * stride)
        stride = stride * size
    return functools.reduce(lambda a, b: a + b, terms)
