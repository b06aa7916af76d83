"""Padding, repeating and diagonals."""

from __future__ import annotations

from typing import Any

import numpy as np

from kroton.core.dtypes import INTEGERS
from kroton.core.op import Extent, as_tensor
from kroton.core.variable import Variable, constant
from kroton.errors import GraphTypeError, ShapeError
from kroton.ops.broadcast import Broadcast, Sum
from kroton.ops.extents import extent, is_number, larger, smaller
from kroton.ops.functions import equal, where
from kroton.ops.gather import Gather, Require, Scatter
from kroton.ops.promotion import cast
from kroton.ops.reduce import Logical
from kroton.ops.running import CumSum
from kroton.ops.slicing import Concat, Pad, spans
from kroton.ops.views import Iota, iota_along, moved, restore_axes, shuffle
from kroton.tensor import reductions
from kroton.tensor.arguments import as_extent, axis_list, known_integer, per_axis
from kroton.tensor.creation import full
from kroton.tensor.indexing import set_subtensor, take
from kroton.tensor.shapes import along, repeat_axes

Margins = dict[int, tuple[Extent, Extent]]


def pad_axes(x: Variable, margins: Margins, fill: float = 0) -> Variable:
    """Surround `x` with `fill`, given (before, after) for some axes."""
    axes = [a for a in sorted(margins) if not all(is_number(n, 0) for n in margins[a])]
    return Pad(tuple(axes), fill)(x, *(n for a in axes for n in margins[a])) if axes else x


def _margins(widths: Any, ndim: int) -> Margins:
    rows = list(widths) if isinstance(widths, list | tuple | np.ndarray) else [widths]
    if not any(as_tensor(row).ndim for row in rows):
        rows = [rows if len(rows) > 1 else rows[0]]
    if len(rows) not in (1, ndim):
        raise ShapeError(
            f"{widths} is not one (before, after) pair, or one for each of {ndim} axes"
        )
    pairs = [per_axis(row, 2, "a padding") for row in (rows * ndim)[:ndim]]
    if any(isinstance(n, int) and n < 0 for pair in pairs for n in pair):
        raise ShapeError(f"padding cannot be negative, as in {widths}")
    return {axis: (before, after) for axis, (before, after) in enumerate(pairs)}


def _source_positions(mode: str, place: Variable, length: Extent) -> Any:
    if mode == "edge":
        return smaller(larger(place, 0), length - 1)
    if mode == "wrap":
        return place % larger(length, 1)
    period = larger(2 * length - (2 if mode == "reflect" else 0), 1)
    return smaller(place % period, period - place % period - int(mode == "symmetric"))


def _extended(x: Variable, mode: str, before: Extent, after: Extent) -> Variable:
    """Only the margins of the first axis are gathered, and what lies between them is copied."""
    length = extent(x, 0)

    def margin(start: Extent, width: Extent) -> list[Variable]:
        if is_number(width, 0):
            return []
        return [Gather()(x, _source_positions(mode, Iota()(width) + start, length))]

    return Concat(0)(*margin(-before, before), x, *margin(length, after))


def pad(x: Any, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Variable:
    """Extend `x` by a width, a (before, after) pair, or a pair for each axis.

    `mode` is NumPy's "constant", "edge", "reflect", "symmetric" or "wrap".

    >>> kt.pad([1, 2, 3], (2, 1), "reflect").eval()
    array([3, 2, 1, 2, 3, 2])
    """
    x = as_tensor(x)
    margins = _margins(pad_width, x.ndim)
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise GraphTypeError(f"{mode!r} is not one of constant, edge, reflect, symmetric and wrap")
    if mode != "constant":
        for axis, (before, after) in margins.items():
            if not (is_number(before, 0) and is_number(after, 0)):
                x = moved(_extended(moved(x, axis, 0), mode, before, after), 0, axis)
        return x
    if as_tensor(constant_values).ndim:
        raise GraphTypeError(f"constant_values must be one scalar, not {constant_values!r}")
    if not isinstance(constant_values, Variable):
        return pad_axes(x, margins, np.asarray(constant_values, x.dtype).item())
    sizes = [before + extent(x, axis) + after for axis, (before, after) in margins.items()]
    inside = {axis: (before, extent(x, axis)) for axis, (before, _) in margins.items()}
    return set_subtensor(spans(full(sizes, constant_values, x.dtype), inside), x)


def repeat(x: Any, repeats: Any, axis: int | None = None) -> Variable:
    """Repeat each element along `axis`: all equally often, or each by its entry in a vector."""
    x, axis = along(x, axis)
    counts = as_tensor(repeats)
    if counts.ndim > 1 or counts.dtype not in INTEGERS:
        raise GraphTypeError(f"repeats must be an integer or a vector of them, not {counts!r}")
    if not counts.ndim:
        return repeat_axes(x, {axis: as_extent(counts)}, whole=False)
    counts = Broadcast()(cast(counts, "int64"), extent(x, axis))
    counts = Require("repeats cannot be negative")(counts, Logical((0,), "all")(counts >= 0))
    # An element comes from the position that counts the runs which have ended before it.
    total = Sum((0,))(counts)
    ended = Scatter(accumulate=True)(
        full([total + 1], 0, "int64"), cast(1, "int64"), CumSum(0)(counts)
    )
    return take(x, CumSum(0)(spans(ended, {0: (0, total)})), axis)


def diagonal(x: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1) -> Variable:
    """The elements whose position on `axis2` is `offset` more than on `axis1`, as a last axis."""
    x, offset = as_tensor(x), as_extent(offset)
    pair = axis_list((axis1, axis2), x.ndim)
    starts = larger(-offset, 0), larger(offset, 0)
    rows, columns = (extent(x, a) - start for a, start in zip(pair, starts, strict=True))
    steps = Iota()(larger(smaller(rows, columns), 0))
    paired = shuffle(x, [*pair, *(axis for axis in range(x.ndim) if axis not in pair)])
    picked = Gather(checked=True)(
        paired, *(steps if is_number(n, 0) else steps + n for n in starts)
    )
    return shuffle(picked, [*range(1, picked.ndim), 0])


def trace(x: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1) -> Variable:
    """The sum along a diagonal."""
    return reductions.sum(diagonal(x, offset, axis1, axis2), -1)


def diag(x: Any, k: int = 0) -> Variable:
    """The diagonal `k` of a matrix, or a square matrix with a vector on that diagonal."""
    x = as_tensor(x)
    if x.ndim == 2:
        return diagonal(x, k)
    if x.ndim != 1:
        raise ShapeError(f"diag takes a vector or a matrix, not {x!r}")
    k = known_integer(k, "the number of a diagonal")
    by_row = restore_axes(pad_axes(x, {0: (max(-k, 0), max(k, 0))}), [1])
    rows = iota_along(by_row, 0)
    return where(equal(rows + k, shuffle(rows, [1, 0])), by_row, constant(0, x.dtype))
