"""Norms that overflow or underflow only if their result does, and have a slope of 0 at 0."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from kroton.core.constraints import ShapeConstraints
from kroton.core.dtypes import is_widest_float
from kroton.core.op import Inferred, as_tensor
from kroton.core.variable import Variable, constant
from kroton.ops.broadcast import Reduce, Sum, sum_to
from kroton.ops.composite import Peak, _OverAxes
from kroton.ops.functions import (
    absolute,
    equal,
    isinf,
    log,
    maximum,
    over_length,
    sign,
    sqrt,
    square,
    where,
)
from kroton.ops.promotion import cast
from kroton.ops.views import pad_rank, restore_axes, shuffle

# Between these bounds, any number of squares can be summed in float64. The scale brings every
# other finite magnitude between them, and is a power of two, so it loses nothing.
_SMALL, _BIG, _SCALE = 2.0**-500, 2.0**480, 2.0**600
_DWARFS_SMALL = 2.0**-800  # Beside such a sum, the squares of small elements round away.


class _Norm(_OverAxes):
    """Of real floats. Like that of a `Reduce`, the result lacks `axes`."""

    def prepare(self, x: Any, *orders: Any) -> list[Variable]:
        x = as_tensor(x)
        return [x, *(pad_rank(cast(order, x.dtype), x.ndim) for order in orders)]

    def infer(self, need: ShapeConstraints, x: Variable, *orders: Variable) -> Inferred:
        return Reduce(self.axes).infer(need, x)


@dataclass(frozen=True)
class EuclideanNorm(_Norm):
    """It reads its operand once."""

    def reference(self, x: np.ndarray) -> np.ndarray:
        x = np.abs(x, dtype="float64")
        _, exponent = np.frexp(x.max(self.axes, keepdims=True, initial=0))
        total = np.square(np.ldexp(x, -exponent)).sum(self.axes)
        return np.ldexp(np.sqrt(total), exponent.squeeze(self.axes))

    def vjp(self, g: Variable, out: Variable, x: Variable) -> list[Variable]:
        return [restore_axes(g, self.axes) * over_length(x, restore_axes(out, self.axes))]

    def expand(self, x: Variable) -> Variable:
        if is_widest_float(x.dtype):
            return self._by_magnitudes(x)
        return cast(sqrt(Sum(self.axes)(square(cast(x, "float64")))), x.dtype)

    def _by_magnitudes(self, x: Variable) -> Variable:
        """Blue's method: small, medium and big elements are summed apart, each at its own scale."""
        is_small, is_big = absolute(x) < _SMALL, absolute(x) > _BIG
        small = Sum(self.axes)(square(where(is_small, x, 0) * _SCALE))
        medium = Sum(self.axes)(square(where(is_small | is_big, 0, x)))
        big = Sum(self.axes)(square(where(is_big, x, 0) * (1 / _SCALE)))
        has_big, is_tiny = big > 0, medium < _DWARFS_SMALL
        up, down, one = (constant(number, "float64") for number in (_SCALE, 1 / _SCALE, 1))
        scale = where(has_big, down, where(is_tiny, up, one))
        total = medium * scale * scale + where(has_big, big, where(is_tiny, small, 0))
        return sqrt(total) * where(has_big, up, where(is_tiny, down, one))


@dataclass(frozen=True)
class PowerNorm(_Norm):
    """`PowerNorm(axes)(x, order)`, for any order but 0. An element that is 0 has no slope."""

    def reference(self, x: np.ndarray, order: np.ndarray) -> np.ndarray:
        sizes = np.abs(x)
        largest = sizes.max(self.axes, keepdims=True, initial=0)
        unit = np.where(order > 0, largest, sizes.min(self.axes, keepdims=True, initial=np.inf))
        total = ((sizes / unit) ** order).sum(self.axes, "float64", keepdims=True)
        decided = (unit == 0) | np.isinf(unit)
        return np.where(decided, unit, unit * total ** (1 / order)).squeeze(self.axes)

    def vjp(self, g: Variable, out: Variable, x: Variable, order: Variable) -> list[Variable]:
        g, length = restore_axes(g, self.axes), restore_axes(out, self.axes)
        signed = over_length(x, length)
        is_zero = equal(signed, 0)
        share = where(is_zero, 1, absolute(signed))
        powers = where(is_zero, 0, share**order)
        # The powers sum to 1 but for rounding, and for ties under an infinite order.
        total = self._sum(powers)
        at_zero = where(equal(order, 2), signed, 0)  # Only this order has a curvature there.
        slope = where(is_zero, at_zero, over_length(sign(x) * share ** (order - 1), total))
        return [g * slope, sum_to(g * length / order * self._sum(powers * log(share)), order)]

    def expand(self, x: Variable, order: Variable) -> Variable:
        sizes = absolute(x)
        largest = restore_axes(maximum(Peak(self.axes)(sizes), 0), self.axes)
        unit = where(order > 0, largest, restore_axes(-Peak(self.axes)(-sizes), self.axes))
        decided = equal(unit, 0) | isinf(unit)
        total = self._sum((sizes / where(decided, 1, unit)) ** order)
        kept = [axis for axis in range(x.ndim) if axis not in self.axes]
        return shuffle(where(decided, unit, unit * total ** (1 / order)), kept)
