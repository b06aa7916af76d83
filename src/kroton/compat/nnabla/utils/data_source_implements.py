"""Data sources over a function, a cache, a CSV file, or several other sources."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kroton.errors import DataError

from .._io import extension_of
from ._cache_files import CacheFiles
from .data_source import DataSource
from .data_source_loader import FileReader, _load_functions, csv_rows

__all__ = ["CacheDataSource", "ConcatDataSource", "CsvDataSource", "SimpleDataSource"]

_KEPT_ORDERS = 15


class SimpleDataSource(DataSource):
    """`load_func(i)` gives the variables of example `i`."""

    def __init__(
        self,
        load_func: Callable[[int], Sequence[Any]],
        num_examples: int,
        shuffle: bool = False,
        rng: Any = None,
    ) -> None:
        super().__init__(shuffle, rng)
        self._load_func, self._size, self._generation = load_func, num_examples, 0
        self._variables = [f"x{i}" for i in range(len(load_func(0)))]
        self._orders: dict[int, np.ndarray] = {}
        self.reset()
        self._generate_order(0)

    def _get_data(self, position: int) -> Sequence[Any]:
        return self._get_data_of_generation(position, self._generation)

    def _get_data_of_generation(self, position: int, generation: int) -> Sequence[Any]:
        order = self._orders.get(generation)
        if order is None and self._shuffle:
            raise DataError(f"slices of one source are more than {_KEPT_ORDERS} epochs apart")
        return self._load_func(position if order is None else order[position])

    def _generate_order(self, generation: int) -> None:
        if generation not in self._orders:
            self._orders[generation] = self._arranged(self._size)
            self._orders.pop(generation - _KEPT_ORDERS, None)

    def apply_order(self) -> None:
        self._generation += 1
        self._generate_order(self._generation)


class CacheDataSource(DataSource):
    """The examples in a cache directory. `normalize` scales uint8 and uint16 to floats up to 1."""

    def __init__(
        self, cachedir: Any, shuffle: bool = False, rng: Any = None, normalize: bool = False
    ) -> None:
        super().__init__(shuffle, rng)
        self._files, self._normalize = CacheFiles(cachedir), normalize
        self._variables, self._original_order = self._files.variables, self._files.places()
        self._size = len(self._original_order)
        self.reset()

    def _scaled(self, x: np.ndarray) -> np.ndarray:
        if self._normalize and x.dtype in (np.uint8, np.uint16):
            return x.astype(np.float32) * (1 / np.iinfo(x.dtype).max)
        return x

    def _get_data(self, position: int) -> Sequence[Any]:
        return [self._scaled(x) for x in self._files.example(*self._order[position])]

    def reset(self) -> None:
        files = list(self._files.lengths.items())
        arranged = [files[i] for i in self._arranged(len(files))]
        self._order = [(name, row) for name, length in arranged for row in self._arranged(length)]
        self._generation += 1
        super().reset()


class CsvDataSource(DataSource):
    """A table whose cells are numbers, or the names of files beside it.

    A column's heading is `variable` or `variable__index`, and may go on with `:label`. Columns
    whose headings start with `#` are comments.
    """

    def __init__(
        self, filename: Any, shuffle: bool = False, rng: Any = None, normalize: bool = False
    ) -> None:
        super().__init__(shuffle, rng)
        self._filename = self._original_source_uri = filename
        self._filereader, self._normalize = FileReader(filename), normalize
        with self._filereader.open() as file:
            rows = csv_rows(file)
        if not rows:
            raise DataError(f"{filename} is empty; its first row must name the variables")
        headings = [heading.strip() for heading in rows[0]]
        for number, row in enumerate(rows, 1):
            if len(row) != len(headings):
                raise DataError(
                    f"row {number} of {filename} has {len(row)} cells, and the first "
                    f"{len(headings)}; cells are separated by commas"
                )
        kept = [i for i, heading in enumerate(headings) if heading and heading[0] != "#"]
        self._rows = [[row[i].strip() for i in kept] for row in rows[1:]]
        self._columns = [headings[i].partition(":")[0].partition("__")[:2] for i in kept]
        for name, indexed in self._columns:
            if not indexed and sum(name == other for other, _ in self._columns) > 1:
                raise DataError(
                    f"{filename} has several columns of {name!r}; number them {name}__0, ..."
                )
        self._variables = tuple(dict.fromkeys(name for name, _ in self._columns))
        self._size = len(self._rows)
        self._original_order = list(range(self._size))
        self.reset()

    def _get_value(self, value: str, is_vector: bool = False) -> Any:
        try:
            return [float(value)] if is_vector else float(value)
        except ValueError:
            loader = _load_functions.get(extension_of(value, "") or "")
        if loader is None:
            raise DataError(
                f"the cell {value!r} of {self._filename} is neither a number nor a file of one of "
                f"the kinds {', '.join(_load_functions)}; cells are separated by commas"
            )
        with self._filereader.open(value) as file:
            return loader(file, normalize=self._normalize)

    def _get_data(self, position: int) -> Sequence[Any]:
        values: dict[str, Any] = {}
        cells = self._rows[self._order[position]]
        for (name, indexed), cell in zip(self._columns, cells, strict=True):
            if indexed:
                values.setdefault(name, []).append(self._get_value(cell))
            else:
                values[name] = self._get_value(cell, is_vector=True)
        return tuple(values.values())

    def reset(self) -> None:
        self._order = self._arranged(self._size).tolist()
        self._generation += 1
        super().reset()


class ConcatDataSource(DataSource):
    """The examples of several sources that have the same variables."""

    def __init__(
        self, data_source_list: Sequence[DataSource], shuffle: bool = True, rng: Any = None
    ) -> None:
        super().__init__(shuffle, rng)
        self._data_sources, self._variables = data_source_list, data_source_list[0].variables
        self._starts = [0, *itertools.accumulate(source.size for source in data_source_list)]
        self._size = self._starts[-1]
        self.reset()

    def _get_data(self, position: int) -> Sequence[Any]:
        index = self._indexes[position]
        which = bisect.bisect_right(self._starts, index) - 1
        return self._data_sources[which]._get_data(index - self._starts[which])

    def reset(self) -> None:
        self._indexes = self._arranged(self._size)
        super().reset()
