"""Choose the loops of a nest's kernel, their order, and the width of its vectors."""

from __future__ import annotations

from typing import NamedTuple

from kroton.compiler.plan.splits import cost
from kroton.core import sizes as sz
from kroton.core.dtypes import ALL_FLOATS
from kroton.core.kernel.expr import Access, Index
from kroton.core.kernel.nest import Nest
from kroton.core.sizes import Size
from kroton.targets.cpu.emitter import BITS
from kroton.targets.cpu.machine import Vectors

_LIGHT, _HEAVY = 10, 100  # Instructions per point, below which vectors are taken 4 and 2 at a time.
_SMALLEST_SQUARE = 4


class InductionVariable(NamedTuple):
    """One counter for consecutive axes of a nest."""

    axes: tuple[int, ...]
    size: Size
    joined: bool = True  # The last axis can carry the whole count; else each is found by division.
    per_row: Size | None = None  # If it covers only the kernel's rows: its steps in each.

    @property
    def mask(self) -> int:
        return sum(1 << axis for axis in self.axes)


class Schedule(NamedTuple):
    loops: list[InductionVariable]  # From outermost to innermost.
    register_lanes: int
    step_lanes: int  # Of the main part of the lane loop: one or several registers.
    in_memory: bool  # Reductions update their partial results at every point, not once a tile.
    # It runs in squares with the lane loop, which are transposed in registers.
    cross: InductionVariable | None
    in_bands: bool = (
        False  # The kernel's rows are reduced a few at a time, each time over all else.
    )


def _loops(nest: Nest, row_axes: int) -> list[InductionVariable]:
    joins = nest.joins_next
    rows_join = all(joins[: max(row_axes - 1, 0)])
    groups: list[list[int]] = []
    for axis in range(len(nest.sizes)):
        if axis and (axis < row_axes or (joins[axis - 1] and (rows_join or axis > row_axes))):
            groups[-1].append(axis)
        else:
            groups.append([axis])
    loops = [
        InductionVariable(tuple(axes), sz.product(nest.sizes[a] for a in axes)) for axes in groups
    ]
    if row_axes:
        per_row = sz.product(nest.sizes[a] for a in loops[0].axes[row_axes:])
        loops[0] = loops[0]._replace(joined=rows_join, per_row=per_row)
    return loops


def choose_schedule(nest: Nest, row_axes: int, vectors: Vectors) -> Schedule:
    loops, lanes = _loops(nest, row_axes), _choose_lanes(nest, vectors)
    lane_loop = next((loop for loop in loops if nest.lane_axis in loop.axes), None)
    reductions = [store for store in nest.stores if store.combiner]
    if reductions and all(store.access.buffer.role == "partial" for store in reductions):
        # Down wide columns, a walk that keeps totals in registers would defeat the caches.
        columns = lane_loop is loops[-1] and not nest.is_reduced(loops[-1].axes[0])
        narrow = isinstance(loops[-1].size, int) and loops[-1].size <= lanes[1]
        if columns and not narrow:
            # Bands save conversions, but walk memory in an order that prefetching follows badly.
            only_sums = all(store.in_runs for store in nest.stores) and cost(nest) <= _LIGHT
            if only_sums and row_axes and loops[0].mask == nest.reduced:
                return Schedule([*loops[1:], loops[0]], *lanes, False, None, in_bands=True)
            return Schedule(loops, *lanes, True, None)
    cross = next((loop for loop in loops if loop.axes[-1] == nest.cross_axis and loop.joined), None)
    short = [loop.size for loop in (cross, lane_loop) if loop and isinstance(loop.size, int)]
    side = min([lanes[0], *(1 << size.bit_length() >> 1 for size in short)])
    if cross and side >= _SMALLEST_SQUARE:
        lanes = side, side
    else:
        cross = None
    loops.sort(key=lambda loop: (nest.is_reduced(loop.axes[0]), loop is cross, loop is lane_loop))
    return Schedule(loops, *lanes, False, cross)


def is_contiguous(address: Index, axis: int) -> bool:
    return address.stride(axis) == 1 and not any(t.axes >> axis & 1 for t in address.computed)


def picked_rows(nest: Nest) -> list[Access]:
    """The accesses to a contiguous row whose number is read from memory."""
    return [
        access
        for access in dict.fromkeys(nest.accesses)
        if nest.lane_axis is not None and is_contiguous(access.address, nest.lane_axis)
        if len(access.address.computed) == 1
        for index in access.address.computed
        if index.op == "load" and index.axes and not index.children
    ]


def _choose_lanes(nest: Nest, vectors: Vectors) -> tuple[int, int]:
    """The lanes of one register, and of one step of the main loop."""
    axis = nest.lane_axis
    if axis is None:
        return 1, 1
    varying = [expr for expr in nest.expressions if expr.axes >> axis & 1]
    summed = {store.value for store in nest.stores if store.combiner and store.value.op == "cast"}
    floats = [e.dtype for e in varying if e.dtype in ALL_FLOATS and e not in summed]
    widest = max(
        floats or [store.value.dtype for store in nest.stores] or ["int64"], key=BITS.__getitem__
    )
    lanes = vectors.lanes(widest)
    moving = [address for _, address in nest.accesses if address.axes >> axis & 1]
    weight = cost(nest) + 4 * sum(store.combiner is not None for store in nest.stores)
    integers = any(e.dtype.endswith("int64") and e.op in ("power", "philox") for e in varying)
    if weight > _HEAVY or integers or not all(is_contiguous(address, axis) for address in moving):
        return lanes, lanes
    return lanes, lanes * (4 if weight <= _LIGHT else 2)
