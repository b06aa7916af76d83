"""CUDArray's arrays and dtypes, on the way to the engine's eager calls and back."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

import kroton as kt
from kroton.errors import ArgumentError, ShapeError
from kroton.extend import eager
from kroton.extend.types import host_array

from ._arrays import LIKE_CUDA, ndarray, stored

_OPERATIONS = 1024


def plain(x: Any) -> Any:
    """A Python number or an exact NumPy array, which is what the executor takes by itself."""
    if type(x) is ndarray:
        return np.asarray(x)
    if type(x) in (float, int):
        return x
    if isinstance(x, np.number | np.bool_):
        return x.item() + 0
    return host_array(x)


@functools.cache
def as_stored(build: Callable[..., Any]) -> Callable[..., kt.Variable]:
    """`build`, with its result in a dtype and a rank that the chosen back end has."""

    def built(*arguments: Any) -> kt.Variable:
        result = build(*arguments)
        result = kt.astype(result, stored(result.dtype).name)
        return result[None] if LIKE_CUDA and not result.ndim else result

    return built


def wrapped(result: np.ndarray) -> Any:
    return result.view(ndarray) if result.ndim else result[()]


def target(out: Any) -> np.ndarray:
    if not (isinstance(out, np.ndarray) and out.flags.writeable):
        raise ArgumentError(f"a result goes into a writable array, not this {type(out).__name__}")
    return plain(out)


@functools.lru_cache(_OPERATIONS, typed=True)
def operation(build: Callable[..., Any], *options: Hashable) -> Callable[..., Any]:
    """`build` as a function of arrays of any sizes and of numbers, and then of `out` or None."""

    def general(*arguments: Any) -> Any:
        values, out = list(map(plain, arguments[:-1])), arguments[-1]
        if out is None:
            return wrapped(eager.call(as_stored(build), values, *options))
        written = target(out)
        try:
            eager.call(as_stored(build), values, *options, out=written)
        except ArgumentError as error:
            raise ShapeError(
                f"the result does not fit an array of shape {out.shape}: {error}"
            ) from None
        return out

    def route(*arguments: Any) -> eager.Route:
        values = list(map(plain, arguments[:-1]))
        return eager.route(as_stored(build), values, *options, out=arguments[-1])

    return eager.dispatching(general, route, ndarray)


def run(build: Callable[..., Any], operands: Sequence[Any], *options: Any, out: Any = None) -> Any:
    """Apply `build` to arrays of any sizes and to numbers. Each value of `options` has a plan."""
    return operation(build, *options)(*operands, out)
