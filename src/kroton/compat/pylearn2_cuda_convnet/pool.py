"""Max pooling over square windows, which are cut off at the image's edges."""

from __future__ import annotations

from typing import Any

import kroton as kt
from kroton.errors import ShapeError
from kroton.extend.primitives import Identity
from kroton.extend.shapes import extents, known_integer
from kroton.extend.system import warn_user
from kroton.extend.windows import chosen, pooling_windows

from ._c01b import C01BOp, at_least, batch_first, batch_last


def _side(pair: Any, what: str) -> int:
    rows, columns = pair
    if rows != columns:
        raise ShapeError(f"{what} must be the same for rows and columns, not {pair}")
    return rows


def _tied_max_pool(
    x: kt.Variable, window: Any, stride: Any, padding: Any, *, ragged: bool, choice: Any = None
) -> kt.Variable:
    """`max_pool` with the derivatives of `chosen`. A `choice` takes the place of the maxima."""
    windows, axes = pooling_windows(x, window, stride, padding, ragged, -kt.inf)
    return chosen(windows, axes, kt.max(windows, axes) if choice is None else choice)


class _Pool(C01BOp):
    """The first window begins at `start`, which may be negative. `outputs` never had an effect."""

    __props__ = ("ds", "stride", "start")

    def __init__(self, ds: int, stride: int, start: int = 0, outputs: int = 0) -> None:
        self.ds, self.stride = known_integer(ds, "ds"), known_integer(stride, "stride")
        self.start = known_integer(start, "start")
        if min(self.ds, self.stride) < 1:
            raise ShapeError(f"a window and its stride must be at least 1, not {ds} and {stride}")

    def _pooled(self, pool: Any, images: Any, **options: Any) -> kt.Variable:
        x, skipped = batch_first(images), max(self.start, 0)
        for length in extents(x, (2, 3)):
            x = at_least(x, length, self.ds, "pool", "an axis has {} pixels, and a window {}")
        x = x[:, :, skipped:, skipped:] if skipped else x
        padding = [(skipped - self.start, 0)] * 2
        return batch_last(pool(x, self.ds, self.stride, padding, ragged=True, **options))


class MaxPool(_Pool):
    def build(self, images: Any) -> kt.Variable:
        return self._pooled(_tied_max_pool, images)


class MaxPoolGrad(_Pool):
    """Gives each of `gz` to every pixel of its window that equals `maxout`."""

    def build(self, images: Any, maxout: Any, gz: Any) -> kt.Variable:
        x = Identity()(images)
        return kt.Lop(self._pooled(_tied_max_pool, x, choice=batch_first(maxout)), x, gz)


class MaxPoolRop(_Pool):
    """Takes `evals` at the last maximum of each window."""

    def build(self, images: Any, evals: Any) -> kt.Variable:
        x = Identity()(images)
        return kt.Rop(self._pooled(_tied_max_pool, x), x, evals)


def max_pool_c01b(
    c01b: Any, pool_shape: Any, pool_stride: Any, image_shape: Any = None, start: int = 0
) -> kt.Variable:
    if image_shape is not None:
        warn_user("max_pool_c01b does not need image_shape")
    return MaxPool(_side(pool_shape, "pool_shape"), _side(pool_stride, "pool_stride"), start)(c01b)
