"""Discrete Fourier transforms with NumPy's names and arguments, differentiable to any order.

Sizes may be symbolic. float32 goes with complex64, and float64 with complex128.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import kroton.tensor as kt
from kroton.core.constraints import ShapeConstraints
from kroton.core.dtypes import COMPLEXES, complex_dtype, real_dtype
from kroton.core.op import Extent, Inferred, Primitive, as_tensor
from kroton.core.sizes import Size, quotient
from kroton.core.variable import Variable
from kroton.errors import ArgumentError, GraphTypeError, ShapeError
from kroton.ops.batching import (
    along_shifted_axes,
)
from kroton.ops.extents import extent, extents, larger, product
from kroton.ops.fourier import FourierPass
from kroton.ops.functions import conjugated, each_part
from kroton.ops.promotion import cast
from kroton.ops.slicing import spans
from kroton.ops.views import iota_along
from kroton.tensor.arguments import Axes, as_shape, axis_list, check_device
from kroton.tensor.elementwise import as_float
from kroton.tensor.structure import pad_axes

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]


@dataclass(frozen=True)
class _Transform(Primitive):
    """A sum over `axes` that is not scaled, in either direction."""

    axes: tuple[int, ...]
    tensors = 1
    batch = along_shifted_axes

    @property
    def verb(self) -> str:
        return "take a Fourier transform of"

    def sizes(self, need: ShapeConstraints, x: Variable, last: Size) -> list[Size]:
        for axis in self.axes:
            need.at_most(1, x.sizes[axis], "it needs a point on each axis, and has {1}")
        return [last if axis == self.axes[-1] else size for axis, size in enumerate(x.sizes)]

    @property
    def vjp_is_adjoint(self) -> bool:
        return True

    def weighted(self, half: Variable, length: Extent, *, inverse: bool) -> Variable:
        """Times, or over, the number of frequencies that each of the half stands for."""
        frequency = iota_along(half, self.axes[-1])
        is_mirrored = (frequency > 0) & (2 * frequency < length)
        weight = kt.astype(
            kt.where(is_mirrored, 0.5 if inverse else 2.0, 1.0), real_dtype(half.dtype)
        )
        return each_part(lambda part: part * weight, half)

    def along_the_others(self, x: Variable, *, inverse: bool) -> Variable:
        """The complex part of a real transform."""
        return ComplexFFT(self.axes[:-1], inverse)(x) if self.axes[1:] else x


@dataclass(frozen=True)
class ComplexFFT(_Transform):
    inverse: bool

    def infer(self, need: ShapeConstraints, x: Variable) -> Inferred:
        return complex_dtype(x.dtype), self.sizes(need, x, x.sizes[self.axes[-1]])

    def reference(self, x: np.ndarray) -> np.ndarray:
        if self.inverse:
            return np.fft.ifftn(x, axes=self.axes, norm="forward")
        return np.fft.fftn(x, axes=self.axes)

    def vjp(self, g: Variable, out: Variable, x: Variable) -> list[Variable]:
        return [ComplexFFT(self.axes, not self.inverse)(g)]

    def decompose(self, x: Variable) -> Variable:
        x = cast(x, complex_dtype(x.dtype))
        for axis in self.axes[::-1]:
            x = FourierPass(axis, self.inverse, is_real=False)(x, extent(x, axis))
        return x


@dataclass(frozen=True)
class RealFFT(_Transform):
    def infer(self, need: ShapeConstraints, x: Variable) -> Inferred:
        return complex_dtype(x.dtype), self.sizes(need, x, quotient(x.sizes[self.axes[-1]], 2) + 1)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.fft.rfftn(x, axes=self.axes)

    def vjp(self, g: Variable, out: Variable, x: Variable) -> list[Variable]:
        length = extent(x, self.axes[-1])
        half = self.weighted(self.along_the_others(g, inverse=True), length, inverse=True)
        return [InverseRealFFT(self.axes[-1:])(half, length)]

    def decompose(self, x: Variable) -> Variable:
        x, last = cast(x, real_dtype(complex_dtype(x.dtype))), self.axes[-1]
        half = FourierPass(last, inverse=False, is_real=True)(x, extent(x, last))
        return self.along_the_others(half, inverse=False)


@dataclass(frozen=True)
class InverseRealFFT(_Transform):
    """`InverseRealFFT(axes)(half, length)`, where `half` has `length // 2 + 1` frequencies."""

    def infer(self, need: ShapeConstraints, x: Variable, length: Size) -> Inferred:
        need.at_most(1, length, "the result would have {1} points")
        problem = "it has {} frequencies where {} are needed"
        need.equal(x.sizes[self.axes[-1]], quotient(length, 2) + 1, problem)
        return real_dtype(x.dtype), self.sizes(need, x, length)

    def reference(self, x: np.ndarray, length: int) -> np.ndarray:
        sizes = [*(x.shape[axis] for axis in self.axes[:-1]), length]
        return np.fft.irfftn(x, sizes, self.axes, norm="forward")

    def vjp(self, g: Variable, out: Variable, x: Variable, length: Variable) -> list[Variable]:
        half = self.weighted(RealFFT(self.axes[-1:])(g), length, inverse=False)
        return [self.along_the_others(half, inverse=False)]

    def decompose(self, x: Variable, length: Variable) -> Variable:
        half = self.along_the_others(cast(x, complex_dtype(x.dtype)), inverse=True)
        whole = FourierPass(self.axes[-1], inverse=True, is_real=True)(half, length)
        return cast(whole, real_dtype(x.dtype))


def _chosen(x: Variable, s: Any, axes: Axes) -> tuple[tuple[int, ...], list[Extent] | None]:
    sizes = None if s is None else as_shape(s)
    found = tuple(axis_list(range(-len(sizes), 0) if axes is None and sizes else axes, x.ndim))
    if not found or (sizes is not None and len(sizes) != len(found)):
        raise ShapeError(f"cannot transform the axes {found} of {x!r} with the sizes {s}")
    if sizes is not None and any(isinstance(n, int) and n < 1 for n in sizes):
        raise ShapeError(f"a Fourier transform needs at least one point on each axis, not {s}")
    return found, sizes


def _resized(x: Variable, axes: Sequence[int], sizes: Sequence[Extent] | None) -> Variable:
    """Cut off, or padded with zeros."""
    if sizes is None:
        return x
    pairs = list(zip(axes, sizes, strict=True))
    padded = pad_axes(x, {axis: (0, larger(n - extent(x, axis), 0)) for axis, n in pairs})
    bounds = {
        axis: (0, n) for axis, n in pairs if not (isinstance(n, int) and n == padded.sizes[axis])
    }
    return spans(padded, bounds) if bounds else padded


def _scaled(y: Variable, sizes: Sequence[Extent], norm: str | None, divided_if: str) -> Variable:
    if norm not in (None, "backward", "ortho", "forward"):
        raise ArgumentError(f'norm is "backward", "ortho" or "forward", not {norm!r}')
    count = kt.astype(product(sizes), real_dtype(y.dtype))
    if norm == "ortho":
        return y / kt.sqrt(count)
    return y / count if (norm or "backward") == divided_if else y


def _complex_transform(x: Any, s: Any, axes: Axes, norm: str | None, inverse: bool) -> Variable:
    x = as_float(x)
    found, sizes = _chosen(x, s, axes)
    y = ComplexFFT(found, inverse)(_resized(x, found, sizes))
    return _scaled(y, extents(y, found), norm, "backward" if inverse else "forward")


def fftn(x: Any, s: Any = None, axes: Axes = None, norm: str | None = None) -> Variable:
    """The transform over `axes`, which are first cut or padded with zeros to the sizes `s`.

    `norm` says which direction divides by the number of points: "backward" (the default),
    "forward", or "ortho" for both by its square root.

    >>> kt.fft.fftn([0, 1, 0, 0]).eval().tolist() == [1, -1j, -1, 1j]
    True
    """
    return _complex_transform(x, s, axes, norm, inverse=False)


def ifftn(x: Any, s: Any = None, axes: Axes = None, norm: str | None = None) -> Variable:
    """The inverse of `fftn`."""
    return _complex_transform(x, s, axes, norm, inverse=True)


def rfftn(x: Any, s: Any = None, axes: Axes = None, norm: str | None = None) -> Variable:
    """`fftn` of a real tensor, without the negative frequencies of the last of `axes`.

    >>> kt.fft.rfftn([1, 1, 1, 1]).real.eval()
    array([4., 0., 0.], dtype=float32)
    """
    x = as_float(x)
    if x.dtype in COMPLEXES:
        raise GraphTypeError(f"{x!r} is not real; use the complex transform")
    found, sizes = _chosen(x, s, axes)
    x = _resized(x, found, sizes)
    return _scaled(RealFFT(found)(x), extents(x, found), norm, "forward")


def irfftn(x: Any, s: Any = None, axes: Axes = None, norm: str | None = None) -> Variable:
    """The inverse of `rfftn`. `s` is the result's sizes; without it, the last is even.

    >>> kt.fft.irfftn([3, 0], s=[3]).eval()
    array([1., 1., 1.], dtype=float32)
    """
    x = as_float(x)
    found, sizes = _chosen(x, s, axes)
    if sizes is None:
        sizes = [*extents(x, found[:-1]), 2 * (extent(x, found[-1]) - 1)]
    else:
        x = _resized(x, found, [*sizes[:-1], sizes[-1] // 2 + 1])
    return _scaled(InverseRealFFT(found)(x, sizes[-1]), sizes, norm, "backward")


def _forms(transform: Any) -> tuple[Any, Any]:
    def along_one(x: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Variable:
        return transform(x, None if n is None else [n], [axis], norm)

    def along_two(x: Any, s: Any = None, axes: Axes = (-2, -1), norm: str | None = None) -> Any:
        return transform(x, s, axes, norm)

    for form, suffix, axes in (along_one, "", "one axis"), (along_two, "2", "two axes"):
        form.__name__ = form.__qualname__ = transform.__name__[:-1] + suffix
        form.__doc__ = f"`{transform.__name__}` over {axes}."
    return along_one, along_two


fft, fft2 = _forms(fftn)
ifft, ifft2 = _forms(ifftn)
rfft, rfft2 = _forms(rfftn)
irfft, irfft2 = _forms(irfftn)
_OPPOSITE: dict[Any, str] = {None: "forward", "backward": "forward", "forward": "backward"}


def hfft(x: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Variable:
    """The real transform of a Hermitian signal, of which `x` is the first half.

    >>> kt.fft.hfft([1, 2]).eval()
    array([ 3., -1.], dtype=float32)
    """
    return irfft(conjugated(as_tensor(x)), n, axis, _OPPOSITE.get(norm, norm))


def ihfft(x: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Variable:
    """The inverse of `hfft`."""
    return kt.conj(rfft(x, n, axis, _OPPOSITE.get(norm, norm)))


def _shifted(x: Any, axes: Axes, direction: int) -> Variable:
    x = as_tensor(x)
    found = axis_list(axes, x.ndim)
    return kt.roll(x, [direction * (size // 2) for size in extents(x, found)], found)


def fftshift(x: Any, axes: Axes = None) -> Variable:
    """Move the zero frequency to the middle of `axes`.

    >>> kt.fft.fftshift([0, 1, -2, -1]).eval()
    array([-2, -1,  0,  1])
    """
    return _shifted(x, axes, 1)


def ifftshift(x: Any, axes: Axes = None) -> Variable:
    """The inverse of `fftshift`."""
    return _shifted(x, axes, -1)


def _frequencies(cycles: Variable, n: Any, d: Any, dtype: Any, device: str | None) -> Variable:
    check_device(device)
    dtype = "float32" if dtype is None else dtype
    return kt.astype(cycles, dtype) / (kt.astype(n, dtype) * kt.astype(d, dtype))


def fftfreq(n: Any, d: Any = 1.0, *, dtype: Any = None, device: str | None = None) -> Variable:
    """The frequencies of `fft`, for `n` samples that are `d` apart.

    >>> kt.fft.fftfreq(4, 0.25).eval()
    array([ 0.,  1., -2., -1.], dtype=float32)
    """
    return _frequencies((kt.arange(n) + n // 2) % n - n // 2, n, d, dtype, device)


def rfftfreq(n: Any, d: Any = 1.0, *, dtype: Any = None, device: str | None = None) -> Variable:
    """The frequencies of `rfft`, for `n` samples that are `d` apart."""
    return _frequencies(kt.arange(n // 2 + 1), n, d, dtype, device)
