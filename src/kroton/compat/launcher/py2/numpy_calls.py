"""NumPy's functions that gave other results under Python 2, besides those of `numpy1_calls`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from kroton.compat.launcher.array_files import load
from kroton.compat.launcher.numpy1_calls import NUMPY1_CALLS
from kroton.compat.launcher.py2.arithmetic import floors
from kroton.compat.launcher.py2.pickles import Unpickler
from kroton.compat.launcher.py2.strings import as_bytes, with_text
from kroton.compat.launcher.trusted import find_trusted


def _divided(function: Any, a: Any, b: Any, /, *args: Any, **keywords: Any) -> Any:
    whole = floors(a, b) and np.dtype(keywords.get("dtype", int)).kind in "biu"
    return NUMPY1_CALLS["divide"](np.floor_divide if whole else function, a, b, *args, **keywords)


def _filled(function: Any, shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Any:
    """The dtype was float64 whatever the number."""
    if dtype is None and np.asarray(fill_value).dtype.kind in "biuf":
        dtype = float
    return function(np.asarray(shape, int), fill_value, dtype, order)


def _guarded_unpickler(file: Any, encoding: str) -> Unpickler:
    return Unpickler(file, find_trusted)


def _loaded(function: Any, /, *args: Any, **keywords: Any) -> Any:
    return load(function, args, keywords, _guarded_unpickler, with_text)


def _parsed(function: Any, /, *args: Any, **keywords: Any) -> Any:
    return with_text(function(*args, **keywords))


def _viewed(function: Any, buffer: Any, *args: Any, **keywords: Any) -> Any:
    return function(as_bytes(buffer), *args, **keywords)


PYTHON2_CALLS: dict[str, Callable[..., Any]] = NUMPY1_CALLS | {
    "divide": _divided,
    "frombuffer": _viewed,
    "full": _filled,
    "genfromtxt": _parsed,
    "load": _loaded,
    "loadtxt": _parsed,
}
