"""The Fourier transforms of a matrix that came before `tensor.fft`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

import kroton as kt
import kroton.fft
from kroton import Variable
from kroton.errors import GraphTypeError
from kroton.extend.shapes import known_integer
from kroton.extend.types import COMPLEXES

from ..tensor import as_tensor_variable
from ..tensor._composed import Composed


@dataclass(frozen=True)
class FFT(Composed):
    half: bool = False
    inverse: bool = False

    def build(self, frames: Any, n: Any, axis: Any) -> Variable:
        frames, axis = as_tensor_variable(frames, ndim=2), known_integer(axis, "axis")
        if self.half and frames.dtype in COMPLEXES:
            raise GraphTypeError(f"half of a transform needs real frames, not {frames!r}")
        transform = kroton.fft.ifft if self.inverse else kroton.fft.fft
        whole = transform(kt.astype(frames, "complex128"), n, axis)
        if not self.half:
            return whole
        count = whole.shape[axis]
        whole = kt.require(whole, kt.equal(count % 2, 0), "half of a transform needs an even n")
        return kt.take(whole, kt.arange(count // 2), axis)


fft, half_fft = FFT(), FFT(half=True)
ifft, half_ifft = FFT(inverse=True), FFT(half=True, inverse=True)


def dct_matrix(rows: int, cols: int, unitary: bool = True) -> np.ndarray:
    """The first `rows` waves of the discrete cosine transform of `cols` points."""
    waves = np.cos(np.outer(np.arange(rows), np.arange(cols) + 0.5) * np.pi / cols)
    waves[:1] *= np.sqrt(0.5) if unitary else 1
    return waves * np.sqrt(2 / cols)
