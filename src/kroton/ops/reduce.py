"""Extrema, their positions, and `all` and `any`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from kroton.core.constraints import ShapeConstraints
from kroton.core.dtypes import ALL_FLOATS, NATIVE_DTYPES
from kroton.core.op import Inferred, Primitive
from kroton.core.variable import Variable
from kroton.ops.batching import (
    along_shifted_axes,
    over_leading_axes,
)
from kroton.ops.broadcast import Reduce, filled_like
from kroton.ops.functions import equal, isnan, where
from kroton.ops.lines import OnLines
from kroton.ops.views import Dim, Reshape, dims, iota_along, restore_axes

_NOWHERE = 2**63 - 1


def _require_elements(need: ShapeConstraints, x: Variable, axes: tuple[int, ...]) -> None:
    for axis in axes:
        need.at_most(1, x.sizes[axis], f"axis {axis} is empty")


def flat_position(x: Variable, axes: Sequence[int]) -> Variable:
    """The row-major position among `axes`, shaped to broadcast against `x`."""
    position = iota_along(x, axes[0])
    for axis in axes[1:]:
        position = position * Dim(axis)(x) + iota_along(x, axis)
    return position


def _first_position(x: Variable, best: Variable, axes: tuple[int, ...]) -> Variable:
    wins = equal(x, restore_axes(best, axes))
    if x.dtype in ALL_FLOATS:
        wins = wins | isnan(x)
    return Extremum(axes, "minimum")(where(wins, flat_position(x, axes), _NOWHERE))


@dataclass(frozen=True)
class Extremum(Reduce):
    """The largest or smallest element. `ties` says which of several get the whole gradient."""

    which: Literal["maximum", "minimum"]
    ties: Literal["first", "all"] = "first"

    @property
    def verb(self) -> str:
        return f"take the {self.which} of"

    @property
    def combiner(self) -> str:
        return self.which

    def infer(self, need: ShapeConstraints, x: Variable) -> Inferred:
        _require_elements(need, x, self.axes)
        return super().infer(need, x)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return getattr(np, self.which).reduce(x, self.axes)

    def vjp(self, g: Variable, out: Variable, x: Variable) -> list[Variable]:
        if self.ties == "all" or not self.axes:
            wins = equal(x, restore_axes(out, self.axes))
        else:
            first = restore_axes(_first_position(x, out, self.axes), self.axes)
            wins = equal(flat_position(x, self.axes), first)
        return [where(wins, restore_axes(g, self.axes), 0)]


@dataclass(frozen=True)
class ArgExtremum(Primitive):
    """Where the first extremum lies among `axes` (at least one), counting through them in order."""

    axes: tuple[int, ...]
    which: Literal["maximum", "minimum"]
    batch = along_shifted_axes

    @property
    def verb(self) -> str:
        return f"find the {self.which} of"

    def infer(self, need: ShapeConstraints, x: Variable) -> Inferred:
        return "int64", Extremum(self.axes, self.which).infer(need, x)[1]

    def reference(self, x: np.ndarray) -> np.ndarray:
        moved = np.moveaxis(x, self.axes, range(-len(self.axes), 0))
        kept, reduced = np.split(moved.shape, [-len(self.axes)])
        lines = moved.reshape(*kept, reduced.prod())
        return lines.argmax(-1) if self.which == "maximum" else lines.argmin(-1)

    def vjp(self, g: Variable, out: Variable, x: Variable) -> list[Variable]:
        return [filled_like(x, 0, g.dtype)]

    def expand(self, x: Variable) -> Variable:
        return _first_position(x, Extremum(self.axes, self.which)(x), self.axes)

    def decompose(self, x: Variable) -> Variable | None:
        kept = x.ndim - len(self.axes)
        if self.axes != tuple(range(kept, x.ndim)) or x.dtype not in NATIVE_DTYPES:
            return None
        length = functools.reduce(operator.mul, dims(x)[kept:])
        return ArgExtremumOfLines(self.which)(Reshape()(x, *dims(x)[:kept], length))


@dataclass(frozen=True)
class ArgExtremumOfLines(OnLines):
    which: Literal["maximum", "minimum"]
    batch = over_leading_axes

    def infer(self, need: ShapeConstraints, x: Variable) -> Inferred:
        return "int64", x.sizes[:-1]

    def reference(self, x: np.ndarray) -> np.ndarray:
        return ArgExtremum((x.ndim - 1,), self.which).reference(x)


@dataclass(frozen=True)
class Logical(Reduce):
    """Whether all, or any, of some booleans are true."""

    which: Literal["all", "any"]

    @property
    def combiner(self) -> str:
        return "bitwise_and" if self.which == "all" else "bitwise_or"

    def reference(self, x: np.ndarray) -> np.ndarray:
        return getattr(np, self.which)(x, self.axes)

    def vjp(self, g: Variable, out: Variable, x: Variable) -> list[Variable]:
        return [filled_like(x, 0, g.dtype)]
