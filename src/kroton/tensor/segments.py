"""Reductions over the rows that share a label."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from kroton.core.dtypes import COMPLEXES, INTEGERS, TABLE
from kroton.core.op import as_tensor
from kroton.core.serial import registered
from kroton.core.variable import Variable
from kroton.errors import GraphTypeError, ShapeError
from kroton.ops.extents import extent, extents
from kroton.ops.functions import equal, isnan, maximum, where
from kroton.ops.gather import Gather, Require, Scatter, ScatterExtremum
from kroton.ops.promotion import cast
from kroton.ops.slicing import Pad
from kroton.ops.views import restore_axes, sizes_agree
from kroton.ops.with_gradient import WithGradient
from kroton.tensor import reductions
from kroton.tensor.arguments import as_extent, as_vector
from kroton.tensor.creation import full, zeros
from kroton.tensor.elementwise import as_float
from kroton.tensor.indexing import index_tensor


@registered("PassedOn")
@dataclass(frozen=True)
class _PassedOn:
    """The rule for a value that has the derivatives of another, which differs only by rounding."""

    def __call__(self, g: Variable, out: Variable, other: Variable) -> list[Variable]:
        return [g]

    def for_batch(self) -> _PassedOn:
        return self


def _checked(data: Any, segment_ids: Any, count: Any) -> tuple[Variable, Variable, Any]:
    rows, ids = as_tensor(data), cast(as_vector(index_tensor(segment_ids), "segment_ids"), "int64")
    if not rows.ndim:
        raise ShapeError(f"{rows!r} has no rows to put in segments")
    check = sizes_agree("put in segments", "it has {} rows for {} segment_ids")
    rows = check(rows, extent(rows, 0), extent(ids, 0))
    count = as_extent(reductions.max(Pad((0,), -1)(ids, 1, 0)) + 1 if count is None else count)
    in_range = reductions.all((ids >= 0) & (ids < count))
    return rows, Require("segment_ids must lie in [0, num_segments)")(ids, in_range), count


def _summed(rows: Variable, ids: Variable, count: Any) -> Variable:
    return Scatter(True)(zeros((count, *extents(rows)[1:]), rows.dtype), rows, ids)


def _counts(ids: Variable, count: Any, ndim: int) -> Variable:
    """The rows in each segment, on the first of `ndim` axes."""
    return restore_axes(Scatter(True)(zeros(count, "int64"), cast(1, "int64"), ids), range(1, ndim))


def segment_sum(data: Any, segment_ids: Any, num_segments: Any = None) -> Variable:
    """Row `i` of the result is the sum of the rows of `data` whose id is `i`.

    The ids are in any order. `num_segments` is by default one more than the largest.

    >>> kt.segment_sum([1, 2, 3], [2, 0, 2]).eval()
    array([2, 0, 4])
    """
    rows, ids, count = _checked(data, segment_ids, num_segments)
    return _summed(cast(rows, reductions.sum(rows).dtype), ids, count)


def segment_mean(data: Any, segment_ids: Any, num_segments: Any = None) -> Variable:
    """As `segment_sum`, with the mean. That of an empty segment is 0."""
    rows, ids, count = _checked(as_float(data), segment_ids, num_segments)
    return _summed(rows, ids, count) / cast(maximum(_counts(ids, count, rows.ndim), 1), rows.dtype)


def _extremum(which: Any, data: Any, segment_ids: Any, count: Any, empty: Any) -> Variable:
    rows, ids, count = _checked(data, segment_ids, count)
    if rows.dtype in COMPLEXES or rows.dtype == "bool":
        raise GraphTypeError(f"segments of {rows!r} have no {which}; give real numbers")
    dtype, rows = rows.dtype, cast(rows, TABLE[rows.dtype].arithmetic)
    ends = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype in INTEGERS else (-np.inf, np.inf)
    start = full((count, *extents(rows)[1:]), ends[which == "minimum"], rows.dtype)
    extrema = ScatterExtremum(which)(start, rows, ids)
    if dtype not in INTEGERS:
        extrema = cast(_with_shared_gradient(extrema, rows, ids, count), dtype)
    if empty is None:
        return extrema
    return where(equal(_counts(ids, count, rows.ndim), 0), cast(empty, dtype), extrema)


def _with_shared_gradient(extrema: Variable, rows: Variable, ids: Variable, count: Any) -> Variable:
    """The rows that equal their segment's extremum share its gradient evenly."""
    is_tied = equal(rows, Gather()(extrema, ids)) | isnan(rows)
    ties = _summed(cast(is_tied, rows.dtype), ids, count)
    mean = _summed(where(is_tied, rows, 0), ids, count) / maximum(ties, 1)
    return WithGradient(_PassedOn())(extrema, mean)


def segment_max(
    data: Any, segment_ids: Any, num_segments: Any = None, *, empty: Any = None
) -> Variable:
    """As `segment_sum`, with the largest. Rows that tie share the gradient.

    An empty segment gets `empty`, which is by default the dtype's least value.

    >>> kt.segment_max([1.0, 2.0, 3.0], [2, 0, 2]).eval()
    array([  2., -inf,   3.], dtype=float32)
    """
    return _extremum("maximum", data, segment_ids, num_segments, empty)


def segment_min(
    data: Any, segment_ids: Any, num_segments: Any = None, *, empty: Any = None
) -> Variable:
    """As `segment_max`, with the smallest."""
    return _extremum("minimum", data, segment_ids, num_segments, empty)
