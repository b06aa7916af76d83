"""Short-time Fourier transforms of real signals."""

from __future__ import annotations

from typing import Any

from kroton import fft
from kroton import tensor as kt
from kroton.core.dtypes import COMPLEXES, real_dtype
from kroton.core.op import Extent
from kroton.core.variable import Variable
from kroton.errors import GraphTypeError, ShapeError
from kroton.ops.extents import extent, extents
from kroton.tensor.arguments import as_vector, whole_number
from kroton.tensor.elementwise import as_float


def _weights(window: Any, dtype: str) -> tuple[Variable, Extent]:
    """The window in the signal's precision, and its length."""
    if as_vector(window, "a window").dtype in COMPLEXES:
        raise GraphTypeError("a window must be real")
    weights = kt.asarray(window, real_dtype(dtype))
    return weights, extent(weights, 0)


def stft(x: Any, window: Any, stride: int) -> Variable:
    """The complex spectra (..., frequencies, frames) of real signals (..., time).

    A frame starts every `stride` samples, and is weighted by the vector `window`, such as
    `np.hanning(400)`. Nothing is padded, and the negative frequencies are left out.

    >>> kt.stft([1.0, 2.0, 3.0, 5.0], [1, 1], 2).real.eval()
    array([[ 3.,  8.],
           [-1., -2.]], dtype=float32)
    """
    x = as_float(x)
    if not x.ndim:
        raise ShapeError(f"{x!r} is not a signal: it has no axis of time")
    weights, length = _weights(window, x.dtype)
    frames = kt.patches(x, (length,), whole_number("stride", stride, 1))
    return kt.matrix_transpose(fft.rfft(frames * weights))


def istft(spectra: Any, window: Any, stride: int, trim: int = 0) -> Variable:
    """The signals whose `stft` is nearest to `spectra`, less `trim` samples at each end.

    A sample that no window gives any weight is NaN.

    >>> kt.istft(kt.stft([1.0, 2.0, 3.0, 5.0], [1, 1], 2), [1, 1], 2).eval()
    array([1., 2., 3., 5.], dtype=float32)
    """
    spectra = as_float(spectra)
    if spectra.ndim < 2:
        raise ShapeError(f"{spectra!r} does not end with axes of frequencies and frames")
    stride, trim = whole_number("stride", stride, 1), whole_number("trim", trim, 0)
    weights, length = _weights(window, spectra.dtype)
    *leading, _, count = extents(spectra)
    spectra = kt.specify_shape(spectra, (*leading, length // 2 + 1, count))
    size = (count - 1) * stride + length

    def overlapped(frames: Variable) -> Variable:
        return kt.fold_patches(frames, (size,), stride)[..., trim : -trim or None]

    frames = fft.irfft(kt.matrix_transpose(spectra), length) * weights
    return overlapped(frames) / overlapped(kt.broadcast_to(kt.square(weights), (count, length)))
