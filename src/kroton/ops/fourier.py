"""A Fourier transform along one axis, which is what the CPU takes every transform apart into."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kroton.core.constraints import ShapeConstraints
from kroton.core.dtypes import complex_dtype, real_dtype
from kroton.core.op import Inferred
from kroton.core.sizes import Size, quotient
from kroton.core.variable import Variable
from kroton.ops.lowering import CustomCall


@dataclass(frozen=True)
class FourierPass(CustomCall):
    """`FourierPass(...)(x, length)` is not scaled. `x` has the dtype and the points that it needs.

    If it `is_real`, one side has `length` real points, and the other half as many frequencies.
    """

    axis: int
    inverse: bool
    is_real: bool
    tensors = 1
    keeps_innermost = True

    def lowers(self, dtype: str) -> bool:
        return True

    def infer(self, need: ShapeConstraints, x: Variable, length: Size) -> Inferred:
        points = quotient(length, 2) + 1 if self.is_real and not self.inverse else length
        dtype = real_dtype(x.dtype) if self.is_real and self.inverse else complex_dtype(x.dtype)
        return dtype, [points if axis == self.axis else n for axis, n in enumerate(x.sizes)]

    def reference(self, x: np.ndarray, length: int) -> np.ndarray:
        name = "i" * self.inverse + "r" * self.is_real + "fft"
        return getattr(np.fft, name)(x, length, self.axis, "forward" if self.inverse else None)
