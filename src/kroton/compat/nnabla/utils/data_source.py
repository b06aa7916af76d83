"""The base of data sources, and the sources that wrap another."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from kroton.errors import ShapeError

from ..config import nnabla_config
from ._cache_files import CacheFiles, write_cache

__all__ = ["DataSource", "DataSourceWithFileCache", "DataSourceWithMemoryCache", "SlicedDataSource"]

_DEFAULT_SEED = 313


class DataSource:
    """A subclass sets `_size` and `_variables`, and defines `_get_data`.

    `reset` begins an epoch, and `apply_order` follows the batch in which one began.
    """

    def __init__(self, shuffle: bool = False, rng: Any = None) -> None:
        self._shuffle = shuffle
        self._rng = np.random.RandomState(_DEFAULT_SEED) if rng is None else rng
        self._position, self._size, self._generation, self._closed = 0, 0, -1, False
        self._variables: Any = None
        self._order: Any = None
        self._original_order: Any = None
        self._original_source_uri: Any = None

    order = property(lambda self: self._order)
    position = property(lambda self: self._position)
    size = property(lambda self: self._size)
    variables = property(lambda self: self._variables)
    shuffle = property(lambda self: self._shuffle, lambda self, on: setattr(self, "_shuffle", on))

    def _get_data(self, position: int) -> Sequence[Any]:
        raise NotImplementedError(f"{type(self).__name__} must define _get_data")

    def _get_data_of_generation(self, position: int, generation: int) -> Sequence[Any]:
        return self._get_data(position)

    def _generate_order(self, generation: int) -> None:
        """Prepare the order of an epoch that a slice of this source is about to begin."""

    def _arranged(self, size: int) -> np.ndarray:
        return self._rng.permutation(size) if self._shuffle else np.arange(size)

    def next(self) -> Sequence[Any]:
        example = self._get_data(self._position)
        self._position += 1
        return example

    def __next__(self) -> Sequence[Any]:
        return self.next()

    def reset(self) -> None:
        self._position = 0

    def apply_order(self) -> None:
        """Move on to the order of the next epoch."""

    def close(self) -> None:
        self._closed = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class _Wrapper(DataSource):
    def __init__(self, data_source: DataSource, shuffle: bool = False, rng: Any = None) -> None:
        super().__init__(shuffle, rng)
        self._data_source = data_source
        self._size, self._variables = data_source.size, data_source.variables

    def close(self) -> None:
        if not self._closed:
            self._data_source.close()
        super().close()


class DataSourceWithFileCache(_Wrapper):
    """Writes all examples to `cache_dir`, by default a temporary one, and reads them from there."""

    def __init__(
        self,
        data_source: DataSource,
        cache_dir: Any = None,
        cache_file_name_prefix: str = "cache",
        shuffle: bool = False,
        rng: Any = None,
    ) -> None:
        super().__init__(data_source, shuffle, rng)
        self._temporary = None
        if cache_dir is None:
            parent = nnabla_config["DATA_ITERATOR"]["data_source_file_cache_location"]
            self._temporary = tempfile.TemporaryDirectory(dir=parent or None)
            cache_dir = self._temporary.name
        checksums = write_cache(data_source, cache_dir, cache_file_name_prefix)
        self._cache_dir, self._files = cache_dir, CacheFiles(cache_dir, self._variables, checksums)
        self._places = self._files.places()
        self._runs = np.split(
            np.arange(self._size), np.cumsum([*self._files.lengths.values()])[:-1]
        )
        self._run_order = np.arange(len(self._runs))
        self._order = self._original_order = list(range(self._size))

    def _get_data(self, position: int) -> Sequence[Any]:
        return self._files.example(*self._places[self._order[position]])

    def reset(self) -> None:
        if self._shuffle:
            self._run_order = self._rng.permutation(self._run_order)
            self._runs = [self._rng.permutation(run) for run in self._runs]
            self._order = np.concatenate([self._runs[i] for i in self._run_order]).tolist()
        self._data_source.reset()
        self._generation += 1
        super().reset()

    def close(self) -> None:
        if self._temporary:
            self._temporary.cleanup()
        super().close()


class DataSourceWithMemoryCache(_Wrapper):
    """Keeps each example as it is first read, if all of them fit into the configured buffer."""

    def __init__(self, data_source: DataSource, shuffle: bool = False, rng: Any = None) -> None:
        super().__init__(data_source, shuffle, rng)
        first = data_source._get_data(0) if self._size else []
        total = self._size * sum(np.asarray(x).nbytes for x in first)
        self._on_memory = total < int(nnabla_config["DATA_ITERATOR"]["data_source_buffer_max_size"])
        self._order = list(range(self._size))
        self._cache: dict[int, Sequence[Any]] = {}

    def _get_data(self, position: int) -> Sequence[Any]:
        if not self._on_memory:
            return self._data_source._get_data(position)
        index = self._order[position]
        if index not in self._cache:
            self._cache[index] = self._data_source._get_data(index)
        return self._cache[index]

    def reset(self) -> None:
        if not self._on_memory:
            self._data_source.reset()
        elif self._position:
            # The original's second epoch repeats the first, and seeded programs depend on that.
            self._generation += 1
            if self._generation:
                self._order = self._arranged(self._size).tolist()
            if len(self._cache) == self._size:  # Until then, a new order would mix up the cache.
                self._data_source.reset()
        super().reset()

    def apply_order(self) -> None:
        if not self._on_memory:
            self._data_source.apply_order()


class SlicedDataSource(_Wrapper):
    """The examples at some positions of each epoch."""

    def __init__(
        self,
        data_source: DataSource,
        shuffle: bool = False,
        rng: Any = None,
        slice_start: int | None = None,
        slice_end: int | None = None,
    ) -> None:
        super().__init__(data_source, shuffle, rng)
        start, end = slice_start or 0, self._size if slice_end is None else slice_end
        if not 0 <= start <= end <= self._size:
            raise ShapeError(f"cannot slice {start} to {end} from {self._size} examples")
        self._slice_start, self._slice_end = start, end
        self._size, self._generation = end - start, 0

    def _get_data(self, position: int) -> Sequence[Any]:
        source = self._data_source
        return source._get_data_of_generation(self._slice_start + position, self._generation)

    def reset(self) -> None:
        self._data_source.reset()
        self._data_source._position = self._slice_start
        super().reset()

    def apply_order(self) -> None:
        self._generation += 1
        self._data_source._generate_order(self._generation)

    def close(self) -> None:
        """Other slices share the source, so it stays open."""
        self._closed = True
