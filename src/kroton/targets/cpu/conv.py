"""Direct channels-last convolution in its three roles.

A row is one position on the first spatial axis of one image. The kernels treat the padded images
as one tall stack of rows, and keep the part that a tile needs, with its padding, in scratch.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from kroton.compiler.plan.builder import StepBuilder, innermost, loops_over
from kroton.compiler.plan.describing import CONV_LABELS
from kroton.compiler.plan.reasons import Reason
from kroton.compiler.plan.steps import Split, View
from kroton.core import sizes as sz
from kroton.core.kernel.nest import Nest, Store
from kroton.core.sizes import Size
from kroton.core.variable import Variable
from kroton.ops.contraction import Conv, Geometry
from kroton.targets.cpu.contraction import (
    LEAST_ROWS,
    ContractionStep,
    Driver,
    channels_last,
    filters_last,
)
from kroton.targets.cpu.depthwise import can_slide, sliding_kernel
from kroton.targets.cpu.emitter import Cell, Pointer, Value
from kroton.targets.cpu.gemm import MULTIPLY, PACKED_BYTES, WIDEST_PANEL, ceiling, gemm_text
from kroton.targets.cpu.kernel import Kernel
from kroton.targets.cpu.machine import Vectors
from kroton.targets.cpu.matmul import packed_matrix
from kroton.targets.cpu.thin import lanewise_text

_LEAST_PIXELS = 2 * LEAST_ROWS
_FEWEST_GATHERED_CHANNELS = 8
_NARROW_GROUPS = (2, 4, 8)  # Channels in each.
_COLLIDING_BYTES = 1024
_MOST_WASTE = 1.3  # Of the products that a gathered gradient spends on padding.


def _padded(g: Geometry) -> list:
    return [sum(parts[1:], parts[0]) for parts in zip(g.image, g.before, g.after, strict=True)]


def _is_depthwise(op: Conv, g: Geometry) -> bool:
    """Then one call does all the groups, each in its own lane."""
    return op.groups > 1 and g.filters == op.groups == g.channels


def _lanes_in_a_group(op: Conv, g: Geometry, lanes: int) -> int | None:
    """If groups are narrow enough for one call to do them side by side."""
    if _is_depthwise(op, g):
        return 1
    widths = _NARROW_GROUPS if op.role == "result" and op.groups > 1 else ()
    return next(
        (n for n in widths if g.filters == g.channels == n * op.groups and n <= lanes), None
    )


class _ConvDriver(Driver):
    def __init__(self, step: ConvStep, vectors: Vectors) -> None:
        op, known = step.op, step.geometry
        dtype = step.images.buffer.dtype
        group = _lanes_in_a_group(op, known, vectors.lanes(dtype))
        super().__init__(
            dtype, vectors, partial(lanewise_text, group=group) if group else gemm_text
        )
        self.images, self.filters, self.result = map(
            self.start_of, (step.images, step.filters, step.result)
        )
        words = [
            tuple(map(self.argument, part)) if isinstance(part, tuple) else self.argument(part)
            for part in known
        ]
        self.g = g = Geometry(*words)  # type: ignore[arg-type]
        self.strides = list(map(self.argument, op.strides))
        self.dilations = list(map(self.argument, op.dilations))
        self.groups = self.argument(op.groups)
        self.group_channels, self.group_filters = (
            g.channels // self.groups,
            g.filters // self.groups,
        )
        self.calls = self.constant(1) if group else self.groups
        self.is_padded, self.padded = step.is_padded, _padded(g)
        self.has_gaps = step.gap != 0
        self.pitches = self._pitches(self.padded, g.channels + self.argument(step.gap))
        self.row_pixels = self.argument(sz.product(known.result[1:]))
        self.taps = self.argument(sz.product(known.kernel))
        self.depth = self.taps * self.group_channels
        self.by, self.rows = step.by, (self.begin, self.end)
        if step.by != "rows":
            self.rows = self.constant(0), g.batch * g.result[0]

    def _pitches(self, sizes: Sequence[Value], pixel: Value) -> list[Value]:
        pitches = [pixel]
        for size in reversed(sizes[1:]):
            pitches.insert(0, pitches[0] * size)
        return pitches

    @contextmanager
    def grid(self, sizes: Sequence[Value]) -> Iterator[list[Value]]:
        with ExitStack() as loops:
            yield [loops.enter_context(self.loop(0, size)) for size in sizes]

    def dot(self, *factors: Sequence[Value]) -> Value:
        total = self.constant(0)
        for first, *others in zip(*factors, strict=False):
            for other in others:
                first = first * other
            total = total + first
        return total

    def top_of(self, result_row: Value) -> Value:
        """The padded row where the windows of a row of the result start."""
        rows = self.g.result[0]
        return result_row // rows * self.padded[0] + result_row % rows * self.strides[0]

    def append(self, table: Pointer, count: Cell, offset: Value) -> None:
        (table + count.get()).store(offset)
        count.set(count.get() + 1)

    def fill_pixels(self, table: Pointer, first: Value, last: Value) -> Value:
        """Where each window of these rows of the result starts. Gives how many there are."""
        count = Cell(self.constant(0))
        with self.loop(first, last) as row:
            top = self.top_of(row) * self.pitches[0]
            with self.grid(self.g.result[1:]) as at:
                self.append(table, count, top + self.dot(at, self.strides[1:], self.pitches[1:]))
        return count.get()

    def fill_taps(
        self, table: Pointer, place: Callable[[Value, Value], Value], channels: Value
    ) -> None:
        """At `place(tap, channel)`, where that weight's element lies in a window."""
        count = Cell(self.constant(0))
        with self.grid(self.g.kernel) as at:
            corner, tap = self.dot(at, self.dilations, self.pitches), count.get()
            count.set(tap + 1)
            with self.loop(0, channels) as channel:
                (table + place(tap, channel)).store(corner + channel)

    def padded_rows(self, first: Value) -> Pointer:
        """Room for the padded rows from `first` on, as the address that row 0 would have."""
        if not self.is_padded:
            return self.images
        return self.rest_of_scratch() + (0 - first) * self.pitches[0]

    def copy_rows(self, padded: Pointer, first: Value, last: Value, *, inwards: bool) -> None:
        """Inwards, what lies between the runs that are copied is cleared."""
        g, written = self.g, Cell(first * self.pitches[0])

        def clear_until(end: Value) -> None:
            if inwards:
                (padded + written.get()).clear(end - written.get())

        pitches = self._pitches(g.image, g.channels)
        by_pixels = self.has_gaps or len(g.image) == 1
        run = g.channels if by_pixels else g.channels * g.image[-1]
        runs = g.image[1:] if by_pixels else g.image[1:-1]
        with self.loop(first, last) as row:
            place = row % self.padded[0] - g.before[0]
            with self.when((place >= 0) & (place < g.image[0])), self.grid(runs) as at:
                plain_row = row // self.padded[0] * g.image[0] + place
                plain = self.images + self.dot([plain_row, *at], pitches)
                inner = self.dot([row, *at], self.pitches) + self.dot(
                    g.before[1:], self.pitches[1:]
                )
                target, source = (padded + inner, plain) if inwards else (plain, padded + inner)
                clear_until(inner)
                target.copy_from(source, run)
                written.set(inner + (self.pitches[-1] if by_pixels else run))
        clear_until(last * self.pitches[0])

    def windows(self) -> tuple[Pointer, Pointer, Pointer, Pointer, Value]:
        """The padded images, the table of windows, two spare tables, and the number of windows."""
        begin, end = self.rows
        most = (end - begin) * self.row_pixels
        pixels, taps, spare = (
            self.table(most),
            self.table(self.depth),
            self.table(most.maximum(self.depth)),
        )
        images = self.images
        if self.is_padded:
            first = self.top_of(begin)
            span = (self.g.kernel[0] - 1) * self.dilations[0] + 1
            last = (begin < end).select(self.top_of(end - 1) + span, first)
            images = self.padded_rows(first)
            self.copy_rows(images, first, last, inwards=True)
        count = self.fill_pixels(pixels, begin, end)
        return images, pixels, taps, spare, count

    def emit_result(self, flipped: bool, is_packed: bool) -> None:
        g = self.g
        images, pixels, taps, spare, count = self.windows()
        last = self.taps - 1
        self.fill_taps(
            taps,
            lambda tap, c: c * self.taps + (last - tap if flipped else tap),
            self.group_channels,
        )
        result = self.result + self.rows[0] * self.row_pixels * g.filters
        self.fill(spare, count, g.filters)
        by_rows = self.by == "rows"
        columns = g.filters // self.calls if by_rows else self.end - self.begin
        with self.loop(0, self.calls) as group:
            left = group * self.group_filters if by_rows else self.begin
            self.gemm(
                (count, columns, self.depth),
                (images + group * self.group_channels, pixels, taps),
                (self.filters + left, g.filters, self.depth if is_packed else 1),
                (result + left, spare),
                0,
                *((self.filters + left * self.depth, MULTIPLY) if is_packed else ()),
            )

    def emit_filters(self) -> None:
        g = self.g
        images, pixels, taps, spare, count = self.windows()
        result = self.result + self.rows[0] * self.row_pixels * g.filters
        by_rows = self.by == "rows"
        first, channels = (
            (self.constant(0), self.group_channels)
            if by_rows
            else (self.begin, self.end - self.begin)
        )
        self.fill_taps(taps, lambda tap, c: tap * channels + c, channels)
        with self.grid([self.taps, channels]) as (tap, c):
            (spare + (tap * channels + c)).store(((first + c) * self.taps + tap) * g.filters)
        with self.loop(0, self.calls) as group:
            self.gemm(
                (self.taps * channels, g.filters // self.calls, count),
                (images + (group * self.group_channels + first), taps, pixels),
                (result + group * self.group_filters, g.filters, 1),
                (self.filters + group * self.group_filters, spare),
                1 - self.first_tile if by_rows else 0,
            )

    def _first_result_row(self, padded_row: Value) -> Value:
        """The first row of the result whose windows start at or below a padded row."""
        row, rows = padded_row.maximum(0), self.g.result[0]
        within = ceiling(row % self.padded[0], self.strides[0]).minimum(rows)
        return row // self.padded[0] * rows + within

    def emit_images(self, whole_runs: bool) -> None:
        """Add each window's gradient to the rows that the kernel owns, a row of taps at a time."""
        g = self.g

        def padded_row(row: Value) -> Value:
            return row // g.image[0] * self.padded[0] + row % g.image[0] + g.before[0]

        with self.when(self.begin < self.end):
            first, last = padded_row(self.begin), padded_row(self.end - 1) + 1
            most = (last - first) * self.row_pixels
            pixels, rows, filters = self.table(most), self.table(most), self.table(g.filters)
            self.fill(filters, self.group_filters, self.constant(1))
            images = self.padded_rows(first)
            (images + first * self.pitches[0]).clear((last - first) * self.pitches[0])
            run = self.group_channels * g.kernel[-1] if whole_runs else g.channels // self.calls
            runs_done = Cell(self.constant(0))
            with self.loop(0, g.kernel[0]) as down:
                shift = down * self.dilations[0]
                top, bottom = (self._first_result_row(row - shift) for row in (first, last))
                count = self.fill_pixels(pixels, top, bottom)
                self.fill(rows, count, g.filters)
                result = self.result + top * self.row_pixels * g.filters
                with self.grid(g.kernel[1:-1] if whole_runs else g.kernel[1:]) as tap:
                    corner = images + self.dot([down, *tap], self.dilations, self.pitches)
                    weights = self.filters + runs_done.get() * run
                    runs_done.set(runs_done.get() + 1)
                    with self.loop(0, self.calls) as group:
                        self.gemm(
                            (count, run, self.group_filters),
                            (result + group * self.group_filters, rows, filters),
                            (weights + group * self.group_filters * self.depth, self.depth, 1),
                            (corner + group * self.group_channels, pixels),
                            1,
                        )
            if self.is_padded:
                self.copy_rows(images, first, last, inwards=False)


@dataclass(eq=False, kw_only=True)
class ConvStep(ContractionStep):
    """Filters lie as (channels, *taps, filters); in the images role, (filters, *taps, channels)."""

    op: Conv
    geometry: Geometry
    images: View
    filters: View
    result: View
    flipped: bool
    is_packed: bool = False  # The filters lie in panels instead.
    by: Literal["rows", "filters", "channels"] = "rows"  # What threads share.

    @property
    def is_padded(self) -> bool:
        return any(margin != 0 for margin in (*self.geometry.before, *self.geometry.after))

    @property
    def gap(self) -> int:
        """After each pixel of the padded copy, where pixels would share few sets of the cache."""
        channels, itemsize = self.geometry.channels, self.images.buffer.itemsize
        collides = isinstance(channels, int) and channels * itemsize % _COLLIDING_BYTES == 0
        return 64 // itemsize if collides and self.is_padded and self.op.role != "images" else 0

    @property
    def slides(self) -> bool:
        op, g = self.op, self.geometry
        return op.role == "result" and _is_depthwise(op, g) and can_slide(g)

    def scratch_bytes(self, tile: Size) -> Size:
        if self.slides:
            return 0
        g, padded = self.geometry, _padded(self.geometry)
        if self.by != "rows":
            tile = g.batch * g.result[0]
        if self.op.role == "images":
            crossings = (tile - 1) // sz.maximum(g.image[0], 1) + 1
            result_rows = rows = tile + crossings * (padded[0] - g.image[0])
        else:
            stride, (span, *_) = self.op.strides[0], self.op.spans(g.kernel)
            skipped = sz.maximum(padded[0] - g.result[0] * stride, 0)
            result_rows, rows = (
                tile,
                tile * stride + span + ((tile - 1) // g.result[0] + 1) * skipped,
            )
        depth = sz.product(g.kernel) * g.channels
        offsets = 2 * (result_rows * sz.product(g.result[1:]) + depth) + g.filters + 24
        staged = rows * sz.product(padded[1:]) * (g.channels + self.gap) if self.is_padded else 0
        return PACKED_BYTES + 8 * offsets + self.images.buffer.itemsize * staged

    def kernel(self, vectors: Vectors, split: bool) -> Kernel:
        if self.slides:
            views = self.images, self.filters, self.result
            return sliding_kernel(self.op, self.geometry, views, self.flipped, vectors)
        e, op = _ConvDriver(self, vectors), self.op
        if op.role == "images":
            e.emit_images(len(op.strides) > 1 and op.dilations[-1] == 1 and op.groups == 1)
        elif op.role == "filters":
            e.emit_filters()
        else:
            e.emit_result(self.flipped, self.is_packed)
        return e.finish()


def _step(
    op: Conv, g: Geometry, images: View, filters: View, result: View, flipped: bool = False
) -> ConvStep:
    views = {"images": images, "filters": filters, "result": result}
    written = views.pop(op.role)
    by_rows, spatial = (images, g.image) if op.role == "images" else (result, g.result)
    rows, pitch = g.batch * spatial[0], sz.product(spatial[1:]) * by_rows.sizes[1]
    buffers = [view.buffer for view in (images, filters, result)]
    alone = by_rows.is_whole and buffers.count(by_rows.buffer) == 1
    least = sz.ceiling(_LEAST_PIXELS, sz.product(g.result[1:]))
    least *= op.strides[0] if op.role == "images" else 1
    products = g.batch * sz.product(g.result) * sz.product(filters.sizes)
    return ConvStep(
        reads=[view.buffer for view in views.values()],
        writes=[written.buffer],
        splits={rows: Split({by_rows.buffer: pitch} if alone else {}, least_tile=least)},
        work=products // 2,
        flops=2 * products,
        label=CONV_LABELS["images" if flipped else op.role],
        op=op,
        geometry=g,
        images=images,
        filters=filters,
        result=result,
        flipped=flipped,
    )


def with_operand_in_rows(step: ConvStep) -> ConvStep:
    """A pointwise convolution reads only its own rows, so it can join the region that makes them.

    That saves a barrier, but it makes tiles shorter, which pays only with many threads.
    """
    op, g, views = step.op, step.geometry, (step.images, step.filters, step.result)
    operand = step.result if op.role == "images" else step.images
    is_pointwise = {*g.kernel, *op.strides} == {1} and not step.is_padded
    is_alone = operand.is_whole and sum(view.buffer is operand.buffer for view in views) == 1
    if not (is_pointwise and is_alone and step.by == "rows"):
        return step
    ((rows, split),) = step.splits.items()
    pitches = {**split.pitches, operand.buffer: sz.product(g.result[1:]) * operand.sizes[1]}
    return replace(step, splits={rows: split._replace(pitches=pitches)})


def _has_few_channels(builder: StepBuilder, g: Geometry) -> bool:
    return builder.estimate.at_most(g.channels, _FEWEST_GATHERED_CHANNELS - 1)


def _as_forward(builder: StepBuilder, op: Conv, g: Geometry) -> Geometry | None:
    """The forward convolution that gives the images' gradient, if there is one that pays."""
    spans = op.spans(g.kernel)
    before, after = ([n - 1 - p for n, p in zip(spans, side, strict=True)] for side in g[-2:])
    grouped = op.groups > 1 and not _is_depthwise(op, g)
    if grouped or max(op.strides) > 1 or not all(map(sz.is_nonnegative, before + after)):
        return None
    if _has_few_channels(builder, g) or builder.estimate.choose(
        lambda image, result: image > _MOST_WASTE * result, *map(sz.product, (g.image, g.result))
    ):
        return None
    return Geometry(
        g.batch, g.filters, g.channels, g.result, g.kernel, g.image, tuple(before), tuple(after)
    )


def _as_one_row(op: Conv, g: Geometry) -> tuple[Conv, Geometry]:
    """Only the taps within a row can share the lanes of a vector, so make each signal one row."""
    flat = replace(op, strides=(1, *op.strides), dilations=(1, *op.dilations))
    spatial = [(first, *part) for first, part in zip((1, 1, 1, 0, 0), g[3:], strict=True)]
    return flat, Geometry(*g[:3], *spatial)


def _shared_by_filters(builder: StepBuilder, step: ConvStep, panel: int) -> ConvStep:
    """If the images are small, each thread reads all of them and only its share of the filters."""
    g, threads = step.geometry, builder.threads

    def pays(rows: int, pixels: int, filters: int) -> bool:
        has_enough = filters >= panel * min(threads, rows)
        return has_enough and pixels < min(filters, LEAST_ROWS * threads)

    sizes = g.batch * g.result[0], g.batch * sz.product(g.result), g.filters
    if threads == 1 or step.op.groups > 1 or not builder.estimate.choose(pays, *sizes):
        return step
    split = Split({}, least_tile=4 * WIDEST_PANEL, grain=panel)
    return replace(step, by="filters", splits={g.filters: split})


def _packed_step(
    builder: StepBuilder, op: Conv, g: Geometry, weights: Variable, views: list[View], panel: int
) -> ConvStep | None:
    """The result, if the filters lie as a matrix, with their taps in order or reversed."""
    a, b, out = views
    flipped, depth = not b.is_dense(), sz.product(b.sizes[1:])
    b = b.reversed(range(2, len(b.sizes))) if flipped else b
    if op.groups > 1 or not b.is_dense():
        return None
    matrix = View(b.buffer, (depth, g.filters), (1, depth), b.offset)
    panels = b._replace(buffer=packed_matrix(builder, weights, matrix, False, panel), offset=0)
    return replace(_step(op, g, a, panels, out), flipped=flipped, is_packed=True)


def is_shallow_gradient(builder: StepBuilder, op: Conv, g: Geometry) -> bool:
    """Whether the filters' gradient sums so few pixels that partial sums would cost as much."""
    sizes = g.batch * sz.product(g.result), g.channels * sz.product(g.kernel)
    least = _LEAST_PIXELS * builder.threads
    return op.groups == 1 and builder.estimate.choose(
        lambda pixels, window: window >= max(2 * pixels, least), *sizes
    )


def add_shallow_gradient(
    builder: StepBuilder, op: Conv, g: Geometry, images: View, result: View, out: View
) -> None:
    """Each thread reads all the pixels, for its share of the channels."""
    order = filters_last(len(out.sizes))
    filters = builder.allocate_for(builder.subject, Reason.LAYOUT, order)
    least = sz.ceiling(2 * _LEAST_PIXELS, sz.maximum(sz.product(g.kernel), 1))
    pitches = {filters.buffer: sz.product(g.kernel) * g.filters}
    splits = {g.channels: Split(pitches, least_tile=least)}
    builder.add(replace(_step(op, g, images, filters, result), by="channels", splits=splits))
    looped, at = loops_over(out.sizes, order)
    sizes, store = (
        tuple(out.sizes[axis] for axis in looped),
        Store(out.at(at), filters.at(at).load()),
    )
    builder.add_nest(Nest(sizes, (store,), lane_axis=innermost(looped)), nodes=())


def direct_step(
    builder: StepBuilder,
    op: Conv,
    g: Geometry,
    weights: Variable,
    views: list[View],
    panel: int | None = None,
) -> ConvStep:
    """`views` are the two operands and the output, which in the filters role is a partial one.

    Given the width of a `panel`, the step may pack the filters and share them between threads.
    """
    a, b, out = views
    if op.role == "result":
        step = _packed_step(builder, op, g, weights, views, panel) if panel else None
        if step is None:
            step = _step(op, g, a, builder.arranged(weights, b, filters_last(len(b.sizes))), out)
        return _shared_by_filters(builder, step, panel) if panel else step
    if op.role == "filters":
        return _step(op, g, a, out, b)
    order = filters_last if _is_depthwise(op, g) else channels_last
    filters = builder.arranged(weights, b, order(len(b.sizes)))
    if forward := _as_forward(builder, op, g):
        swapped = filters.transposed((1, 0, *range(2, len(b.sizes))))
        step = _step(replace(op, role="result"), forward, a, swapped, out, True)
        return _shared_by_filters(builder, step, panel) if panel else step
    if len(op.strides) == 1 and _has_few_channels(builder, g):
        return _step(*_as_one_row(op, g), out, filters, a)
    return _step(op, g, out, filters, a)
