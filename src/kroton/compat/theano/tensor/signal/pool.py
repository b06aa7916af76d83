"""Pooling."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import kroton.tensor as kt
from kroton.autodiff import Lop
from kroton.errors import UnsupportedError
from kroton.graph.op import as_tensor
from kroton.graph.variable import Variable
from kroton.ops.cloning import clone
from kroton.tensor.arguments import as_shape, larger

from ..._door import door

_MODES: dict[str, Callable[..., Variable]] = {
    "max": kt.max_pool,
    "sum": kt.sum_pool,
    "average_inc_pad": kt.avg_pool,
    "average_exc_pad": functools.partial(kt.avg_pool, count_padding=False),
}


def _renamed(ws: Any, stride: Any, pad: Any, ds: Any, st: Any, padding: Any) -> list[Any]:
    """The window, stride and padding, each given under its new name or its old one."""
    if pad is not None and not isinstance(pad, Variable) and not any(map(_is_margin, pad)):
        pad = None
    pairs = {
        "ws and ds": (ws, ds),
        "stride and st": (stride, st),
        "pad and padding": (pad, padding),
    }
    for names, (new, old) in pairs.items():
        if new is not None and old is not None:
            raise ValueError(f"{names} mean the same; give only one")
    if ws is None and ds is None:
        raise ValueError("pooling needs the size of a window, ws")
    return [old if new is None else new for new, old in pairs.values()]


def _is_margin(size: Any) -> bool:
    return isinstance(size, Variable) or size != 0


@dataclass(frozen=True)
class Pool:
    ignore_border: bool = False
    mode: str = "max"
    ndim: int = 2
    openmp: Any = None

    def __post_init__(self) -> None:
        if self.mode not in _MODES:
            raise ValueError(f"mode must be one of {', '.join(_MODES)}, not {self.mode!r}")

    @door
    def __call__(self, x: Any, ws: Any, stride: Any = None, pad: Any = None) -> Variable:
        window = as_shape(ws, self.ndim)
        margins = [0] * self.ndim if pad is None else as_shape(pad, self.ndim)
        if not self.ignore_border and any(isinstance(n, int) and n for n in margins):
            raise UnsupportedError("padding needs ignore_border=True")
        return _MODES[self.mode](x, window, stride, margins, ragged=not self.ignore_border)

    @staticmethod
    @door
    def out_shape(
        imgshape: Any,
        ws: Any = None,
        ignore_border: bool = False,
        stride: Any = None,
        pad: Any = None,
        ndim: int = 2,
        ds: Any = None,
        st: Any = None,
        padding: Any = None,
    ) -> list[Any]:
        ws, stride, pad = _renamed(ws, stride, pad, ds, st, padding)
        given = (imgshape[-ndim:], ws, ws if stride is None else stride)
        margins = [0] * ndim if pad is None else pad
        counts = []
        for length, span, step, margin in zip(
            *(as_shape(sizes, ndim) for sizes in (*given, margins)), strict=True
        ):
            padded = length + 2 * margin
            if ignore_border:
                counts.append(larger((padded - span) // step + 1, 0))
            else:
                counts.append(larger((padded - 1 - larger(span - step, 0)) // step, 0) + 1)
        return [*imgshape[:-ndim], *counts]


@dataclass(frozen=True)
class AveragePoolGrad:
    ignore_border: bool
    mode: str = "average_inc_pad"
    ndim: int = 2

    @door
    def __call__(
        self, x: Any, gz: Any, ws: Any, stride: Any = None, pad: Any = None, dummy: Any = None
    ) -> Variable:
        x = as_tensor(x)
        return Lop(Pool(self.ignore_border, self.mode, self.ndim)(x, ws, stride, pad), x, gz)


@dataclass(frozen=True)
class MaxPoolGrad:
    ignore_border: bool
    ndim: int = 2
    openmp: Any = None

    @door
    def __call__(
        self, x: Any, maxout: Any, gz: Any, ws: Any, stride: Any = None, pad: Any = None
    ) -> Variable:
        x, gz = as_tensor(x), as_tensor(gz)
        images, top = x.type(), gz.type()  # So that the copy leaves the caller's graphs alone.
        pooled = Pool(self.ignore_border, "max", self.ndim)(images, ws, stride, pad)
        return clone(Lop(pooled, images, top), {images: x, pooled: maxout, top: gz})


def _pool_over(ndim: int) -> Callable[..., Variable]:
    def pool(
        input: Any,
        ws: Any = None,
        ignore_border: bool | None = None,
        stride: Any = None,
        pad: Any = (0,) * ndim,
        mode: str = "max",
        ds: Any = None,
        st: Any = None,
        padding: Any = None,
    ) -> Variable:
        sizes = _renamed(ws, stride, pad, ds, st, padding)
        return Pool(bool(ignore_border), mode, ndim)(input, *sizes)

    return pool


pool_2d, pool_3d = _pool_over(2), _pool_over(3)


@door
def max_pool_2d_same_size(input: Any, patch_size: Any) -> Variable:
    """`input`, with all but the largest elements of each patch set to zero."""
    largest = Pool(True)(input, patch_size)
    return MaxPoolGrad(True)(input, largest, largest, patch_size)
