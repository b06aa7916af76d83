"""Short-time Fourier transforms of real signals, as convolutions."""

from __future__ import annotations

from typing import Any

import numpy as np

from kroton.core.dialect import native
from kroton.core.types import host_array
from kroton.core.variable import Variable, constant
from kroton.errors import ShapeError
from kroton.tensor.convolution import conv, conv_transpose
from kroton.tensor.creation import ones_like
from kroton.tensor.elementwise import as_float


def _filters(window: Any, dtype: str, inverse: bool) -> list[Variable]:
    """The real and the imaginary part of each frequency's windowed wave."""
    size = len(window)
    frequencies = np.arange(size // 2 + 1)[:, None, None]
    waves = np.exp(-2j * np.pi * frequencies * np.arange(size) / size) * host_array(window)
    if inverse:
        waves *= np.where(2 * frequencies % size, 2, 1) / size
    return [constant(part.astype(dtype)) for part in (waves.real, waves.imag)]


@native
def stft(x: Any, window: Any, stride: int) -> tuple[Variable, Variable]:
    """The real and imaginary spectra (batch, frequencies, frames) of signals (batch, time).

    A frame starts every `stride` samples, and is weighted by the array `window`.

    >>> stft([[1.0, 2.0, 3.0, 5.0]], [1, 1], 2)[0].eval()
    array([[[ 3.,  8.],
            [-1., -2.]]], dtype=float32)
    """
    x = as_float(x)
    if x.ndim != 2:
        raise ShapeError(f"{x!r} is not a batch of signals")
    real, imag = (conv(x[:, None], f, stride=stride) for f in _filters(window, x.dtype, False))
    return real, imag


@native
def istft(real: Any, imag: Any, window: Any, stride: int, trim: int = 0) -> Variable:
    """The signals whose `stft` is nearest to these spectra, less `trim` samples at each end.

    A sample that no window gives any weight is NaN.

    >>> istft(*stft([[1.0, 2.0, 3.0, 5.0]], [1, 1], 2), [1, 1], 2).eval()
    array([[1., 2., 3., 5.]], dtype=float32)
    """
    real, imag = as_float(real), as_float(imag)
    squares = constant(np.square(window).astype(real.dtype)[None, None])
    pairs = zip(
        (real, imag, ones_like(real[:1, :1])),
        (*_filters(window, real.dtype, True), squares),
        strict=True,
    )
    even, odd, weight = (conv_transpose(y, f, stride=stride, padding=trim)[:, 0] for y, f in pairs)
    return (even + odd) / weight[0]
