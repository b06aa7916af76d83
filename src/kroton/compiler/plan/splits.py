"""The ways in which a nest can be cut into rows."""

from __future__ import annotations

from kroton.compiler.estimate import Estimate
from kroton.compiler.plan.steps import UNSPLIT, NestStep, Split
from kroton.core import sizes as sz
from kroton.core.kernel.combiners import Formula
from kroton.core.kernel.expr import Access, Buffer
from kroton.core.kernel.legalization import legalized
from kroton.core.kernel.nest import Nest
from kroton.core.sizes import Size
from kroton.ops.elemwise import SCALARS

SMALL_WORK = 50_000  # Too little to share between threads, or to fall out of the cache.
_SHORTEST_ROW = 64  # Finding a row by division must cost little beside the row.
_LINE_ELEMENTS = 16
_STRIDED_COST = 10


def cost(nest: Nest) -> int:
    """Roughly the instructions for one point of the nest."""
    counted = [expr for expr in nest.expressions if expr.axes]
    for store in nest.stores:
        if isinstance(store.combiner, Formula):
            counted += [expr for expr in store.combiner.steps if expr.args]
    costs = ((SCALARS[expr.op].cost or 1) if expr.op in SCALARS else 1 for expr in counted)
    return len(nest.stores) + sum(costs)


def _strided_accesses(nest: Nest) -> int:
    if nest.lane_axis is None:
        return 0
    return sum(address.stride(nest.lane_axis) not in (0, 1, -1) for _, address in nest.accesses)


def is_small(work: Size) -> bool:
    return isinstance(work, int) and work <= SMALL_WORK


def _pitch(nest: Nest, axes: int, rows: Size, access: Access, mask_axes: int) -> Size | None:
    """An access never leaves its buffer, so if the rows tile that, it never leaves its row."""
    strides = [access.address.stride(axis) for axis in range(axes)]
    nested = all(strides[a] == strides[a + 1] * nest.sizes[a + 1] for a in range(axes - 1))
    if not nested or mask_axes & ((1 << axes) - 1) or rows * strides[-1] != access.buffer.elements:
        return None
    return strides[-1]


def _pitches(nest: Nest, axes: int, rows: Size) -> dict[Buffer, Size]:
    accesses = [(load.payload, load.args[0].axes if load.args else 0) for load in nest.loads]
    accesses += [(store.access, 0) for store in nest.stores]
    pitches: dict[Buffer, Size | None] = {}
    for access, mask_axes in accesses:
        pitch = _pitch(nest, axes, rows, access, mask_axes)
        pitches[access.buffer] = pitch if pitches.get(access.buffer, pitch) == pitch else None
    return {buffer: pitch for buffer, pitch in pitches.items() if pitch is not None}


def _splits(nest: Nest, estimate: Estimate) -> dict[Size, Split]:
    if nest.only_if:
        return {nest.sizes[0]: Split({}, 1)}
    partial = any(store.access.buffer.role == "partial" for store in nest.stores)
    splits, crossing = {}, nest.cross_axis
    for axes in range(1, (nest.free if nest.ordered else len(nest.sizes)) + 1):
        if nest.is_reduced(axes - 1) != partial:
            break
        rows, row = sz.product(nest.sizes[:axes]), sz.product(nest.sizes[axes:])
        has_lanes = nest.lane_axis is not None and nest.lane_axis < axes
        whole_lines = not has_lanes and (crossing is None or crossing >= axes)
        joined = all(nest.joins_next[: axes - 1])
        if joined or (whole_lines and not estimate.at_most(row, _SHORTEST_ROW - 1)):
            cuts_lines = has_lanes or (crossing is not None and axes == crossing + 1)
            grain = _LINE_ELEMENTS if cuts_lines else 1
            splits[rows] = Split(_pitches(nest, axes, rows), axes, grain=grain, row=row)
    return splits


def grain_of(split: Split, estimate: Estimate) -> Size:
    """Two threads should not write to one cache line. Only a split that is used need be asked."""
    if (
        split.grain == 1
        and split.row is not None
        and estimate.at_most(split.row, _LINE_ELEMENTS - 1)
    ):
        return _LINE_ELEMENTS
    return split.grain


def nest_step(nest: Nest, estimate: Estimate, points: Size | None = None) -> NestStep:
    nest = legalized(nest)
    each = cost(nest) + _STRIDED_COST * _strided_accesses(nest)
    work = each * (sz.product(nest.sizes) if points is None else points)
    splits = _splits(nest, estimate)
    if not splits or is_small(work):
        splits = {UNSPLIT: Split({}), **splits}
    writes = list(dict.fromkeys(store.access.buffer for store in nest.stores))
    reads = list(dict.fromkeys(load.payload.buffer for load in nest.loads))
    return NestStep(reads=reads, writes=writes, splits=splits, work=work, nest=nest)
