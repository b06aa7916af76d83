"""Cut examples into batches, in an order that depends only on the seed and the epoch."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from kroton import distributed
from kroton.data.collation import rows_of
from kroton.data.prefetching import prefetch
from kroton.data.sources import Stream, Table, open_source
from kroton.errors import ArgumentError, DataError
from kroton.graph.trees import flatten
from kroton.tensor.arguments import whole_number


def _examples_in(batch: Any) -> int:
    shapes = (getattr(leaf, "shape", ()) for leaf in flatten(batch)[0])
    return next((shape[0] for shape in shapes if shape), 1)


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

    def _own_share(self, group: Sequence[Any]) -> Any:
        share, left_over = divmod(len(group), self.ranks)
        if self.ranks == 1 or left_over:  # Unequal shares would bias the mean over the ranks.
            return self.source.batch(group, self.pad)
        rows = slice(self.rank * share, (self.rank + 1) * share)
        if self.pad is None:
            return self.source.batch(group[rows], None)
        return rows_of(self.source.batch(group, self.pad), rows)  # Padded as one process would.

    def _made(self, epoch: int, start: int) -> Iterator[tuple[int, Any]]:
        made: Iterator[tuple[int, Any]]
        if self.size is None:
            assert isinstance(self.source, Stream)
            made = ((_examples_in(x), x) for x in islice(self.source.items(), start, None))
        else:
            groups = islice(self._groups(self.size, epoch), start, None)
            made = ((len(group), self._own_share(group)) for group in groups)
        for position, (count, batch) in enumerate(made, start):
            if self.transform:
                seeds = np.random.SeedSequence(self.seed, spawn_key=(epoch, position, self.rank))
                batch = self.transform(batch, np.random.default_rng(seeds))
            yield count, batch

    def batches(self, epoch: int, start: int) -> Iterator[tuple[int, Any]]:
        """Each batch from `start` on, after the number of examples that all ranks have of it."""
        made = self._made(epoch, start)
        return prefetch(made, self.ahead) if self.ahead else made


class Batches:
    """The batches of `size` examples in `source`. Each `for` loop over it is one epoch.

    `source` is an array, a tuple or dict of columns (arrays, memory maps, sparse matrices, lists
    of sequences), a list or any other iterable of examples, or a function that returns one. An
    example is an array, a number or a list, or a tuple or dict of these, and a batch is nested
    likewise. With `size=None`, the items of `source` are batches already.

    `pad` fills examples of different sizes: one value, or one for each field. `bucket_by(example)`
    gives a length by which `pool` batches at a time are sorted, so that they need little padding.
    A source without a length and an index is also shuffled only within `pool` batches.
    `transform(batch, rng)` changes each batch, and a thread makes `prefetch` batches ahead.

    Under MPI, `size` is the global batch, of which each rank gets an equal share unless `shard`
    is off. A last batch that does not divide goes whole to every rank.

    `epoch` and `position` say where the next batch is: a loop that is left early, or restored from
    a checkpoint, goes on from there. The last batch of a source with an index ends its epoch.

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
    ) -> None:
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
        )
        self._count = self._recipe.source.count
        self._ends_on_count = self._count is not None or isinstance(source, Sequence)
        if self._count is None and isinstance(source, Sized):
            self._count = len(source)
        self.epoch = self.position = 0
        self._open: dict[tuple[int, int], Iterator[tuple[int, Any]]] = {}

    def __len__(self) -> int:
        """The number of batches in an epoch."""
        if self._count is None:
            raise ArgumentError("the source of these batches has no length")
        full, left_over = divmod(self._count, self._recipe.size or 1)
        return full + bool(left_over and not self._recipe.drop_last)

    def __iter__(self) -> Iterator[Any]:
        self._turn_at_the_end()
        for _, batch in rest_of_epoch(self):
            was_last = self._turn_at_the_end()
            yield batch
            if was_last:
                return

    def _turn_at_the_end(self) -> bool:
        """`zip` and `islice` never ask past the last batch, which would leave an empty epoch."""
        at_the_end = self._ends_on_count and 0 < self.position == len(self)
        if at_the_end:
            self.epoch, self.position, self._open = self.epoch + 1, 0, {}
        return at_the_end

    def _order(self) -> dict[str, Any]:
        """Everything that gives a position its meaning."""
        recipe = self._recipe
        settings = ("size", "shuffle", "seed", "drop_last", "pool")
        facts = {"length": self._count, "bucketed": recipe.bucket_by is not None}
        return facts | {name: getattr(recipe, name) for name in settings}

    def get_state(self) -> dict[str, Any]:
        """The position, for a checkpoint. Batches that are only prefetched do not count."""
        return {"epoch": self.epoch, "position": self.position} | self._order()

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Go to a position that batches with the same order gave."""
        for name, value in self._order().items():
            if state[name] != value:
                raise DataError(f"the batches had {name}={state[name]}, and now have {value}")
        self.epoch, self.position = state["epoch"], state["position"]


def rest_of_epoch(batches: Batches) -> Iterator[tuple[int, Any]]:
    """Advance `batches`, giving each one after its number of examples."""
    while True:
        # A pass stays open for the next loop, since an iterator could not be read again.
        here = batches.epoch, batches.position
        made = batches._open.get(here) or batches._recipe.batches(*here)
        batches._open = {}
        if (counted := next(made, None)) is None:
            batches.epoch, batches.position = batches.epoch + 1, 0
            return
        batches.position += 1
        batches._open = {(batches.epoch, batches.position): made}
        yield counted


def first_epoch(batches: Batches) -> Iterator[tuple[int, Any]]:
    """Like `rest_of_epoch`, but always the same batches, and the position stays where it is."""
    return batches._recipe.batches(0, 0)
