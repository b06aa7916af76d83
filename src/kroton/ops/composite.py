"""Primitives with a closed-form derivative, which expand into simpler ones before fusion."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from kroton.errors import GraphTypeError
from kroton.graph.op import Inferred, Primitive
from kroton.graph.requirements import Needs
from kroton.graph.types import FLOATS
from kroton.graph.variable import Variable, constant
from kroton.ops.broadcast import Reduce, Sum
from kroton.ops.functions import exp, isinf, log, reciprocal, where
from kroton.ops.promotion import promote
from kroton.ops.views import restore_axes, shuffle


@dataclass(frozen=True)
class Peak(Reduce):
    """The largest of some floats, or -inf if there are none. Only expansions build it."""

    @property
    def combiner(self) -> str:
        return "maximum"

    def reference(self, x: np.ndarray) -> np.ndarray:
        return x.max(self.axes, initial=-np.inf)


@dataclass(frozen=True)
class _OverAxes(Primitive):
    """A function of the floats along `axes` (ascending)."""

    axes: tuple[int, ...]

    def prepare(self, x: Any) -> list[Variable]:
        (x,) = promote([x], "float")
        if x.dtype not in FLOATS:
            raise GraphTypeError(f"{type(self).__name__} takes real numbers, not {x!r}")
        return [x]

    def infer(self, need: Needs, x: Variable) -> Inferred:
        return x.dtype, x.sizes

    def _sum(self, x: Variable) -> Variable:
        return restore_axes(Sum(self.axes)(x), self.axes)


class _Exponential(_OverAxes):
    """Exponentials are taken of `x - shift`: the largest element, unless that is infinite."""

    def _shift(self, x: Variable) -> Variable:
        peak = Peak(self.axes)(x)
        return restore_axes(where(isinf(peak), constant(0, x.dtype), peak), self.axes)

    def _shift_and_total(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        peak = x.max(self.axes, keepdims=True, initial=-np.inf)
        shift = np.where(np.isinf(peak), 0, peak)
        return shift, np.exp(x - shift).sum(self.axes, "float64", keepdims=True)


@dataclass(frozen=True)
class Softmax(_Exponential):
    def reference(self, x: np.ndarray) -> np.ndarray:
        shift, total = self._shift_and_total(x)
        return np.exp(x - shift) / total

    def vjp(self, g: Variable, out: Variable, x: Variable) -> list[Variable]:
        return [out * (g - self._sum(g * out))]

    def expand(self, x: Variable) -> Variable:
        powers = exp(x - self._shift(x))
        return powers * reciprocal(self._sum(powers))


@dataclass(frozen=True)
class LogSoftmax(_Exponential):
    def reference(self, x: np.ndarray) -> np.ndarray:
        shift, total = self._shift_and_total(x)
        return x - shift - np.log(total)

    def vjp(self, g: Variable, out: Variable, x: Variable) -> list[Variable]:
        return [g - Softmax(self.axes)(x) * self._sum(g)]

    def expand(self, x: Variable) -> Variable:
        shifted = x - self._shift(x)
        return shifted - log(self._sum(exp(shifted)))


@dataclass(frozen=True)
class LogSumExp(_Exponential):
    """Like a `Reduce`, its result lacks `axes`."""

    def infer(self, need: Needs, x: Variable) -> Inferred:
        return Reduce(self.axes).infer(need, x)

    def reference(self, x: np.ndarray) -> np.ndarray:
        shift, total = self._shift_and_total(x)
        return (shift + np.log(total)).squeeze(self.axes)

    def vjp(self, g: Variable, out: Variable, x: Variable) -> list[Variable]:
        return [restore_axes(g, self.axes) * Softmax(self.axes)(x)]

    def expand(self, x: Variable) -> Variable:
        shift = self._shift(x)
        kept = [axis for axis in range(x.ndim) if axis not in self.axes]
        return shuffle(shift + log(self._sum(exp(x - shift))), kept)
