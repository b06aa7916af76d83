"""The array class, its dtypes, and the functions that make, view and copy arrays."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from kroton import config
from kroton.compat._gpu import find_gpu
from kroton.errors import ConfigError, DeviceError, ShapeError
from kroton.extend.types import host_array

BACKEND = os.environ.get("CUDARRAY_BACKEND", "numpy").lower()
if BACKEND not in ("numpy", "cuda"):
    raise ConfigError(f'CUDARRAY_BACKEND must be "numpy" or "cuda", not {BACKEND!r}')
LIKE_CUDA = BACKEND == "cuda"
if LIKE_CUDA:
    with contextlib.suppress(DeviceError):  # The variable also chooses dtypes, on any machine.
        config.device = find_gpu(os.environ.get("CUDARRAY_DEVICE", ""))

bool_: Any = np.int32 if LIKE_CUDA else np.bool_
int_: Any = np.int32 if LIKE_CUDA else np.int64
float_: Any = np.float32 if LIKE_CUDA else np.float64
_STORED = {np.dtype(a): np.dtype(b) for a, b in [("?", bool_), ("i8", int_), ("f8", float_)]}


class ndarray(np.ndarray):
    """A NumPy array whose arithmetic and comparisons run on kroton's kernels."""

    __module__ = "cudarray"

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else super().__array_wrap__(array, context, False)


def stored(dtype: Any) -> np.dtype:
    """The dtype in which the back end keeps values of this one."""
    dtype = np.dtype(dtype)
    return _STORED.get(dtype, dtype)


def _unmasked(a: Any) -> np.ndarray:
    return np.asarray(a) if type(a) is ndarray else host_array(a)


def _own(values: np.ndarray) -> ndarray:
    return (np.atleast_1d(values) if LIKE_CUDA else values).view(ndarray)


def array(object: Any, dtype: Any = None, copy: bool = True, **options: Any) -> ndarray:
    values = np.asarray(_unmasked(object), dtype)
    options = {"order": "C", **options}
    return _own(np.array(values, stored(values.dtype), copy=copy or None, **options))


def asarray(a: Any, dtype: Any = None) -> ndarray:
    return array(a, dtype, copy=False, order="K")


def ascontiguousarray(a: Any, dtype: Any = None) -> ndarray:
    return array(a, dtype, copy=False)


def _makers(make: Callable[..., np.ndarray]) -> tuple[Callable[..., ndarray], ...]:
    def of_shape(shape: Any, dtype: Any = None) -> ndarray:
        return _own(make(shape, stored(dtype)))

    def like(a: Any, dtype: Any = None) -> ndarray:
        a = np.asarray(a)
        return of_shape(a.shape, a.dtype if dtype is None else dtype)

    return of_shape, like


empty, empty_like = _makers(np.empty)
zeros, zeros_like = _makers(np.zeros)
ones, ones_like = _makers(np.ones)


def reshape(a: Any, newshape: Any) -> ndarray:
    return _unmasked(a).reshape(newshape).view(ndarray)


def transpose(a: Any, axes: Any = None) -> ndarray:
    return _unmasked(a).transpose(axes).view(ndarray)


def copyto(dst: np.ndarray, src: Any) -> None:
    try:
        np.copyto(dst, src if type(src) is ndarray or not np.ndim(src) else host_array(src))
    except ValueError as error:
        raise ShapeError(f"cannot copy shape {np.shape(src)} to {dst.shape}: {error}") from None


def rest_from(module: ModuleType, home: str) -> Callable[[str], Any]:
    """A module's `__getattr__`. The original's NumPy back end exported all of NumPy."""

    def find(name: str) -> Any:
        if name.startswith("_") or not hasattr(module, name):
            raise AttributeError(f"kroton does not provide {home}.{name}")
        return getattr(module, name)

    return find
