"""The layers of neural networks. Images are (batch, channel, row, column)."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import kroton as kt
from kroton.errors import ShapeError

from ._arrays import float_
from ._plans import operation, plain, run
from .elementwise import unary
from .reduction import argmax

__all__ = [
    "ConvBC01", "PoolB01", "categorical_cross_entropy", "lrnorm_bc01", "one_hot_decode",
    "one_hot_encode", "relu", "relu_d", "rescale", "sigmoid", "sigmoid_d", "softmax", "softplus",
    "softplus_d", "tanh_d",
]  # fmt: skip

Pair = tuple[int, ...]


def _slope(function: Callable[..., Any], x: kt.Variable) -> kt.Variable:
    return kt.grad(kt.sum(function(x)), x)


relu, sigmoid, softplus = unary(kt.relu), unary(kt.sigmoid), unary(kt.softplus)
sigmoid_d, softplus_d, tanh_d = (
    unary(functools.partial(_slope, function)) for function in (kt.sigmoid, kt.softplus, kt.tanh)
)
relu_d = unary(lambda x: kt.astype(x >= 0, x.dtype))  # The engine's slope at zero is 0.


_softmax = operation(kt.softmax, 1)


def softmax(x: Any) -> Any:
    return _softmax(x, None)


def _cross_entropy(y_pred: kt.Variable, y_true: kt.Variable, eps: kt.Variable) -> kt.Variable:
    clipped = kt.clip(y_pred, kt.astype(eps, y_pred.dtype), kt.astype(1 - eps, y_pred.dtype))
    shares = clipped / kt.sum(clipped, 1, keepdims=True)
    return kt.cross_entropy(shares, y_true, 1, from_logits=False)


_clipped_cross_entropy = operation(_cross_entropy)


def categorical_cross_entropy(y_pred: Any, y_true: Any, eps: float = 1e-15) -> Any:
    return _clipped_cross_entropy(y_pred, y_true, float(eps), None)


def _one_hot(labels: kt.Variable, classes: kt.Variable, dtype: Any) -> kt.Variable:
    """Unlike with `kt.one_hot`, a label that is out of range gives a row of zeros."""
    return kt.astype(kt.equal(labels[:, None], kt.arange(classes)), dtype)


def one_hot_encode(labels: np.ndarray, n_classes: int, out: Any = None) -> Any:
    if labels.dtype.kind not in "iu":
        raise ShapeError(f"labels must be integers, not {labels.dtype}")
    dtype = float_ if out is None else out.dtype
    return run(_one_hot, [labels.ravel(), n_classes], dtype, out=out)


def one_hot_decode(one_hot: Any, out: Any = None) -> Any:
    return argmax(one_hot, 1, out=out)


def _positions(image: Sequence[int], window: Any, padding: Any, strides: Any) -> Pair:
    axes = zip(image, window, padding, strides, strict=True)
    return tuple((length + 2 * pad - span) // step + 1 for length, span, pad, step in axes)


def _convolved(x: Any, filters: Any, padding: Pair, strides: Pair) -> kt.Variable:
    return kt.conv(x, filters, padding=padding, stride=strides)


def _transposed(a: Any, b: Any, rows: Any, columns: Any, role: Any, *geometry: Pair) -> kt.Variable:
    return role(a, b, (rows, columns), padding=geometry[0], stride=geometry[1])


class ConvBC01:
    """Correlates. `impl` chose between CUDA kernels that give the same values."""

    def __init__(self, padding: Any, strides: Any, impl: str | None = None) -> None:
        self.padding, self.strides, self.impl = padding, strides, impl

    def _geometry(self) -> tuple[Pair, Pair]:
        return tuple(self.padding), tuple(self.strides)

    def fprop(self, imgs: np.ndarray, filters: np.ndarray, convout: Any = None) -> Any:
        result = run(_convolved, [imgs, filters], *self._geometry(), out=convout)
        self.imgs_shape, self.last_imgs = imgs.shape, imgs
        return result

    def bprop(
        self,
        imgs: np.ndarray | None,
        filters: np.ndarray,
        convout_d: np.ndarray,
        to_filters: bool = True,
        to_imgs: bool = True,
        filters_d: Any = None,
        imgs_d: Any = None,
    ) -> tuple[Any, Any]:
        """The gradients of the filters and the images, by default those of the last `fprop`."""
        imgs = getattr(self, "last_imgs", None) if imgs is None else imgs
        if imgs is None and (to_filters or imgs_d is None):
            raise ShapeError("bprop needs the images, or an earlier fprop")
        shape = (imgs_d if imgs is None else imgs).shape
        expected = self.output_shape(shape, len(filters), filters.shape[2:])
        if convout_d.shape != expected or shape[1] != filters.shape[1]:
            raise ShapeError(
                f"images {shape} and filters {filters.shape} do not give shape {convout_d.shape}"
            )
        if to_imgs and imgs_d is not None and imgs_d.shape != shape:
            raise ShapeError(f"imgs_d has shape {imgs_d.shape}, and the images {shape}")
        geometry = self._geometry()
        if to_filters:
            operands = [imgs, convout_d, *filters.shape[2:]]
            filters_d = run(_transposed, operands, kt.conv_filter_grad, *geometry, out=filters_d)
        if to_imgs:
            operands = [convout_d, filters, *shape[2:]]
            imgs_d = run(_transposed, operands, kt.conv_transpose, *geometry, out=imgs_d)
        return filters_d, imgs_d

    def output_shape(self, imgs_shape: Pair, n_filters: int, filter_shape: Pair) -> Pair:
        sizes = _positions(imgs_shape[2:], filter_shape, self.padding, self.strides)
        return (imgs_shape[0], n_filters, *sizes)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "last_imgs": None}


def _unpooled(x: Any, g: Any, pool: Callable[..., Any], *geometry: Pair) -> kt.Variable:
    pooled = pool(x, *geometry)
    return kt.Lop(pooled, x, kt.astype(g, pooled.dtype))


def _spread(g: Any, rows: Any, columns: Any, *geometry: Pair) -> kt.Variable:
    image = kt.zeros((*(g.shape[a] for a in range(g.ndim - 2)), rows, columns), g.dtype)
    return _unpooled(image, g, kt.avg_pool, *geometry)


class PoolB01:
    """Pools the last two axes. Padding never wins a maximum, but counts in an average."""

    def __init__(
        self, win_shape: Any, padding: Any, strides: Any, method: str = "max", impl: Any = None
    ) -> None:
        if method not in ("max", "avg"):
            raise ShapeError(f'the pooling method must be "max" or "avg", not {method!r}')
        self.win_shape, self.padding, self.strides = win_shape, padding, strides
        self.method, self.impl = method, impl
        self._last_imgs: np.ndarray | None = None

    def _geometry(self) -> tuple[Pair, Pair, Pair]:
        return tuple(self.win_shape), tuple(self.strides), tuple(self.padding)

    def fprop(self, imgs: np.ndarray, poolout: Any = None) -> Any:
        if self.method == "avg":
            return run(kt.avg_pool, [imgs], *self._geometry(), out=poolout)
        kept = np.array(plain(imgs), order="C")  # The caller may overwrite its own before `bprop`.
        result = run(kt.max_pool, [kept], *self._geometry(), out=poolout)
        self._last_imgs = kept
        return result

    def bprop(self, img_shape: Pair, poolout_d: np.ndarray, imgs_d: Any = None) -> Any:
        shape = (*poolout_d.shape[:-2], *img_shape)
        if self.output_shape(shape) != poolout_d.shape:
            raise ShapeError(f"pooling images of {img_shape} does not give shape {poolout_d.shape}")
        if self.method == "avg":
            return run(_spread, [poolout_d, *img_shape], *self._geometry(), out=imgs_d)
        if self._last_imgs is None or self._last_imgs.shape != shape:
            raise ShapeError(f"bprop of max pooling must follow an fprop of shape {shape}")
        operands = [self._last_imgs, poolout_d]
        return run(_unpooled, operands, kt.max_pool, *self._geometry(), out=imgs_d)

    def output_shape(self, imgs_shape: Pair) -> Pair:
        sizes = _positions(imgs_shape[-2:], self.win_shape, self.padding, self.strides)
        return (*imgs_shape[:-2], *sizes)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_last_imgs": None}


def _resampled(x: Any, factor: Any, rows: Any, columns: Any, bilinear: bool) -> kt.Variable:
    for axis, count in ((-2, rows), (-1, columns)):
        steps, length = kt.arange(count), x.shape[axis]
        if bilinear:
            centres = kt.astype(steps, "float64") + 0.5
            x = kt.interpolate(x, centres / (length * factor) * (length - 1), axis)
        else:  # The original divides in single precision, which decides where 1 / 3 lands.
            places = kt.astype(steps, "float32") / kt.astype(factor, "float32")
            x = kt.take(x, kt.minimum(kt.astype(places, "int64"), length - 1), axis)
    return x


def _perforated(x: Any, factor: Any) -> kt.Variable:
    return kt.fold_patches(x[..., None, None], (x.shape[-2] * factor, x.shape[-1] * factor), factor)


def rescale(imgs: np.ndarray, factor: float, method: str, out: Any = None) -> Any:
    """Resize the last two axes. Sizes round down when growing, and up when shrinking."""
    if method not in ("bilinear", "nearest", "perforated"):
        raise ShapeError(f'method must be "bilinear", "nearest" or "perforated", not {method!r}')
    if not factor > 0:
        raise ShapeError(f"the factor must be positive, not {factor}")
    if method == "perforated" and factor > 1:
        if factor != int(factor):
            raise ShapeError(f"perforated upscaling needs a whole factor, not {factor}")
        return run(_perforated, [imgs, int(factor)], out=out)
    sizes = [(math.floor if factor > 1 else math.ceil)(n * factor) for n in imgs.shape[-2:]]
    return run(_resampled, [imgs, float(factor), *sizes], method == "bilinear", out=out)


def _normalized(x: Any, alpha: Any, beta: Any, k: Any, size: int) -> kt.Variable:
    return kt.local_response_norm(x, size, *(kt.astype(n, x.dtype) for n in (alpha, beta, k)))


def lrnorm_bc01(imgs: np.ndarray, N: int, alpha: float, beta: float, k: float) -> Any:
    """Divide `imgs`, in place, by `(k + alpha * sum of squares over N channels) ** beta`."""
    return run(_normalized, [imgs, float(alpha), float(beta), float(k)], N, out=imgs)
