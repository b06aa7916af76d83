"""Decide where Winograd's minimal filtering pays, and add its steps."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

from kroton.compiler.estimate import Likely
from kroton.compiler.plan.builder import StepBuilder
from kroton.compiler.plan.describing import CONV_LABELS
from kroton.compiler.plan.reasons import Reason
from kroton.compiler.plan.steps import UNSPLIT, Split, View
from kroton.core import sizes as sz
from kroton.core.sizes import Size
from kroton.core.variable import Variable
from kroton.ops.contraction import Conv, Geometry
from kroton.targets.cpu import screening
from kroton.targets.cpu.contraction import (
    ContractionStep,
    channels_last,
    filters_last,
)
from kroton.targets.cpu.conv import ConvStep, direct_step
from kroton.targets.cpu.gemm import TILE_ROWS, WIDEST_PANEL
from kroton.targets.cpu.kernel import SCRATCH, Kernel, KernelEmitter
from kroton.targets.cpu.machine import Vectors
from kroton.targets.cpu.planes import TRANSPOSED_ROWS
from kroton.targets.cpu.toom import POINTS, Toom
from kroton.targets.cpu.winograd_fallback import (
    emit_screened_filters,
    emit_screened_maps,
    flag_bytes,
    screening_bytes,
)
from kroton.targets.cpu.winograd_kernel import (
    SLACK,
    FilterEmitter,
    OverlapEmitter,
    PatchEmitter,
    Phases,
    band_words,
    scratch_elements,
)

# Costs count multiply-adds of the direct method.
_WORTHWHILE = 1.1  # Of the direct cost, which leaves out packing.
_FEWEST_CHANNELS = 8
_SETTING_UP = 500_000
_PER_CHANNEL = 5  # To transform one channel of one point of a patch.
_PER_OVERLAPPING_CHANNEL = 3  # More, to add it to its neighbours.
_PER_COPY = 40  # To copy one element, and read it again from a farther cache.
_PER_WEIGHT = 45  # To transform one point of a filter.
_PER_ROW_OF_TAPS = 200  # To add it to the images, in the direct method.
_FETCHING = 0.25  # Of a product whose filters are too large to stay in L2.
_BLOCK_BYTES = 128 << 10  # Of the planes, most of which then come from L1.
_RESIDENT_BYTES = 256 << 10  # Of transformed filters. With more, a block must use them longer.
_FEWEST_PATCHES = {"result": (12, 24), "images": (12, 24), "filters": (24, 66)}
_MOST_PATCHES = 48
_IMAGES_A_THREAD = 4  # So many are shared evenly enough, whatever is left over.
_DEFERRED_PARTITIONS = 3  # What a filters' gradient is likely to get, beside those of other layers.
_PATCHES_A_SUM = 132  # Before the filters' gradient is transformed back.


class Method(NamedTuple):
    toom: Toom
    overlaps: bool = False  # In the images role: see `OverlapEmitter`.


@dataclass(eq=False, kw_only=True)
class FilterStep(ContractionStep):
    toom: Toom
    filters: View
    images: Phases
    packed: View
    backwards: bool
    flipped: bool

    def kernel(self, vectors: Vectors, split: bool) -> Kernel:
        e = FilterEmitter(self.packed.buffer.dtype, self.toom, vectors)
        e.emit(self.filters, self.images, self.packed, self.backwards, self.flipped)
        return e.finish()


@dataclass(eq=False, kw_only=True)
class ScreenStep(ContractionStep):
    """Finds whether filters suit the method, and how much each channel that they read matters."""

    filters: View
    counts: tuple[Size, Size, Size]  # As they lie: channels read, taps, and channels written.
    screened: View

    def scratch_bytes(self, tile: Size) -> Size:
        return self.filters.buffer.itemsize * self.counts[2]

    def kernel(self, vectors: Vectors, split: bool) -> Kernel:
        e = KernelEmitter()
        sources, taps, targets = map(e.argument, self.counts)
        words = screening.FilterWords(
            e.start_of(self.filters),
            sources,
            taps,
            targets,
            room=e.address(SCRATCH, screening.DTYPE),
            importance=e.start_of(self.screened),
        )
        e.run_routine(screening.filters_text(vectors), words)
        return e.finish()


@dataclass(eq=False, kw_only=True)
class PatchStep(ContractionStep):
    """`filters` are what a `FilterStep` made or, in the filters role, a partial result."""

    op: Conv
    geometry: Geometry
    toom: Toom
    overlaps: bool
    source: Phases
    owned: Phases
    filters: View
    screened: View | None  # What a `ScreenStep` made.
    direct: ConvStep  # For the rows that the screening rejects.
    block: int

    def scratch_bytes(self, tile: Size) -> Size:
        totals = (self.source.padded + TRANSPOSED_ROWS) * self.owned.padded + SLACK
        extra = totals if self.op.role == "filters" else 0
        elements = scratch_elements(self.toom, self.source, self.owned, self.block, extra)
        own = 8 * (band_words(self.toom, tile) + 8) + self.filters.buffer.itemsize * elements
        reach = self.toom.outputs * self.op.strides[0]
        own += screening_bytes(self.source, self.owned, self.geometry.kernel[0], reach)
        return flag_bytes(tile) + sz.maximum(own, self.direct.scratch_bytes(tile))

    def kernel(self, vectors: Vectors, split: bool) -> Kernel:
        emitter = OverlapEmitter if self.overlaps else PatchEmitter
        e = emitter(self.toom, self.source, self.owned, self.block, vectors)
        direct = self.direct.kernel(vectors, split)
        if self.screened is None:
            emit_screened_filters(e, self.geometry, self.filters, direct)
        else:
            emit_screened_maps(e, self.op, self.geometry, self.filters, self.screened, direct)
        return e.finish()


def _extents(op: Conv, g: Geometry, method: Method) -> list[Any]:
    """The positions that patches must cover."""
    if op.role != "images" or method.overlaps:
        return list(g.result)
    stride = op.strides[0]
    return [
        sz.ceiling(n + sz.remainder(p, stride), stride)
        for n, p in zip(g.image, g.before, strict=True)
    ]


def _whole_images(batch: Size, threads: int) -> Size:
    """It is negative if threads should share the rows of an image, since there are few images."""
    slack = (_IMAGES_A_THREAD + 1) * batch - _IMAGES_A_THREAD * threads * sz.ceiling(batch, threads)
    return sz.minimum(slack, batch - _IMAGES_A_THREAD * min(threads, 2))


def _overlap_choices(batch: int, threads: int) -> tuple[bool, ...]:
    """Where a tile ends inside an image, overlapping patches are done twice."""
    return (False, True) if sz.is_nonnegative(_whole_images(batch, threads)) else (False,)


def _methods(op: Conv, batch: int, taps: int, threads: int) -> list[Method]:
    ways = _overlap_choices(batch, threads) if op.role == "images" else (False,)
    return [Method(Toom(n, taps), overlaps) for overlaps in ways for n in POINTS if n > taps]


def choose_method(
    builder: StepBuilder, op: Conv, g: Geometry, dtype: str, pixels: Size, copied: Size = 0
) -> Method | None:
    """The quickest, if with `copied` elements to move it beats the direct method on `pixels`.

    Whoever asks for float64 wants its digits, and gets the direct method.
    """
    if dtype != screening.DTYPE:
        return None
    side, stride = g.kernel[0], op.strides[0]
    plain = op.strides == (stride, stride) and op.dilations == (1, 1) and op.groups == 1
    if not (plain and isinstance(side, int) and g.kernel == (side, side) and side > stride):
        return None

    def quickest(likely: Likely) -> Method | None:
        image, result, before = (tuple(map(likely, part)) for part in (g.image, g.result, g.before))
        batch, channels, filters = map(likely, g[:3])
        known = Geometry(batch, channels, filters, image, g.kernel, result, before, after=())
        return _quickest(op, known, builder.threads, likely(pixels), likely(copied))

    return builder.estimate.decide(quickest)


def _quickest(op: Conv, g: Geometry, threads: int, pixels: int, copied: int) -> Method | None:
    """The geometry is all integers."""
    batch, channels, filters, side, stride = (
        g.batch,
        g.channels,
        g.filters,
        g.kernel[0],
        op.strides[0],
    )
    phased, taps = stride**2 * channels, -(-side // stride)
    if phased < _FEWEST_CHANNELS and op.role != "images":
        return None
    depth = {"result": phased, "images": filters, "filters": _FEWEST_PATCHES["filters"][1]}[op.role]

    columns = filters if op.role == "images" else max(filters, _FEWEST_CHANNELS)

    def cost(method: Method) -> float:
        toom, (height, width) = method.toom, _extents(op, g, method)
        patches = batch * -(-height // toom.outputs) * -(-width // toom.outputs)
        lanes = stride * max(stride * channels, _FEWEST_CHANNELS)
        moving = _PER_CHANNEL * (lanes + max(filters, SLACK))
        moving += _PER_OVERLAPPING_CHANNEL * lanes * method.overlaps
        products = max(phased, _FEWEST_CHANNELS) * columns * (1 + 8 / max(depth, 1))
        products *= 1 + _FETCHING * (toom.inputs**2 * phased * filters > _RESIDENT_BYTES)
        # Each partition of the filters' gradient has a sum to transform back.
        copies = min(threads, _DEFERRED_PARTITIONS) if op.role == "filters" else 1
        weights = _PER_WEIGHT * phased * filters * copies
        return _SETTING_UP + toom.inputs**2 * (patches * (products + moving) + weights)

    best = min(_methods(op, batch, taps, threads), key=cost, default=None)
    window = channels * columns * side**2
    if op.role == "images":  # Its columns are a row of taps, and few would leave lanes idle.
        window += window * _FEWEST_CHANNELS // max(channels, 1) + side * _PER_ROW_OF_TAPS
    budget = _WORTHWHILE * max(pixels * window, 1) - _PER_COPY * copied
    return best if best and cost(best) < budget else None


def _screened_filters(
    builder: StepBuilder, weights: Variable, filters: View, backwards: bool
) -> View:
    key = (ScreenStep, weights, backwards)
    if key not in builder.prepared:
        sources, targets = filters.sizes[:2] if backwards else filters.sizes[1::-1]
        early = builder.preparing(weights, filters)
        screened = early.allocate(weights.dtype, [sources + 1], Reason.PREPACKED, weights)
        builder.prepared[key] = screened
        step = ScreenStep(
            reads=[filters.buffer],
            writes=[screened.buffer],
            splits={UNSPLIT: Split({})},
            work=2 * sz.product(filters.sizes),
            label="screen filters",
            filters=filters,
            counts=(sources, sz.product(filters.sizes[2:]), targets),
            screened=screened,
        )
        early.add(step)
    return builder.prepared[key]


def _transformed_filters(
    builder: StepBuilder,
    method: Method,
    weights: Variable,
    filters: View,
    stride: int,
    backwards: bool,
) -> View:
    toom, key = method.toom, (FilterStep, weights, method, stride, backwards)
    if key not in builder.prepared:
        images = Phases(filters, stride, 0, 0)  # Kept room must not depend on a call's sizes.
        count, phased = filters.sizes[0], stride * images.run
        depth, columns = (count, images.padded) if backwards else (phased, count)
        room = toom.inputs**2 * (depth * sz.ceiling(columns, WIDEST_PANEL) * WIDEST_PANEL + SLACK)
        early = builder.preparing(weights, filters)
        packed = early.allocate(weights.dtype, [room], Reason.PREPACKED, weights)
        builder.prepared[key] = packed
        step = FilterStep(
            reads=[filters.buffer],
            writes=[packed.buffer],
            splits={depth: Split({}, least_tile=depth)},
            work=4 * room,
            label="transform filters",
            toom=toom,
            filters=filters,
            images=images,
            packed=packed,
            backwards=backwards,
            flipped=backwards and not method.overlaps,
        )
        early.add(step)
    return builder.prepared[key]


def _split(
    builder: StepBuilder, op: Conv, g: Geometry, method: Method, owned: Phases, block: int
) -> Split:
    """A tile is best some whole blocks, and whole images unless its bands would fall evenly."""
    toom, height = method.toom, owned.view.sizes[2]
    bands, across = (sz.maximum(sz.ceiling(n, toom.outputs), 1) for n in _extents(op, g, method))
    band = toom.outputs * owned.stride
    least = sz.ceiling(_PATCHES_A_SUM if op.role == "filters" else 2 * block, across)  # In bands.
    is_even = -1 if method.overlaps else height - bands * band

    def either(in_images: Size, in_bands: Size) -> Size:
        uneven = sz.if_negative(_whole_images(g.batch, builder.threads), in_bands, in_images)
        return sz.if_negative(is_even, uneven, in_bands)

    return Split(
        {},
        least_tile=either(sz.ceiling(least, bands) * height, least * band),
        grain=either(sz.maximum(height, 1), band),
    )


def _block(role: str, plane_bytes: int, source: int, owned: int) -> int:
    """The patches to transform at once. `source` and `owned` count channels."""
    fitting = _BLOCK_BYTES // max(plane_bytes * (source + owned), 1) // TILE_ROWS * TILE_ROWS
    fewest = _FEWEST_PATCHES[role][plane_bytes * source * owned > _RESIDENT_BYTES]
    return max(min(fitting, _MOST_PATCHES), fewest)


def winograd_step(
    builder: StepBuilder,
    op: Conv,
    g: Geometry,
    weights: Variable,
    views: list[View],
    method: Method,
) -> PatchStep:
    """`views` are the two operands and the output, which in the filters role is a partial one."""
    (a, b, out), stride, toom = views, op.strides[0], method.toom
    if method.overlaps:
        source, owned = Phases(a, 1, 0, 0), Phases(out, stride, *g.before)
    elif op.role == "images":
        shifts = [toom.taps - 1 - sz.quotient(p, stride) for p in g.before]
        source = Phases(a, 1, *shifts)
        owned = Phases(out, stride, *(sz.remainder(p, stride) for p in g.before))
    else:
        source = Phases(a, stride, *g.before)
        owned = Phases(out if op.role == "result" else b, 1, 0, 0)
    direct = direct_step(builder, op, g, weights, views)
    filters, screened, reads = out, None, direct.reads
    if op.role != "filters":
        backwards = op.role == "images"
        arranged = builder.arranged(weights, b, channels_last(4) if backwards else filters_last(4))
        screened = _screened_filters(builder, weights, arranged, backwards)
        filters = _transformed_filters(builder, method, weights, arranged, stride, backwards)
        reads = [*reads, screened.buffer, filters.buffer]
    sizing = functools.partial(_block, op.role, toom.inputs**2 * a.buffer.itemsize)
    block = builder.estimate.choose(sizing, source.padded, owned.padded)
    split, maps = _split(builder, op, g, method, owned, block), owned.view
    if maps.is_whole and maps.buffer != a.buffer:
        split.pitches[maps.buffer] = maps.sizes[1] * maps.sizes[3]
    products = g.batch * sz.product(g.result) * g.channels * g.filters * sz.product(g.kernel)
    transforming = _PER_WEIGHT * toom.inputs**2 * stride**2 * g.channels * g.filters
    return PatchStep(
        reads=reads,
        writes=[out.buffer],
        splits={g.batch * maps.sizes[2]: split},
        work=products // 4 + (transforming // 2 if op.role == "filters" else 0),
        flops=2 * products,
        label=f"{CONV_LABELS[op.role]} (Winograd)",
        op=op,
        geometry=g,
        toom=toom,
        overlaps=method.overlaps,
        source=source,
        owned=owned,
        filters=filters,
        screened=screened,
        direct=direct,
        block=block,
    )
