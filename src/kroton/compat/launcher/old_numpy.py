"""Functions that NumPy has removed."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import numpy as np

sctypes = {
    "int": [np.int8, np.int16, np.int32, np.int64],
    "uint": [np.uint8, np.uint16, np.uint32, np.uint64],
    "float": [np.float16, np.float32, np.float64, np.longdouble],
    "complex": [np.complex64, np.complex128, np.clongdouble],
    "others": [bool, object, bytes, str, np.void],
}


class _Casts:
    def __getitem__(self, dtype: Any) -> Callable[[Any], np.ndarray]:
        return partial(_cast, np.dtype(dtype))


def _cast(dtype: np.dtype, x: Any) -> np.ndarray:
    return np.asarray(x).astype(dtype)


cast = _Casts()


class MachAr:
    """The limits of float64."""

    eps, epsneg = np.finfo(float).eps, np.finfo(float).epsneg
    tiny = xmin = np.finfo(float).tiny
    huge = xmax = np.finfo(float).max
    precision, resolution = np.finfo(float).precision, np.finfo(float).resolution


class Tester:
    """Runs the tests of the package that makes it, with pytest."""

    def __init__(self, package: Any = None, *args: Any, **options: Any) -> None:
        file = getattr(package, "__file__", sys._getframe(1).f_globals.get("__file__", ""))
        self.package_path = package if isinstance(package, str) else os.path.dirname(file)

    def test(self, *args: Any, **options: Any) -> bool:
        return importlib.import_module("pytest").main([self.package_path]) == 0

    bench = test


def alen(a: Any) -> int:
    return len(np.atleast_1d(a))


def asfarray(a: Any, dtype: Any = float) -> np.ndarray:
    return np.asarray(a, dtype if np.issubdtype(dtype, np.inexact) else float)


def asscalar(a: Any) -> Any:
    return a.item()


def find_common_type(array_types: Any, scalar_types: Any) -> np.dtype:
    """Scalars count only if they are of a higher kind than the arrays."""
    groups = [np.result_type(*types) for types in (array_types, scalar_types) if len(types)]
    kinds = ["buifcSUVO".find(dtype.kind) for dtype in groups]
    return np.result_type(*groups) if kinds[-1] > kinds[0] else groups[0]


def in1d(ar1: Any, ar2: Any, assume_unique: bool = False, invert: bool = False) -> np.ndarray:
    return np.isin(ar1, ar2, assume_unique, invert).ravel()


def issubclass_(arg1: Any, arg2: Any) -> bool:
    return isinstance(arg1, type) and issubclass(arg1, arg2)


def issubsctype(arg1: Any, arg2: Any) -> bool:
    return issubclass(obj2sctype(arg1), obj2sctype(arg2))


def msort(a: Any) -> np.ndarray:
    return np.sort(a, axis=0)


def obj2sctype(rep: Any, default: Any = None) -> Any:
    if issubclass_(rep, np.generic):
        return rep
    try:
        return np.dtype(rep.dtype if isinstance(rep, np.ndarray) else rep).type
    except TypeError:
        return default


def repair(numpy: Any) -> None:
    """`fromstring` read binary data when it was given no separator."""
    parse = numpy.fromstring

    @wraps(parse)
    def fromstring(
        string: Any, dtype: Any = float, count: int = -1, sep: str = "", **options: Any
    ) -> Any:
        if sep:
            return parse(string, dtype, count, sep=sep, **options)
        data = string.encode(errors="surrogateescape") if isinstance(string, str) else string
        return np.frombuffer(data, dtype, count, **options).copy()

    numpy.fromstring = fromstring
