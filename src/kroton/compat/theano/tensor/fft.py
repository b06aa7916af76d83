"""Fourier transforms over all axes but the first. A last axis holds real and imaginary parts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

import kroton as kt
from kroton import Variable, fft
from kroton.errors import GraphTypeError
from kroton.extend.shapes import as_shape, extents
from kroton.extend.types import as_tensor

from .._door import door
from ._composed import Composed

_NORMS = {None: "backward", "ortho": "ortho"}


def _batch(a: Any, least: int) -> Variable:
    a = as_tensor(a)
    if a.ndim < least:
        raise GraphTypeError(f"{a!r} needs at least {least} axes, of which the first is a batch")
    return a


def _joined(a: Any) -> Variable:
    a = _batch(a, 3)
    a = kt.specify_shape(a, [None] * (a.ndim - 1) + [2])
    return kt.complex(a[..., 0], a[..., 1])


def _parted(z: Variable) -> Variable:
    return kt.stack([kt.real(z), kt.imag(z)], -1)


def _over_samples(transform: Callable[..., Variable], a: Variable, s: Any, norm: str) -> Variable:
    if s is None:
        return transform(a, None, range(1, a.ndim), norm)
    unknown = isinstance(s, Variable) and s.static_shape == (None,)
    return transform(a, as_shape(s, a.ndim - 1 if unknown else None), None, norm)


class RFFTOp(Composed):
    """Like the other three, it does not scale its result."""

    def build(self, a: Any, s: Any = None) -> Variable:
        return _parted(_over_samples(fft.rfftn, _batch(a, 2), s, "backward"))


class IRFFTOp(Composed):
    def build(self, a: Any, s: Any = None) -> Variable:
        return _over_samples(fft.irfftn, _joined(a), s, "forward")


class FFTOp(Composed):
    transform: ClassVar[Any] = (fft.fftn, "backward")

    def build(self, a: Any, s: Any = None) -> Variable:
        return _parted(_over_samples(self.transform[0], _joined(a), s, self.transform[1]))


class IFFTOp(FFTOp):
    transform = (fft.ifftn, "forward")


rfft_op, irfft_op, fft_op, ifft_op = RFFTOp(), IRFFTOp(), FFTOp(), IFFTOp()


def _norm(norm: str | None, unscaled: str) -> str:
    if norm not in (*_NORMS, "no_norm"):
        raise ValueError(f'norm is None, "ortho" or "no_norm", not {norm!r}')
    return _NORMS.get(norm, unscaled)


@door
def rfft(inp: Any, norm: str | None = None) -> Variable:
    return _parted(_over_samples(fft.rfftn, _batch(inp, 2), None, _norm(norm, "backward")))


@door
def irfft(inp: Any, norm: str | None = None, is_odd: bool = False) -> Variable:
    if is_odd not in (True, False):
        raise ValueError(f"is_odd is True or False, not {is_odd!r}")
    half = _joined(inp)
    *sizes, last = extents(half, range(1, half.ndim))
    sizes.append(2 * (last - 1) + int(is_odd))
    return _over_samples(fft.irfftn, half, sizes, _norm(norm, "forward"))
