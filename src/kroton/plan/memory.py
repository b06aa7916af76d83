"""Let temporaries whose lives do not overlap share blocks of an arena."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple


class Tenant(NamedTuple):
    """Something that needs memory from one region to another, both included."""

    key: Hashable
    first: int
    last: int
    likely_bytes: int


def share_blocks(tenants: Sequence[Tenant]) -> list[list[Hashable]]:
    """The tenants of each block. A block is as large as its largest, whatever the sizes are."""
    blocks: list[list[Hashable]] = []
    free: list[tuple[int, int, int]] = []  # Bytes, then most recently freed first, then the block.
    leaving: dict[int, list[tuple[int, int]]] = defaultdict(list)
    now = 0
    for tenant in sorted(tenants, key=lambda t: (t.first, -t.likely_bytes)):
        for time in range(now, tenant.first):
            for size, block in leaving.pop(time, ()):
                bisect.insort(free, (size, -time, block))
        now, size = tenant.first, tenant.likely_bytes
        position = bisect.bisect_left(free, (size,))
        if position == len(free) or free[position][0] > 4 * size:
            position = position - 1 if position and 2 * free[position - 1][0] >= size else -1
        if position < 0:
            block = len(blocks)
            blocks.append([])
        else:
            found, _, block = free.pop(position)
            size = max(size, found)
        blocks[block].append(tenant.key)
        leaving[tenant.last].append((size, block))
    return blocks
