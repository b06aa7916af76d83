"""Slices, and the operations that are their transposes: updates, padding and concatenation."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from kroton.core import sizes as sz
from kroton.core.constraints import ShapeConstraints
from kroton.core.kernel.expr import Expr, Index, all_of, literal, scalar
from kroton.core.op import Batched, Extent, Inferred, as_tensor, conversions
from kroton.core.serial import registered
from kroton.core.sizes import Size
from kroton.core.variable import Variable, constant
from kroton.errors import BoundsError, GraphTypeError, ShapeError
from kroton.ops.batching import (
    along_shifted_axes,
    always,
)
from kroton.ops.broadcast import filled_like, sum_to
from kroton.ops.gather import Gather, Scatter, require_same_dtype
from kroton.ops.lowering import Assembly, At, Map, Reader, Write
from kroton.ops.mapped_bounds import as_indices
from kroton.ops.promotion import promote
from kroton.ops.views import Dim, pad_rank, require_fit, require_sizes, shuffle

_FAR = 1 << 31  # Bounds beyond this are clamped first, so that addresses cannot overflow.


@registered("Cut")
class Cut(NamedTuple):
    """What a slice does to one axis, and so which size operands it takes.

    `index` takes a position and drops the axis. `span` takes a start and a count that must fit.
    `slice` is Python's, and takes whichever of start, stop and step are `given`.
    """

    kind: Literal["index", "span", "slice"]
    given: tuple[bool, ...] = (False, False, False)

    def __repr__(self) -> str:
        return ":".join("?" * g for g in self.given) if self.kind == "slice" else self.kind


WHOLE, INDEX, SPAN = Cut("slice"), Cut("index", (True,)), Cut("span", (True, True))
STEPPED = Cut("slice", (False, False, True))


class Range(NamedTuple):
    start: Size
    length: Size | None  # None drops the axis.
    step: Size = 1


def _bounds(cuts: Sequence[Cut], operands: Sequence[Any]) -> Iterator[tuple[str, list[Any]]]:
    remaining = iter(operands)
    for cut in cuts:
        yield cut.kind, [next(remaining) if given else None for given in cut.given]


def _near(bound: Size) -> bool:
    return isinstance(bound, int) and abs(bound) < _FAR


def _forwards(n: Size, start: Size | None, stop: Size | None, step: Size) -> Range:
    first: Size = 0
    if start is not None:
        inside = start if _near(start) else sz.minimum(start, n)
        first = sz.if_negative(start, sz.maximum(sz.minimum(start, 0) + n, 0), inside)
    last = n
    if stop is not None:
        back = stop if _near(stop) else sz.maximum(sz.minimum(stop, 0), -n)
        last = sz.if_negative(stop, n + back, sz.minimum(stop, n))
    return Range(first, sz.maximum(sz.ceiling(last - first, step), 0), step)


def _backwards(n: Size, start: Size | None, stop: Size | None, step: Size) -> Range:
    def place(bound: Size) -> Size:
        from_end = sz.maximum(sz.minimum(bound, 0) + n, -1)
        return sz.if_negative(bound, from_end, sz.minimum(bound, n - 1))

    first = n - 1 if start is None else place(start)
    last = -1 if stop is None else place(stop)
    return Range(first, sz.maximum(sz.ceiling(first - last, -step), 0), step)


def _stepped(
    need: ShapeConstraints, n: Size, start: Size | None, stop: Size | None, step: Size
) -> Range:
    if not _near(step):
        step = sz.maximum(sz.minimum(step, n + 1), -n - 1)
    need.at_most(1, sz.maximum(step, -step), "a slice's step cannot be zero")
    if isinstance(step, int):
        return (_backwards if step < 0 else _forwards)(n, start, stop, step)
    back, on = _backwards(n, start, stop, step), _forwards(n, start, stop, step)
    start, count = (sz.if_negative(step, back[i], on[i]) for i in (0, 1))  # type: ignore[arg-type]
    return Range(start, count, step)


def _ranges(
    need: ShapeConstraints, cuts: Sequence[Cut], x: Variable, operands: Sequence[Size]
) -> list[Range]:
    ranges = []
    for axis, (n, (kind, bounds)) in enumerate(zip(x.sizes, _bounds(cuts, operands), strict=True)):
        if kind == "index":
            (i,) = bounds
            problem = f"index {{}} is out of range for axis {axis}, whose size is {{}}"
            need.at_most(-n, i, problem, i, n, error=BoundsError)
            need.at_most(i, n - 1, problem, i, n, error=BoundsError)
            ranges.append(Range(sz.if_negative(i, i + n, i), None))
        elif kind == "span":
            start, count = bounds
            require_sizes(need, bounds)
            need.at_most(start + count, n, f"{{}} elements are needed on axis {axis}, not {{}}")
            ranges.append(Range(start, count))
        else:
            start, stop, step = bounds
            ranges.append(_stepped(need, n, start, stop, 1 if step is None else step))
    return ranges


def ranges_of(cuts: Sequence[Cut], x: Variable, bounds: Sequence[Size]) -> list[Range]:
    """For bounds that have been checked."""
    return _ranges(ShapeConstraints(), cuts, x, bounds)


def _counts(ranges: Sequence[Range]) -> list[Size]:
    return [count for _, count, _ in ranges if count is not None]


def _place(ranges: Sequence[Range], at: At) -> At:
    inner = iter(at)
    return [(Index() if n is None else next(inner) * step) + start for start, n, step in ranges]


def _numpy_index(cuts: Sequence[Cut], operands: Sequence[int]) -> tuple[Any, ...]:
    makers = {"index": int, "span": lambda start, n: slice(start, start + n), "slice": slice}
    return (*(makers[kind](*bounds) for kind, bounds in _bounds(cuts, operands)), ...)  # type: ignore[operator]


@dataclass(frozen=True)
class Slice(Map):
    """`Slice(cuts)(x, *bounds)`, with one cut for each axis."""

    cuts: tuple[Cut, ...]
    tensors = 1
    rearranges = True
    is_view = True
    linear = True
    batches_steps = always

    @property
    def verb(self) -> str:
        return "index"

    def infer(self, need: ShapeConstraints, x: Variable, *bounds: Size) -> Inferred:
        return x.dtype, _counts(_ranges(need, self.cuts, x, bounds))

    def reference(self, x: np.ndarray, *bounds: int) -> np.ndarray:
        return x[_numpy_index(self.cuts, bounds)]

    def vjp(self, g: Variable, out: Variable, x: Variable, *bounds: Variable) -> list[Variable]:
        return [SliceUpdate(self.cuts, accumulate=True)(filled_like(x, 0, g.dtype), g, *bounds)]

    def batch(self, size: Extent, x: Batched, *bounds: Batched) -> Variable:
        return Slice((WHOLE, *self.cuts))(x.value, *(bound.value for bound in bounds))

    def batch_with_mapped_sizes(self, size: Extent, x: Batched, *bounds: Batched) -> Variable:
        return Gather().batch(size, x, *as_indices(Slice, self.cuts, x, bounds))

    def element(self, k: Reader, at: At, out: Variable, x: Variable, *bounds: Size) -> Expr:
        return k.read(x, _place(ranges_of(self.cuts, x, bounds), at))


def spans(x: Variable, bounds: dict[int, tuple[Any, Any]]) -> Variable:
    """The part of `x` with the given (start, count) on each of some axes."""
    cuts = tuple(SPAN if axis in bounds else WHOLE for axis in range(x.ndim))
    return Slice(cuts)(x, *(bound for axis in sorted(bounds) for bound in bounds[axis]))


def reverse(x: Variable, axes: Sequence[int]) -> Variable:
    cuts = tuple(STEPPED if axis in axes else WHOLE for axis in range(x.ndim))
    return Slice(cuts)(x, *[-1] * cuts.count(STEPPED))


@dataclass(frozen=True)
class SliceUpdate(Assembly):
    """`SliceUpdate(cuts)(x, update, *bounds)` is `x` with a slice replaced, or added to."""

    cuts: tuple[Cut, ...]
    accumulate: bool
    tensors = 2
    linear = True

    @property
    def verb(self) -> str:
        return "update a slice, given"

    @property
    def only_copies(self) -> bool:
        return not self.accumulate

    @property
    def vjp_is_adjoint(self) -> bool:
        return True

    def prepare(self, x: Any, update: Any, *bounds: Any) -> list[Variable]:
        rank = sum(cut != INDEX for cut in self.cuts)
        return super().prepare(x, pad_rank(as_tensor(update), rank), *bounds)

    def infer(
        self, need: ShapeConstraints, x: Variable, update: Variable, *bounds: Size
    ) -> Inferred:
        require_same_dtype(x, update)
        require_fit(need, update, _counts(_ranges(need, self.cuts, x, bounds)))
        return x.dtype, x.sizes

    def reference(self, x: np.ndarray, update: np.ndarray, *bounds: int) -> np.ndarray:
        result, index = x.copy(), _numpy_index(self.cuts, bounds)
        result[index] = result[index] + update if self.accumulate else update
        return result

    def vjp(
        self, g: Variable, out: Variable, x: Variable, update: Variable, *bounds: Variable
    ) -> list[Variable]:
        kept = g if self.accumulate else self(g, constant(0, g.dtype), *bounds)
        return [kept, sum_to(Slice(self.cuts)(g, *bounds), update)]

    def batch(self, size: Extent, x: Batched, update: Batched, *bounds: Batched) -> Variable:
        write = SliceUpdate((WHOLE, *self.cuts), self.accumulate)
        return write(x.stretched(size), update.lifted, *(bound.value for bound in bounds))

    def batch_with_mapped_sizes(
        self, size: Extent, x: Batched, update: Batched, *bounds: Batched
    ) -> Variable:
        indices = as_indices(Slice, self.cuts, x, bounds)
        return Scatter(self.accumulate).batch(size, x, update, *indices)

    def writes(self, out: Variable, x: Variable, update: Variable, *bounds: Size) -> list[Write]:
        ranges = ranges_of(self.cuts, x, bounds)
        how = "add" if self.accumulate else None
        return [Write(update, _counts(ranges), lambda k, at: _place(ranges, at), how)]


@dataclass(frozen=True)
class Pad(Map):
    """`Pad(axes, fill)(x, before, after, ...)` surrounds `x`, with one pair for each of `axes`."""

    axes: tuple[int, ...]
    fill: float = 0
    tensors = 1
    batch = along_shifted_axes

    @property
    def verb(self) -> str:
        return "pad"

    @property
    def cost(self) -> int:
        return 1

    @property
    def only_copies(self) -> bool:
        """A `fill` that is not finite is a mask, and no fault."""
        return True

    @property
    def vjp_is_adjoint(self) -> bool:
        return True

    def _margins(self, margins: Sequence[Any]) -> dict[int, tuple[Any, Any]]:
        return dict(zip(self.axes, zip(margins[::2], margins[1::2], strict=True), strict=True))

    def infer(self, need: ShapeConstraints, x: Variable, *margins: Size) -> Inferred:
        require_sizes(need, margins)
        around = self._margins(margins)
        return x.dtype, [size + sum(around.get(axis, ())) for axis, size in enumerate(x.sizes)]

    def reference(self, x: np.ndarray, *margins: int) -> np.ndarray:
        widths = [self._margins(margins).get(axis, (0, 0)) for axis in range(x.ndim)]
        return np.pad(x, widths, constant_values=np.asarray(self.fill, x.dtype))

    def vjp(self, g: Variable, out: Variable, x: Variable, *margins: Variable) -> list[Variable]:
        around = self._margins(margins)
        return [spans(g, {axis: (before, Dim(axis)(x)) for axis, (before, _) in around.items()})]

    def jvp(self, tangents: list[Any], out: Variable, x: Variable, *margins: Variable) -> Variable:
        return Pad(self.axes)(tangents[0], *margins)

    def element(self, k: Reader, at: At, out: Variable, x: Variable, *margins: Size) -> Expr:
        around = {axis: pair for axis, pair in self._margins(margins).items() if pair != (0, 0)}
        source = [i - around[axis][0] if axis in around else i for axis, i in enumerate(at)]
        inside = all_of(source[axis].below(x.sizes[axis]) for axis in around)
        value = k.read(x, source, inside)
        return scalar("where", inside, value, literal(self.fill, x.dtype)) if inside else value


@dataclass(frozen=True)
class Concat(Assembly):
    axis: int
    has_base = False
    rearranges = True
    linear = True
    batch = along_shifted_axes

    @property
    def verb(self) -> str:
        return "concatenate"

    def prepare(self, *pieces: Any) -> list[Variable]:
        if not pieces:
            raise ShapeError("cannot concatenate no tensors; give at least one")
        return promote(pieces)

    def infer(self, need: ShapeConstraints, *pieces: Variable) -> Inferred:
        sizes = list(pieces[0].sizes)
        for piece in pieces[1:]:
            if piece.ndim != len(sizes):
                raise GraphTypeError(
                    f"cannot concatenate {pieces[0]!r} and {piece!r}: ranks differ"
                )
            for axis, size in enumerate(piece.sizes):
                if axis == self.axis:
                    sizes[axis] += size
                else:
                    problem = f"axis {axis} is {{}} in one and {{}} in another"
                    sizes[axis] = need.equal(sizes[axis], size, problem)
        return pieces[0].dtype, sizes

    def reference(self, *pieces: np.ndarray) -> np.ndarray:
        return np.concatenate(pieces, self.axis)

    def vjp(self, g: Variable, out: Variable, *pieces: Variable) -> list[Variable]:
        start: Any = 0
        parts = []
        for piece in pieces:
            count = Dim(self.axis)(piece)
            parts.append(spans(g, {self.axis: (start, count)}))
            start = start + count
        return parts

    def _shifted(self, start: Size, k: Reader, at: At) -> At:
        return [i + start if axis == self.axis else i for axis, i in enumerate(at)]

    def writes(self, out: Variable, *pieces: Variable) -> list[Write]:
        start: Size = 0
        writes = []
        for piece in pieces:
            writes.append(Write(piece, piece.sizes, functools.partial(self._shifted, start)))
            start += piece.sizes[self.axis]
        return writes


def stack(items: Sequence[Any], axis: int = 0) -> Variable:
    """Join tensors of one shape along a new axis."""
    pieces = Concat(axis).prepare(*items)
    expanded = [shuffle(x, [*range(axis), None, *range(axis, x.ndim)]) for x in pieces]
    return Concat(axis)(*expanded)


conversions.stack = stack
