"""Sorting integers by counting them, where their range is narrow or they are spread evenly.

Each function decides from the data, and says whether it has sorted them.
"""

from __future__ import annotations

from kroton.targets.cpu.emitter import Cell, Pointer, Value
from kroton.targets.cpu.lanes import count_bits

_FEWEST = 1024
_MOST_BUCKETS = 1 << 18  # More would miss the cache at every element.
_FULLEST_BUCKET = 16
COUNTER_BYTES = 4


def _count(items: Pointer, length: Value, lowest: Value, shift: Value, counters: Pointer) -> None:
    with length.emitter.loop(0, length) as i:
        counter = counters + (((items + i).load() - lowest) >> shift).cast("int64")
        counter.store(counter.load() + 1)


def _is_countable(length: Value) -> Value:
    return (length >= _FEWEST) & (length < 1 << 8 * COUNTER_BYTES)


def sort_narrow_range(
    keys: Pointer, length: Value, lowest: Value, highest: Value, scratch: Pointer, lanes: int
) -> Value:
    """`scratch` has room for a counter for each key."""
    e, counters = length.emitter, scratch.to("uint32")
    span = (highest - lowest).cast("uint64")
    is_narrow = _is_countable(length) & (span < (length >> 1).minimum(_MOST_BUCKETS).cast("uint64"))
    with e.when(is_narrow):
        buckets, written = span.cast("int64") + 1, Cell(e.constant(0))
        counters.clear(buckets)
        _count(keys, length, lowest, e.constant(0, keys.dtype), counters)
        with e.loop(0, buckets) as bucket:
            end = written.get() + (counters + bucket).load().cast("int64")
            key = (lowest + bucket.cast(keys.dtype)).splat(lanes)
            with e.loop(written.get(), end, lanes) as i:
                (keys + i).store(key, e.first_lanes(end - i, lanes))
            written.set(end)
    return is_narrow


def sort_by_buckets(
    words: Pointer, length: Value, highest: Value, sorted_bits: Value, scratch: Pointer, lanes: int
) -> Value:
    """The words already ascend in their low `sorted_bits`, and none exceeds `highest`.

    `scratch` has room for a word and a counter for each word.
    """
    e, copies = length.emitter, scratch.to("uint64")
    counters, is_done = (copies + length).to("uint32"), Cell(e.constant(False, "bool"))
    bucket_bits = 63 - count_bits("ctlz", length.maximum(2).cast("uint64"))
    shift = (64 - count_bits("ctlz", highest)).maximum(sorted_bits + bucket_bits) - bucket_bits
    buckets = (highest >> shift).cast("int64") + 1
    with e.when(_is_countable(length) & (buckets <= _MOST_BUCKETS)):
        counters.clear(buckets)
        _count(words, length, e.constant(0, "uint64"), shift, counters)
        total, fullest = Cell(e.constant(0, "uint32")), Cell(e.constant(0, "uint32"))
        with e.loop(0, buckets) as bucket:
            count = (counters + bucket).load()
            (counters + bucket).store(total.get())
            total.set(total.get() + count)
            fullest.set(fullest.get().maximum(count))
        rounds = shift.equals(sorted_bits).select(0, fullest.get().cast("int64"))
        is_done.set(rounds <= _FULLEST_BUCKET)
        with e.when(is_done.get()):
            copies.copy_from(words, length)
            with e.loop(0, length) as i:
                word = (copies + i).load()
                counter = counters + (word >> shift).cast("int64")
                place = counter.load()
                counter.store(place + 1)
                (words + place.cast("int64")).store(word)
            with e.loop(0, rounds) as turn:
                _order_pairs(words + (turn & 1), length - (turn & 1), lanes)
    return is_done.get()


def _order_pairs(words: Pointer, length: Value, lanes: int) -> None:
    """One round of an odd-even transposition sort, of which n sort any run of n words."""
    whole = length & -lanes
    for start, stop, width in ((0, whole, lanes), (whole, length & -2, 2)):
        with length.emitter.loop(start, stop, width) as i:
            x = (words + i).load(width)
            other = x.shuffle([lane ^ 1 for lane in range(width)])
            picks = [lane + width * (lane & 1) for lane in range(width)]
            (words + i).store(x.minimum(other).shuffle(picks, x.maximum(other)))
