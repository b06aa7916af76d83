"""Routines that find where Winograd's method would let a value reach outside its windows.

That method mixes a whole patch, so each result's rounding error follows the largest value in the
patch. It is acceptable where that value is not much larger than what the result's own window holds.
The routines compare the magnitudes of pixels, which are sums of absolute values over the channels.
All maps are float32 and channels-last.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from kroton.core.sizes import Size
from kroton.targets.cpu.emitter import Cell, Emitter, Pointer, Value
from kroton.targets.cpu.gemm import ceiling
from kroton.targets.cpu.machine import Vectors

DTYPE = "float32"
CONTRAST = 16  # How far a pixel near a window may exceed the largest one in it.
_SUMMED_CONTRAST = 32  # The same for the root of a sum of squares over many patches.

# Within these ranges no transform overflows, and what it flushes to zero is below the rounding.
_PIXELS = 2.0**-80, 2.0**80
_WEIGHTS = 2.0**-16, 2.0**16
_SUMS = 2.0**-80, 2.0**100
_LEAST_IMPORTANCE = 2.0**-30
_GRID = 2.0**10  # Multiples of its reciprocal are summed exactly by the direct method.
_ZEROS_BY_CHANCE = 16  # Random filters have under one zero in two to this power.

_Combine = Callable[[Value, Value], Value]


class _Screen(Emitter):
    def __init__(self, parameters: int, vectors: Vectors) -> None:
        super().__init__(parameters)
        self.lanes = vectors.lanes(DTYPE)

    def each_vector(self, count: Value, do: Callable[[Value, Value | None], None]) -> None:
        """Call `do(first, mask)` for the vectors that cover `count` elements."""
        whole = count & -self.lanes
        with self.loop(0, whole, self.lanes) as first:
            do(first, None)
        with self.when(whole < count):
            do(whole, self.first_lanes(count - whole, self.lanes))

    def fold(
        self,
        count: Value,
        term: Callable[[Value, Value | None], Value],
        combine: _Combine,
        start: float = 0,
        dtype: str = DTYPE,
    ) -> Value:
        """Combine the lanes of `term(first, mask)` over `count` elements."""
        neutral = self.constant(start, dtype, self.lanes)
        total = Cell(neutral)

        def take(first: Value, mask: Value | None) -> None:
            value = term(first, mask)
            total.set(combine(total.get(), value if mask is None else mask.select(value, neutral)))

        self.each_vector(count, take)
        value = total.get()
        while (half := value.lanes // 2) > 0:
            value = combine(value.shuffle(range(half)), value.shuffle(range(half, 2 * half)))
        return value

    def reading(self, start: Pointer) -> Callable[[Value, Value | None], Value]:
        return lambda first, mask: (start + first).load(self.lanes, mask)

    def largest(self, start: Pointer, count: Value) -> Value:
        return self.fold(count, self.reading(start), Value.maximum)

    def is_on_grid(self, start: Pointer, count: Value) -> Value:
        """Whether all are whole numbers, or short binary fractions. It stops at the first other."""
        so_far = Cell(self.constant(True, "bool"))
        with self.loop(0, count, self.lanes, only_while=so_far) as first:
            mask = self.first_lanes((count - first).minimum(self.lanes), self.lanes)
            scaled = (start + first).load(self.lanes, mask) * _GRID
            so_far.set(~scaled.differs(scaled.intrinsic("floor")).any())
        return so_far.get()


def _lane_sums(vectors: list[Value]) -> Value:
    """Lane `i` is the sum of vector `i`. There are as many vectors as lanes."""
    lanes, block = len(vectors), 1
    while block < lanes:
        low = [lanes + i - block if i & block else i for i in range(lanes)]
        high = [lanes + i if i & block else i + block for i in range(lanes)]
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors, block = [a.shuffle(low, b) + a.shuffle(high, b) for a, b in pairs], 2 * block
    return vectors[0]


class MagnitudeWords(NamedTuple):
    pixels: Pointer
    length: Value
    channels: Value
    importance: Pointer  # Of each channel, if the routine is made to weigh them.
    magnitudes: Pointer  # With room for a vector more. What is too large, or NaN, becomes infinite.


def _weighed(size: Value, weight: Value | None, total: Value) -> Value:
    return size + total if weight is None else size.fma(weight, total)


@functools.cache
def magnitudes_text(vectors: Vectors, weighted: bool, few_channels: int | None) -> str:
    """If the routine is made for a few channels, a vector is loaded with several pixels."""
    e = _Screen(len(MagnitudeWords._fields), vectors)
    o = e.named(MagnitudeWords, pixels=DTYPE, importance=DTYPE, magnitudes=DTYPE)
    zeros = e.constant(0, DTYPE, e.lanes)

    def store(first: Value, sums: Value) -> None:
        (o.magnitudes + first).store((sums <= _PIXELS[1]).select(sums, math.inf))

    if few_channels:
        weights = [(o.importance + c).load() if weighted else None for c in range(few_channels)]

        def deinterleave(first: Value, mask: Value | None) -> None:
            lanes, sums = e.lanes * len(weights), zeros
            mask = mask and e.first_lanes((o.length - first) * len(weights), lanes)
            sizes = (o.pixels + first * len(weights)).load(lanes, mask).intrinsic("fabs")
            for channel, weight in enumerate(weights):
                sums = _weighed(sizes.shuffle(range(channel, lanes, len(weights))), weight, sums)
            store(first, sums)

        e.each_vector(o.length, deinterleave)
        return e.text()
    with e.loop(0, o.length, e.lanes) as first:
        offsets = [first * o.channels]
        for _ in range(1, e.lanes):
            offsets.append((offsets[-1] + o.channels).minimum((o.length - 1) * o.channels))
        starts = [(o.pixels + offset).opaque() for offset in offsets]
        totals = [Cell(zeros) for _ in starts]

        def add(channel: Value, mask: Value | None) -> None:
            weight = (o.importance + channel).load(e.lanes, mask) if weighted else None
            for start, total in zip(starts, totals, strict=True):
                size = (start + channel).load(e.lanes, mask).intrinsic("fabs")
                total.set(_weighed(size, weight, total.get()))

        e.each_vector(o.channels, add)
        store(first, _lane_sums([total.get() for total in totals]))
    return e.text()


class FilterWords(NamedTuple):
    filters: Pointer  # As (sources, taps, targets): the channels that are read, and written.
    sources: Value
    taps: Value
    targets: Value
    room: Pointer  # For `targets` elements.
    importance: Pointer  # For each source, and then 1 if the filters suit the method and 0 if not.


@functools.cache
def filters_text(vectors: Vectors) -> str:
    """A source's importance is its largest weight, relative to the largest of the same target.

    Filters do not suit if they are out of range, if the direct method could be exact, or if they
    have zeros by design, as masked and pruned ones do: a window is then smaller than it looks.
    """
    e = _Screen(len(FilterWords._fields), vectors)
    o = e.named(FilterWords, filters=DTYPE, room=DTYPE, importance=DTYPE)
    rows, lanes = o.sources * o.taps, e.lanes
    zeros, poison = Cell(e.constant(0, "int32", lanes)), Cell(e.constant(0, DTYPE, lanes))

    def sizes(row: Value, target: Value, mask: Value | None) -> Value:
        return (o.filters + (row * o.targets + target)).load(lanes, mask).intrinsic("fabs")

    def find_peaks(target: Value, mask: Value | None) -> None:
        peak = Cell(e.constant(0, DTYPE, lanes))
        with e.loop(0, rows) as row:
            size = sizes(row, target, mask)
            # As integers these order alike, with NaN last.
            peak.set(size.bitcast("int32").maximum(peak.get().bitcast("int32")).bitcast(DTYPE))
            is_zero = size.equals(0) if mask is None else size.equals(0) & mask
            zeros.set(zeros.get() + is_zero.cast("int32"))
        poison.set(poison.get() + peak.get() * 0)
        (o.room + target).store(peak.get(), mask)

    e.each_vector(o.targets, find_peaks)
    peak = e.largest(o.room, o.targets)
    e.each_vector(
        o.targets, lambda j, mask: (o.room + j).store(1 / (o.room + j).load(lanes, mask), mask)
    )
    with e.loop(0, o.sources) as source:

        def relative(target: Value, mask: Value | None) -> Value:
            most = Cell(e.constant(0, DTYPE, lanes))
            with e.loop(source * o.taps, (source + 1) * o.taps) as row:
                most.set(most.get().maximum(sizes(row, target, mask)))
            return most.get() * (o.room + target).load(lanes, mask)

        importance = e.fold(o.targets, relative, Value.maximum)
        (o.importance + source).store(importance.maximum(_LEAST_IMPORTANCE))
    count = rows * o.targets
    all_zeros = e.fold(e.constant(lanes), lambda *_: zeros.get(), Value.__add__, dtype="int32")
    suits = (peak >= _WEIGHTS[0]) & (peak <= _WEIGHTS[1]) & ~poison.get().differs(0).any()
    suits &= (all_zeros.cast("int64") <= count >> _ZEROS_BY_CHANCE) & ~e.is_on_grid(
        o.filters, count
    )
    (o.importance + o.sources).store(suits.cast(DTYPE))
    return e.text()


class WindowWords(NamedTuple):
    """Some rows of one image of the target, which was computed from some rows of the source."""

    magnitudes: Pointer  # Of those rows of the source, as the address that row 0 would have.
    top: Value
    bottom: Value
    width: Value
    target: Pointer  # Row 0.
    first: Value
    last: Value
    target_width: Value
    target_channels: Value
    # The window of position `p` on an axis has each `q` with 0 <= p * up + shift - q * down < side.
    side: Value
    up: Value
    down: Value
    row_shift: Value
    column_shift: Value
    reach: Value  # How far outside a window its patch may extend.
    room: Pointer  # See `window_room`.
    unsafe: Pointer  # A flag for each row of the target, from row 0.


def window_room(height: Size, width: Size, target_width: Size, margins: int) -> Size:
    """In elements, where `margins` are a window's side and twice the reach."""
    return 2 * height + 3 * width + 2 * target_width + margins + 64


class _Windows(_Screen):
    def __init__(self, vectors: Vectors) -> None:
        super().__init__(len(WindowWords._fields), vectors)
        pointers = dict.fromkeys(["magnitudes", "target", "room"], DTYPE)
        self.o = o = self.named(WindowWords, unsafe="bool", **pointers)
        rows = o.bottom - o.top
        self.row_least, self.row_most = o.room + (0 - o.top), o.room + (rows - o.top)
        self.bounds = (o.room + 2 * rows).to("int32")
        self.inside = o.room + 2 * (rows + o.target_width)
        self.around = self.inside + (o.width + self.lanes)
        self.padded = self.around + (o.width + self.lanes)

    def window(
        self, position: Value, shift: Value, low: Value | int, high: Value
    ) -> tuple[Value, Value]:
        o = self.o
        end = position * o.up + shift
        start = ceiling((end - o.side + 1).maximum(0), o.down)
        stop = (end + o.down).maximum(0) // o.down
        return start.maximum(low).minimum(high), stop.maximum(low).minimum(high)

    def greatest(self, values: Pointer, start: Value, stop: Value) -> Value:
        most = Cell(self.constant(0, DTYPE))
        with self.loop(start, stop) as i:
            most.set(most.get().maximum((values + i).load()))
        return most.get()

    def greatest_of_rows(
        self, rows: Pointer, pitch: Value | int, start: Value, stop: Value, into: Pointer
    ) -> None:
        """Whole vectors are read and written."""
        with self.loop(0, self.o.width, self.lanes) as x:
            most = Cell(self.constant(0, DTYPE, self.lanes))
            with self.loop(start, stop) as row:
                most.set(most.get().maximum((rows + (row * pitch + x)).load(self.lanes)))
            (into + x).store(most.get())

    @staticmethod
    def is_safe(inside: Value, around: Value) -> Value:
        return (around <= inside * CONTRAST) & (around < math.inf) & (inside >= _PIXELS[0])

    def text(self) -> str:
        o = self.o
        with self.loop(o.top, o.bottom) as row:
            line = o.magnitudes + row * o.width
            least = self.fold(o.width, self.reading(line), Value.minimum, math.inf)
            (self.row_least + row).store(least)
            (self.row_most + row).store(self.largest(line, o.width))
        none_is_empty, has_bounds = self.constant(True, "bool"), Cell(self.constant(False, "bool"))
        for x in (self.constant(0), o.target_width - 1):
            start, stop = self.window(x, o.column_shift, 0, o.width)
            none_is_empty &= start < stop
        with self.loop(o.first, o.last) as y:
            start, stop = self.window(y, o.row_shift, o.top, o.bottom)
            near = (start - o.reach).maximum(o.top), (stop + o.reach).minimum(o.bottom)
            bounds = self.greatest(self.row_least, start, stop), self.greatest(self.row_most, *near)
            (o.unsafe + y).store(self.constant(False, "bool"))
            with self.when(~(none_is_empty & self.is_safe(*bounds))):
                with self.when(~has_bounds.get()), self.loop(0, o.target_width) as x:
                    for i, bound in enumerate(self.window(x, o.column_shift, 0, o.width)):
                        (self.bounds + (2 * x + i)).store(bound)
                has_bounds.set(self.constant(True, "bool"))
                self.each_window(y, (start, stop), near)
        return super().text()

    def each_window(self, y: Value, rows: tuple[Value, Value], near: tuple[Value, Value]) -> None:
        o = self.o
        span = ceiling(o.side, o.down) + 2 * o.reach
        self.greatest_of_rows(o.magnitudes, o.width, *rows, self.inside)
        self.padded.clear(o.reach)
        self.greatest_of_rows(o.magnitudes, o.width, *near, self.padded + o.reach)
        (self.padded + (o.reach + o.width)).clear(span - o.reach + self.lanes)
        self.greatest_of_rows(self.padded, 1, self.constant(0), span, self.around)
        with self.loop(0, o.target_width) as x:
            start, stop = ((self.bounds + (2 * x + i)).load().cast("int64") for i in range(2))
            inside = self.greatest(self.inside, start, stop)
            with self.when(inside.equals(0)):
                pixel = (y * o.target_width + x) * o.target_channels
                (o.target + pixel).clear(o.target_channels)
            around = (self.around + start).load(mask=start < stop)
            with self.when((inside > 0) & ~self.is_safe(inside, around)):
                (o.unsafe + y).store(self.constant(True, "bool"))


@functools.cache
def windows_text(vectors: Vectors) -> str:
    """Flags the rows that must be computed again. Where a window is all zeros, it writes zeros."""
    return _Windows(vectors).text()


class TapWords(NamedTuple):
    """Some rows of one image of the result's gradient, and the rows of the images under them."""

    images: Pointer  # Magnitudes, as the address that row 0 would have.
    top: Value
    bottom: Value
    width: Value
    slopes: Pointer  # Likewise.
    first: Value
    last: Value
    slopes_width: Value
    side: Value
    stride: Value
    above: Value  # The padding.
    before: Value
    band: Value  # The rows of the slopes in a patch,
    band_span: Value  # and those of the images.
    sums: Pointer  # See `tap_sums`.


def tap_sums(side: Any) -> Any:
    """How many float64s carry the screening from one image to the next. They start as zeros.

    The first is then 1 if the filters' gradient is safe so far.
    """
    return 3 + side * side


@functools.cache
def taps_text(vectors: Vectors) -> str:
    """The terms of each tap must outweigh a share of all the products that the patches mix in.

    Both are sums of squares, as rounding errors add up. Any part of a tap's terms will do.
    """
    e = _Screen(len(TapWords._fields), vectors)
    o = e.named(TapWords, images=DTYPE, slopes=DTYPE, sums="float64")
    verdict, mixed, inexact, terms = (o.sums + i for i in range(4))

    def squared(value: Value) -> Value:
        return value.cast("float64") * value.cast("float64")

    with e.loop(o.first, o.last, o.band) as y:
        count = (o.last - y).minimum(o.band) * o.slopes_width
        slope = e.largest(o.slopes + y * o.slopes_width, count)
        top = y * o.stride - o.above
        top, bottom = top.maximum(o.top), (top + o.band_span).minimum(o.bottom)
        pixels, count = e.reading(o.images + top * o.width), (bottom - top).maximum(0) * o.width
        energy = e.fold(count, lambda *at: squared(pixels(*at)), Value.__add__, dtype="float64")
        mixed.store(mixed.load() + squared(slope) * energy)
    with e.when(inexact.load().equals(0)):
        exact = e.is_on_grid(o.images + o.top * o.width, (o.bottom - o.top) * o.width)
        exact &= e.is_on_grid(
            o.slopes + o.first * o.slopes_width, (o.last - o.first) * o.slopes_width
        )
        inexact.store((~exact).cast("float64"))
    total = mixed.load()
    in_range = (total >= _SUMS[0] ** 2) & (total <= _SUMS[1] ** 2)
    safe, needed = Cell(in_range & inexact.load().differs(0)), total / _SUMMED_CONTRAST**2
    with e.loop(0, o.side) as down, e.loop(0, o.side) as across:
        found = terms + (down * o.side + across)
        lacking = Cell(found.load() < needed)
        with e.loop(o.first, o.last, only_while=lacking) as y:
            row = y * o.stride + down - o.above
            with e.when((row >= o.top) & (row < o.bottom)):
                running = Cell(found.load())
                with e.loop(0, o.slopes_width) as x:
                    column = x * o.stride + across - o.before
                    inside = (column >= 0) & (column < o.width)
                    pixel = (o.images + (row * o.width + column)).load(mask=inside)
                    slope = (o.slopes + (y * o.slopes_width + x)).load()
                    running.set(squared(pixel).fma(squared(slope), running.get()))
                found.store(running.get())
            lacking.set(found.load() < needed)
        safe.set(safe.get() & ~lacking.get())
    verdict.store((safe.get() | total.equals(0)).cast("float64"))
    return e.text()
