"""Pooling."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import kroton as kt
from kroton import Lop, Rop, Variable, clone
from kroton.errors import UnsupportedError
from kroton.extend.shapes import as_shape, larger
from kroton.extend.types import as_tensor

from ..._door import door
from ..nnet._composed import Composed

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


class _Pooling(Composed):
    """The window, stride and padding follow the tensors in a call.

    Until Theano 0.9 the constructor took them instead: `(ds, ignore_border, st, padding, mode)`.
    """

    default_mode = "max"
    option_names: tuple[str, ...] = ("ignore_border", "mode", "ndim", "openmp")

    def __init__(self, *options: Any, **named: Any) -> None:
        older = "ds" in named or (options and np.iterable(options[0]))
        names = ("ds", "ignore_border", "st", "padding", "mode") if older else self.option_names
        given = dict(zip(names, options, strict=False), **named)
        if len(given) < len(options) + len(named) or given.keys() - {*names, "openmp"}:
            raise TypeError(f"{type(self).__name__} takes the options {', '.join(names)}")
        self.ignore_border = bool(given.get("ignore_border"))
        self.mode = given.get("mode", self.default_mode)
        self.ds, self.st, self.padding = (given.get(name) for name in ("ds", "st", "padding"))
        self.ndim = len(given["ds"]) if older else given.get("ndim", 2)
        if self.mode not in _MODES:
            raise ValueError(f"mode must be one of {', '.join(_MODES)}, not {self.mode!r}")

    def pool(self, x: Any, ws: Any = None, stride: Any = None, pad: Any = None) -> Variable:
        ws, stride, pad = _renamed(ws, stride, pad, self.ds, self.st, self.padding)
        window = as_shape(ws, self.ndim)
        margins = [0] * self.ndim if pad is None else as_shape(pad, self.ndim)
        if not self.ignore_border and any(isinstance(n, int) and n for n in margins):
            raise UnsupportedError("padding needs ignore_border=True")
        options = {"ragged": not self.ignore_border, "allow_empty": self.ignore_border}
        return _MODES[self.mode](x, window, stride, margins, **options)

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


class Pool(_Pooling):
    build = _Pooling.pool

    def operands(
        self, x: Any, ws: Any = None, stride: Any = None, pad: Any = None
    ) -> list[Variable]:
        if self.ds is not None:
            return super().operands(x)
        stride, pad = ws if stride is None else stride, (0,) * self.ndim if pad is None else pad
        return super().operands(x, ws, stride, pad)


def _derivative(
    of: Any, pool: Any, x: Any, out: Any, v: Any, *sizes: Any, **named: Any
) -> Variable:
    """`Lop` or `Rop` of pooling. If `out` is not None, it stands for the result."""
    x, v = as_tensor(x), as_tensor(v)
    images, seed = x.type(), v.type()  # So that the copy leaves the caller's graphs alone.
    pooled = pool(images, *sizes, **named)
    known = {} if out is None else {pooled: kt.specify_shape(out, pooled.static_shape)}
    return clone(of(pooled, images, seed), {images: x, seed: v, **known})


pool_gradient = functools.partial(_derivative, Lop)


class PoolGrad(_Pooling):
    """The base of the gradients."""


class AveragePoolGrad(PoolGrad):
    default_mode = "average_inc_pad"

    def build(self, x: Any, gz: Any, *sizes: Any, dummy: Any = None, **named: Any) -> Variable:
        return pool_gradient(self.pool, x, None, gz, *sizes[:3], **named)


class MaxPoolGrad(PoolGrad):
    option_names = ("ignore_border", "ndim", "openmp")

    def build(self, x: Any, maxout: Any, gz: Any, *sizes: Any, **named: Any) -> Variable:
        return pool_gradient(self.pool, x, maxout, gz, *sizes, **named)


class DownsampleFactorMaxGradGrad(_Pooling):
    def build(self, x: Any, maxout: Any, gz: Any, *sizes: Any, **named: Any) -> Variable:
        return _derivative(Rop, self.pool, x, maxout, gz, *sizes, **named)


class MaxPoolRop(_Pooling):
    def build(self, x: Any, eval_point: Any, *sizes: Any, **named: Any) -> Variable:
        return _derivative(Rop, self.pool, x, None, eval_point, *sizes, **named)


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
