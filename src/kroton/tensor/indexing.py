"""Subscripts, and functional updates through them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from kroton.core.dialect import current_dialect
from kroton.core.dtypes import INTEGERS, kind_code
from kroton.core.op import active_builder, as_tensor
from kroton.core.variable import Constant, Variable, constant
from kroton.errors import BoundsError, GraphTypeError, ShapeError
from kroton.ops.broadcast import broadcast_like
from kroton.ops.extents import extent, is_number, larger, smaller
from kroton.ops.functions import where
from kroton.ops.gather import Gather, Scatter
from kroton.ops.promotion import cast
from kroton.ops.quantized import picked_rows, quantized_matrix
from kroton.ops.search import Nonzero
from kroton.ops.slicing import INDEX, WHOLE, Concat, Cut, Slice, SliceUpdate
from kroton.ops.stretching import stretched_like
from kroton.ops.views import (
    Dim,
    DimShuffle,
    Identity,
    Iota,
    iota_along,
    pad_rank,
    restore_axes,
    shuffle,
    sizes_agree,
)
from kroton.tensor.arguments import as_extent, vector_items
from kroton.tensor.shapes import along, broadcast_arrays, size_vector, stack

_EVERYTHING = slice(None)
_KIND_RANKS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}


def index_tensor(index: Any, *, scalar_mask: bool = False) -> Variable:
    """Positions or a mask. An empty list holds integers, whatever NumPy makes of it."""
    tensor = as_tensor(index)
    if isinstance(tensor, Constant) and not tensor.data.size and not hasattr(index, "dtype"):
        return constant(tensor.data, "int64")
    if tensor.dtype not in INTEGERS and (
        tensor.dtype != "bool" or not (tensor.ndim or scalar_mask)
    ):
        raise GraphTypeError(
            f"cannot index with {index!r}: use integers, slices, None, ..., or a boolean mask"
        )
    return tensor


def _is_punctuation(item: Any) -> bool:
    return item is None or item is ... or isinstance(item, slice)


def _items(index: Any) -> list[Any]:
    spread = isinstance(index, tuple) or (
        isinstance(index, list) and any(map(_is_punctuation, index))
    )
    as_index = functools.partial(index_tensor, scalar_mask=current_dialect().scalar_masks)
    return [
        item if _is_punctuation(item) or type(item) is int else as_index(item)
        for item in (index if spread else [index])
    ]


def _is_array(item: Any) -> bool:
    return isinstance(item, Variable) and item.ndim > 0


def _is_mask(item: Any) -> bool:
    return _is_array(item) and item.dtype == "bool"


def _adds_an_axis(item: Any) -> bool:
    return item is None or (isinstance(item, Variable) and item.dtype == "bool" and not item.ndim)


def _on_new_axis(item: Variable | None) -> Any:
    """The subscript of an added axis. A mask with no axes picks its one position, or none."""
    if item is None:
        return _EVERYTHING
    return Iota()(int(item.data) if isinstance(item, Constant) else cast(item, "int64"))


def _axes_taken(item: Any) -> int:
    return 0 if _adds_an_axis(item) or item is ... else item.ndim if _is_mask(item) else 1


def mask_positions(mask: Variable) -> list[Variable]:
    found = Nonzero()(mask)
    return [Slice((INDEX, WHOLE))(found, row) for row in range(mask.ndim)]


def _one_item_per_axis(x: Variable, items: list[Any]) -> list[Any]:
    """Spell out the ellipsis, and turn masks into positions. What adds an axis stays."""
    spare = x.ndim - sum(map(_axes_taken, items))
    ellipses = sum(item is ... for item in items)
    if spare < 0:
        raise BoundsError(f"too many indices for {x!r}: {x.ndim - spare} were given")
    if ellipses > 1:
        raise BoundsError("an index can have only one ellipsis")
    result: list[Any] = []
    for item in items if ellipses else [*items, ...]:
        if item is ...:
            result += [_EVERYTHING] * spare
        elif _is_mask(item):
            first = sum(not _adds_an_axis(done) for done in result)
            for offset in range(item.ndim):
                problem = f"it has {{}} entries for axis {first + offset}, whose size is {{}}"
                check = sizes_agree("index with the mask", problem)
                item = check(item, Dim(offset)(item), Dim(first + offset)(x))
            result += mask_positions(item)
        else:
            result.append(item)
    return result


def _cut(item: Any) -> tuple[Cut, list[Any]]:
    if _is_array(item):
        return WHOLE, []
    if not isinstance(item, slice):
        return INDEX, [as_extent(item)]
    start, stop, step = (
        None if bound is None else as_extent(bound) for bound in (item.start, item.stop, item.step)
    )
    if step is None or is_number(step, 1):
        start, step = None if is_number(start, 0) else start, None
    given = tuple(bound is not None for bound in (start, stop, step))
    return Cut("slice", given), [bound for bound in (start, stop, step) if bound is not None]


def _sliced(x: Variable, items: Sequence[Any]) -> Variable:
    cuts = [_cut(item) for item in items]
    if all(cut == WHOLE for cut, _ in cuts):
        return x
    return Slice(tuple(cut for cut, _ in cuts))(x, *(b for _, bounds in cuts for b in bounds))


def _gathered(x: Variable, indices: dict[int, Variable], place: int) -> Variable:
    """Pick along some axes. The axes of the indices come after `place` of the others."""
    others = [axis for axis in range(x.ndim) if axis not in indices]
    picked = Gather()(shuffle(x, [*indices, *others]), *indices.values())
    new = picked.ndim - len(others)
    return shuffle(
        picked, [*range(new, new + place), *range(new), *range(new + place, picked.ndim)]
    )


def _stretched_together(indices: Sequence[Variable]) -> list[Variable]:
    padded = [pad_rank(x, max(x.ndim for x in indices)) for x in indices]
    return [functools.reduce(stretched_like, (y for y in padded if y is not x), x) for x in padded]


def _marked(result: Variable, x: Variable, masked: bool = False) -> Variable:
    if active_builder.get():  # Nothing updates a frozen subscript, and rules may have rewritten it.
        return result
    steps, link = 0, result
    while link is not x:
        steps, link = steps + 1, link.operands[0]
    return result if steps == 1 and not masked else Identity(steps=steps, masked=masked)(result)


def _subscript(x: Variable, index: Any) -> Variable:
    given = _items(index)
    items = _one_item_per_axis(x, given)
    expanded = restore_axes(x, [axis for axis, item in enumerate(items) if _adds_an_axis(item)])
    items = [_on_new_axis(item) if _adds_an_axis(item) else item for item in items]
    result = _sliced(expanded, items)
    remaining = [item for item in items if isinstance(item, slice) or _is_array(item)]
    indices = {axis: item for axis, item in enumerate(remaining) if _is_array(item)}
    if current_dialect().subscripts_stretch and sum(map(_is_array, given)) > 1:
        indices = dict(zip(indices, _stretched_together([*indices.values()]), strict=True))
    if indices:
        # As in NumPy, integers count here: anything between two picks sends their axes in front.
        picks = [i for i, item in enumerate(given) if not _is_punctuation(item)]
        adjacent = picks[-1] - picks[0] < len(picks)
        result = _gathered(result, indices, min(indices) if adjacent else 0)
    if current_dialect().updates_keep_new_axes and result is not expanded:
        x = expanded
    return _marked(result, x, masked=len(given) == 1 and _is_mask(given[0]))


def _pick_sizes(x: Variable, index: Any) -> Variable | None:
    """Part of a shape, from the sizes themselves, if `x` is a shape and `index` is fixed."""
    bounds = (index.start, index.stop, index.step) if isinstance(index, slice) else (index,)
    fixed = index is not None and all(b is None or type(b) is int for b in bounds)
    if not (fixed and x.weak and x.ndim == 1 and isinstance(x.producer, Concat)):
        return None
    if not isinstance(x.sizes[0], int) or (isinstance(index, slice) and index.step == 0):
        return None
    sizes = vector_items(x)
    if isinstance(index, slice):
        return size_vector(sizes[index])
    if not -len(sizes) <= index < len(sizes):
        return None
    op = sizes[index].producer
    return op(*sizes[index].operands) if op else None


def getitem(x: Any, index: Any) -> Variable:
    """`x[index]`, by NumPy's rules. Any part of the index may be symbolic."""
    x = as_tensor(x)
    sizes = _pick_sizes(x, index)
    if sizes is None:
        return _subscript(x, index)
    # `x.shape[1]` is built straight from `x`, so the graph does not show that it is a subscript.
    vars(sizes)["_subscript_of"] = x, index
    return sizes


def _adds_axes_only(op: Any) -> bool:
    kept = [axis for axis in op.order if axis is not None] if isinstance(op, DimShuffle) else None
    return kept is not None and kept == list(range(len(kept))) and len(kept) < len(op.order)


def _update_for(target: Variable, value: Any) -> Variable:
    update = as_tensor(value)
    loses = _KIND_RANKS[kind_code(update.dtype)] > _KIND_RANKS[kind_code(target.dtype)]
    if loses and current_dialect().checks_ranges:
        raise GraphTypeError(f"cannot write {update!r} into {target!r}: cast it to {target.dtype}")
    if update.ndim > target.ndim:
        raise GraphTypeError(f"cannot write {update!r} into {target!r}: it has too many axes")
    return pad_rank(cast(value if np.isscalar(value) else update, target.dtype), target.ndim)


def _masked_update(picked: Variable, update: Variable, accumulate: bool) -> Variable:
    x, first_positions = picked.operands[:2]
    mask = first_positions.operands[0].operands[0]
    update = shuffle(update, [])
    mask = restore_axes(mask, range(mask.ndim, x.ndim))
    return where(mask, x + update if accumulate else update, x)


def _updated(target: Any, value: Any, accumulate: bool) -> Variable:
    target = as_tensor(target)
    if subscript := vars(target).get("_subscript_of"):
        target = _subscript(*subscript)
    update, op, steps = _update_for(target, value), target.producer, 1
    if current_dialect().subscripts_stretch:
        update = stretched_like(update, target)
    if isinstance(op, Identity) and op.steps is not None:
        target, steps = target.operands[0], op.steps
        if op.masked and all(update.broadcastable):
            return _masked_update(target, update, accumulate)
    elif _adds_axes_only(op):
        steps = 0 if current_dialect().updates_keep_new_axes else 1
    elif not isinstance(op, Slice | Gather):
        raise GraphTypeError(f"{target!r} is not a subscript; pass something like x[1:, rows]")
    whole = False
    for _ in range(steps):
        op, (target, *where_to) = target.producer, target.operands
        if isinstance(op, DimShuffle):
            order = op.order
            update = shuffle(update, [order.index(a) for a in range(target.ndim)])
            continue
        write = SliceUpdate(op.cuts, accumulate) if isinstance(op, Slice) else Scatter(accumulate)
        update, accumulate, whole = write(target, update, *where_to), False, True
    if whole:
        return update
    update = broadcast_like(update, target)
    return target + update if accumulate else update


def set_subtensor(target: Any, value: Any) -> Variable:
    """Given `x[index]`, all of `x` with that part replaced. At a repeated position the last wins.

    >>> x = kt.arange(5)
    >>> kt.set_subtensor(x[::2], -1).eval()
    array([-1,  1, -1,  3, -1])
    """
    return _updated(target, value, accumulate=False)


def inc_subtensor(target: Any, value: Any) -> Variable:
    """Given `x[index]`, all of `x` with `value` added to that part, once for each mention.

    >>> kt.inc_subtensor(kt.zeros(3)[[0, 2, 0]], 1).eval()
    array([2., 0., 1.], dtype=float32)
    """
    return _updated(target, value, accumulate=True)


def take(x: Any, indices: Any, axis: int | None = None, mode: str = "raise") -> Variable:
    """Pick along `axis`. Out of range, an index is an error, or by `mode` wraps or is clipped."""
    x, axis = along(x, axis)
    positions: Any = index_tensor(indices)
    if mode == "wrap":
        positions = cast(positions, "int64") % larger(extent(x, axis), 1)
    elif mode == "clip":
        positions = larger(smaller(cast(positions, "int64"), extent(x, axis) - 1), 0)
    elif mode != "raise":
        raise GraphTypeError(f'mode must be "raise", "wrap" or "clip", not {mode!r}')
    return _marked(_gathered(x, {axis: positions}, axis), x)


def take_along_axis(x: Any, indices: Any, axis: int | None = -1) -> Variable:
    """Pick from each line along `axis` at the positions in the same line of `indices`."""
    x, axis = along(x, axis)
    positions = index_tensor(indices)
    if positions.ndim != x.ndim:
        raise ShapeError(f"{x!r} and its indices {positions!r} must have the same number of axes")
    lines = (iota_along(x, a) for a in range(x.ndim) if a != axis)
    return Gather()(x, *itertools.islice(lines, axis), positions, *lines)


def choose(a: Any, choices: Any, mode: str = "raise") -> Variable:
    """At each position, the element of `choices[a]`. All broadcast, and `mode` is as for `take`.

    >>> kt.choose([1, 0, 1], [[1, 2, 3], -1]).eval()
    array([-1,  2, -1])
    """
    if isinstance(choices, list | tuple):
        choices = stack(broadcast_arrays(*choices))
    a, choices = index_tensor(a), as_tensor(choices)
    rank = max(a.ndim, choices.ndim - 1)
    choices = restore_axes(choices, range(1, rank + 2 - choices.ndim))
    count, a = extent(choices, 0), pad_rank(cast(a, "int64"), rank)
    a = take(Iota()(count), where(a < 0, count, a) if mode == "raise" else a, 0, mode)
    return take_along_axis(choices, restore_axes(a, [0]), 0)[0]


def embedding(table: Any, ids: Any) -> Variable:
    """`table[ids]`, so -1 is the last row. The gradient touches only the rows that are read."""
    if (matrix := quantized_matrix(as_tensor(table))) is not None:
        return picked_rows(matrix, index_tensor(ids))
    return take(table, ids, 0)
