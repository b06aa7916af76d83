"""Emit Winograd's method with a fallback: what the screening rejects is done by the direct method.

The screening follows the products, while their operands are still in the cache.
"""

from __future__ import annotations

from kroton.compiler.plan.steps import View
from kroton.core import sizes as sz
from kroton.core.sizes import Size
from kroton.ops.contraction import Conv, Geometry
from kroton.targets.cpu import screening
from kroton.targets.cpu.emitter import Cell, Pointer, Value
from kroton.targets.cpu.gemm import ceiling
from kroton.targets.cpu.kernel import SCRATCH, Kernel
from kroton.targets.cpu.winograd_kernel import SLACK, Maps, PatchEmitter, Phases, Piece

_BRIDGED_PIXELS = 48  # Safe ones between two unsafe rows: less work than packing the filters again.
_FEW_CHANNELS = 4
_LINE = 64  # Bytes.


def flag_bytes(rows: Size) -> Size:
    return sz.ceiling(rows, _LINE) * _LINE


def screening_bytes(source: Phases, owned: Phases, side: int, reach: int) -> Size:
    (height, width), (_, owned_width) = source.view.sizes[2:], owned.view.sizes[2:]
    magnitudes = height * width + sz.product(owned.view.sizes[2:]) + 2 * SLACK
    room = screening.window_room(height, width, owned_width, side + 2 * reach)
    return 4 * (magnitudes + room) + 8 * screening.tap_sums(side) + _LINE


def _magnitudes(
    e: PatchEmitter,
    maps: Maps,
    image: Value,
    rows: tuple[Value, Value],
    room: Pointer,
    importance: Pointer | None = None,
) -> Pointer:
    """Of some rows of one image, as the address that those of row 0 would have."""
    first, last = rows
    words = screening.MagnitudeWords(
        pixels=maps.row(image, first),
        length=(last - first) * maps.width,
        channels=maps.channels,
        importance=importance or room,
        magnitudes=room,
    )
    channels = maps.phases.view.sizes[1]
    few = channels if isinstance(channels, int) and channels <= _FEW_CHANNELS else None
    e.run_routine(screening.magnitudes_text(e.vectors, importance is not None, few), words)
    return room + (0 - first) * maps.width


def _screen_windows(
    e: PatchEmitter, op: Conv, g: Geometry, piece: Piece, importance: Pointer, unsafe: Pointer
) -> None:
    source, owned, rows = e.source, e.owned, e.source_rows(piece)
    room = _past_flags(e).to(e.dtype)
    side, stride, *before = map(e.argument, (g.kernel[0], op.strides[0], *g.before))
    if op.role == "result":
        (up, down), shifts = (stride, e.constant(1)), [side - 1 - padding for padding in before]
    else:
        (up, down), shifts = (e.constant(1), stride), before
    words = screening.WindowWords(
        magnitudes=_magnitudes(e, source, piece.image, rows, room, importance),
        top=rows[0],
        bottom=rows[1],
        width=source.width,
        target=owned.row(piece.image, 0),
        first=piece.first,
        last=piece.last,
        target_width=owned.width,
        target_channels=owned.channels,
        side=side,
        up=up,
        down=down,
        row_shift=shifts[0],
        column_shift=shifts[1],
        reach=e.toom.outputs * up,
        room=room + (source.height * source.width + SLACK),
        unsafe=unsafe + piece.image * owned.height,
    )
    e.run_routine(screening.windows_text(e.vectors), words)


def _past_flags(e: PatchEmitter) -> Pointer:
    return e.address(SCRATCH, "uint8") + ((e.end - e.begin + _LINE - 1) & -_LINE)


def emit_screened_maps(
    e: PatchEmitter, op: Conv, g: Geometry, packed: View, screened: View, direct: Kernel
) -> None:
    """The result or the images' gradient. `screened` is what `screening.filters_text` made."""
    importance, unsafe = e.start_of(screened), e.address(SCRATCH, "bool") + (0 - e.begin)
    suits = (importance + e.source.channels).load().differs(0)
    with e.when(suits & (e.begin < e.end)):
        e.emit_maps(packed, op.role == "images")
        with e.pieces() as piece:
            _screen_windows(e, op, g, piece, importance, unsafe)
    bridged = ceiling(e.constant(_BRIDGED_PIXELS), e.owned.width.maximum(1))
    first, last = Cell(e.begin), Cell(e.begin)
    with e.loop(e.begin, e.end + 1) as row:
        with e.when((first.get() < last.get()) & (row >= (last.get() + bridged).minimum(e.end))):
            e.run_kernel(direct, first.get(), last.get(), _past_flags(e))
            first.set(last.get())
        with e.when((row < e.end) & (~suits | (unsafe + row).load(mask=suits & (row < e.end)))):
            first.set((first.get() < last.get()).select(first.get(), row))
            last.set(row + 1)


def emit_screened_filters(e: PatchEmitter, g: Geometry, partial: View, direct: Kernel) -> None:
    source, owned, side = e.source, e.owned, e.argument(g.kernel[0])
    filters = e.start_of(partial)
    with e.when(e.first_tile.differs(0)):
        filters.clear(e.argument(sz.product(partial.sizes)))
    with e.when(e.begin < e.end):
        totals = e.sum_patches()
        sums = e.take((2 * screening.tap_sums(side) + SLACK) & -SLACK).to("float64")
        images, slopes = (e.take(maps.height * maps.width + SLACK) for maps in (source, owned))
        sums.clear(screening.tap_sums(side))
        with e.pieces() as piece:
            rows = e.source_rows(piece)
            words = screening.TapWords(
                images=_magnitudes(e, source, piece.image, rows, images),
                top=rows[0],
                bottom=rows[1],
                width=source.width,
                slopes=_magnitudes(e, owned, piece.image, (piece.first, piece.last), slopes),
                first=piece.first,
                last=piece.last,
                slopes_width=owned.width,
                side=side,
                stride=source.stride,
                above=source.top,
                before=source.left,
                band=e.constant(e.toom.outputs),
                band_span=e.toom.inputs * source.stride,
                sums=sums,
            )
            e.run_routine(screening.taps_text(e.vectors), words)
        safe = sums.load().differs(0)
        with e.when(safe):
            e.add_to_filters(totals, filters, side)
        with e.when(~safe):
            e.run_kernel(direct, e.begin, e.end, e.address(SCRATCH, "uint8"))
