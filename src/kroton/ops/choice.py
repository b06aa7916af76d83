"""One element out of several, with the derivatives that cuda-convnet's pooling has."""

from __future__ import annotations

from dataclasses import dataclass

from kroton.core.serial import registered
from kroton.core.variable import Variable
from kroton.ops.batching import (
    with_shifted_axes,
)
from kroton.ops.broadcast import Sum
from kroton.ops.functions import equal, where
from kroton.ops.reduce import Extremum, flat_position
from kroton.ops.views import dims, restore_axes, sizes_agree
from kroton.ops.with_gradient import WithGradient


@registered("EveryTie")
@dataclass(frozen=True)
class EveryTie:
    """Every element that equals the choice gets its whole gradient. A tangent is the last one's."""

    axes: tuple[int, ...]

    def _is_tie(self, out: Variable, x: Variable) -> Variable:
        return equal(x, restore_axes(out, self.axes))

    def __call__(self, g: Variable, out: Variable, x: Variable) -> list[Variable]:
        return [where(self._is_tie(out, x), restore_axes(g, self.axes), 0)]

    def tangent(self, tangents: list[Variable], out: Variable, x: Variable) -> Variable:
        position = flat_position(x, self.axes)
        matches = where(self._is_tie(out, x), position, -1)
        last = restore_axes(Extremum(self.axes, "maximum")(matches), self.axes)
        return Sum(self.axes)(where(equal(position, last), tangents[0], 0))

    def for_batch(self) -> EveryTie:
        return with_shifted_axes(self)


def chosen(x: Variable, axes: tuple[int, ...], choice: Variable) -> Variable:
    """`choice`, which holds one element of `x` from among `axes`, with derivatives for `x`."""
    check = sizes_agree("match windows with the results", "an axis has {} results where {} fit")
    kept = [size for axis, size in enumerate(dims(x)) if axis not in axes]
    for found, size in zip(dims(choice), kept, strict=True):
        choice = check(choice, found, size)
    return WithGradient(EveryTie(axes), passed=1)(x, choice)
