"""Fourier transforms. ONNX holds a complex number as a last axis of two parts."""

from __future__ import annotations

from typing import Any

from kroton import fft
from kroton import tensor as kt
from kroton.core.variable import Variable
from kroton.errors import UnsupportedError
from kroton.io.onnx.importing.table import Node, fixed_axes, rule
from kroton.ops import functions as fn
from kroton.ops.extents import extent


def _joined(x: Variable) -> Variable:
    if x.static_shape[-1] not in (1, 2):
        raise UnsupportedError(f"the last axis of {x!r} must be declared with size 1 or 2")
    return x[..., 0] if x.broadcastable[-1] else fn.complex(x[..., 0], x[..., 1])


def _parts(z: Variable, dtype: str) -> Variable:
    return kt.astype(kt.stack([fn.real(z), fn.imag(z)], -1), dtype)


@rule("DFT")
def transform(
    node: Node,
    x: Variable,
    length: Variable | None = None,
    axis: Any = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Variable:
    (axis,) = fixed_axes((1 if node.opset < 20 else -2) if axis is None else axis, x.ndim)
    count = None if length is None else node.extents(length)[0]
    if inverse and onesided:
        return kt.astype(fft.irfft(_joined(x), count, axis)[..., None], x.dtype)
    function = fft.ifft if inverse else fft.rfft if onesided else fft.fft
    return _parts(function(_joined(x), count, axis), x.dtype)


@rule("STFT")
def short_time_transform(
    node: Node,
    signal: Variable,
    step: Variable,
    window: Any = None,
    length: Variable | None = None,
    *,
    onesided: int = 1,
) -> Variable:
    span = [extent(window, 0)] if length is None else node.extents(length)
    frames = kt.patches(_joined(signal) if signal.ndim == 3 else signal, span, node.extents(step))
    frames = frames if window is None else frames * window
    return _parts((fft.rfft if onesided else fft.fft)(frames), signal.dtype)
