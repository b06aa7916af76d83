"""Batches from a data source, each read in the background while the one before is in use."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, Self

import numpy as np

from kroton.errors import ArgumentError, DataError, ShapeError

from ._cache_files import stacked
from .data_source import (
    DataSource,
    DataSourceWithFileCache,
    DataSourceWithMemoryCache,
    SlicedDataSource,
)
from .data_source_implements import (
    CacheDataSource,
    ConcatDataSource,
    CsvDataSource,
    SimpleDataSource,
)

__all__ = [
    "DataIterator",
    "data_iterator",
    "data_iterator_cache",
    "data_iterator_concat_datasets",
    "data_iterator_csv_dataset",
    "data_iterator_simple",
]

Callbacks = Sequence[Callable[[int], Any]]
Batch = tuple[np.ndarray, ...]


class DataIterator:
    """Gives a tuple of arrays, one for each variable. A batch may span the end of an epoch.

    With `stop_exhausted` it stops instead, after the last whole batch of the first epoch.
    """

    def __init__(
        self,
        data_source: DataSource,
        batch_size: int,
        rng: Any = None,
        use_thread: bool = True,
        epoch_begin_callbacks: Callbacks = (),
        epoch_end_callbacks: Callbacks = (),
        stop_exhausted: bool = False,
    ) -> None:
        if batch_size < 1 or data_source.size < 1:
            raise ShapeError(
                f"cannot take batches of {batch_size} from {data_source.size} examples"
            )
        self._data_source, self._batch_size = data_source, batch_size
        self._size, self._variables = data_source.size, data_source.variables
        self._rng, self._shuffle = rng, data_source.shuffle
        self._use_thread, self._stop_exhausted = use_thread, stop_exhausted
        self._epoch_begin_callbacks = list(epoch_begin_callbacks)
        self._epoch_end_callbacks = list(epoch_end_callbacks)
        self._current_epoch, self._closed = 0, False
        self._ahead: Future[tuple[Batch | None, int]] | None = None
        self._reset()
        self._read_ahead()

    epoch = property(lambda self: self._current_epoch)
    size = property(lambda self: self._size)
    variables = property(lambda self: self._variables)
    batch_size = property(lambda self: self._batch_size)

    @property
    def position(self) -> int:
        """Where the source stands, which with `use_thread` is one batch ahead."""
        self._settle()
        return self._data_source.position

    def _settle(self) -> None:
        if self._ahead:
            wait([self._ahead])

    def _reset(self) -> None:
        self._data_source.reset()

    def _read(self) -> tuple[Batch | None, int]:
        """The next batch, if there is one, and how many epochs ended in it."""
        source, examples, ended = self._data_source, [], 0
        if self._stop_exhausted and source.position + self._batch_size > self._size:
            return None, 0
        for _ in range(self._batch_size):
            examples.append(source.next())
            if examples[-1] is None:
                raise DataError(f"{type(source).__name__} gave None in place of an example")
            if source.position >= self._size and not self._stop_exhausted:
                ended += 1
                self._reset()
        if ended:
            source.apply_order()
        return stacked(examples, self._variables), ended

    def _read_ahead(self) -> None:
        if self._use_thread and not self._closed:
            # A thread that ends with its batch keeps neither the iterator nor the program alive.
            worker = ThreadPoolExecutor(1)
            self._ahead = worker.submit(self._read)
            worker.shutdown(wait=False)

    def next(self) -> Batch:
        self._settle()
        ahead, self._ahead = self._ahead, None
        batch, ended = ahead.result() if ahead else self._read()
        if batch is None:
            raise StopIteration
        self._read_ahead()
        for _ in range(ended):
            for callback in self._epoch_end_callbacks:
                callback(self._current_epoch)
            self._current_epoch += 1
            for callback in self._epoch_begin_callbacks:
                callback(self._current_epoch)
        return batch

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        return self.next()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if not self._closed:
            self._settle()
            self._data_source.close()
            self._closed = True

    def register_epoch_begin_callback(self, callback: Callable[[int], Any]) -> None:
        self._epoch_begin_callbacks.append(callback)

    def register_epoch_end_callback(self, callback: Callable[[int], Any]) -> None:
        self._epoch_end_callbacks.append(callback)

    def slice(
        self,
        rng: Any,
        num_of_slices: int | None = None,
        slice_pos: int | None = None,
        slice_start: int | None = None,
        slice_end: int | None = None,
        cache_dir: Any = None,
        use_cache: bool = False,
        drop_last: bool = False,
    ) -> DataIterator:
        """An iterator over one of some equal parts, which may overlap, or over a range."""
        if num_of_slices and slice_pos is not None and slice_start is slice_end is None:
            length = self._size // num_of_slices if drop_last else -(-self._size // num_of_slices)
            slice_start = min(length * slice_pos % self._size, self._size - length)
            slice_end = slice_start + length
        elif None in (slice_start, slice_end) or not (num_of_slices is slice_pos is None):
            raise ArgumentError("give num_of_slices and slice_pos, or slice_start and slice_end")
        self._settle()
        shuffle = self._shuffle
        part: DataSource = SlicedDataSource(
            self._data_source, shuffle, None, slice_start, slice_end
        )
        if use_cache and cache_dir is not None:
            prefix = f"cache_sliced_{slice_start:08d}_{slice_end:08d}"
            part = DataSourceWithFileCache(part, cache_dir, prefix, shuffle, rng)
        if use_cache:
            part = DataSourceWithMemoryCache(part, shuffle, rng)
        return DataIterator(part, self._batch_size, use_thread=self._use_thread)


def data_iterator(
    data_source: DataSource,
    batch_size: int,
    rng: Any = None,
    use_thread: bool = True,
    with_memory_cache: bool = True,
    with_file_cache: bool = False,
    cache_dir: Any = None,
    epoch_begin_callbacks: Callbacks = (),
    epoch_end_callbacks: Callbacks = (),
    stop_exhausted: bool = False,
) -> DataIterator:
    shuffle = data_source.shuffle
    if with_file_cache:
        data_source = DataSourceWithFileCache(data_source, cache_dir, shuffle=shuffle, rng=rng)
    if with_memory_cache:
        data_source = DataSourceWithMemoryCache(data_source, shuffle, rng)
    callbacks = epoch_begin_callbacks, epoch_end_callbacks
    return DataIterator(data_source, batch_size, rng, use_thread, *callbacks, stop_exhausted)


def data_iterator_simple(
    load_func: Callable[[int], Sequence[Any]],
    num_examples: int,
    batch_size: int,
    shuffle: bool = False,
    rng: Any = None,
    use_thread: bool = True,
    with_memory_cache: bool = False,
    *rest: Any,
    **options: Any,
) -> DataIterator:
    """The remaining arguments are those of `data_iterator`, as in the functions that follow."""
    source = SimpleDataSource(load_func, num_examples, shuffle, rng)
    return data_iterator(source, batch_size, None, use_thread, with_memory_cache, *rest, **options)


def data_iterator_csv_dataset(
    uri: Any,
    batch_size: int,
    shuffle: bool = False,
    rng: Any = None,
    use_thread: bool = True,
    normalize: bool = True,
    with_memory_cache: bool = True,
    with_file_cache: bool = True,
    *rest: Any,
    **options: Any,
) -> DataIterator:
    source, caches = (
        CsvDataSource(uri, shuffle, rng, normalize),
        (with_memory_cache, with_file_cache),
    )
    return data_iterator(source, batch_size, None, use_thread, *caches, *rest, **options)


def data_iterator_cache(
    uri: Any,
    batch_size: int,
    shuffle: bool = False,
    rng: Any = None,
    use_thread: bool = True,
    normalize: bool = True,
    with_memory_cache: bool = True,
    *rest: Any,
    **options: Any,
) -> DataIterator:
    source, caches = CacheDataSource(uri, shuffle, rng, normalize), (with_memory_cache, False, None)
    return data_iterator(source, batch_size, None, use_thread, *caches, *rest, **options)


def data_iterator_concat_datasets(
    data_source_list: Sequence[DataSource],
    batch_size: int,
    shuffle: bool = False,
    rng: Any = None,
    *rest: Any,
    **options: Any,
) -> DataIterator:
    source = ConcatDataSource(data_source_list, shuffle, rng)
    return data_iterator(source, batch_size, None, *rest, **options)
