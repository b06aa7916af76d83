"""Where examples come from: tables, which give any row, and streams, which give the next."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from kroton.core.serial import registered
from kroton.data.collation import collate, fields, padding_of, rebuilt
from kroton.errors import ArgumentError, ShapeError
from kroton.sparse.types import is_scipy_sparse


def _is_indexed(source: Any) -> bool:
    return hasattr(source, "__len__") and hasattr(source, "__getitem__")


def _columns(source: Any, lengths: set[int]) -> Any:
    if (parts := fields(source)) is not None:
        return rebuilt(source, {key: _columns(part, lengths) for key, part in parts.items()})
    if is_scipy_sparse(source):
        lengths.add(source.shape[0])
        return source.tocsr()
    if not _is_indexed(source) or isinstance(source, str | bytes):
        raise ArgumentError(
            f"a column of examples must be an array or a list, not a {type(source).__name__}"
        )
    if isinstance(source, np.ma.MaskedArray):
        raise ArgumentError("a batch would lose the mask of a masked array; use its .filled()")
    lengths.add(len(source))
    if isinstance(source, list) and {type(x) for x in source} == {int, float}:
        return np.array(source, "float32")  # Or a batch without a float would be of integers.
    # pandas would take a row's number for a label.
    return source.to_numpy() if hasattr(source, "to_numpy") else source


def _example(columns: Any, row: int) -> Any:
    if (parts := fields(columns)) is None:
        return columns[[row]] if is_scipy_sparse(columns) else columns[row]
    return rebuilt(columns, {key: _example(part, row) for key, part in parts.items()})


def _batch(columns: Any, rows: Any, padding: Any, label: str) -> Any:
    if (parts := fields(columns)) is not None:
        each = padding_of(padding, parts)
        taken = {key: _batch(x, rows, each[key], f"{label}[{key!r}]") for key, x in parts.items()}
        return rebuilt(columns, taken)
    if is_scipy_sparse(columns):
        return columns[rows]
    if isinstance(columns, np.ndarray) and columns.dtype != object:
        return np.asarray(columns[rows])
    return collate([columns[int(row)] for row in rows], padding, label)


@registered("kroton.data:Table")
class Table:
    """Its items are the numbers of its rows, so that only those in a batch are ever read."""

    def __init__(self, source: Any) -> None:
        lengths: set[int] = set()
        self.columns = _columns(source, lengths)
        if len(lengths) != 1:
            raise ShapeError(f"the columns must have one length, and have {sorted(lengths)}")
        (self.count,) = lengths

    def example(self, item: int) -> Any:
        return _example(self.columns, int(item))

    def batch(self, items: Sequence[Any], padding: Any) -> Any:
        return _batch(self.columns, items, padding, "examples")


@registered("kroton.data:Stream")
class Stream:
    """Its items are the examples themselves."""

    count = None

    def __init__(self, source: Any) -> None:
        if isinstance(source, str | bytes) or not (
            isinstance(source, Iterable) or _is_indexed(source) or callable(source)
        ):
            raise ArgumentError(f"cannot take batches from a {type(source).__name__}")
        self._source, self._spent = source, False

    @property
    def is_read_once(self) -> bool:
        return isinstance(self._source, Iterator)

    def items(self) -> Iterator[Any]:
        source = self._source
        if self._spent:
            raise ArgumentError(
                "an iterator can be read only once. For several passes, give a list, "
                "or a function that returns a new iterator"
            )
        self._spent = self.is_read_once
        return iter(source if isinstance(source, Iterable) or _is_indexed(source) else source())

    def example(self, item: Any) -> Any:
        return item

    def batch(self, items: Sequence[Any], padding: Any) -> Any:
        return collate(items, padding)


def open_source(source: Any) -> Table | Stream:
    return Table(source) if _is_indexed(source) or is_scipy_sparse(source) else Stream(source)
