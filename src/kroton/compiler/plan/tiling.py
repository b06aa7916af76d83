"""Share each region's rows between threads, and cut a thread's rows into tiles that fit the cache.

Takes regions with their steps. Gives them partitions, tiles and strips, and says which of their
buffers need exist for only one tile.

    t[n, 64] = x @ w; y[n, 64] = relu(t)     ->     for each 96 rows: t[96, 64] = ...; y[rows] = ...
"""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Collection, Sequence

from kroton.compiler.estimate import Estimate
from kroton.compiler.plan.fetching import fetch_ahead
from kroton.compiler.plan.nests import partitions_for
from kroton.compiler.plan.splits import grain_of
from kroton.compiler.plan.steps import UNSPLIT, NestStep, Region, StripGroup, touched_by
from kroton.compiler.plan.strips import CACHED_BYTES, strip_groups
from kroton.core import sizes as sz
from kroton.core.kernel.expr import Buffer
from kroton.core.sizes import Size

_HEAVY_ROW = 20_000  # Of work.


def _common_grain(grains: Sequence[Size], rows: Size, threads: int) -> Size:
    known = [grain for grain in grains if isinstance(grain, int)]
    multiple = math.lcm(*known)
    common: Size = multiple
    if multiple > max(known, default=1):  # With few rows, it would leave threads idle.
        common = sz.if_negative(rows - 8 * threads * multiple, multiple & -multiple, multiple)
    varying: dict[Size, None] = dict.fromkeys(
        grain for grain in grains if not isinstance(grain, int)
    )
    return sz.ceiling(functools.reduce(sz.maximum, varying), common) * common if varying else common


def _grain(region: Region, threads: int, estimate: Estimate) -> Size:
    """A nest's grain only keeps threads off one cache line, which heavy rows can afford."""
    grains = {step: grain_of(step.splits[region.rows], estimate) for step in region.steps}
    needed = [grain for step, grain in grains.items() if not isinstance(step, NestStep)]
    fine, coarse = (_common_grain(g, region.rows, threads) for g in (needed, [*grains.values()]))
    return sz.if_negative(_HEAVY_ROW * region.rows - region.work, fine, coarse)


def _tile(region: Region, private: Collection[Buffer], threads: int, estimate: Estimate) -> None:
    """Choose partitions and tiles, and keep as local only the buffers that are `private`."""
    splits = [step.splits[region.rows] for step in region.steps]
    touched = touched_by(region.steps)
    row_bytes = sum(pitch * b.itemsize for b, pitch in region.local.items() if b in touched)
    pitches = region.local
    region.local = {b: p for b, p in region.local.items() if b in touched and b in private}
    region.work = sum(step.work for step in region.steps)
    if region.rows == UNSPLIT:
        region.groups = [StripGroup(region.steps, 1)]
        return
    grain = region.grain = _grain(region, threads, estimate)
    grains = sz.maximum(sz.ceiling(region.rows, grain), 1)
    region.partitions = sz.minimum(partitions_for(region.work, threads), grains)
    tile = CACHED_BYTES // sz.maximum(row_bytes, 1) if row_bytes != 0 else 1
    if all(split.least_tile == 1 for split in splits) and row_bytes == 0:
        tile = region.rows
    for split in splits:
        tile = sz.maximum(tile, split.least_tile)
    region.tile = sz.maximum(sz.minimum(sz.ceiling(tile, grain), grains), 1) * grain
    region.groups = strip_groups(region, pitches, estimate)
    fetch_ahead(region, estimate)


def choose_tiles(
    regions: Sequence[Region], kept: Collection[Buffer], threads: int, estimate: Estimate
) -> None:
    """The temporaries in `kept` are read from outside the steps."""
    users = Counter(buffer for region in regions for buffer in touched_by(region.steps))
    private = {buffer for buffer, n in users.items() if n == 1 and buffer.role == "temporary"}
    private.difference_update(kept)
    for region in regions:
        _tile(region, private, threads, estimate)
