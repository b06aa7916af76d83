"""A rule that checks a long list of positions by its extrema, and so keeps no checked copy of it.

    scatter(x, y, wrap(i))
        ->    scatter(x, y, where(i < 0, i + n, i)), after wrap(min(i)) and wrap(max(i))

Single elements are added by one thread, which would otherwise wait for the other threads' copy.
"""

from __future__ import annotations

from typing import Literal

from kroton.core.dtypes import SIGNED
from kroton.core.patterns import Rules
from kroton.core.variable import Variable
from kroton.ops.functions import maximum, minimum, where
from kroton.ops.gather import Scatter, WrapIndex
from kroton.ops.promotion import cast
from kroton.ops.reduce import Extremum
from kroton.ops.slicing import Pad
from kroton.ops.views import Dim

rules = Rules()

_LONG_INDEX = 4096


@rules.on(Scatter)
def check_only_the_extrema(
    out: Variable, x: Variable, update: Variable, *at: Variable
) -> Variable | None:
    op = out.producer
    if not op.accumulate or (x.ndim, at[0].ndim) != (1, 1) or at[0].producer != WrapIndex():
        return None
    (index, size), (length,) = at[0].operands, at[0].sizes
    if index.dtype not in SIGNED or (isinstance(length, int) and length < _LONG_INDEX):
        return None
    index = cast(index, "int64")
    # The padding gives an empty index extrema, and lies in range on an axis of this size.
    limit = maximum(size, 1 - minimum(Dim(0)(index), 1))

    def wrapped(position: Variable) -> Variable:
        return where(position < 0, position + size, position)

    def zero_once_checked(which: Literal["minimum", "maximum"], fill: int) -> Variable:
        """The positions read it, so no element is written before the check has passed."""
        extremum = Extremum((0,), which)(Pad((0,), fill)(index, 0, 1))
        return WrapIndex()(extremum, limit) - wrapped(extremum)

    zero = zero_once_checked("minimum", 0) + zero_once_checked("maximum", -1)
    return op(x, update, wrapped(index) + zero)
