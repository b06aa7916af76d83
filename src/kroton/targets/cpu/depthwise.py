"""A 2-d depthwise convolution that slides a row of taps along some pixels, all in registers.

A pixel is loaded once for all the windows that hold it. The images are read where they lie, and
padding is read from a vector of zeros.
"""

from __future__ import annotations

from kroton.compiler.plan.steps import View
from kroton.ops.contraction import Conv, Geometry
from kroton.targets.cpu.emitter import Cell, Value
from kroton.targets.cpu.kernel import Kernel, KernelEmitter
from kroton.targets.cpu.machine import Vectors

_PIXELS = 8  # Of the result, side by side in registers.
_WIDEST_FILTER = 7
_MOST_LANES = 16


def can_slide(g: Geometry) -> bool:
    needed = g.kernel[-1], g.before[-1], g.after[-1], g.channels
    is_known = len(g.kernel) == 2 and all(isinstance(n, int) for n in needed)
    return is_known and 0 < g.kernel[1] <= _WIDEST_FILTER and g.channels >= _MOST_LANES


def sliding_kernel(
    op: Conv, g: Geometry, views: tuple[View, View, View], flipped: bool, vectors: Vectors
) -> Kernel:
    """`views` are the images, the filters and the result, all with their channels innermost."""
    e, dtype, taps = KernelEmitter(), views[0].buffer.dtype, g.kernel[1]
    images, filters, result = map(e.start_of, views)
    channels, filter_rows = e.argument(g.channels), e.argument(g.kernel[0])
    (height, width), (rows, columns), (top, left) = (
        map(e.argument, part) for part in (g.image, g.result, g.before)
    )
    stride, dilation = op.strides[1], op.dilations[1]
    lanes = vectors.lanes(dtype)
    zero, zeros = e.constant(0, dtype, lanes), e.array(dtype, lanes)
    zeros.store(zero)
    first_tap, next_tap = (
        (filters + (filter_rows * taps - 1) * channels, -channels)
        if flipped
        else (filters, channels)
    )

    def windows(row: Value, x: Value, channel: Value, count: int) -> None:
        totals = [Cell(zero) for _ in range(count)]
        readers: dict[int, list[tuple[Cell, int]]] = {}  # Of each column under these windows.
        for pixel, total in enumerate(totals):
            for tap in range(taps):
                readers.setdefault(pixel * stride + tap * dilation, []).append((total, tap))
        never_padding = range(g.before[1], max(readers) + 1 - g.after[1])
        start = x * stride - left
        with e.loop(0, filter_rows) as down:
            y = first_y + down * e.argument(op.dilations[0])
            is_inside = (y >= 0) & (y < height)
            corner = images + (((image * height + y) * width + start) * channels + channel)
            corner, pitch = corner.where(is_inside, zeros).opaque(), is_inside.select(channels, 0)
            line = (first_tap + (down * taps * next_tap + channel)).opaque()
            weights = [(line + tap * next_tap).load(lanes) for tap in range(taps)]
            for column in sorted(readers):
                place = corner + column * pitch
                if column not in never_padding:
                    place = place.where(
                        (start + column).cast("uint64") < width.cast("uint64"), zeros
                    )
                value = place.load(lanes)
                for total, tap in readers[column]:
                    total.set(value.fma(weights[tap], total.get()))
        target = (result + ((row * columns + x) * channels + channel)).opaque()
        for pixel, total in enumerate(totals):
            (target + pixel * channels).store(total.get())

    # The last pixels of a row, and the last channels, may overlap those before them.
    half = _PIXELS // 2
    wide = (columns >= _PIXELS).select((columns + (half - 1)) & -_PIXELS, 0)
    narrow = (columns >= half).select(columns, 0)
    with e.loop(e.begin, e.end) as row:
        image, first_y = row // rows, row % rows * e.argument(op.strides[0]) - top
        for first, last, count in ((0, wide, _PIXELS), (wide, narrow, half), (narrow, columns, 1)):
            with e.loop(first, last, count) as x, e.loop(0, channels, lanes) as channel:
                windows(row, x.minimum(columns - count), channel.minimum(channels - lanes), count)
    return e.finish()
