"""Sorting, and ranking for `argsort` and `topk`.

Elements become unsigned keys with the same order, which NumPy's vectorised sort then sorts. To
rank them, a word holds a key above a position, so equal elements keep their order. Integers are
counted instead where that serves.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from kroton.compiler.plan.builder import StepBuilder
from kroton.compiler.plan.steps import View
from kroton.core.dtypes import DISCRETE, FLOATS, SIGNED
from kroton.core.sizes import Size
from kroton.ops.search import RankLines, SortLines
from kroton.targets.cpu.emitter import BITS, Cell, Emitter, Pointer, Value
from kroton.targets.cpu.foreign import CFunction
from kroton.targets.cpu.kernel import SCRATCH, KernelEmitter
from kroton.targets.cpu.lanes import across_lanes, count_bits, each_vector, mask_bits
from kroton.targets.cpu.machine import Vectors
from kroton.targets.cpu.routine_step import BatchStep
from kroton.targets.cpu.sorting.counting import COUNTER_BYTES, sort_by_buckets, sort_narrow_range

_SORTS = {dtype: CFunction("kroton._executor", f"sort_{dtype}") for dtype in ("uint32", "uint64")}
_SORTING_COST, _SELECTING_COST = 100, 6  # For each element.
_LEAST_MINIMA = 32


def _key_dtype(dtype: str) -> str:
    return "uint64" if BITS[dtype] == 64 else "uint32"


def _key(x: Value, descending: bool) -> Value:
    """Both zeros have one key, and every NaN has the largest."""
    dtype = _key_dtype(x.dtype)
    sign = 1 << (BITS[dtype] - 1)
    if x.is_float:
        word = (x + 0.0).bitcast(dtype[1:])
        key = x.differs(x).select(-1, word ^ (word >> (BITS[dtype] - 1) | sign)).cast(dtype)
    else:
        key = x.cast(dtype) ^ (sign if x.is_signed else 0)
    return ~key if descending else key


def _element(key: Value, dtype: str, descending: bool) -> Value:
    key, sign = ~key if descending else key, 1 << (BITS[key.dtype] - 1)
    if dtype in FLOATS:
        word = key.cast(key.dtype[1:])
        return (word ^ (~word >> (BITS[dtype] - 1) | sign)).bitcast(dtype)
    return (key ^ (sign if dtype in SIGNED else 0)).cast(dtype)


def _sort(e: KernelEmitter, keys: Pointer, count: Value, threads: Value | int = 1) -> None:
    e.run_address(e.argument(_SORTS[keys.dtype]), [keys, count, threads])


class _Extrema:
    """Of the keys that it is shown."""

    def __init__(self, e: Emitter, dtype: str, lanes: int) -> None:
        self._low, self._high = (Cell(e.constant(n, dtype, lanes)) for n in (-1, 0))

    def show(self, key: Value) -> None:
        self._low.set(self._low.get().minimum(key))
        self._high.set(self._high.get().maximum(key))

    def both(self) -> tuple[Value, Value]:
        lowest = across_lanes(Value.minimum, self._low.get())
        return lowest, across_lanes(Value.maximum, self._high.get())


@dataclass(eq=False, kw_only=True)
class SortStep(BatchStep):
    descending: bool
    threads: int  # That share one line.

    @property
    def _sorts_in_place(self) -> bool:
        return self.operands[0].buffer.itemsize >= 4

    def scratch_bytes(self, tile: Size) -> Size:
        counters = COUNTER_BYTES * (self.operands[0].buffer.dtype in DISCRETE)
        return (counters + (0 if self._sorts_in_place else 4)) * self.operands[0].sizes[-1]

    def emit_item(self, e: KernelEmitter, vectors: Vectors, *starts: Any) -> None:
        line, out = starts
        length, lanes = e.argument(self.operands[0].sizes[-1]), vectors.lanes(line.dtype)
        dtype = _key_dtype(line.dtype)
        keys = out.to(dtype) if self._sorts_in_place else e.address(SCRATCH, dtype)
        has_negative_zero, extrema = Cell(e.constant(False, "bool")), _Extrema(e, dtype, lanes)
        for i, width in each_vector(length, lanes):
            x = (line + i).load(width)
            (keys + i).store(key := _key(x, self.descending))
            if x.is_float:
                found = x.bitcast(dtype).equals(1 << (BITS[dtype] - 1)).any()
                has_negative_zero.set(has_negative_zero.get() | found)
            else:
                extrema.show(key)
        is_sorted = e.constant(False, "bool")
        if line.dtype in DISCRETE:
            scratch = e.address(SCRATCH, dtype) if self._sorts_in_place else keys + length
            is_sorted = sort_narrow_range(keys, length, *extrema.both(), scratch, lanes)
        with e.when(~is_sorted):
            _sort(e, keys, length, e.argument(self.threads))
        for i, width in each_vector(length, lanes):
            (out + i).store(_element((keys + i).load(width), line.dtype, self.descending))
        if line.dtype in FLOATS:
            with e.when(has_negative_zero.get()):
                _restore_zeros(e, line, out, length)


def _restore_zeros(e: Emitter, line: Pointer, out: Pointer, length: Value) -> None:
    """Give the run of zeros in `out` the signs that they have in `line`, in that order."""
    place, searches = Cell(e.constant(0)), Cell(e.constant(True, "bool"))
    with e.loop(0, length, only_while=searches) as i:
        place.set(i)
        searches.set((out + i).load().differs(0))
    with e.loop(0, length) as i, e.when((x := (line + i).load()).equals(0)):
        (out + place.get()).store(x)
        place.set(place.get() + 1)


class _Ranking:
    """Emits the code that ranks one line."""

    def __init__(
        self, e: KernelEmitter, line: Pointer, length: Value, descending: bool, lanes: int
    ) -> None:
        self.e, self.line, self.length = e, line, length
        self.descending, self.lanes = descending, lanes
        self.is_wide = BITS[line.dtype] == 64
        self.position_bits = e.constant(32, "uint64")
        if self.is_wide or line.dtype in DISCRETE:
            self.position_bits = 64 - count_bits("ctlz", length.cast("uint64"))
        self.position_mask = (e.constant(1, "uint64") << self.position_bits) - 1

    def key(self, position: Value, lanes: int = 1) -> Value:
        return _key((self.line + position.cast("int64")).load(lanes), self.descending)

    def rank(self, words: Pointer, count: Value, threads: Value, *, of_candidates: bool) -> None:
        """Sort the positions by their keys: all of them, or the candidates that `words` holds."""
        e = self.e

        def each() -> Iterator[tuple[Pointer, Value, Value]]:
            if of_candidates:
                with e.loop(0, count) as i:
                    position = (words + i).load()
                    yield words + i, position, self.key(position)
                return
            for i, width in each_vector(count, self.lanes):
                positions = e.constants(range(width), "uint64") + i.cast("uint64")
                yield words + i, positions, self.key(i, width)

        lowest = dropped = e.constant(0, "uint64")
        may_count = self.line.dtype in DISCRETE and not of_candidates
        if self.is_wide or may_count:
            extrema = _Extrema(e, _key_dtype(self.line.dtype), self.lanes)
            for _, _, key in each():
                extrema.show(key)
            lowest, highest = (key.cast("uint64") for key in extrema.both())
            spare = count_bits("ctlz", highest - lowest)
            dropped = self.position_bits - spare.minimum(self.position_bits)
        for place, position, key in each():
            place.store((key.cast("uint64") - lowest) >> dropped << self.position_bits | position)
        is_sorted = e.constant(False, "bool")
        if may_count:
            last = (highest - lowest) >> dropped << self.position_bits | self.position_mask
            scratch, lanes = e.address(SCRATCH, "uint64"), self.lanes // (2 - self.is_wide)
            is_sorted = sort_by_buckets(words, count, last, self.position_bits, scratch, lanes)
        with e.when(~is_sorted):
            _sort(e, words, count, threads)
        if self.is_wide:
            with e.when(dropped > 0), e.when(self._has_ties(words, count)):
                self._break_ties(words, count, lowest)

    def _has_ties(self, words: Pointer, count: Value) -> Value:
        least = Cell(self.e.constant(-1, "uint64", self.lanes))
        for i, width in each_vector(count - 1, self.lanes):
            least.set(least.get().minimum((words + i).load(width) ^ (words + i + 1).load(width)))
        return (least.get() <= self.position_mask).any()

    def _break_ties(self, words: Pointer, count: Value, lowest: Value) -> None:
        """Sort each run of words with one prefix again, by the low bits that had no room."""
        e, bits = self.e, self.position_bits
        start = Cell(e.constant(0))
        with e.loop(1, count + 1) as i:
            change = (words + i.minimum(count - 1)).load() ^ (words + (i - 1)).load()
            with e.when((change > self.position_mask) | i.equals(count)):
                with e.when(i - start.get() > 1):
                    with e.loop(start.get(), i) as j:
                        position = (words + j).load() & self.position_mask
                        low_bits = (self.key(position) - lowest) & self.position_mask
                        (words + j).store(low_bits << bits | position)
                    _sort(e, words + start.get(), i - start.get())
                start.set(i)

    def positions(self, words: Pointer, out: Pointer, count: Value) -> None:
        for i, width in each_vector(count, self.lanes):
            (out + i).store((words + i).load(width) & self.position_mask)

    def bound(self, minima: Pointer, k: Value) -> Value:
        """A key that at least `k` do not exceed, and seldom many more.

        Fold the line into at least `2 k` columns. Each column's least key is another element's.
        """
        e, lanes = self.e, self.lanes
        columns = (2 * k + (_LEAST_MINIMA - 1)) & -_LEAST_MINIMA
        bound = Cell(e.constant(-1, minima.dtype))
        with e.when(2 * columns <= self.length):
            with e.loop(0, columns, lanes) as j:
                (minima + j).store(self.key(j, lanes))
            with (
                e.loop(columns, self.length - columns + 1, columns) as row,
                e.loop(0, columns, _LEAST_MINIMA) as first,
            ):
                for j in (first + offset for offset in range(0, _LEAST_MINIMA, lanes)):
                    (minima + j).store((minima + j).load(lanes).minimum(self.key(row + j, lanes)))
            _sort(e, minima, columns)
            bound.set((minima + (k - 1)).load())
        return bound.get()

    def collect(self, words: Pointer, k: Value) -> Value:
        """List the positions with keys up to the bound. After the first `k`, a tie cannot win."""
        e, bound = self.e, self.bound(words.to(_key_dtype(self.line.dtype)), k)
        count, limit = Cell(e.constant(0)), Cell(bound)
        for i, width in each_vector(self.length, 2 * self.lanes):
            passing = Cell(mask_bits(self.key(i, width) <= limit.get()))
            remains = Cell(passing.get().differs(0))
            with e.loop(0, width, only_while=remains):
                (words + count.get()).store((i + count_bits("cttz", passing.get())).cast("uint64"))
                count.set(count.get() + 1)
                limit.set(bound - ((count.get() >= k) & (bound > 0)).cast(bound.dtype))
                passing.set(passing.get() & (passing.get() - 1))
                remains.set(passing.get().differs(0))
        return count.get()


@dataclass(eq=False, kw_only=True)
class RankStep(BatchStep):
    descending: bool
    threads: int  # That share one line.
    selects: bool  # It may be asked for fewer than all the positions.

    def scratch_bytes(self, tile: Size) -> Size:
        line = self.operands[0]
        each = 8 if self.selects else (8 + COUNTER_BYTES) * (line.buffer.dtype in DISCRETE)
        return each * line.sizes[-1]

    def emit_item(self, e: KernelEmitter, vectors: Vectors, *starts: Any) -> None:
        (line, out), (result,) = starts, self.results
        assert result is not None
        length, k = e.argument(self.operands[0].sizes[-1]), e.argument(result.sizes[-1])
        ranking = _Ranking(e, line, length, self.descending, vectors.lanes(line.dtype))
        with e.when(k > 0):
            words = e.address(SCRATCH, "uint64") if self.selects else out.to("uint64")
            count = ranking.collect(words, k) if self.selects else length
            ranking.rank(words, count, e.argument(self.threads), of_candidates=self.selects)
            ranking.positions(words, out, k)


def _fields(
    builder: StepBuilder, op: SortLines | RankLines, batch: Sequence[Size]
) -> dict[str, Any]:
    """Threads share the lines or, if there is only one, its sort."""
    is_alone = all(size == 1 for size in batch)
    return {
        "descending": op.descending,
        "threads": builder.threads if is_alone else 1,
        "whole": is_alone,
    }


def add_sort(
    builder: StepBuilder, op: SortLines, operands: Sequence[View], results: Sequence[Any]
) -> None:
    *batch, length = operands[0].sizes
    work = _SORTING_COST * length
    builder.add(
        SortStep.of(batch, operands, results, work, label="sort", **_fields(builder, op, batch))
    )


def add_ranking(
    builder: StepBuilder, op: RankLines, operands: Sequence[View], results: Sequence[Any]
) -> None:
    (*batch, length), k = operands[0].sizes, results[0].sizes[-1]
    work, selects = _SELECTING_COST * length + 2 * _SORTING_COST * k, k != length
    label = "topk" if selects else "argsort"
    builder.add(
        RankStep.of(
            batch,
            operands,
            results,
            work,
            label=label,
            selects=selects,
            **_fields(builder, op, batch),
        )
    )
