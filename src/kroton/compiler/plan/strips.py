"""Take nests that follow one another through a tile in strips, which stay in the cache."""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Mapping

from kroton.compiler.estimate import Estimate
from kroton.compiler.plan.splits import grain_of
from kroton.compiler.plan.steps import NestStep, Region, StripGroup, touched_by
from kroton.core import sizes as sz
from kroton.core.kernel.expr import Buffer
from kroton.core.sizes import Size

CACHED_BYTES = 128 << 10  # Of all the buffers of a tile or a strip: a fraction of any L2 cache.


def strip_groups(
    region: Region, pitches: Mapping[Buffer, Size], estimate: Estimate
) -> list[StripGroup]:
    """`pitches` has the elements in a row of each buffer that is cut into the region's rows."""
    kinds = itertools.groupby(region.steps, lambda step: isinstance(step, NestStep))
    groups = [list(steps) for _, steps in kinds]
    users = Counter(buffer for steps in groups for buffer in touched_by(steps))
    found = []
    for steps in groups:
        nests = [step for step in steps if isinstance(step, NestStep)]
        buffers = [buffer for buffer in touched_by(steps) if buffer in pitches]
        row_bytes = sum(pitches[buffer] * buffer.itemsize for buffer in buffers)
        if len(nests) < 2 or row_bytes == 0:
            found.append(StripGroup(steps, region.tile))
            continue
        # A nest with one point for each row does too little to hold long rows at its grain.
        grains = {step: grain_of(step.splits[region.rows], estimate) for step in nests}
        inner = [grains[s] for s in nests if s.splits[region.rows].axes < len(s.nest.sizes)]
        grain = functools.reduce(sz.maximum, grains.values())
        finer = functools.reduce(sz.maximum, inner) if inner else grain
        grain = sz.if_negative(CACHED_BYTES - row_bytes * grain, finer, grain)
        strip = sz.maximum(CACHED_BYTES // sz.maximum(row_bytes * grain, 1), 1) * grain
        spare = 2 * CACHED_BYTES - row_bytes * region.tile
        strip = sz.if_negative(spare, sz.minimum(strip, region.tile), region.tile)
        local = {buffer for buffer in buffers if buffer in region.local and users[buffer] == 1}
        found.append(StripGroup(steps, strip, local))
    return found
