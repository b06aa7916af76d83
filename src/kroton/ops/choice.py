"""One element out of several, with the derivatives that cuda-convnet's pooling has."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from kroton.core.constraints import ShapeConstraints
from kroton.core.variable import Variable
from kroton.ops.batching import (
    along_shifted_axes,
)
from kroton.ops.broadcast import Sum
from kroton.ops.functions import equal, where
from kroton.ops.pass_through import PassThrough
from kroton.ops.reduce import Extremum, flat_position
from kroton.ops.views import restore_axes


@dataclass(frozen=True)
class Chosen(PassThrough):
    """`Chosen(axes)(x, choice)` is `choice`, which holds one element of `x` from among `axes`.

    Every element that equals the choice gets its whole gradient; a tangent is that of the last.
    """

    axes: tuple[int, ...]
    batch = along_shifted_axes
    passed = 1

    @property
    def verb(self) -> str:
        return "match windows with their results in"

    def check(self, need: ShapeConstraints, x: Variable, choice: Variable) -> None:
        kept = [size for axis, size in enumerate(x.sizes) if axis not in self.axes]
        for size, found in zip(kept, choice.sizes, strict=True):
            need.equal(found, size, "an axis has {} results where {} fit")

    def vjp(self, g: Variable, out: Variable, x: Variable, choice: Variable) -> list[Variable]:
        return [where(equal(x, restore_axes(out, self.axes)), restore_axes(g, self.axes), 0)]

    def jvp(self, tangents: list[Any], out: Variable, x: Variable, choice: Variable) -> Any:
        if tangents[0] is None:
            return None
        position = flat_position(x, self.axes)
        matches = where(equal(x, restore_axes(out, self.axes)), position, -1)
        last = restore_axes(Extremum(self.axes, "maximum")(matches), self.axes)
        return Sum(self.axes)(where(equal(position, last), tangents[0], 0))
