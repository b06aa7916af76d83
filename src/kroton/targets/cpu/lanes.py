"""Walking a line a vector at a time, and looking across the lanes of one."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from kroton.targets.cpu.emitter import Value


def each_vector(count: Value, lanes: int) -> Iterator[tuple[Value, int]]:
    """A position and a number of lanes, for the loop over whole vectors and then for the rest."""
    whole = count & -lanes
    with count.emitter.loop(0, whole, lanes) as position:
        yield position, lanes
    with count.emitter.loop(whole, count) as position:
        yield position, 1


def across_lanes(combine: Callable[[Value, Value], Value], x: Value) -> Value:
    while x.lanes > 1:
        half = x.lanes // 2
        x = combine(x.shuffle(range(half)), x.shuffle(range(half, x.lanes)))
    return x


def mask_bits(mask: Value) -> Value:
    """An int64 with a bit for each lane."""
    e, packed = mask.emitter, f"i{mask.lanes}"
    return e.value("int64", 1, f"zext {packed} {e.assign(f'bitcast {mask} to {packed}')} to i64")


def count_bits(kind: str, word: Value) -> Value:
    """The leading ("ctlz") or trailing ("cttz") zeros of a 64-bit word."""
    e = word.emitter
    return e.call(f"llvm.{kind}.i64", word.dtype, 1, [word, e.constant(False, "bool")])
