"""Unroll a nest's short axes, so that the lanes of its vectors run along a long one.

for i < n, j < 3 (lanes): y[3 * i + j] = x[3 * i + j] * s[j]
    ->     for i < n (lanes): y[3 * i] = x[3 * i] * s[0]; y[3 * i + 1] = ...

for i < n (lanes): y[i] = x[i // 2]     ->     for i < n // 2: y[2 * i] = y[2 * i + 1] = x[i]
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from kroton.compiler.estimate import Estimate
from kroton.core import sizes as sz
from kroton.core.kernel.combiners import Combiner, combined
from kroton.core.kernel.expr import Buffer, Expr, Index, convert, literal, scalar
from kroton.core.kernel.nest import SHORT_AXIS, Nest, Store
from kroton.core.sizes import Size

_FEWEST_POINTS = 1024  # A smaller nest takes too little time to be worth more code.
_FEWEST_LANES = 16  # Along the axis that takes the lanes over.
_MOST_EXPRESSIONS = 256
_MOST_TERMS = 32  # Of an unrolled reduction.
_WIDEST_STRIDE = 32  # That the new lanes may step by, where the old ones were contiguous.


def is_worth_reshaping(nest: Nest) -> bool:
    points = sz.product(nest.sizes)
    is_tiny = isinstance(points, int) and points < _FEWEST_POINTS
    is_lone_step = not nest.reduced and any(store.start for store in nest.stores)
    return not (is_tiny or is_lone_step or nest.trap or nest.ordered)


def _as_tree(combiner: Combiner, terms: Sequence[Expr]) -> Expr:
    if len(terms) == 1:
        return terms[0]
    half = len(terms) // 2
    return combined(combiner, _as_tree(combiner, terms[:half]), _as_tree(combiner, terms[half:]))


def _combined(copies: Sequence[Store], is_complete: bool) -> Store:
    """One store for the copies of a reduction. If it `is_complete`, no other axis is reduced."""
    store = copies[0]
    assert store.combiner is not None
    terms = [copy.value.args[0] if store.in_runs else copy.value for copy in copies]
    value = _as_tree(store.combiner, terms)
    if not is_complete:
        return store._replace(value=convert(value, store.value.dtype), in_runs=False)
    if store.combiner == "add":  # As in a loop, a sum of negative zeros is positive.
        value = scalar("add", value, literal(0, value.dtype))
    return Store(store.access, convert(value, store.access.buffer.dtype))


def _with_carry(nest: Nest, carry: Expr) -> Nest:
    return nest.rewritten(rule=lambda expr: carry if expr.op == "carry" else expr)


def _unrolled(nest: Nest, axes: Sequence[int]) -> Nest:
    """The nest without these axes, which are all kept or all reduced. Its lanes may move."""
    others = [axis for axis in range(len(nest.sizes)) if axis not in axes]
    places = [{axis: Index.of(number) for number, axis in enumerate(others)}]
    for axis in axes:
        counts = range(nest.sizes[axis])  # type: ignore[arg-type]
        places = [place | {axis: Index(offset=i)} for place in places for i in counts]
    reduced = sum(1 << number for number, axis in enumerate(others) if nest.is_reduced(axis))
    stores: list[Store] = []
    if start := nest.stores[0].start:
        for place in places:
            carry = stores[-1].value if stores else start
            (store,) = _with_carry(nest.rewritten(axes=place), carry).stores
            stores.append(store._replace(start=None))
    else:
        for copies in zip(*(nest.rewritten(axes=place).stores for place in places), strict=True):
            stores += [_combined(copies, not reduced)] if nest.is_reduced(axes[0]) else copies
    lanes = others.index(nest.lane_axis) if nest.lane_axis in others else len(others) - 1
    return Nest(tuple(nest.sizes[axis] for axis in others), tuple(stores), reduced, lanes)


def _is_short(size: Size) -> bool:
    return isinstance(size, int) and 1 < size <= SHORT_AXIS


def _is_short_reduction(nest: Nest, axis: int) -> bool:
    """Folding the lanes of one vector for each row costs more than transposing a few rows."""
    size = nest.sizes[axis]
    is_narrow = axis == nest.lane_axis and all(buffer.itemsize <= 4 for buffer, _ in nest.accesses)
    return _is_short(size) or (is_narrow and isinstance(size, int) and 1 < size <= 2 * SHORT_AXIS)


def _fits(nest: Nest, axes: Sequence[int]) -> bool:
    copies, mask = sz.product(nest.sizes[axis] for axis in axes), sum(1 << axis for axis in axes)
    moving = sum(bool(expr.axes & mask) and expr.op != "index" for expr in nest.expressions)
    assert isinstance(copies, int)
    return copies <= _MOST_TERMS and copies * moving <= _MOST_EXPRESSIONS


def _gathered(nest: Nest) -> set[Buffer]:
    """The buffers whose elements lie too far apart, from lane to lane, to be shuffled."""
    lanes = nest.lane_axis
    if lanes is None:
        return set()

    def is_near(address: Index) -> bool:
        stride = address.stride(lanes)
        is_computed = any(term.axes >> lanes & 1 for term in address.computed)
        return isinstance(stride, int) and abs(stride) <= _WIDEST_STRIDE and not is_computed

    return {buffer for buffer, address in nest.accesses if not is_near(address)}


def _has_good_lanes(old: Nest, new: Nest, estimate: Estimate) -> bool:
    """Whether the new lanes gather no more than the old, and fill their vectors."""
    gathers_more = bool(_gathered(new) - _gathered(old))
    return not (gathers_more or estimate.at_most(new.lane_length, _FEWEST_LANES - 1))


def _writes_partials(nest: Nest) -> bool:
    return any(store.access.buffer.role == "partial" for store in nest.stores)


def _without_short_reductions(nest: Nest, estimate: Estimate) -> Nest:
    """The rows of a partial result stay, since threads share them."""
    first = int(_writes_partials(nest))
    axes: list[int] = []
    for axis in reversed(range(first, len(nest.sizes))):
        if nest.is_reduced(axis):
            if not (_is_short_reduction(nest, axis) and _fits(nest, [axis, *axes])):
                break
            axes.insert(0, axis)
    if not 0 < len(axes) < len(nest.sizes) or _is_one_run(nest, axes[0]):
        return nest
    new = _unrolled(nest, axes)
    keeps_lanes = nest.lane_axis is not None and nest.lane_axis not in axes
    return new if keeps_lanes or _has_good_lanes(nest, new, estimate) else nest


def _is_one_run(nest: Nest, axis: int) -> bool:
    """Whether the axes from the one before `axis` are walked as one, which is then long enough."""
    return axis > 0 and all(nest.joins_next[axis - 1 :])


def _without_short_lanes(nest: Nest, estimate: Estimate) -> Nest:
    axes: list[int] = []
    for axis in reversed(range(1, len(nest.sizes))):
        if (
            nest.is_reduced(axis)
            or not _is_short(nest.sizes[axis])
            or nest.sizes[axis] == SHORT_AXIS
        ):
            break
        axes.insert(0, axis)
    if nest.lane_axis not in axes or _is_one_run(nest, axes[0]) or not _fits(nest, axes):
        return nest
    new = _unrolled(nest, axes)
    return new if _has_good_lanes(nest, new, estimate) else nest


def without_short_axes(nest: Nest, estimate: Estimate) -> Nest:
    return _without_short_lanes(_without_short_reductions(nest, estimate), estimate)


def _period(nest: Nest, axis: int) -> int | None:
    """A small number by which the position along `axis` is divided."""
    for expr in nest.expressions:
        if expr.op == "quotient":
            top, bottom = map(Index.of, expr.args)
            is_plain = top.terms == ((axis, 1),) and isinstance(top.offset, int)
            if is_plain and not bottom.terms and _is_short(bottom.offset):
                return bottom.offset  # type: ignore[return-value]
    return None


def by_phases(nest: Nest) -> list[Nest]:
    """A nest whose lanes divide their positions, as one for whole periods and one for the rest."""
    axis, count = nest.lane_axis, len(nest.sizes)
    period = None if axis is None or nest.is_reduced(axis) else _period(nest, axis)
    if axis is None or period is None or nest.stores[0].start:
        return [nest]
    whole, rest = sz.quotient(nest.sizes[axis], period), sz.remainder(nest.sizes[axis], period)

    def along(position: Index, length: Size, *more: Size) -> Nest:
        moved = nest.rewritten(axes={a: Index.of(a) for a in range(count)} | {axis: position})
        return replace(moved, sizes=(*nest.sizes[:axis], length, *nest.sizes[axis + 1 :], *more))

    periods = along(Index.of(axis) * period + Index.of(count), whole, period)
    # Two steps might have different numbers of partitions, and partial results have only one.
    if not _fits(periods, [count]) or (rest != 0 and _writes_partials(nest)):
        return [nest]
    last = [] if rest == 0 else [along(Index.of(axis) + whole * period, rest)]
    return [_unrolled(periods, [count]), *last]
