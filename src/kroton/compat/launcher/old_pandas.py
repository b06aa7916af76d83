"""What pandas has removed.

Its methods are served only to the program, and only where no column has their name. Libraries tell
a frame from a list or a dictionary by asking for `append` or `iteritems`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from kroton.compat.launcher.eras import caller_of, may_be_old


def _rolling(statistic: str) -> Callable[..., Any]:
    def apply(arg: Any, window: int, min_periods: int | None = None, **options: Any) -> Any:
        return _like(arg, lambda x: x.rolling(window, min_periods, **options).agg(statistic))

    return apply


def _like(arg: Any, compute: Callable[[Any], Any]) -> Any:
    if isinstance(arg, pd.Series | pd.DataFrame):
        return compute(arg)
    return compute(pd.DataFrame(arg)).to_numpy().reshape(np.shape(arg))


rolling_mean, rolling_std, rolling_sum = map(_rolling, ("mean", "std", "sum"))


def ewma(arg: Any, *args: Any, **options: Any) -> Any:
    return _like(arg, lambda x: x.ewm(*args, **options).mean())


class _MixedIndexer:
    """`ix`: labels, but integers are positions along an axis whose labels are not numbers."""

    def __init__(self, data: Any) -> None:
        self._data = data

    def _positional(self, key: Any) -> list[tuple[Any, Any, bool]]:
        found = []
        for part, axis in zip(key if type(key) is tuple else [key], self._data.axes, strict=False):
            bounds = [part.start, part.stop] if isinstance(part, slice) else None
            values = part if bounds is None else [n for n in bounds if n is not None]
            whole = np.asarray(values).dtype.kind in "iu"
            found.append((part, axis, whole and not pd.api.types.is_numeric_dtype(axis)))
        return found

    def _labels(self, key: Any) -> Any:
        labels = [
            axis[part] if by_place else part for part, axis, by_place in self._positional(key)
        ]
        return tuple(labels) if type(key) is tuple else labels[0]

    def __getitem__(self, key: Any) -> Any:
        return self._data.loc[self._labels(key)]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._data.loc[self._labels(key)] = value


def _append(data: Any, other: Any, ignore_index: bool = False, **options: Any) -> Any:
    def as_rows(part: Any) -> Any:
        is_row = isinstance(data, pd.DataFrame) and not isinstance(part, pd.DataFrame)
        return pd.DataFrame([part]) if is_row else part

    parts = map(as_rows, other if isinstance(other, list | tuple) else [other])
    return pd.concat([data, *parts], ignore_index=ignore_index, **options)


def _as_matrix(data: Any, columns: Any = None) -> np.ndarray:
    return (data if columns is None else data[list(columns)]).to_numpy(copy=True)


def _sort(data: Any, columns: Any = None, **options: Any) -> Any:
    if isinstance(data, pd.Series):
        return data.sort_values(**{"inplace": True} | options)
    return data.sort_index(**options) if columns is None else data.sort_values(columns, **options)


def _set_value(data: Any, *args: Any) -> Any:
    *place, value = args
    data.at[tuple(place) if place[1:] else place[0]] = value
    return data


_METHODS: dict[str, Callable[..., Any]] = {
    "append": _append,
    "applymap": lambda data, function: data.map(function),
    "as_matrix": _as_matrix,
    "get_value": lambda data, *place: data.at[place if place[1:] else place[0]],
    "get_values": _as_matrix,
    "irow": lambda data, row: data.iloc[row],
    "iteritems": lambda data: iter(data.items()),
    "order": lambda data, **options: data.sort_values(**options),
    "ravel": lambda data: data.to_numpy(copy=True).ravel(),
    "reshape": lambda data, *shape: data.to_numpy(copy=True).reshape(*shape),
    "set_value": _set_value,
    "sort": _sort,
}


def _serve_methods(kind: Any) -> None:
    lookup = kind.__getattr__

    def __getattr__(data: Any, name: str) -> Any:
        try:
            return lookup(data, name)
        except AttributeError:
            if not ((name == "ix" or name in _METHODS) and may_be_old(caller_of(__name__))):
                raise
        return _MixedIndexer(data) if name == "ix" else functools.partial(_METHODS[name], data)

    kind.__getattr__ = __getattr__


def _filling(fillna: Any) -> Any:
    @functools.wraps(fillna)
    def fill(data: Any, *args: Any, method: str | None = None, **options: Any) -> Any:
        if method is None:
            return fillna(data, *args, **options)
        return (data.ffill if method in ("ffill", "pad") else data.bfill)(**options)

    return fill


def _reading(read: Any) -> Any:
    @functools.wraps(read)
    def read_table(*args: Any, squeeze: bool = False, **options: Any) -> Any:
        if options.pop("delim_whitespace", False):
            options["sep"] = r"\s+"
        if not options.pop("error_bad_lines", True):
            options["on_bad_lines"] = "warn" if options.pop("warn_bad_lines", True) else "skip"
        table = read(*args, **options)
        return table.squeeze("columns") if squeeze else table

    return read_table


def _from_csv(path: Any, index_col: Any = 0, **options: Any) -> Any:
    return pd.read_csv(path, index_col=index_col, **options)


def repair(pandas: Any) -> None:
    for kind in (pandas.DataFrame, pandas.Series):
        _serve_methods(kind)
        kind.fillna = _filling(kind.fillna)
    pandas.read_csv, pandas.read_table = _reading(pandas.read_csv), _reading(pandas.read_table)
    pandas.DataFrame.from_csv = staticmethod(_from_csv)
