"""Theano's rules, and the table of the classes that carry them."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np

import kroton
from kroton.config import config
from kroton.extend.dialects import Dialect, current_dialect, in_dialect

if not __name__.startswith("theano."):  # A second copy would have classes and flags of its own.
    raise ImportError("call kroton.compat.install(), and then import this package as `theano`")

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


class _Theano(Dialect):
    weak_numbers = False
    checks_ranges = False
    ties = "all"
    halves_kinks = True
    scalar_masks = False
    updates_keep_new_axes = True
    sums_in_runs = False
    mean_of_integers = "float64"

    @property
    def default_float(self) -> str:
        return config.theano_float

    def float_for(self, dtype: str) -> str:
        return np.result_type(dtype, "float32").name

    def literal_dtype(self, value: Any, array: np.ndarray) -> str:
        """A number has the narrowest dtype that holds it, but none wider than `floatX`."""
        if type(value) is int:
            kinds = map(np.iinfo, ("int8", "int16", "int32"))
            return next((k.dtype.name for k in kinds if k.min <= value <= k.max), array.dtype.name)
        if type(value) is not float:
            return array.dtype.name
        with np.errstate(over="ignore"):
            exact = float(np.float32(value)) == value or value != value
        return "float32" if exact else config.theano_float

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
