"""Fourier transforms. A complex number is a last axis of size 2."""

from __future__ import annotations

from typing import Any

import numpy as np

import kroton as kt

from .._declare import require
from ._arrays import pad
from ._common import Tensor, chosen, declare, same_shape, shape_of

_WINDOWS = {"hanning": np.hanning, "hamming": np.hamming, "rectangular": np.ones}
_UNSET = {"window_type": "rectangular"}


def _transform(type_name: str, rule: Any) -> Any:
    @declare(type_name, name=type_name.lower())
    def transform(x: Tensor, signal_ndim: int, normalized: bool = False) -> Tensor:
        fits = shape_of(x)[-1:] == (2,) and 0 < signal_ndim < x.ndim
        require(fits, f"the input must end with {signal_ndim} axes, and then one of size 2")
        z = x[..., 0] + x[..., 1] * kt.constant(1j, "complex64")
        z = rule(z, None, tuple(range(-signal_ndim, 0)), "ortho" if normalized else None)
        return kt.stack([kt.real(z), kt.imag(z)], -1)

    return transform


fft = _transform("FFT", kt.fft.fftn)
ifft = _transform("IFFT", kt.fft.ifftn)


def _window(window_size: int, fft_size: int, window_type: str) -> np.ndarray:
    spare = fft_size - window_size
    require(spare >= 0, "fft_size must be at least window_size")
    periodic = chosen(_WINDOWS, window_type, "window_type")(window_size + 1)[:-1]
    return np.pad(periodic, (spare // 2, spare - spare // 2))


def _analysis(x: Tensor, window: np.ndarray, stride: int, center: bool, mode: str) -> list[Tensor]:
    require(x.ndim == 2, "the input must be (batch, time)")
    padded = pad.build(x, (len(window) // 2,) * 2, mode) if center else x
    spectra = kt.stft(padded, window, stride)
    return [kt.real(spectra), kt.imag(spectra)]


def _synthesis(real: Tensor, imag: Tensor, window: np.ndarray, stride: int, center: bool) -> Tensor:
    require(len(window) % stride == 0, "fft_size must be a multiple of stride")
    trim, frames = len(window) // 2 * center, shape_of(real)[-1]
    starts = np.arange((frames - 1) * stride + 1) % stride == 0
    weights = np.convolve(starts, window**2)[trim : -trim or None]
    require(bool(np.all(weights >= 1e-11)), "the windows leave some samples with no weight")
    return kt.istft(kt.complex(real, imag), window, stride, trim)


@declare("STFT", unset=_UNSET)
def stft(
    x: Tensor,
    window_size: int,
    stride: int,
    fft_size: int,
    window_type: Any = "hanning",
    center: bool = True,
    pad_mode: str = "reflect",
    as_istft_backward: bool = False,
) -> list[Tensor]:
    """Real and imaginary spectra (batch, frequencies, frames), or the transpose of `istft`."""
    window = _window(window_size, fft_size, window_type)
    spectra = _analysis(x, window, stride, center, pad_mode)
    if not as_istft_backward:
        return spectra
    require(pad_mode == "constant", 'as_istft_backward needs the pad_mode "constant"')
    parts = [kt.zeros(shape_of(part)) for part in spectra]
    return kt.Lop(_synthesis(parts[0], parts[1], window, stride, center), parts, x)


@declare("ISTFT", inputs=2, unset=_UNSET)
def istft(
    y_r: Tensor,
    y_i: Tensor,
    window_size: int,
    stride: int,
    fft_size: int,
    window_type: Any = "hanning",
    center: bool = True,
    pad_mode: str = "reflect",
    as_stft_backward: bool = False,
) -> Tensor:
    """The inverse of `stft`, or its transpose."""
    same_shape(y_r, y_i)
    require(y_r.ndim == 3, "the spectra must be (batch, frequencies, frames)")
    window = _window(window_size, fft_size, window_type)
    if not as_stft_backward:
        return _synthesis(y_r, y_i, window, stride, center)
    batch, _, frames = shape_of(y_r)
    x = kt.zeros((batch, (frames - 1) * stride + (fft_size % 2 if center else fft_size)))
    return kt.Lop(_analysis(x, window, stride, center, pad_mode), x, [y_r, y_i])
