"""Choose what each nest fetches before it is wanted. The hardware alone runs too little ahead."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from kroton.compiler.estimate import Estimate
from kroton.compiler.plan.splits import cost
from kroton.compiler.plan.steps import LoopBody, NestStep, Region, StripGroup, touched_by
from kroton.core import sizes as sz
from kroton.core.kernel.expr import Access, Buffer
from kroton.core.kernel.nest import Nest

_COLD_BYTES = 256 << 10  # A smaller buffer is likely to be in L2 already.
_BYTES_AHEAD = 1536
_BYTES_AHEAD_OF_A_SUM = 4096  # It writes next to nothing, so it reads much faster.
_BUSY_COST = 40  # Instructions for a point, with which a nest leaves the memory idle.
_MOST_FOR_OTHERS = 2
_SHORTEST_ROW, _LONGEST_ROW = 512, 32 << 10  # In bytes, of those that a loop fetches a step ahead.


def _streams(nest: Nest) -> list[Access]:
    """The accesses that run along the lanes and come to no place twice."""
    axis, every_axis = nest.lane_axis, (1 << len(nest.sizes)) - 1
    if axis is None or nest.only_if or nest.cross_axis is not None:
        return []
    return [
        Access(buffer, address)
        for buffer, address in dict.fromkeys(nest.accesses)
        if address.stride(axis) == 1 and address.axes == every_axis and not address.computed
    ]


def _reduces_row_by_row(nest: Nest) -> bool:
    """A sum in runs down the columns reads several rows at once."""
    along = nest.lane_axis is not None and nest.is_reduced(nest.lane_axis)
    return all(store.combiner and (along or not store.in_runs) for store in nest.stores)


def _fetch(step: NestStep, access: Access) -> None:
    step.nest = replace(step.nest, fetched=(*step.nest.fetched, access))


def _hand_over(
    access: Access, step: NestStep, busy: Sequence[NestStep], group: StripGroup, axes: int
) -> bool:
    """Let a busy nest fetch for a light one: in the same strip, or else in the one before."""
    sizes = step.nest.sizes
    hosts = [h for h in busy if h.nest.sizes == sizes and len(h.nest.fetched) < _MOST_FOR_OTHERS]
    hosts = [host for host in hosts if host.nest.lane_axis == step.nest.lane_axis]
    if step in busy or not hosts:
        return False
    earlier = [host for host in hosts if group.steps.index(host) < group.steps.index(step)]
    lead = 0 if earlier else group.strip * sz.product(sizes[axes:])
    _fetch(earlier[-1] if earlier else hosts[0], Access(access.buffer, access.address + lead))
    return True


def fetch_ahead(region: Region, estimate: Estimate) -> None:
    """The first nest to touch a large buffer has it fetched."""
    warm: set[Buffer] = set(region.local)
    own: list[tuple[NestStep, Access]] = []
    for group in region.groups:
        nests = [step for step in group.steps if isinstance(step, NestStep)]
        busy = [step for step in nests if cost(step.nest) >= _BUSY_COST and _streams(step.nest)]
        for step in nests:
            for access in _streams(step.nest):
                buffer = access.buffer
                if buffer in warm or estimate.at_most(
                    buffer.elements * buffer.itemsize, _COLD_BYTES - 1
                ):
                    continue
                if not _hand_over(access, step, busy, group, step.splits[region.rows].axes):
                    own.append((step, access))
            warm.update(touched_by([step]))
        warm.update(touched_by(group.steps))
    for step, (buffer, address) in own:
        ahead = _BYTES_AHEAD_OF_A_SUM if _reduces_row_by_row(step.nest) else _BYTES_AHEAD
        _fetch(step, Access(buffer, address + ahead // buffer.itemsize))


def fetch_next_rows(body: LoopBody, estimate: Estimate) -> None:
    """Each step of a loop's kernel fetches the next one's short rows of sequences and stacks.

    A thread's part of such a row ends before the hardware has begun to follow it.
    """
    done, seen = body.loop.done, set[Buffer]()
    following = sz.Substitution(lambda symbol: symbol.size + (symbol is done))
    for step in (item for item in body.items if isinstance(item, NestStep)):
        for buffer, address in _streams(step.nest):
            if buffer in seen or done not in sz.symbols_of([address.offset]):
                continue
            seen.add(buffer)
            row, whole = (
                n * buffer.itemsize for n in (sz.product(step.nest.sizes), buffer.elements)
            )
            if estimate.choose(_is_short_and_cold, row, whole):
                others = tuple(a for a in step.nest.fetched if a.buffer is not buffer)
                ahead = Access(buffer, replace(address, offset=following(address.offset)))
                step.nest = replace(step.nest, fetched=(*others, ahead))


def _is_short_and_cold(row: int, whole: int) -> bool:
    return _SHORTEST_ROW <= row <= _LONGEST_ROW and whole >= _COLD_BYTES
