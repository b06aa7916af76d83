"""Theano's rules, and the table of the classes that carry them."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy as np

import kroton
from kroton.config import config
from kroton.extend.dialects import Dialect, current_dialect, in_dialect
from kroton.extend.types import ALL_FLOATS, INTEGERS, SIGNED

from .configdefaults import config as flags

_P = ParamSpec("_P")
_R = TypeVar("_R")
_C = TypeVar("_C", bound=type)

LIBRARY = os.path.dirname(kroton.__file__) + os.sep
_DOOR = os.path.join(LIBRARY, "compat", "theano", "")
_LAUNCHER = os.path.join(LIBRARY, "compat", "launcher", "")
_NUMPY = os.path.dirname(np.__file__) + os.sep

_counterparts: dict[type, type] = {}


def counterpart_of(native: type) -> Callable[[_C], _C]:
    """A decorator for the class that instances of exactly `native` have in Theano's graphs."""

    def register(kind: _C) -> _C:
        _counterparts[native] = kind
        return kind

    return register


@functools.lru_cache(1024)
def _retyped(kind: Any, counterpart: type) -> Any:
    """An equal type with Theano's methods. Types are shared, so `kind` itself must not change."""
    twin: Any = object.__new__(counterpart)
    vars(twin).update(vars(kind))
    return twin


class NumpyAutocaster:
    """Gives a Python number the first of `dtypes` that holds it, but none wider than `floatX`."""

    def __init__(self, dtypes: Sequence[str]) -> None:
        self.dtypes = tuple(dtypes)

    def dtype_of(self, x: float) -> str:
        float_x, is_float = config.theano_float, isinstance(x, float)
        if flags.cast_policy != "custom":
            return float_x if is_float else np.asarray(x).dtype.name
        if is_float and float_x in self.dtypes and float_x != "float64":
            return float_x
        fitting = (dtype for dtype in self.dtypes if dtype != "float16" and _holds(dtype, x))
        return next(fitting, self.dtypes[-1] if is_float else np.asarray(x).dtype.name)

    def __call__(self, x: Any) -> np.ndarray:
        is_kept = hasattr(x, "dtype") and x.dtype.name in self.dtypes
        return np.asarray(x, None if is_kept else self.dtype_of(x))


def _holds(dtype: str, x: float) -> bool:
    if dtype in INTEGERS:
        return np.iinfo(dtype).min <= x <= np.iinfo(dtype).max
    with np.errstate(over="ignore"):
        return float(np.dtype(dtype).type(x)) == x or x != x


autocast_int = NumpyAutocaster(SIGNED)
autocast_float = NumpyAutocaster(["float16", "float32", "float64"])


@contextlib.contextmanager
def autocast_float_as(*dtypes: str) -> Iterator[None]:
    """Within the block, Python's floats take one of these dtypes."""
    usual, autocast_float.dtypes = autocast_float.dtypes, dtypes
    try:
        yield
    finally:
        autocast_float.dtypes = usual


class _Theano(Dialect):
    weak_numbers = False
    checks_ranges = False
    ties = "all"
    halves_kinks = True
    scalar_masks = False
    updates_keep_new_axes = True
    subscripts_stretch = True
    sums_in_runs = False
    mean_of_integers = "float64"

    @property
    def default_float(self) -> str:
        return config.theano_float

    def float_for(self, dtype: str) -> str:
        return np.result_type(dtype, "float32").name

    def common_dtype(self, dtypes: Collection[str]) -> str:
        """Under `cast_policy=numpy+floatX`, integers never make a float wider than `floatX`."""
        common = super().common_dtype(dtypes)
        if flags.cast_policy == "custom" or common not in ALL_FLOATS:
            return common
        widest = np.result_type(config.theano_float, *(x for x in dtypes if x in ALL_FLOATS))
        return min(np.dtype(common), widest).name

    def literal_dtype(self, value: Any, array: np.ndarray) -> str:
        caster = {int: autocast_int, float: autocast_float}.get(type(value))
        return caster.dtype_of(value) if caster else array.dtype.name

    def rounds_arguments(self, dtype: str, ndim: int) -> bool:
        return ndim == 0 and dtype == config.theano_float

    def adopt(self, item: Any) -> None:
        if counterpart := _counterparts.get(type(item)):
            item.__class__ = counterpart
        if getattr(type(item), "dialect", None) is self:
            kind = vars(item).get("type")
            if counterpart := _counterparts.get(type(kind)):
                item.type = _retyped(kind, counterpart)


THEANO = _Theano()


def door(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """What `function` asks of the engine follows Theano's rules, and gives Theano's variables."""

    @functools.wraps(function)
    def scoped(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        with in_dialect(THEANO):
            return function(*args, **kwargs)

    if inspect.isfunction(function):  # `getargspec` does not look through a wrapper.
        vars(scoped)["__signature__"] = inspect.signature(function)
    return scoped


def is_formula() -> bool:
    """Whether the running method of a Theano variable was called by one of kroton's formulas.

    These are written once, for native methods, and `kt.gelu` or a derivative must not turn float64
    because it has a Python number in it. So, like `from __future__ import division`, Theano's
    operators hold only in the source that was written for them. NumPy and the launcher act for
    their callers, and the door's own source is a formula while it has asked for Theano's rules.
    """
    frame: Any = sys._getframe(1).f_back
    while frame and frame.f_code.co_filename.startswith((_NUMPY, _LAUNCHER)):
        frame = frame.f_back
    file = frame.f_code.co_filename if frame else ""
    return current_dialect() is THEANO if file.startswith(_DOOR) else file.startswith(LIBRARY)
