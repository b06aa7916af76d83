"""Transform as many lines at once as a vector has lanes, in a block that stays in the cache.

A block holds one vector for each real number of a line, so a complex point is two vectors, and no
lane ever meets another. The length is known only at run time.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from kroton.core.dtypes import complex_dtype
from kroton.targets.cpu.emitter import Cell, Pointer, Value, transposed
from kroton.targets.cpu.fourier.butterflies import Pair, butterfly
from kroton.targets.cpu.machine import Vectors

_RADICES = (2, 3, 5, 7, 4, 8)  # With code of their own. The last that divides a length is taken.


def procedure(method: Callable[..., None]) -> Callable[..., None]:
    """Emit a method once, and call it. Its first operand is a pointer, and numbers are int64."""

    @functools.wraps(method)
    def call(self: Any, first: Pointer, *others: Any) -> None:
        first.emitter.procedure(method.__name__, functools.partial(method, self), [first, *others])

    return call


def cases(condition: Value) -> Iterator[bool]:
    """The body of a loop over this is emitted twice: where the condition holds, and where not."""
    for holds in (True, False):
        with condition.emitter.when(condition if holds else ~condition):
            yield holds


@dataclass(frozen=True)
class Points:
    """The complex points of a block."""

    real: Pointer
    imag: Pointer
    lanes: int

    def __getitem__(self, row: Value | int) -> Pair:
        offset = row * (2 * self.lanes)
        return Pair((self.real + offset).load(self.lanes), (self.imag + offset).load(self.lanes))

    def __setitem__(self, row: Value | int, z: Pair) -> None:
        offset = row * (2 * self.lanes)
        (self.real + offset).store(z.real)
        (self.imag + offset).store(z.imag)

    def from_row(self, row: Value) -> Points:
        offset = row * (2 * self.lanes)
        return Points(self.real + offset, self.imag + offset, self.lanes)


class Blocks:
    """The procedures on blocks. `width` lanes hold lines, and `inverse` is 0 or 1."""

    def __init__(self, dtype: str, vectors: Vectors) -> None:
        self.dtype, self.complex, self.lanes = dtype, complex_dtype(dtype), vectors.lanes(dtype)
        self._at_once = vectors.registers // 8

    def points(self, block: Pointer, inverse: Value | int = 0) -> Points:
        swap = inverse * self.lanes
        return Points(block + swap, block + (self.lanes - swap), self.lanes)

    def _masks(self, width: Value) -> Iterator[Value | None]:
        for is_full in cases(width.equals(self.lanes)):
            yield None if is_full else width.emitter.first_lanes(width, self.lanes)

    @procedure
    def read_reals(
        self, block: Pointer, source: Pointer, stride: Value, count: Value, width: Value
    ) -> None:
        """From lines that lie side by side, whose points are `stride` apart."""
        for mask in self._masks(width):
            with block.emitter.loop(0, count) as i:
                (block + i * self.lanes).store((source + i * stride).load(self.lanes, mask))

    @procedure
    def write_reals(
        self, block: Pointer, target: Pointer, stride: Value, count: Value, width: Value
    ) -> None:
        for mask in self._masks(width):
            with block.emitter.loop(0, count) as i:
                (target + i * stride).store((block + i * self.lanes).load(self.lanes), mask)

    @procedure
    def read_points(
        self, block: Pointer, source: Pointer, stride: Value, count: Value, width: Value
    ) -> None:
        for mask in self._masks(width):
            with block.emitter.loop(0, count) as i:
                self.points(block)[i] = Pair.of((source + i * stride).load(self.lanes, mask))

    @procedure
    def write_points(
        self, block: Pointer, target: Pointer, stride: Value, count: Value, width: Value
    ) -> None:
        for mask in self._masks(width):
            with block.emitter.loop(0, count) as i:
                (target + i * stride).store(self.points(block)[i].joined, mask)

    def _squares(
        self, start: Pointer, count: Value, width: Value
    ) -> Iterator[tuple[Value, list[Pointer], Value | None]]:
        """Each square's first row, its lines and their mask. Spare lanes repeat the last line."""
        e, lanes = start.emitter, self.lanes
        lines = [(start + (width - 1).minimum(lane) * count).opaque() for lane in range(lanes)]
        whole = count & -lanes
        with e.loop(0, whole, lanes) as row:
            yield row, [line + row for line in lines], None
        with e.when(whole < count):
            yield whole, [line + whole for line in lines], e.first_lanes(count - whole, lanes)

    @procedure
    def read_lines(self, block: Pointer, source: Pointer, count: Value, width: Value) -> None:
        """From lines of `count` real numbers, which follow one another."""
        for row, lines, mask in self._squares(source, count, width):
            square = block + row * self.lanes
            for i, vector in enumerate(transposed([p.load(self.lanes, mask) for p in lines])):
                (square + i * self.lanes).store(vector)

    @procedure
    def write_lines(self, block: Pointer, target: Pointer, count: Value, width: Value) -> None:
        """The spare lanes go first, so that the last line overwrites them."""
        for row, lines, mask in self._squares(target, count, width):
            square = block + row * self.lanes
            rows = [(square + i * self.lanes).load(self.lanes) for i in range(self.lanes)]
            for line, vector in reversed(list(zip(lines, transposed(rows), strict=True))):
                line.store(vector, mask)

    @procedure
    def transform(
        self, block: Pointer, spare: Pointer, count: Value, roots: Pointer, inverse: Value
    ) -> None:
        """In place, by Stockham's passes from one block to the other. `roots` has `count` of 1."""
        e = block.emitter
        left, done, current = Cell(count), Cell(e.constant(1)), Cell(e.constant(True, "bool"))
        goes_on = Cell(count > 1)
        with e.loop(0, count, only_while=goes_on):
            length, stride, radix = left.get(), done.get(), self._radix(left.get())
            rest = (length.cast("uint32") // radix.cast("uint32")).cast("int64")
            has_code = functools.reduce(Value.__or__, map(radix.equals, _RADICES))
            # The last pass of a butterfly writes the very rows that it reads.
            to_block = ~current.get() | (has_code & rest.equals(1))
            source = self.points(block.where(current.get(), spare), inverse)
            target = self.points(block.where(to_block, spare), inverse)
            for each in _RADICES:
                with e.when(radix.equals(each)):
                    self._pass(each, source, target, rest, stride, roots)
            with e.when(~has_code):
                self._prime_pass(radix, source, target, rest, stride, roots)
            left.set(rest)
            done.set(stride * radix)
            current.set(to_block)
            goes_on.set(rest > 1)
        with e.when(~current.get()), e.loop(0, count) as i:
            self.points(block)[i] = self.points(spare)[i]

    @staticmethod
    def _radix(length: Value) -> Value:
        e = length.emitter
        radix = e.constant(0)
        for each in _RADICES:
            radix = (length.cast("uint32") % each).equals(0).select(each, radix)
        found, is_missing = Cell(length.equals(16).select(4, radix)), Cell(radix.equals(0))
        with e.loop(11, length + 1, 2, only_while=is_missing) as divisor:
            found.set(divisor)
            is_missing.set((length.cast("uint32") % divisor.cast("uint32")).differs(0))
        return found.get()

    def _pass(
        self, radix: int, source: Points, target: Points, rest: Value, stride: Value, roots: Pointer
    ) -> None:
        """`stride` transforms of `radix * rest` points become `radix * stride` of `rest`."""
        e, apart = rest.emitter, rest * stride

        def butterflies(first: Value | None) -> None:
            with e.loop(0, stride) as offset:
                read = source.from_row(offset if first is None else first + offset)
                written = target.from_row(offset if first is None else first * radix + offset)
                for k, z in enumerate(butterfly([read[apart * j] for j in range(radix)])):
                    if first is not None and k:
                        z *= self.root(roots + first * k)
                    written[stride * k] = z

        butterflies(None)
        with e.loop(stride, apart, stride) as first:
            butterflies(first)

    def _prime_pass(
        self,
        radix: Value,
        source: Points,
        target: Points,
        rest: Value,
        stride: Value,
        roots: Pointer,
    ) -> None:
        """As `_pass`, with the butterfly of an odd length as loops. It spoils the source."""
        e, apart, half = rest.emitter, rest * stride, (radix + 1) >> 1
        count = apart * radix
        with e.loop(0, apart, stride) as first, e.loop(0, stride) as offset:
            read, written = source.from_row(first + offset), target.from_row(first * radix + offset)
            total = _Total(read[0])
            with e.loop(1, half) as j:
                a, b = read[apart * j], read[apart * (radix - j)]
                read[apart * j], read[apart * (radix - j)] = a + b, a - b
                total.set(total.get() + (a + b))
            written[0] = total.get()
            with e.loop(1, half, self._at_once) as least:
                # Several results share each load. Those past the last one repeat it.
                ks = [(least + i).minimum(half - 1) for i in range(self._at_once)]
                zero = e.constant(0, self.dtype, self.lanes)
                sums = [(_Total(read[0]), _Total(Pair(zero, zero))) for _ in ks]
                powers = [(Cell(e.constant(0)), k * apart) for k in ks]
                with e.loop(1, half) as j:
                    a, b = read[apart * j], read[apart * (radix - j)]
                    for (even, odd), (power, step) in zip(sums, powers, strict=True):
                        moved = power.get() + step
                        power.set((moved < count).select(moved, moved - count))
                        root = self.root(roots + power.get())
                        even.set(a.scaled(root.real, even.get()))
                        odd.set(b.scaled(root.imag, odd.get()))
                for k, (even, odd) in zip(ks, sums, strict=True):
                    a, b = even.get(), odd.get().turned
                    for row, z in (k, a - b), (radix - k, a + b):
                        written[stride * row] = z * self.root(roots + first * row)

    def root(self, place: Pointer) -> Pair:
        """One complex number, for all the lanes."""
        parts = place.to(self.dtype)
        return Pair(parts.load(), (parts + 1).load())


class _Total:
    def __init__(self, z: Pair) -> None:
        self._real, self._imag = Cell(z.real), Cell(z.imag)

    def get(self) -> Pair:
        return Pair(self._real.get(), self._imag.get())

    def set(self, z: Pair) -> None:
        self._real.set(z.real)
        self._imag.set(z.imag)
