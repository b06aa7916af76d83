"""Cut examples into batches, in an order that depends only on the seed and the epoch."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from kroton import distributed
from kroton.core.serial import registered
from kroton.core.trees import flatten
from kroton.data.collation import rows_of
from kroton.data.prefetching import prefetch
from kroton.data.progress import Progress
from kroton.data.sources import Stream, Table, open_source
from kroton.distributed.job import share_of
from kroton.distributed.repeats import repeats
from kroton.errors import ArgumentError, DataError
from kroton.tensor.arguments import whole_number

Counted = Iterator[tuple[int, Any]]  # Each batch, after its weight: its size, were it not shared.
_PLACE = ("epoch", "position", "next_epoch")
_LIVE = ("_progress", "_unread", "_locks")  # A pickle holds the place instead.


def _examples_in(batch: Any) -> int:
    shapes = (getattr(leaf, "shape", ()) for leaf in flatten(batch).leaves)
    return next((shape[0] for shape in shapes if shape), 1)


def _one_at_a_time(made: Counted, lock: threading.Lock) -> Counted:
    """The threads of two loops never read the source at once: it may seek in a single file."""
    while True:
        with lock:
            counted = next(made, None)
        if counted is None:
            return
        yield counted


@registered("kroton.data:Recipe")
@dataclass(frozen=True)
class _Recipe:
    """It is apart from the position, so that a prefetching thread keeps no `Batches` alive."""

    source: Table | Stream
    size: int | None
    shuffle: bool
    seed: int
    drop_last: bool
    pad: Any
    bucket_by: Callable[[Any], Any] | None
    pool: int
    transform: Callable[[Any, np.random.Generator], Any] | None
    ahead: int
    rank: int
    ranks: int
    remainder: str | None = None

    def _pools(self, size: int, rng: np.random.RandomState) -> Iterator[Any]:
        span = size * (self.pool if self.shuffle or self.bucket_by else 1)
        if isinstance(self.source, Table):
            count = self.source.count
            order = rng.permutation(count) if self.shuffle else np.arange(count)
            yield from (order[start : start + span] for start in range(0, count, span))
        else:
            items = self.source.items()
            while pool := list(islice(items, span)):
                yield [pool[i] for i in rng.permutation(len(pool))] if self.shuffle else pool

    def _groups(self, size: int, epoch: int) -> Iterator[Sequence[Any]]:
        # Unlike a Generator's, its permutations are the same in every NumPy.
        rng = np.random.RandomState(np.random.PCG64([self.seed, epoch]))
        key, example = self.bucket_by, self.source.example
        for pool in self._pools(size, rng):
            kept = pool[: len(pool) // size * size] if self.drop_last else pool
            if key:
                kept = sorted(kept, key=lambda item: key(example(item)))
            groups = [kept[start : start + size] for start in range(0, len(kept), size)]
            if key and self.shuffle:
                groups = [groups[i] for i in rng.permutation(len(groups))]
            yield from groups

    def repeats_unasked(self, length: int) -> bool:
        return bool(self.size and self.remainder is None and length % self.ranks)

    def _own_share(self, group: Sequence[Any]) -> tuple[int, Any]:
        if self.repeats_unasked(len(group)):
            repeats.admit_batch(len(group))
        # Unequal shares bias the mean over the ranks, unless the user weighs them.
        if self.ranks == 1 or (len(group) % self.ranks and self.remainder != "split"):
            return len(group), self.source.batch(group, self.pad)
        rows = share_of(len(group), self.rank, self.ranks)
        weight = (rows.stop - rows.start) * self.ranks
        if self.pad is None and weight:
            return weight, self.source.batch(group[rows], None)
        return weight, rows_of(self.source.batch(group, self.pad), rows)  # As one process pads it.

    def batches(self, epoch: int, start: int) -> Counted:
        made: Counted
        if self.size is None:
            assert isinstance(self.source, Stream)
            made = ((_examples_in(x), x) for x in islice(self.source.items(), start, None))
        else:
            last = 0 if self.drop_last else (self.source.count or 0) % self.size
            if self.repeats_unasked(last):
                repeats.admit_batch(last)  # Before the epoch's work, where its end is known.
            made = map(self._own_share, islice(self._groups(self.size, epoch), start, None))
        for position, (count, batch) in enumerate(made, start):
            if self.transform:
                seeds = np.random.SeedSequence(self.seed, spawn_key=(epoch, position, self.rank))
                batch = self.transform(batch, np.random.default_rng(seeds))
            yield count, batch


class Batches:
    """The batches of `size` examples in `source`. Each loop over it is a whole epoch.

    `source` is an array, a tuple or dict of columns (arrays, memory maps, sparse matrices, lists
    of sequences), a list or any other iterable of examples, or a function that returns one. An
    example is an array, a number or a list, or a tuple or dict of these, and a batch is nested
    likewise. With `size=None`, the items of `source` are batches already.

    `pad` fills examples of different sizes: one value, or one for each field. `bucket_by(example)`
    gives a length by which `pool` batches at a time are sorted, so that they need little padding.
    A source without a length and an index is also shuffled only within `pool` batches.
    `transform(batch, rng)` changes each batch, and a thread makes `prefetch` batches ahead.

    In a distributed job, `size` is the global batch, of which each rank gets an equal share unless
    `shard` is off. A last batch that does not divide goes whole to every rank, or in unequal shares
    with `remainder="split"`. A program that also uses `distributed.sum` must say which it means:
    "split" or "repeat".

    A loop that is left early uses up its epoch. `epoch` and `position` say how far the latest loop
    came, and only the first loop after they are restored goes on from there. An iterator as the
    source cannot start again, so all loops share its one epoch.

    >>> words = [[7, 8, 9], [1], [4, 5, 6], [2, 3]]
    >>> [batch.tolist() for batch in Batches(words, 2, pad=0, bucket_by=len)]
    [[[1, 0], [2, 3]], [[7, 8, 9], [4, 5, 6]]]
    """

    def __init__(
        self,
        source: Any,
        size: int | None,
        *,
        shuffle: bool = False,
        seed: int = 0,
        drop_last: bool = False,
        pad: Any = None,
        bucket_by: Callable[[Any], Any] | None = None,
        pool: int = 64,
        transform: Callable[[Any, np.random.Generator], Any] | None = None,
        prefetch: int = 0,
        shard: bool = True,
        remainder: str | None = None,
    ) -> None:
        if remainder not in (None, "repeat", "split"):
            raise ArgumentError(f'remainder must be "repeat" or "split", not {remainder!r}')
        ranks = distributed.size() if shard else 1
        if size is not None:
            size = whole_number("a batch's size", size, 1)
            if size % ranks:
                raise ArgumentError(
                    f"batches of {size} do not divide among {ranks} processes; "
                    f"use a multiple of {ranks}"
                )
        elif shuffle or drop_last or bucket_by or pad is not None:
            raise ArgumentError("shuffle, drop_last, pad and bucket_by need the size of a batch")
        elif isinstance(source, tuple | Mapping | np.ndarray):
            raise ArgumentError(
                f"expected a list or another iterable of batches, not a {type(source).__name__}; "
                "cut arrays of examples with Batches(arrays, size)"
            )
        self._recipe = _Recipe(
            Stream(source) if size is None else open_source(source),
            size,
            bool(shuffle),
            whole_number("seed", seed, 0),
            bool(drop_last),
            pad,
            bucket_by,
            whole_number("pool", pool, 1),
            transform,
            whole_number("prefetch", prefetch, 0),
            distributed.rank() if shard else 0,
            ranks,
            remainder,
        )
        self._count = self._recipe.source.count
        self._ends_on_count = self._count is not None or isinstance(source, Sequence)
        if self._count is None and isinstance(source, Sized):
            self._count = len(source)
        self._start_at(Progress())

    def _start_at(self, progress: Progress) -> None:
        self._progress = progress
        self._unread: Counted | None = None  # The rest of a source that can be read only once.
        self._locks: dict[int, threading.Lock] = {}  # By process: a fork may copy one that is held.

    def __getstate__(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if name not in _LIVE} | self._place()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({name: x for name, x in state.items() if name not in _PLACE})
        self._start_at(_progress_in(state))

    @property
    def epoch(self) -> int:
        """The number of the epoch in which a checkpoint would resume, from 0."""
        return self._progress.cursor.epoch

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        self._progress = Progress(whole_number("epoch", epoch, 0))

    @property
    def position(self) -> int:
        """How many batches of that epoch have been given."""
        return self._progress.cursor.position

    @position.setter
    def position(self, position: int) -> None:
        self._progress = Progress(self.epoch, whole_number("position", position, 0))

    def __len__(self) -> int:
        """The number of batches in an epoch."""
        if self._count is None:
            raise ArgumentError("the source of these batches has no length")
        full, left_over = divmod(self._count, self._recipe.size or 1)
        return full + bool(left_over and not self._recipe.drop_last)

    def __iter__(self) -> Iterator[Any]:
        for length, batch in self._loop(outermost=False):
            if self._recipe.repeats_unasked(length):
                repeats.length = length  # The loop may keep totals, to sum them when it ends.
            yield batch

    def _read(self, epoch: int, start: int) -> Counted:
        made = self._recipe.batches(epoch, start)
        if not self._recipe.ahead:
            return made
        lock = self._locks.setdefault(os.getpid(), threading.Lock())
        return prefetch(_one_at_a_time(made, lock), self._recipe.ahead)

    def _loop(self, outermost: bool) -> Counted:
        source = self._recipe.source
        if isinstance(source, Stream) and source.is_read_once:
            return self._shared_loop()
        return self._own_loop(outermost)

    def _own_loop(self, outermost: bool) -> Counted:
        # `zip` and `islice` never ask past the last batch, so that one ends the epoch. `fit` does
        # ask, and counts its epochs by it, also when it resumes just after a last batch.
        last = len(self) if self._ends_on_count and not outermost else None
        while True:
            progress = self._progress
            if not progress.cursor.claimed and 0 < progress.cursor.position == last:
                progress.finish(progress.cursor)
            with progress.loop(outermost) as cursor:
                for counted in self._read(cursor.epoch, cursor.position):
                    progress.advance(cursor)
                    if cursor.position == last:
                        progress.finish(cursor)
                        yield counted
                        return
                    yield counted
                    if self._progress is not progress:
                        break  # The loop's body has restored a position, so it goes on from there.
                else:
                    progress.finish(cursor)
                    return

    def _shared_loop(self) -> Counted:
        while True:
            cursor = self._progress.cursor
            # It is put back only after it has given a batch, so a spent source raises its error.
            made = self._unread if self._unread and cursor.claimed else None
            made, self._unread = made or self._read(cursor.epoch, cursor.position), None
            cursor.claimed = True
            if (counted := next(made, None)) is None:
                self._progress.finish(cursor)
                return
            self._progress.advance(cursor)
            self._unread = made
            yield counted

    def _order(self) -> dict[str, Any]:
        """Everything that gives a position its meaning."""
        recipe = self._recipe
        settings = ("size", "shuffle", "seed", "drop_last", "pool")
        facts = {"length": self._count, "bucketed": recipe.bucket_by is not None}
        return facts | {name: getattr(recipe, name) for name in settings}

    def _place(self) -> dict[str, Any]:
        return dict(zip(_PLACE, self._progress.place(), strict=True))

    def get_state(self) -> dict[str, Any]:
        """The position, for a checkpoint. Batches that are only prefetched do not count."""
        return self._place() | self._order()

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Go to a position that batches with the same order gave."""
        for name, value in self._order().items():
            if state[name] != value:
                raise DataError(f"the batches had {name}={state[name]}, and now have {value}")
        progress = _progress_in(state)
        in_place = (self.epoch, self.position) == (state["epoch"], state["position"])
        progress.cursor.claimed = in_place and self._unread is not None
        self._progress = progress


def _progress_in(state: Mapping[str, Any]) -> Progress:
    return Progress(state["epoch"], state["position"], state.get("next_epoch", 0))


def rest_of_epoch(batches: Batches) -> Counted:
    """A loop over `batches` that is their position until it ends, whatever loops run inside it."""
    return batches._loop(outermost=True)


def first_epoch(batches: Batches) -> Counted:
    """Always the same batches, and the position stays where it is."""
    return batches._read(0, 0)
