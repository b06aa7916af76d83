"""Rules that turn a convolution with one filter for each of very few channels into a stencil.

    conv(x[n, 1, h, w], k[1, 1, 5, 5])     ->     sum(window(x) * k)

The routine for convolutions has its lanes across the filters, and a stencil along the images.
"""

from __future__ import annotations

from kroton.core.patterns import Rules
from kroton.core.variable import Variable
from kroton.ops.broadcast import Sum
from kroton.ops.contraction import Conv
from kroton.ops.slicing import Pad, spans
from kroton.ops.views import dims, shuffle
from kroton.ops.window import Unwindow, Window

rules = Rules()

_MOST_CHANNELS = 4


@rules.on(Conv)
def filter_by_stencil(
    out: Variable, x: Variable, filters: Variable, *sizes: Variable
) -> Variable | None:
    op = out.producer
    assert isinstance(op, Conv)
    if op.role == "filters" or op.groups > _MOST_CHANNELS or max(op.dilations) > 1:
        return None
    if filters.sizes[:2] != (op.groups, 1):
        return None
    rank = len(op.strides)
    spatial, taps = range(2, x.ndim), range(x.ndim, x.ndim + rank)
    before, after, image = (sizes[i * rank : (i + 1) * rank] for i in range(3))
    weights = shuffle(filters, [None, 0, *[None] * rank, *spatial])
    if op.role == "result":
        padded = Pad(tuple(spatial))(
            x, *(n for pair in zip(before, after, strict=True) for n in pair)
        )
        return Sum(tuple(taps))(Window(rank)(padded, *dims(filters)[2:], *op.strides) * weights)
    lengths = [a + n + b for a, n, b in zip(before, image, after, strict=True)]
    terms = shuffle(x, [*range(x.ndim), *[None] * rank]) * weights
    inside = dict(zip(spatial, zip(before, image, strict=True), strict=True))
    return spans(Unwindow(rank)(terms, *lengths, *op.strides), inside)
