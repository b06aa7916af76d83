"""Primitives with a closed-form derivative, which expand into simpler ones before fusion."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from kroton.core.constraints import ShapeConstraints
from kroton.core.dtypes import FLOATS, NARROW_FLOATS, TABLE
from kroton.core.op import Batched, Extent, Inferred, Primitive, as_tensor
from kroton.core.variable import Variable, constant
from kroton.errors import GraphTypeError
from kroton.ops.batching import (
    along_shifted_axes,
    over_leading_axes,
    with_shifted_axes,
)
from kroton.ops.broadcast import Reduce, Sum, sum_to
from kroton.ops.functions import (
    absolute,
    equal,
    exp,
    isinf,
    isnan,
    log,
    maximum,
    multiply,
    reciprocal,
    sqrt,
    square,
    where,
)
from kroton.ops.promotion import cast, promote
from kroton.ops.views import Dim, pad_rank, require_fit, restore_axes, shuffle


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
    batch = along_shifted_axes
    promoted: ClassVar[int] = 1  # This many operands decide the dtype.

    def __call__(self, *operands: Any) -> Variable:  # type: ignore[override]
        """Narrow floats are widened first, and rounded only at the end."""
        x, *others = operands
        if getattr(x, "dtype", None) not in NARROW_FLOATS:
            return super().__call__(*operands)
        dtype = promote(operands[: self.promoted])[0].dtype
        return cast(super().__call__(cast(x, TABLE[dtype].arithmetic), *others), dtype)

    def prepare(self, x: Any) -> list[Variable]:
        (x,) = promote([x], "float")
        if x.dtype not in FLOATS:
            raise GraphTypeError(f"{type(self).__name__} takes real numbers, not {x!r}")
        return [x]

    def infer(self, need: ShapeConstraints, x: Variable) -> Inferred:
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


class _Shares(_Exponential):
    def vjp(self, g: Variable, out: Variable, x: Variable) -> list[Variable]:
        return [out * (g - self._sum(g * out))]


@dataclass(frozen=True)
class Softmax(_Shares):
    def reference(self, x: np.ndarray) -> np.ndarray:
        shift, total = self._shift_and_total(x)
        return np.exp(x - shift) / total

    def expand(self, x: Variable) -> Variable:
        powers = exp(x - self._shift(x))
        return powers * reciprocal(self._sum(powers))


@dataclass(frozen=True)
class SafeSoftmax(_Shares):
    """`Softmax`, but zeros in place of NaN where every element is -inf."""

    def reference(self, x: np.ndarray) -> np.ndarray:
        shift, total = self._shift_and_total(x)
        return np.exp(x - shift) / np.where(total == 0, 1, total)

    def expand(self, x: Variable) -> Variable:
        powers = exp(x - self._shift(x))
        total = self._sum(powers)
        return powers * reciprocal(where(equal(total, 0), 1, total))


@dataclass(frozen=True)
class LogSoftmax(_Exponential):
    def reference(self, x: np.ndarray) -> np.ndarray:
        shift, total = self._shift_and_total(x)
        return x - shift - np.log(total)

    def vjp(self, g: Variable, out: Variable, x: Variable) -> list[Variable]:
        return [g - SafeSoftmax(self.axes)(x) * self._sum(g)]

    def expand(self, x: Variable) -> Variable:
        shifted = x - self._shift(x)
        return shifted - log(self._sum(exp(shifted)))


@dataclass(frozen=True)
class LogSumExp(_Exponential):
    """Like a `Reduce`, its result lacks `axes`."""

    def infer(self, need: ShapeConstraints, x: Variable) -> Inferred:
        return Reduce(self.axes).infer(need, x)

    def reference(self, x: np.ndarray) -> np.ndarray:
        shift, total = self._shift_and_total(x)
        return (shift + np.log(total)).squeeze(self.axes)

    def vjp(self, g: Variable, out: Variable, x: Variable) -> list[Variable]:
        return [restore_axes(g, self.axes) * SafeSoftmax(self.axes)(x)]

    def expand(self, x: Variable) -> Variable:
        shift = self._shift(x)
        kept = [axis for axis in range(x.ndim) if axis not in self.axes]
        return shuffle(shift + log(self._sum(exp(x - shift))), kept)


@dataclass(frozen=True)
class Weighted(Primitive):
    """`Weighted()(weight, term)` is their product, but 0 for a weight of 0 whatever the term is.

    Its derivative for the term is the product's, which unlike that of `where` needs no mask.
    """

    batch = over_leading_axes

    def prepare(self, *operands: Any) -> list[Variable]:
        return multiply.prepare(*operands)

    def infer(self, need: ShapeConstraints, weight: Variable, term: Variable) -> Inferred:
        return multiply.infer(need, weight, term)

    def reference(self, weight: np.ndarray, term: np.ndarray) -> np.ndarray:
        return np.where(weight == 0, 0, weight * term)

    def pullback(self, g: Variable, out: Variable, *inputs: Variable) -> list[Variable]:
        """As that of an `Elemwise`, it does not sum over broadcast axes."""
        weight, term = inputs
        return [g * where(equal(weight, 0) & (isinf(term) | isnan(term)), 0, term), g * weight]

    def vjp(self, g: Variable, out: Variable, *inputs: Variable) -> list[Variable]:
        return list(map(sum_to, self.pullback(g, out, *inputs), inputs))

    def expand(self, weight: Variable, term: Variable) -> Variable:
        return where(equal(weight, 0), 0, weight * term)


class Moments(NamedTuple):
    """Statistics along some axes, which they keep with size 1.

    Everything that needs them builds them with `moments`, so that all the copies merge.
    """

    count: Variable  # type: ignore[assignment]
    mean: Variable
    centred: Variable
    scale: Variable
    scaled_variance: Variable  # That of `centred * scale`.

    @property
    def variance(self) -> Variable:
        return self.scaled_variance / self.scale / self.scale

    def inverse_std(self, epsilon: Variable) -> Variable:
        unit = where(self.scaled_variance > 0, self.scale, 1)  # Scaled, epsilon may be zero too.
        return unit * inverse_std(self.scaled_variance, epsilon * unit * unit)


def inverse_std(variance: Variable, epsilon: Any) -> Variable:
    """NaN if the variance overflowed, which would otherwise pass for a row of equal values."""
    inverse = reciprocal(sqrt(variance + cast(epsilon, variance.dtype)))
    return where(isinf(variance), constant(np.nan, variance.dtype), inverse)


def moments(x: Variable, axes: tuple[int, ...]) -> Moments:
    """Of a float32 or a float64. Huge values are scaled by a power of two, which loses nothing.

    The pass that finds the mean also sums the magnitudes, whose square bounds the sum of squares.
    """

    def total(terms: Variable) -> Variable:
        return restore_axes(Sum(axes)(terms), axes)

    count = cast(functools.reduce(multiply, [Dim(axis)(x) for axis in axes]), x.dtype)
    mean, half_range = total(x) / count, np.finfo(x.dtype).maxexp // 2
    is_huge = total(absolute(x)) > constant(2.0 ** (half_range - 2), x.dtype)
    scale = where(is_huge, constant(2.0 ** -(half_range + 2), x.dtype), constant(1, x.dtype))
    centred = x - mean
    return Moments(count, mean, centred, scale, total(square(centred * scale)) / count)


@dataclass(frozen=True)
class Normalize(_OverAxes):
    """`Normalize(axes)(x, gain, shift, epsilon)` is `gain * standardised x + shift`."""

    promoted = 3

    @property
    def verb(self) -> str:
        return "normalise"

    def prepare(self, x: Any, gain: Any, shift: Any, epsilon: Any) -> list[Variable]:  # type: ignore[override]
        x, gain, shift = promote([as_tensor(x), gain, shift], "float")
        others = (gain, shift, cast(epsilon, x.dtype))
        return [*super().prepare(x), *(pad_rank(operand, x.ndim) for operand in others)]

    def infer(self, need: ShapeConstraints, x: Variable, *others: Variable) -> Inferred:
        for operand in others[:2]:
            require_fit(need, operand, x.sizes)
        if not all(others[2].broadcastable):
            raise GraphTypeError(f"epsilon must be a scalar, not {others[2]!r}")
        return x.dtype, x.sizes

    def reference(
        self, x: np.ndarray, gain: np.ndarray, shift: np.ndarray, epsilon: np.ndarray
    ) -> np.ndarray:
        if not x.size:
            return x
        centred = x - x.mean(self.axes, "float64", keepdims=True)
        _, exponent = np.frexp(np.abs(centred).max(self.axes, keepdims=True, initial=1))
        centred = np.ldexp(centred, -exponent)
        variance = np.square(centred).mean(self.axes, keepdims=True)
        centred *= gain / np.sqrt(variance + np.ldexp(epsilon.astype(centred.dtype), -2 * exponent))
        centred += shift
        return centred

    def _is_uniform(self, operand: Variable) -> bool:
        return all(operand.broadcastable[axis] for axis in self.axes)

    def vjp(
        self,
        g: Variable,
        out: Variable,
        x: Variable,
        gain: Variable,
        shift: Variable,
        epsilon: Variable,
    ) -> list[Variable]:
        stats = moments(x, self.axes)
        centred, inverse = stats.centred, stats.inverse_std(epsilon)
        # A gain that is the same along the axes comes out of both sums, which then also give the
        # gradients of the gain and the shift.
        uniform = self._is_uniform(gain)
        inner, scale = (g, gain * inverse) if uniform else (g * gain, inverse)
        total, moment = self._sum(inner), self._sum(inner * centred)
        tilt = moment * inverse * inverse  # The square of `inverse` may underflow.
        return [
            scale * (inner - total / stats.count - centred * (tilt / stats.count)),
            sum_to(moment * inverse if uniform else g * (centred * inverse), gain),
            sum_to(self._sum(g) if self._is_uniform(shift) else g, shift),
            sum_to(scale * tilt * -0.5, epsilon),
        ]

    def batch(self, size: Extent, x: Batched, *others: Batched) -> Variable:
        """Only the expansion takes an epsilon for each example."""
        shifted, tensors = with_shifted_axes(self), [x.stretched(size), *(y.lifted for y in others)]
        return shifted.expand(*tensors) if others[-1].mapped else shifted(*tensors)

    def expand(self, x: Variable, gain: Variable, shift: Variable, epsilon: Variable) -> Variable:
        stats = moments(x, self.axes)
        centred, inverse = stats.centred, stats.inverse_std(epsilon)
        if self._is_uniform(gain):
            return centred * (gain * inverse) + shift
        return centred * inverse * gain + shift


@dataclass(frozen=True)
class Relu(Primitive):
    """`maximum(x, 0)`, whose slope at zero is 0 or, if `halfway`, one half."""

    halfway: bool = False
    batch = over_leading_axes

    def infer(self, need: ShapeConstraints, x: Variable) -> Inferred:
        return x.dtype, x.sizes

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.maximum(x, x.dtype.type(0))

    def vjp(self, g: Variable, out: Variable, x: Variable) -> list[Variable]:
        if self.halfway:
            return [where(x > 0, g, where(equal(x, 0), g * 0.5, 0))]
        return [where(out > 0, g, 0)]  # From `out`, so that `x` need not be stored.

    def expand(self, x: Variable) -> Variable:
        return maximum(x, constant(0, x.dtype))
