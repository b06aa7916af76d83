"""The complex Fourier transform along one axis."""

from __future__ import annotations

from typing import Any

import kroton as kt
import kroton.fft
from kroton import Variable

from ._composed import Composed


class Fourier(Composed):
    def build(self, a: Any, n: Any = None, axis: Any = None) -> Variable:
        return kroton.fft.fft(kt.astype(a, "complex128"), n, -1 if axis is None else axis)


fft = Fourier()
