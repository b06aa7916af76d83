"""Emit the kernels of a 2-d convolution by Winograd's minimal filtering.

A stride splits the images into phases, which count as more channels under a smaller filter. The
result is cut into square patches, and a band is one row of them. A block of patches is transformed
into planes, one for each pair of points, and each plane is one matrix product.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from kroton.compiler.plan.steps import View
from kroton.core import sizes as sz
from kroton.core.sizes import Size
from kroton.targets.cpu.emitter import Cell, Pointer, Value
from kroton.targets.cpu.gemm import TILE_ROWS, ceiling, panel_width
from kroton.targets.cpu.kernel import SCRATCH, KernelEmitter
from kroton.targets.cpu.machine import Vectors
from kroton.targets.cpu.planes import TRANSPOSED_ROWS, Narrow, PlaneOperands, planes_text
from kroton.targets.cpu.toom import Toom, transform, transform_square

SLACK = 16  # Elements: the widest vector, and a cache line that keeps planes in different sets.


class Phases(NamedTuple):
    """Channels-last maps, in which position `y` of phase `p` is row `stride * y + p - top`."""

    view: View
    stride: int
    top: Size
    left: Size

    @property
    def run(self) -> Size:
        """The elements of one position in one phase of the rows, which lie together."""
        return self.stride * self.view.sizes[1]

    def in_vectors(self, lanes: int) -> Size:
        """The elements of one position in all phases, with each run in whole vectors."""
        return self.stride * sz.ceiling(self.run, lanes) * lanes

    @property
    def padded(self) -> Size:
        return self.in_vectors(SLACK)


class Maps:
    """`Phases`, at run time."""

    def __init__(self, e: KernelEmitter, phases: Phases, lanes: int) -> None:
        self.phases, self.start = phases, e.start_of(phases.view)
        self.channels, self.height, self.width = map(e.argument, phases.view.sizes[1:])
        self.stride, self.top, self.left = map(e.argument, phases[1:])
        self.run = self.stride * self.channels
        self.padded_run = (self.run + lanes - 1) & -lanes
        self.padded = self.stride * self.padded_run

    def row(self, image: Value, row: Value | int) -> Pointer:
        return self.start + (image * self.height + row) * self.width * self.channels


class Piece(NamedTuple):
    """The rows of one image that a call is for, and the positions that its bands cover."""

    image: Value
    first: Value
    last: Value
    covered: tuple[Value, Value]


class _Strip(NamedTuple):
    """The patches of one band that are in the current block."""

    image: Value
    y: Value  # The position of the band's first row.
    owned: tuple[Value, Value]  # The rows of this image that the call is for.
    x: Value
    patches: Value
    number: Value  # Of the first patch in the block.


class _Planes(NamedTuple):
    start: Pointer
    pitch: Value
    place: Callable[[Value, Value], Value]  # Of a patch's channel in a plane.


def _in_rows(start: Pointer, pitch: Value, width: Value) -> _Planes:
    return _Planes(start, pitch, lambda patch, channel: patch * width + channel)


class _Emitter(KernelEmitter):
    def __init__(self, dtype: str, toom: Toom, vectors: Vectors) -> None:
        super().__init__()
        self.dtype, self.vectors = dtype, vectors
        self.toom, self.lanes, self.panel = toom, vectors.lanes(dtype), panel_width(dtype, vectors)

    def in_panels(self, depth: Value) -> Callable[[Value, Value], Value]:
        """Where an element lies in a packed matrix."""
        return lambda d, j: (j & -self.panel) * depth + d * self.panel + (j & self.panel - 1)

    def whole_panels(self, columns: Value) -> Value:
        return (columns + self.panel - 1) & -self.panel

    def tap(
        self, filters: Pointer, side: Value, channels: Value, line: Value, y: Value, x: Value
    ) -> tuple[Pointer, Value]:
        """In filters that lie as (lines, side, side, channels): a tap, and the rest of its row."""
        rest = (y < side).select((side - x) * channels, 0)
        return (filters + ((line * side + y) * side + x) * channels).opaque(), rest

    def phased_taps(
        self, filters: Pointer, side: Value, count: Value, maps: Maps, d: Value
    ) -> list[list[tuple[Pointer, Value]]]:
        """The taps for channel `d` of the phases, and how many of `count` filters each has."""
        down, across, channel = d // maps.run, d % maps.run // maps.channels, d % maps.channels
        steps = [maps.stride * t for t in range(self.toom.taps)]
        taps = [
            [self.tap(filters, side, count, channel, y + down, x + across) for x in steps]
            for y in steps
        ]
        return [[(tap, rest.minimum(count)) for tap, rest in row] for row in taps]

    def some_lanes(self, count: Value) -> Value:
        return self.first_lanes(count.maximum(0).minimum(self.lanes), self.lanes)


class FilterEmitter(_Emitter):
    """Transforms filters into packed matrices, one for each plane. A row is one of theirs."""

    def emit(
        self, filters: View, images: Phases, packed: View, backwards: bool, flipped: bool
    ) -> None:
        maps, start = Maps(self, images, self.lanes), self.start_of(filters)
        count, side = self.argument(filters.sizes[0]), self.argument(filters.sizes[2])
        depth, columns = (count, maps.padded) if backwards else (maps.stride * maps.run, count)
        plane, target = depth * self.whole_panels(columns) + SLACK, self.start_of(packed)

        def store(
            taps: list[list[tuple[Pointer, Value]]], d: Value, first: Value, n: Value
        ) -> None:
            with self.loop(0, n, self.lanes) as j:
                square = [
                    [(tap + j).load(self.lanes, self.some_lanes(rest - j)) for tap, rest in row]
                    for row in taps
                ]
                place = target + self.in_panels(depth)(d, first + j)
                for row in transform_square(self.toom.filter, square):
                    for value in row:
                        place.store(value)
                        place += plane

        with self.loop(self.begin, self.end) as d:
            if not backwards:
                store(self.phased_taps(start, side, count, maps, d), d, self.constant(0), count)
                return
            with self.loop(0, maps.stride) as down:
                steps = [maps.stride * t for t in range(self.toom.taps)][:: -1 if flipped else 1]
                taps = [
                    [self.tap(start, side, maps.channels, d, y + down, x) for x in steps]
                    for y in steps
                ]
                taps = [[(tap, rest.minimum(maps.run)) for tap, rest in row] for row in taps]
                store(taps, d, down * maps.padded_run, maps.run)


def band_words(toom: Toom, rows: Any) -> Any:
    """Room to list the bands that reach some rows."""
    return 4 * toom.taps * rows


def scratch_elements(toom: Toom, source: Phases, owned: Phases, block: int, planes: Size) -> Size:
    """What a `PatchEmitter` takes beside its tables, if each of its planes needs `planes` more."""
    line = (block * toom.outputs + toom.taps) * (source.padded + owned.padded) + SLACK
    both = block * (source.padded + sz.ceiling(owned.padded, 4 * SLACK) * 4 * SLACK) + 3 * SLACK
    return (toom.inputs + 2) * line + (toom.inputs**2 + 1) * both + toom.inputs**2 * planes


class PatchEmitter(_Emitter):
    """A call has one or more rows of `owned`: what it writes, or the result's gradient."""

    def __init__(
        self, toom: Toom, source: Phases, owned: Phases, block: int, vectors: Vectors
    ) -> None:
        super().__init__(source.view.buffer.dtype, toom, vectors)
        self.source, self.owned = (Maps(self, maps, self.lanes) for maps in (source, owned))
        self.block, maps = self.argument(block), self.source
        self.depth = maps.stride * maps.run
        a_pitch, columns = source.in_vectors(self.lanes), owned.in_vectors(self.lanes)
        self.narrow: Narrow | None = None
        if isinstance(a_pitch, int) and isinstance(columns, int) and 0 < columns < self.panel:
            self.narrow = Narrow(a_pitch, columns)
        self.bands = self.address(SCRATCH, "int64")
        words = band_words(toom, self.end - self.begin)
        self.free = (self.bands + (words + 7 & -8)).to(self.dtype)
        widest = maps.padded_run.maximum(self.owned.padded_run)
        self.line_pitch = (self.block * toom.outputs + toom.taps) * widest + SLACK
        self.lines = self.take(toom.inputs * self.line_pitch)
        self.zeros, self.spare = self.take(self.line_pitch), self.take(self.line_pitch)
        self.zeros.clear(self.line_pitch)

    def take(self, count: Value) -> Pointer:
        taken, self.free = self.free, self.free + count
        return taken

    def plane_pitch(self, width: Value) -> Value:
        return (self.block * width + SLACK - 1) & -SLACK | SLACK

    def planes(self, width: Value) -> _Planes:
        pitch = self.plane_pitch(width)
        return _in_rows(self.take(self.toom.inputs**2 * pitch), pitch, width)

    def rows_to_cover(self, first: Value, last: Value) -> tuple[Value, Value]:
        """The positions that bands must cover, to do these positions of `owned`."""
        return first, last

    def patches_across(self) -> Value:
        maps = self.owned
        return ceiling(maps.width + maps.left, maps.stride * self.toom.outputs)

    def source_span(self) -> int:
        """The positions of the source in a patch, along one axis."""
        return self.toom.inputs

    @contextmanager
    def pieces(self) -> Iterator[Piece]:
        maps = self.owned
        images = self.begin // maps.height, (self.end - 1) // maps.height + 1
        with self.loop(*images) as image:
            first = (self.begin - image * maps.height).maximum(0)
            last = (self.end - image * maps.height).minimum(maps.height)
            ys = (first + maps.top) // maps.stride, ceiling(last + maps.top, maps.stride)
            yield Piece(image, first, last, self.rows_to_cover(*ys))

    def source_rows(self, piece: Piece) -> tuple[Value, Value]:
        """Those that its patches read."""
        maps, (start, stop), outputs = self.source, piece.covered, self.toom.outputs
        stop = start + ceiling((stop - start).maximum(0), outputs) * outputs
        top, bottom = (
            (y * maps.stride - maps.top).maximum(0).minimum(maps.height)
            for y in (start, stop + (self.source_span() - outputs))
        )
        return top, bottom

    def _list_bands(self) -> Value:
        count = Cell(self.constant(0))
        with self.pieces() as piece, self.loop(*piece.covered, self.toom.outputs) as y:
            for i, word in enumerate((piece.image, y, piece.first, piece.last)):
                (self.bands + (4 * count.get() + i)).store(word)
            count.set(count.get() + 1)
        return count.get()

    @contextmanager
    def blocks(self) -> Iterator[tuple[Value, Value]]:
        """The first patch of each block, and how many it has."""
        self.across, self.band_count = self.patches_across(), self._list_bands()
        total = self.band_count * self.across
        even = ceiling(ceiling(total, ceiling(total, self.block).maximum(1)), TILE_ROWS) * TILE_ROWS
        with self.loop(0, total, even) as first:
            yield first, (total - first).minimum(even)

    @contextmanager
    def strips(self, first: Value, count: Value) -> Iterator[_Strip]:
        with self.loop(first // self.across, ceiling(first + count, self.across)) as band:
            image, y, top, bottom = ((self.bands + (4 * band + i)).load() for i in range(4))
            before = first - band * self.across
            start, stop = before.maximum(0), (before + count).minimum(self.across)
            x = start * self.toom.outputs
            yield _Strip(image, y, (top, bottom), x, stop - start, start - before)

    def _rows(
        self, maps: Maps, strip: _Strip, down: Value, count: int, absent: Pointer
    ) -> tuple[list[Pointer], Value, Value, Value]:
        """The rows under a strip, its length in elements, and the part that is inside the maps."""
        pitch, first = (
            maps.width * maps.channels,
            (strip.x * maps.stride - maps.left) * maps.channels,
        )
        top, bottom = strip.owned if maps is self.owned else (self.constant(0), maps.height)
        rows = []
        for i in range(count):
            row = (strip.y + i) * maps.stride + down - maps.top
            start = maps.start + ((strip.image * maps.height + row) * pitch + first)
            rows.append(start.where((row >= top) & (row < bottom), absent))
        length = ((strip.patches - 1) * self.toom.outputs + count) * maps.run
        low = (0 - first).maximum(0).minimum(length)
        return rows, length, low, (pitch - first).minimum(length).maximum(low)

    def _combine_rows(
        self,
        matrix: np.ndarray,
        rows: list[Pointer],
        into: list[Pointer],
        low: Value,
        high: Value,
        adds: bool = False,
    ) -> None:
        whole = low + ((high - low) & -self.lanes)
        for start, stop, masked in ((low, whole, False), (whole, high, True)):
            with self.loop(start, stop, self.lanes) as j:
                mask = self.first_lanes(stop - j, self.lanes) if masked else None
                values = transform(matrix, [(row + j).load(self.lanes, mask) for row in rows])
                if adds:
                    olds = [(row + j).load(self.lanes, mask) for row in into]
                    values = [old + value for old, value in zip(olds, values, strict=True)]
                for row, value in zip(into, values, strict=True):
                    (row + j).store(value, mask)

    @contextmanager
    def _vectors(
        self, maps: Maps, strip: _Strip, down: Value, planes: _Planes, count: int
    ) -> Iterator[tuple[list[Pointer], list[Pointer]]]:
        """For each vector of each row of each patch, its places in the lines and in the planes.

        The last vector of a run goes first, since it reaches into the start of the next run.
        """
        n = self.toom.inputs
        with self.loop(0, n) as i, self.loop(0, strip.patches) as t:
            line = self.lines + (i * self.line_pitch + t * self.toom.outputs * maps.run)
            with self.loop(self.lanes, maps.padded_run + 1, self.lanes) as back:
                j = maps.padded_run - back
                place = planes.place(strip.number + t, down * maps.padded_run + j)
                plane = (planes.start + (i * n * planes.pitch + place)).opaque()
                first = (line + j).opaque()
                yield (
                    [first + k * maps.run for k in range(count)],
                    [plane + k * planes.pitch for k in range(n)],
                )

    def _all_lines(self) -> list[Pointer]:
        return [(self.lines + i * self.line_pitch).opaque() for i in range(self.toom.inputs)]

    def gather(self, maps: Maps, matrix: np.ndarray, strip: _Strip, planes: _Planes) -> None:
        count = matrix.shape[1]
        with self.loop(0, maps.stride) as down:
            rows, length, low, high = self._rows(maps, strip, down, count, self.zeros)
            for start, stop in ((self.constant(0), low), (high, length)):
                with self.when(start < stop), self.loop(0, self.toom.inputs) as i:
                    (self.lines + (i * self.line_pitch + start)).clear(stop - start)
            self._combine_rows(matrix, rows, self._all_lines(), low, high)
            with self._vectors(maps, strip, down, planes, count) as (sources, targets):
                values = transform(matrix, [source.load(self.lanes) for source in sources])
                for target, value in zip(targets, values, strict=True):
                    target.store(value)

    def transforms(self) -> tuple[np.ndarray, np.ndarray]:
        """Of the source into planes, and of their products into `owned`."""
        return self.toom.data, self.toom.result

    def scatter(self, matrix: np.ndarray, strip: _Strip, planes: _Planes) -> None:
        """Where patches overlap they are added, and then the rows must have been cleared."""
        maps, overlap = self.owned, len(matrix) - self.toom.outputs
        with self.loop(0, maps.stride) as down:
            if overlap:
                with self.loop(0, self.toom.inputs) as i:
                    (self.lines + i * self.line_pitch).clear(overlap * maps.run)
            with self._vectors(maps, strip, down, planes, len(matrix)) as (targets, sources):
                values = transform(matrix, [source.load(self.lanes) for source in sources])
                for k in range(overlap):
                    values[k] += targets[k].load(self.lanes)
                for target, value in zip(targets, values, strict=True):
                    target.store(value)
            rows, _, low, high = self._rows(maps, strip, down, len(matrix), self.spare)
            self._combine_rows(matrix, self._all_lines(), rows, low, high, overlap > 0)

    def _wanted(self, maps: Maps, patch: Value, count: Value) -> tuple[Pointer, Value]:
        """About where some patches lie, and a plane's share of their elements."""
        band, outputs = patch // self.across, self.toom.outputs
        listed = band.minimum(self.band_count - 1)
        image, y = ((self.bands + (4 * listed + i)).load() for i in range(2))
        row = image * maps.height + (y + (band - listed) * outputs + 1) * maps.stride - maps.top
        elements = count * outputs**2 * maps.stride * maps.run
        share = ceiling(elements, SLACK * self.toom.inputs**2) * SLACK
        return maps.start + row * maps.width * maps.channels, share

    def _multiply(
        self,
        data: _Planes,
        transposed: bool,
        wanted: tuple[Value, Value],
        count: Value,
        **operands: Any,
    ) -> None:
        """Multiply the planes of the data, and fetch the patches `wanted` of both maps."""
        source, source_share = self._wanted(self.source, wanted[0], count)
        owned, owned_share = self._wanted(self.owned, wanted[1], count)
        words = PlaneOperands(
            planes=self.toom.inputs**2,
            columns=self.owned.padded,
            a=data.start,
            a_plane=data.pitch,
            a_pitch=self.source.padded,
            source=source,
            source_share=source_share,
            owned=owned,
            owned_share=owned_share,
            **operands,
        )
        self.run_routine(planes_text(self.dtype, self.vectors, transposed, self.narrow), words)

    def emit_maps(self, packed: View, backwards: bool) -> None:
        """The result or, if `backwards`, the images' gradient."""
        source, width, filters = self.source, self.owned.padded, self.start_of(packed)
        inwards, outwards = self.transforms()
        # Each product overwrites the plane of data before its own, which is still in L1.
        pitch = self.plane_pitch(width.maximum(source.padded))
        products = _in_rows(self.take((self.toom.inputs**2 + 1) * pitch), pitch, width)
        data = _in_rows(products.start + pitch, pitch, source.padded)
        plane = self.depth * self.whole_panels(width if backwards else self.owned.run) + SLACK
        with self.blocks() as (first, count):
            with self.strips(first, count) as strip:
                self.gather(source, inwards, strip, data)
            self._multiply(
                data,
                False,
                (first + count, first),
                count,
                rows=count,
                runs=source.stride,
                run=source.run,
                run_pitch=source.padded_run,
                b=filters,
                b_plane=plane,
                c=products.start,
                c_plane=products.pitch,
                accumulate=0,
            )
            with self.strips(first, count) as strip:
                self.scatter(outwards, strip, products)

    def sum_patches(self) -> _Planes:
        """The filters' gradient from these rows, before it is transformed back."""
        source, width = self.source, self.owned.padded
        data, slopes = self.planes(source.padded), self.planes(self.whole_panels(width))
        rows = source.padded - source.padded_run + source.run
        pitch = (source.padded + TRANSPOSED_ROWS) * width | SLACK
        totals = self.take(self.toom.inputs**2 * pitch)
        with self.blocks() as (first, count):
            with self.strips(first, count) as strip:
                self.gather(source, self.toom.data, strip, data)
                packed = slopes._replace(place=self.in_panels(count))
                self.gather(self.owned, self.toom.result.T, strip, packed)
            self._multiply(
                data,
                True,
                (first + count, first + count),
                count,
                rows=rows,
                runs=1,
                run=count,
                run_pitch=0,
                b=slopes.start,
                b_plane=slopes.pitch,
                c=totals,
                c_plane=pitch,
                accumulate=first,
            )
        return _in_rows(totals, pitch, width)

    def add_to_filters(self, totals: _Planes, filters: Pointer, side: Value) -> None:
        n, count, lanes = self.toom.inputs, self.owned.run, self.lanes
        with self.loop(0, self.depth) as d:
            taps = self.phased_taps(filters, side, count, self.source, d)
            row = d // self.source.run * self.source.padded_run + d % self.source.run
            with self.loop(0, count, lanes) as j:
                corner = (totals.start + totals.place(row, j)).opaque()
                square = [
                    [(corner + (y * n + x) * totals.pitch).load(lanes) for x in range(n)]
                    for y in range(n)
                ]
                rows = zip(taps, transform_square(self.toom.filter.T, square), strict=True)
                for (tap, rest), value in (pair for row in rows for pair in zip(*row, strict=True)):
                    mask = self.some_lanes(rest - j)
                    total = (tap + j).load(lanes, mask) + value
                    with self.when(rest - j >= lanes):  # Some processors store masked lanes slowly.
                        (tap + j).store(total)
                    with self.when((rest > j) & (rest - j < lanes)):
                        (tap + j).store(total, mask)


class OverlapEmitter(PatchEmitter):
    """The images' gradient as the transpose of the result's method, so its patches overlap.

    They cover the result, which without padding takes far fewer than the images would.
    """

    def rows_to_cover(self, first: Value, last: Value) -> tuple[Value, Value]:
        return (first - self.toom.taps + 1).maximum(0), last.minimum(self.source.height)

    def patches_across(self) -> Value:
        return ceiling(self.source.width, self.toom.outputs)

    def source_span(self) -> int:
        return self.toom.outputs

    def transforms(self) -> tuple[np.ndarray, np.ndarray]:
        return self.toom.result.T, self.toom.data.T

    def emit_maps(self, packed: View, backwards: bool) -> None:
        pitch = self.owned.width * self.owned.channels
        (self.owned.start + self.begin * pitch).clear((self.end - self.begin) * pitch)
        super().emit_maps(packed, backwards)
