"""A directory of cached examples.

Each file holds a run of examples, as one array for each variable. `cache_index.csv` lists the
files with their lengths, and for `.npy` files `cache_info.csv` lists the variables.
"""

from __future__ import annotations

import csv
import io
import os
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kroton.errors import DataError, ShapeError
from kroton.extend.system import import_extra
from kroton.extend.types import host_array

from .._io import parsing, read, write
from ..config import nnabla_config
from .data_source_loader import FileReader, csv_rows
from .progress import progress

_INDEX, _VARIABLES = "cache_index.csv", "cache_info.csv"


def _table(rows: Iterable[Sequence[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def stacked(examples: Sequence[Any], variables: Sequence[str]) -> tuple[np.ndarray, ...]:
    """One array for each variable, whose rows are the examples."""
    columns = []
    for i, name in enumerate(variables):
        try:
            columns.append(host_array([example[i] for example in examples]))
        except ValueError:
            shapes = sorted({np.shape(example[i]) for example in examples})
            raise ShapeError(f"the examples of {name!r} differ in shape: {shapes}") from None
    return tuple(columns)


def _encoded(columns: Sequence[np.ndarray], variables: Sequence[str], extension: str) -> bytes:
    file = io.BytesIO()
    if extension == ".h5":
        with import_extra("h5py").File(file, "w", track_order=True) as h5:
            for name, column in zip(variables, columns, strict=True):
                h5.create_dataset(name, data=column, track_times=False)
    else:
        for column in columns:
            np.save(file, column, allow_pickle=False)
    return file.getvalue()


def _cache_files(source: Any, prefix: str) -> Iterator[tuple[str, bytes]]:
    """The name and the contents of each file. The index comes last."""
    settings = nnabla_config["DATA_ITERATOR"]
    length, extension = int(settings["data_source_file_cache_size"]), settings["cache_file_format"]
    index = []
    for start in range(0, source.size, length):
        progress("Create cache", start / source.size)
        positions = range(start, min(start + length, source.size))
        examples = [
            [x if isinstance(x, np.ndarray) else np.float32(x) for x in source._get_data(position)]
            for position in positions
        ]
        name = f"{prefix}_{start:08d}_{positions[-1]:08d}{extension}"
        yield name, _encoded(stacked(examples, source.variables), source.variables, extension)
        index.append((name, len(positions)))
    progress(None)
    if source._original_source_uri is not None:
        with FileReader(source._original_source_uri).open() as original:
            yield "original.csv", original.read()
    if source._order is not None and source._original_order is not None:
        yield "order.csv", _table(zip(source._original_order, source._order, strict=True))
    if extension != ".h5":
        yield _VARIABLES, _table([name] for name in source.variables)
    yield _INDEX, _table(index)


def write_cache(source: Any, directory: Any, prefix: str) -> dict[str, int]:
    """Write every example of a data source, and give the checksum of each file.

    No file takes its place until the whole source has been read, so a source that fails leaves an
    earlier cache as it was.
    """
    os.makedirs(directory, exist_ok=True)
    checksums = {}
    with tempfile.TemporaryDirectory(prefix=".", dir=directory) as staging:
        for name, contents in _cache_files(source, prefix):
            Path(staging, name).write_bytes(contents)
            checksums[name] = zlib.crc32(contents)
        for name in checksums:
            write(Path(directory, name), Path(staging, name).read_bytes())
            Path(staging, name).unlink()
    return checksums


class CacheFiles:
    """Reads the examples of a cache, and keeps the file that it read last.

    `checksums` are those that `write_cache` gave, if this is to be the cache that it wrote.
    """

    def __init__(
        self,
        directory: Any,
        variables: Sequence[str] | None = None,
        checksums: Mapping[str, int] | None = None,
    ) -> None:
        self._checksums = checksums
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
            contents = read(path)
            if self._checksums and self._checksums.get(name) != zlib.crc32(contents):
                raise DataError(
                    f"{path} has changed since this iterator wrote it; "
                    "give each iterator, in each process, a cache_dir of its own"
                )
            with io.BytesIO(contents) as file, parsing(path, "a cache file"):
                if name.lower().endswith(".h5"):
                    with import_extra("h5py").File(file) as h5:
                        self.variables = self.variables or list(h5)
                        columns = [h5[variable][()] for variable in self.variables]
                elif self.variables:
                    columns = [np.load(file, allow_pickle=False) for _ in self.variables]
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
