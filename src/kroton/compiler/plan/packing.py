"""Copy an operand that is read with a stride, over and over, to where its lanes are contiguous.

for i, j (lanes): y[n * i + j] = x[3 * i] - x[3 * j]
    ->     for j: t[j] = x[3 * j];     for i, j: y[n * i + j] = x[3 * i] - t[j]
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from kroton.compiler.estimate import Estimate
from kroton.compiler.plan.steps import View
from kroton.core import sizes as sz
from kroton.core.kernel.expr import Access, Index
from kroton.core.kernel.nest import Nest

_FEWEST_READS = 16  # Of each element,
_FEWEST_LANES = 16  # and the elements along the lanes.


class Reread(NamedTuple):
    access: Access
    view: View  # Of the elements that it reads, with the lanes last.
    at: list[Index]  # Where the nest is in that view.


def strided_rereads(nest: Nest, estimate: Estimate) -> Iterator[Reread]:
    lanes = nest.lane_axis
    for load in nest.loads:
        buffer, address = load.payload
        if lanes is None or load.children or address.stride(lanes) in (0, 1, -1):
            continue
        others = [axis for axis in range(len(nest.sizes)) if axis != lanes]
        reads = sz.product(nest.sizes[axis] for axis in others if address.stride(axis) == 0)
        if estimate.at_most(reads, _FEWEST_READS - 1):
            continue
        if not estimate.at_most(nest.sizes[lanes], _FEWEST_LANES - 1):
            axes = [*(axis for axis in others if address.stride(axis) != 0), lanes]
            sizes, strides = tuple(nest.sizes[a] for a in axes), tuple(map(address.stride, axes))
            view = View(buffer, sizes, strides, address.offset)
            yield Reread(load.payload, view, list(map(Index.of, axes)))


def is_packable(nest: Nest, estimate: Estimate) -> bool:
    """Whether it has strided loads, and packing would make all of them contiguous."""
    lanes = nest.lane_axis
    if lanes is None or any(load.children for load in nest.loads):
        return False
    accesses = (load.payload for load in nest.loads)
    strided = {each for each in accesses if each.address.stride(lanes) not in (0, 1, -1)}
    rereads = (each.access for each in strided_rereads(nest, estimate))
    is_table = all(0 in map(each.address.stride, range(len(nest.sizes))) for each in strided)
    return bool(strided) and is_table and strided == set(rereads)
