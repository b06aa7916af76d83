"""Copy dilated and 3-d convolutions into plain 2-d ones, where Winograd's method then pays.

    dilation d:    images[n, c, h, w]       ->    [n * d * d, c, h / d, w / d]
    t taps deep:   images[n, c, z, h, w]    ->    [n * z, t * c, h, w]

A dilated filter meets only pixels of one phase, so each phase is an image of its own. The slices
under a 3-d filter are more channels of one slice.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from kroton.compiler.plan.builder import StepBuilder
from kroton.compiler.plan.layouts import Order
from kroton.compiler.plan.reasons import Reason
from kroton.compiler.plan.steps import View
from kroton.core import sizes as sz
from kroton.core.kernel.expr import Expr, all_of
from kroton.core.sizes import Size
from kroton.core.variable import Variable
from kroton.ops.contraction import Conv, Geometry
from kroton.ops.lowering import At
from kroton.targets.cpu.contraction import channels_last, filters_last
from kroton.targets.cpu.winograd import Method, choose_method, winograd_step

_MOST_COPIED = 16 << 20  # Elements. A larger copy would raise the peak of memory.
_SLICES_THEN_CHANNELS, _SLICES_THEN_FILTERS = (2, 1, 3, 4, 0), (2, 0, 3, 4, 1)  # Of 3-d filters.


def _reshaped(dense: View, sizes: Sequence[Size], order: Order) -> View:
    return View.dense(dense.buffer, sizes, order)._replace(offset=dense.offset)


def _method(
    builder: StepBuilder, op: Conv, g: Geometry, dtype: str, pixels: Size, copied: Size
) -> Method | None:
    method = choose_method(builder, op, g, dtype, pixels, copied)
    return method if method and builder.estimate.at_most(copied, _MOST_COPIED) else None


def _add_by_phases(
    builder: StepBuilder, x: Variable, op: Conv, g: Geometry, a: View, b: View, out: View
) -> bool:
    """The shorter phases end in zeros, which in the filters role would meet NaNs of the images."""
    steps = op.dilations
    margins = [list(zip(side, steps, strict=True)) for side in (g.before, g.after)]
    is_aligned = all(sz.remainder(*pair) == 0 for side in margins for pair in side)
    if op.role == "filters" or max(op.strides) > 1 or not is_aligned:
        return False

    def of_a_phase(sides: Sequence[Size]) -> tuple[Size, ...]:
        return tuple(map(sz.ceiling, sides, steps))

    plain = replace(op, dilations=(1, 1))
    phases = g._replace(
        batch=g.batch * math.prod(steps),
        **{name: of_a_phase(getattr(g, name)) for name in ("image", "result", "before", "after")},
    )
    shapes = [(g.batch, *steps, *of_a_phase(v.sizes[2:]), v.sizes[1]) for v in (a, out)]
    pixels, copied = g.batch * sz.product(g.result), sum(map(sz.product, shapes))
    if not (method := _method(builder, plain, phases, x.dtype, pixels, copied)):
        return False
    source, target = (builder.allocate(x.dtype, shape, Reason.LAYOUT, x) for shape in shapes)

    def parted(at: At) -> Expr:
        places = [at[3 + axis] * step + at[1 + axis] for axis, step in enumerate(steps)]
        inside = all_of(place.below(n) for place, n in zip(places, a.sizes[2:], strict=True))
        return a.at([at[0], at[-1], *places]).load(inside)

    def joined(at: At) -> Expr:
        (row, down), (column, across) = (at[2 + axis].divide(n) for axis, n in enumerate(steps))
        return target.at([at[0], down, across, row, column, at[1]]).load()

    first, last = (
        _reshaped(view, (phases.batch, view.sizes[-1], *view.sizes[3:5]), channels_last(4))
        for view in (source, target)
    )
    builder.add_nest(builder.storing(parted, source), nodes=())
    builder.add(winograd_step(builder, plain, phases, x.operands[1], [first, b, last], method))
    builder.add_nest(builder.storing(joined, out), nodes=())
    return True


def _add_by_slices(
    builder: StepBuilder, x: Variable, op: Conv, g: Geometry, a: View, b: View, out: View
) -> bool:
    backwards, taps, weights = op.role == "images", g.kernel[0], x.operands[1]
    if backwards and op.strides[0] > 1:
        return False
    slices = g.image[0] if backwards else g.result[0]
    plain = replace(op, strides=op.strides[1:], dilations=op.dilations[1:])
    counts = (g.channels, taps * g.filters) if backwards else (taps * g.channels, g.filters)
    flat = Geometry(g.batch * slices, *counts, *(part[1:] for part in g[3:]))
    shape = (g.batch, slices, *a.sizes[3:], taps, a.sizes[1])
    pixels = g.batch * sz.product(g.result)
    if not (method := _method(builder, plain, flat, x.dtype, pixels, sz.product(shape))):
        return False

    def unfolded(at: At) -> Expr:
        image, z, row, column, tap, channel = at
        shift = tap * op.dilations[0] - g.before[0]
        place = z - shift if backwards else z * op.strides[0] + shift
        return a.at([image, channel, place, row, column]).load(place.below(a.sizes[2]))

    def as_maps(view: View, channels: Size, sides: Sequence[Size]) -> View:
        return _reshaped(view, (flat.batch, channels, *sides), channels_last(4))

    def as_filters(view: View) -> View:
        order = channels_last(4) if backwards else filters_last(4)
        return _reshaped(view, (flat.filters, flat.channels, *flat.kernel), order)

    copy = builder.allocate(x.dtype, shape, Reason.LAYOUT, x)
    builder.add_nest(builder.storing(unfolded, copy), nodes=())
    views = [as_maps(copy, taps * a.sizes[1], a.sizes[3:])]
    order = _SLICES_THEN_FILTERS if backwards else _SLICES_THEN_CHANNELS
    if op.role == "filters":
        partial = builder.partial(x.dtype, x.sizes, order)
        views += [as_maps(b, g.filters, flat.result), as_filters(partial)]
    else:
        filters = as_filters(builder.arranged(weights, b, order))
        views += [filters, as_maps(out, out.sizes[1], out.sizes[3:])]
    builder.add(winograd_step(builder, plain, flat, weights, views, method))
    if op.role == "filters":
        builder.combine(partial, order, "add", out)
    return True


def add_as_planar(
    builder: StepBuilder, x: Variable, op: Conv, g: Geometry, a: View, b: View, out: View
) -> bool:
    """Add the steps of the convolution `x` if it pays, and say whether it did."""
    if len(op.strides) == 3:
        return _add_by_slices(builder, x, op, g, a, b, out)
    is_dilated = len(op.strides) == 2 and max(op.dilations) > 1
    return is_dilated and _add_by_phases(builder, x, op, g, a, b, out)
