"""A slice whose bounds differ between the examples becomes a gather, and its update a scatter.

Takes a slice and its mapped bounds. Gives the batch of its results, which must have one length.

    x[i : i + 2], for i in starts    ->    x[starts[:, None] + arange(2)]
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from kroton.core.op import Batched
from kroton.core.variable import Variable, constant
from kroton.ops.broadcast import Sum
from kroton.ops.functions import equal, maximum, minimum, not_equal, where
from kroton.ops.gather import Require
from kroton.ops.promotion import cast
from kroton.ops.reduce import Logical
from kroton.ops.views import Dim, Iota, shuffle

_UNEVEN = (
    "cannot vmap over a slice whose length differs between the examples; "
    "keep its length fixed, or mask with where"
)


class _Mapped(NamedTuple):
    value: Variable
    lifted: Variable
    mapped: bool = True


def _required(x: Variable, holds: Variable, message: str) -> Variable:
    return Require(message)(x, Logical((0,), "all")(holds))


def _python_range(n: Variable, bounds: Sequence[Variable | None]) -> tuple[Variable, ...]:
    """The start, length and step of Python's slices of `n` elements, as vectors."""
    start, stop, step = bounds
    step = constant([1], "int64") if step is None else step
    step = _required(step, not_equal(step, 0), "a slice's step cannot be zero")
    low = -cast(step < 0, "int64")
    high = n + low

    def place(bound: Variable | None, forwards: Variable, backwards: Variable) -> Variable:
        if bound is None:
            return where(step < 0, backwards, forwards)
        return minimum(maximum(where(bound < 0, bound + n, bound), low), high)

    first, last = place(start, low, high), place(stop, high, low)
    return first, maximum(-((first - last) // step), 0), step


def _positions(slice_by: Any, cut: Any, n: Variable, operands: Iterator[Batched]) -> Variable:
    """What a cut picks for each example (or for all): a vector for an index, else a matrix."""
    given: list[Any] = [next(operands) if is_given else None for is_given in cut.given]
    if cut.kind == "index":
        return given[0].lifted
    if not any(x and x.mapped for x in given):
        return slice_by((cut,))(Iota()(n), *(x.value for x in given if x))[None]
    bounds: list[Any] = [x and cast(x.lifted, "int64") for x in given]
    start, lengths, step = (
        (*bounds, constant([1], "int64")) if cut.kind == "span" else _python_range(n, bounds)
    )
    length = Sum((0,))(lengths) // maximum(Dim(0)(lengths), 1)  # It is 0 with no examples.
    length = _required(length, equal(lengths, length), _UNEVEN)
    return start[:, None] + step[:, None] * Iota()(length)


def as_indices(
    slice_by: Any, cuts: Sequence[Any], x: Batched, bounds: Sequence[Batched]
) -> list[Any]:
    """Index tensors that pick what the cuts do, for all the axes up to the last that is cut.

    `slice_by(cuts)` is the `Slice` for the cuts whose bounds the examples share.
    """
    cuts = cuts[: 1 + max(axis for axis, cut in enumerate(cuts) if any(cut.given))]
    kept, remaining = [axis for axis, cut in enumerate(cuts) if cut.kind != "index"], iter(bounds)
    indices = []
    for axis, cut in enumerate(cuts):
        positions = _positions(slice_by, cut, Dim(axis + x.mapped)(x.value), remaining)
        index = shuffle(positions, [0, *(1 if other == axis else None for other in kept)])
        indices.append(_Mapped(index, index))
    return indices
