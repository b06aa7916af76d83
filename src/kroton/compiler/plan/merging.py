"""Merge the nests of a region that walk the same axes, so that values stay in registers.

for i: t[i] = exp(x[i])
for i: y[i] = t[i] * 2     ->     for i: y[i] = exp(x[i]) * 2
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Container, Sequence
from dataclasses import replace
from typing import TypeGuard

from kroton.compiler.plan.steps import NestStep, Region, Split, Step
from kroton.core import sizes as sz
from kroton.core.kernel.expr import Buffer, Index
from kroton.core.kernel.nest import Nest
from kroton.core.sizes import Size

MAX_EXPRESSIONS = 160
MAX_BUFFERS = 24
MAX_REDUCTIONS = 4  # Each holds registers throughout its loop.


def _conflicts(first: Step, second: Step) -> set[Buffer]:
    shared = set(first.writes).intersection([*second.reads, *second.writes])
    return shared | set(first.reads).intersection(second.writes)


def _is_simple(nest: Nest) -> bool:
    sweeps = any(store.start is not None for store in nest.stores)
    return not (nest.trap or nest.ordered or sweeps)


def _are_interleaved(addresses: Collection[Index]) -> bool:
    """Whether they differ by less than any of them can move, so that no two ever meet."""
    shifts = [sz.constant_term(address.offset) for address in addresses]
    common, *others = {address - shift for address, shift in zip(addresses, shifts, strict=True)}
    steps = (factor for _, stride in common.terms for _, factor in sz.terms_of(stride))
    return not others and max(shifts) - min(shifts) < math.gcd(*steps)


def _meet_pointwise(first: Nest, second: Nest, buffers: set[Buffer]) -> bool:
    places: dict[Buffer, set[Index]] = defaultdict(set)
    for nest in (first, second):
        stores = [store for store in nest.stores if store.access.buffer in buffers]
        loads = [load for load in nest.loads if load.payload.buffer in buffers]
        if not all(store.is_plain for store in stores) or any(load.args for load in loads):
            return False
        for buffer, address in (*(s.access for s in stores), *(load.payload for load in loads)):
            places[buffer].add(address)
    return all(len(found) == 1 or _are_interleaved(found) for found in places.values())


def _can_merge(first: NestStep, second: NestStep) -> bool:
    a, b = first.nest, second.nest
    if a.sizes != b.sizes or a.lane_axis != b.lane_axis or not (_is_simple(a) and _is_simple(b)):
        return False
    if (a.reduced and b.reduced and a.reduced != b.reduced) or (
        a.joins_next != b.joins_next and not _share(first, second)
    ):
        return False
    return (
        len(a.expressions) + len(b.expressions) <= MAX_EXPRESSIONS
        and len({*first.reads, *first.writes, *second.reads, *second.writes}) <= MAX_BUFFERS
        and sum(store.combiner is not None for store in a.stores + b.stores) <= MAX_REDUCTIONS
        and _meet_pointwise(a, b, _conflicts(first, second))
    )


def _share(first: Step, second: Step) -> bool:
    return not {*first.reads, *first.writes}.isdisjoint(second.reads)


def _with_nest(step: NestStep, nest: Nest) -> NestStep:
    reads = list(dict.fromkeys(load.payload.buffer for load in nest.loads))
    writes = list(dict.fromkeys(store.access.buffer for store in nest.stores))
    return replace(step, nest=nest, reads=reads, writes=writes)


def _merged(first: NestStep, second: NestStep, rows: Size) -> NestStep:
    a, b = first.splits[rows], second.splits[rows]
    least = b.least_tile if a.least_tile == 1 else a.least_tile
    step = _with_nest(first, first.nest.followed_by(second.nest))
    step.splits = {rows: Split({}, a.axes, least, sz.maximum(a.grain, b.grain), a.row)}
    step.work, step.commits = first.work + second.work, first.commits or second.commits
    step.nodes, step.label = second.nodes + first.nodes, ""
    return step


def merge_nests(steps: Sequence[Step], rows: Size) -> list[Step]:
    """Of steps that run one after another, those that are cut into these rows may merge."""

    def may_merge(step: Step) -> TypeGuard[NestStep]:
        return isinstance(step, NestStep) and rows in step.splits

    merged: list[Step] = []
    for step in steps:
        for position in reversed(range(len(merged))):
            earlier = merged[position]
            if may_merge(earlier) and may_merge(step) and _can_merge(earlier, step):
                merged[position] = _merged(earlier, step, rows)
                break
            if _conflicts(earlier, step):
                merged.append(step)
                break
        else:
            merged.append(step)
    return merged


def without_unread_stores(step: Step, read: Container[Buffer]) -> Step | None:
    if not isinstance(step, NestStep):
        return step
    unread = {b for b in step.writes if b.role == "temporary" and b not in read}
    stores = tuple(store for store in step.nest.stores if store.access.buffer not in unread)
    if not stores and not step.nest.trap:
        return None
    return _with_nest(step, replace(step.nest, stores=stores)) if unread else step


def drop_unread_stores(regions: Sequence[Region], kept: Collection[Buffer]) -> None:
    read = set(kept)
    for region in reversed(regions):
        steps = []
        for step in reversed(region.steps):
            if needed := without_unread_stores(step, read):
                read.update(needed.reads)
                steps.append(needed)
        region.steps = steps[::-1]
