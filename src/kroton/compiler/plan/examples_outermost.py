"""Lay a loop's own buffers out with the examples outermost, so that each has a part of its own.

Takes the steps of a loop's body. Gives new forms for those that touch a buffer in which the
examples are an inner axis, such as the stack of an inner loop.

    b[t * 192 + i * 3 + j], for t < 7, i < 64, j < 3     ->     b[i * 21 + t * 3 + j]
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from kroton.compiler.plan.examples import share_of
from kroton.compiler.plan.steps import NestStep, Step, touched_by
from kroton.core import sizes as sz
from kroton.core.kernel.expr import Access, Buffer, Index
from kroton.core.kernel.nest import Nest
from kroton.core.sizes import Size


def _moved(nest: Nest, access: Access, count: Size, run: int) -> Index | None:
    """The new address, if this one is surely `(outer * count + example) * run + within`."""
    (buffer, address), slab = access, run * count
    outer, within, example, reach = Index(), Index(), None, [0, 0]
    for term, stride in address.terms:
        size = nest.sizes[term] if isinstance(term, int) else None
        if example is None and (size, stride) == (count, run):
            example = Index.of(term)
        elif (slabs := share_of(stride, slab)) is not None:
            outer += Index.of(term) * slabs
        elif isinstance(size, int) and isinstance(stride, int):
            within += Index.of(term) * stride
            reach[stride > 0] += stride * (size - 1)
        else:
            return None
    first = dict(sz.terms_of(address.offset)).get((), 0)
    first = first % slab if isinstance(slab, int) else first
    slabs = share_of(address.offset - first, slab)
    if example is None or slabs is None or not -reach[0] <= first < run - reach[1]:
        return None
    return example * sz.quotient(buffer.elements, count) + (outer + slabs) * run + within + first


def _run(nest: Nest, buffer: Buffer, count: Size) -> int | None:
    """The elements that an example has side by side, if it has several such runs."""
    address = next(address for touched, address in nest.accesses if touched is buffer)
    strides = [address.stride(axis) for axis, size in enumerate(nest.sizes) if size == count]
    if any(stride * count == buffer.elements for stride in strides):
        return None
    runs = (n for n in strides if isinstance(n, int) and n >= 1)
    return next((n for n in runs if share_of(buffer.elements, n * count) is not None), None)


def _with_lanes_along(nest: Nest, address: Index) -> Nest | None:
    """The nest, with lanes that need not gather from this address, if they can be moved so."""
    if nest.lane_axis is None or address.stride(nest.lane_axis) in (0, 1):
        return nest
    is_free = not (nest.ordered or nest.trap or any(store.start for store in nest.stores))
    axes = (axis for axis in range(len(nest.sizes)) if is_free and address.stride(axis) == 1)
    return next((replace(nest, lane_axis=axis) for axis in axes), None)


def with_examples_outermost(
    steps: Sequence[Step], count: Size, own: Collection[Buffer]
) -> dict[Step, Step]:
    """Nothing but these steps touches the buffers in `own`."""
    users: dict[Buffer, list[Step]] = defaultdict(list)
    for step in steps:
        for buffer in filter(own.__contains__, touched_by([step])):
            users[buffer].append(step)
    places: dict[NestStep, dict[Access, Index]] = defaultdict(dict)
    turned: dict[NestStep, Nest] = {}
    for buffer, found in users.items():
        nests = [step for step in found if isinstance(step, NestStep)]
        if len(nests) < len(found) or not (run := _run(nests[0].nest, buffer, count)):
            continue
        uses = [(s, at) for s in nests for at in s.nest.accesses if at.buffer is buffer]
        moved = {(s, at): new for s, at in uses if (new := _moved(s.nest, at, count, run))}
        if moved.keys() < set(uses):
            continue
        # Lanes that run along the examples would have to gather, unless they can hold the buffer.
        if run == 1 and not isinstance(share_of(buffer.elements, count), int):
            turns = {s: _with_lanes_along(s.nest, new) for (s, _), new in moved.items()}
            if not all(turns.values()):
                continue
            turned.update({s: nest for s, nest in turns.items() if nest and nest is not s.nest})
        for (step, access), address in moved.items():
            places[step][access] = address
    return {
        step: replace(step, nest=turned.get(step, step.nest).rewritten(addresses=new))
        for step, new in places.items()
    }
