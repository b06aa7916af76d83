"""A directory of cached examples.

Each file holds a run of examples, as one array for each variable. `cache_index.csv` lists the
files with their lengths, and for `.npy` files `cache_info.csv` lists the variables.
"""

from __future__ import annotations

import csv
import io
import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from kroton.errors import DataError, ShapeError
from kroton.extras import import_extra
from kroton.files import replacing

from ..config import nnabla_config
from ._io import parsing, write
from .data_source_loader import FileReader, csv_rows
from .progress import progress

_INDEX, _VARIABLES = "cache_index.csv", "cache_info.csv"


def _write_rows(path: str, rows: Iterable[Sequence[Any]]) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    write(path, text.getvalue().encode())


def stacked(examples: Sequence[Any], variables: Sequence[str]) -> tuple[np.ndarray, ...]:
    """One array for each variable, whose rows are the examples."""
    columns = []
    for i, name in enumerate(variables):
        try:
            columns.append(np.array([example[i] for example in examples]))
        except ValueError:
            shapes = sorted({np.shape(example[i]) for example in examples})
            raise ShapeError(f"the examples of {name!r} differ in shape: {shapes}") from None
    return tuple(columns)


def write_cache(source: Any, directory: Any, prefix: str) -> None:
    """Write every example of a data source. The index comes last, and marks the cache complete."""
    settings = nnabla_config["DATA_ITERATOR"]
    length, extension = int(settings["data_source_file_cache_size"]), settings["cache_file_format"]
    os.makedirs(directory, exist_ok=True)
    index = []
    for start in range(0, source.size, length):
        progress("Create cache", start / source.size)
        positions = range(start, min(start + length, source.size))
        examples = [
            [x if isinstance(x, np.ndarray) else np.float32(x) for x in source._get_data(position)]
            for position in positions
        ]
        columns = stacked(examples, source.variables)
        name = f"{prefix}_{start:08d}_{positions[-1]:08d}{extension}"
        with replacing(os.path.join(directory, name)) as draft, open(draft, "wb+") as file:
            if extension == ".h5":
                with import_extra("h5py").File(file, "w", track_order=True) as h5:
                    h5.update(zip(source.variables, columns, strict=True))
            else:
                for column in columns:
                    np.save(file, column, allow_pickle=False)
        index.append((name, len(positions)))
    progress(None)
    if source._original_source_uri is not None:
        with FileReader(source._original_source_uri).open() as original:
            write(os.path.join(directory, "original.csv"), original.read())
    if source._order is not None and source._original_order is not None:
        orders = zip(source._original_order, source._order, strict=True)
        _write_rows(os.path.join(directory, "order.csv"), orders)
    if extension != ".h5":
        _write_rows(os.path.join(directory, _VARIABLES), [[name] for name in source.variables])
    _write_rows(os.path.join(directory, _INDEX), index)


class CacheFiles:
    """Reads the examples of a cache, and keeps the file that it read last."""

    def __init__(self, directory: Any, variables: Sequence[str] | None = None) -> None:
        self.directory, self.variables = os.fspath(directory), list(variables or [])
        self._last: tuple[str, list[np.ndarray]] = ("", [])
        index, info = (os.path.join(directory, name) for name in (_INDEX, _VARIABLES))
        if not self.variables and os.path.exists(info):
            self.variables = [row[0] for row in csv_rows(info)]
        if os.path.exists(index):
            with parsing(index, "a list of files and their lengths"):
                self.lengths = {name: int(length) for name, length in csv_rows(index)}
        else:
            self.lengths = {n: len(self._columns(n)[0]) for n in FileReader(directory).listdir()}
        if not self.lengths:
            raise DataError(f"{directory} is not a cache: it has no {_INDEX} and no .h5 files")
        self._columns(next(iter(self.lengths)))

    def _columns(self, name: str) -> list[np.ndarray]:
        last, columns = self._last
        if name != last:
            path = os.path.join(self.directory, name)
            with open(path, "rb") as file, parsing(path, "a cache file"):
                if name.lower().endswith(".h5"):
                    with import_extra("h5py").File(file) as h5:
                        self.variables = self.variables or list(h5)
                        columns = [h5[variable][()] for variable in self.variables]
                elif self.variables:
                    columns = [np.load(file) for _ in self.variables]
                else:
                    raise DataError(f"{self.directory} lacks {_VARIABLES}, which names the data")
            self._last = name, columns
        return columns

    def example(self, name: str, row: int) -> list[np.ndarray]:
        columns = self._columns(name)
        if any(len(column) != self.lengths[name] for column in columns):
            raise DataError(f"{name} in {self.directory} lacks its {self.lengths[name]} examples")
        return [column[row] for column in columns]

    def places(self) -> list[tuple[str, int]]:
        """The file and the row of every example."""
        return [(name, row) for name, length in self.lengths.items() for row in range(length)]
