"""Run one operation at once, through a plan that is kept for its dtypes and ranks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

import kroton as kt
from kroton import config
from kroton.errors import ArgumentError, ShapeError
from kroton.extend.eager import InPlace, in_place, tracing
from kroton.extend.types import host_array

from ._arrays import LIKE_CUDA, ndarray, stored

_REMEMBERED = 4096

# What a plan knows of an operand: its dtype, its fixed sizes, and whether it comes transposed.
Form = tuple[np.dtype, tuple[int | None, ...], bool]


def plain(x: Any) -> Any:
    """A Python number or an exact NumPy array, which is what the executor takes by itself."""
    if type(x) is ndarray:
        return np.asarray(x)
    if type(x) in (float, int):
        return x
    if isinstance(x, np.number | np.bool_):
        return x.item() + 0
    return host_array(x)


@functools.lru_cache(_REMEMBERED)
def plan(
    build: Callable[..., Any],
    options: tuple[Any, ...],
    forms: tuple[Form, ...],
    out: int | np.dtype | None,
    settings: Hashable,
) -> InPlace:
    """Compile `build(*operands, *options)`.

    `out` is None for a fresh result, the position of the operand to overwrite, or the dtype of
    one more argument to write to. `settings` is `config.compile_key()`.
    """
    with tracing():
        inputs = [kt.TensorType(dtype.name, sizes)() for dtype, sizes, _ in forms]
        operands = [x.T if form[2] else x for x, form in zip(inputs, forms, strict=True)]
        result = build(*operands, *options)
        result = kt.astype(result, stored(result.dtype).name)
        if LIKE_CUDA and not result.ndim:
            result = result[None]
        if out is None:
            return in_place(inputs, [result])
        if not isinstance(out, int):
            inputs.append(kt.TensorType(out.name, result.type.shape)())
            out = -1
        if not np.can_cast(result.dtype, inputs[out].dtype, "same_kind"):
            raise ShapeError(f"dtype mismatch: cannot write {result.dtype} to {inputs[out].dtype}")
        return in_place(inputs, writes={inputs[out]: result})


def wrapped(result: np.ndarray) -> Any:
    return result.view(ndarray) if result.ndim else result[()]


def target(out: Any) -> np.ndarray:
    if not (isinstance(out, np.ndarray) and out.flags.writeable):
        raise ArgumentError(f"a result goes into a writable array, not this {type(out).__name__}")
    return plain(out)


def run(build: Callable[..., Any], operands: Sequence[Any], *options: Any, out: Any = None) -> Any:
    """Apply `build` to arrays of any sizes and to numbers. Each value of `options` has a plan."""
    arguments, forms = [], []
    for x in map(plain, operands):
        if type(x) is np.ndarray:
            transposed = x.flags.fnc
            arguments.append(x.T if transposed else x)
            forms.append((x.dtype, (None,) * x.ndim, transposed))
        else:
            arguments.append(x)
            forms.append((np.dtype(type(x)), (), False))
    settings = config.compile_key()
    if out is None:
        return wrapped(plan(build, options, tuple(forms), None, settings)(*arguments)[0])
    written = target(out)
    function = plan(build, options, tuple(forms), written.dtype, settings)
    try:
        function(*arguments, written)
    except ArgumentError as error:
        raise ShapeError(
            f"the result does not fit an array of shape {out.shape}: {error}"
        ) from None
    return out
