"""The plan of a transform: how its length is factored, and its tables of roots of unity.

A routine makes it, so a new length runs no Python. It is a header of words, and then the tables.
With `w(n) = exp(-2j * pi / n)`, a complex transform of `n = columns * rows` points has:

| Table | Holds |
|---|---|
| `roots` | The powers of `w(n)`, if the lines are short enough to be transformed in a block |
| `column_roots`, `row_roots` | Those of `w(columns)` and of `w(rows)` |
| `twiddles` | `w(n) ** (row * column)`, in blocks of columns |
| `weights` | `(1 - 1j * w(2 * n) ** k) / 2`, for the transform of `2 * n` real numbers |

A length with a large prime factor is a convolution of a `padded` length instead (Bluestein's
method), with a `chirp`, the transform of its conjugate as the `filter`, and an `inner` plan.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from kroton.core import sizes as sz
from kroton.core.sizes import Size
from kroton.targets.cpu.emitter import BITS, Cell, Pointer, Value
from kroton.targets.cpu.fourier.blocks import Blocks, cases, procedure
from kroton.targets.cpu.fourier.butterflies import Pair

LONGEST_IN_A_BLOCK = 2048
# Every length with no larger factor has two that are at most `most_rows` of it.
_LARGEST_PRIME = 61
_SIZES = ("padded", "columns", "rows")
_TABLES = ("roots", "column_roots", "row_roots", "twiddles", "weights", "chirp", "filter", "inner")
_HEADER_WORDS = 16
_TAYLOR_TERMS = {"float32": 6, "float64": 10}


def plan_elements(length: Size) -> Size:
    """Room for any plan, in real numbers. A padded length is less than three times the length."""
    return 17 * length + 10240


def most_rows(length: Size) -> Size:
    """Of any block, even for the padded length."""
    return sz.minimum(3 * length, sz.maximum(length // 8, LONGEST_IN_A_BLOCK))


def complex_length(length: Value, is_real: Value) -> Value:
    """An even number of real points are taken in pairs."""
    return (is_real & (length & 1).equals(0)).select(length >> 1, length)


class Plan:
    def __init__(self, start: Pointer) -> None:
        self.start, self._header = start, start.to("int64")

    def word(self, name: str) -> Pointer:
        return self._header + (_SIZES + _TABLES).index(name)

    def __getitem__(self, name: str) -> Value:
        return self.word(name).load()

    def table(self, name: str) -> Pointer:
        return self.start + self[name]


class Planner(Blocks):
    """Plans are addressed in complex numbers. Tables are written in whole vectors."""

    def _unit(self, powers: Value, order: Value) -> Pair:
        """`w(order) ** powers`, for powers in float64. The angle's reduction is exact."""
        whole = order.cast("float64")
        quadrants = (powers * (4 / whole)).intrinsic("rint")
        angle = (quadrants * whole - 4 * powers) / whole * (math.pi / 2)
        square, terms = angle * angle, _TAYLOR_TERMS[self.dtype]

        def series(first: int) -> Value:
            last, *others = ((-1) ** k / math.factorial(2 * k + first) for k in range(terms)[::-1])
            total = angle.emitter.constant(last, "float64", angle.lanes)
            for coefficient in others:
                total = total.fma(square, coefficient)
            return total

        z = Pair(series(0).cast(self.dtype), (series(1) * angle).cast(self.dtype))
        turns = quadrants.cast("int32")
        for bit, moved in (1, lambda z: z.turned), (2, lambda z: Pair(-z.real, -z.imag)):
            has, other = (turns & bit).differs(0), moved(z)
            z = Pair(has.select(other.real, z.real), has.select(other.imag, z.imag))
        return z

    def _positions(self, first: Value) -> Value:
        return first.emitter.constants(range(self.lanes), "float64") + first.cast("float64")

    def _fill(self, table: Pointer, count: Value, entry: Callable[[Value], Pair]) -> None:
        with table.emitter.loop(0, count, self.lanes) as first:
            (table + first).store(entry(first).joined)

    @procedure
    def _fill_roots(self, table: Pointer, count: Value) -> None:
        self._fill(table, count, lambda first: self._unit(self._positions(first), count))

    def _taker(self, plan: Plan, used: Cell) -> Callable[[str, Value], Pointer]:
        def take(name: str, count: Value) -> Pointer:
            plan.word(name).store(offset := used.get())
            used.set(offset + ((count + self.lanes - 1) & -self.lanes))
            return plan.start + offset

        return take

    def _header(self, start: Pointer) -> Cell:
        return Cell(start.emitter.constant(_HEADER_WORDS * 64 // BITS[self.complex]))

    def _rows(self, length: Value) -> Value:
        """The factor that leaves the fewest lanes idle, in blocks that are not much too long."""
        e, lanes = length.emitter, self.lanes
        best, least = Cell(e.constant(1)), Cell(e.constant(2**62))
        root = length.cast("float64").intrinsic("sqrt").cast("int64")
        longest = (length >> 5).maximum(LONGEST_IN_A_BLOCK)
        with e.loop(1, root + 1) as rows:
            columns = length // rows
            with e.when((columns * rows).equals(length) & (columns <= longest)):
                vectors = (columns + lanes - 1) // lanes * rows + (
                    rows + lanes - 1
                ) // lanes * columns
                with e.when(vectors + columns < least.get()):
                    best.set(rows)
                    least.set(vectors + columns)
        return best.get()

    @procedure
    def _plan_factors(self, start: Pointer, length: Value, first_free: Value) -> None:
        e, plan, rows = start.emitter, Plan(start), self._rows(length)
        columns, take = length // rows, self._taker(plan, Cell(first_free))
        for name, size in zip(_SIZES, (e.constant(0), columns, rows), strict=True):
            plan.word(name).store(size)
        with e.when(length <= LONGEST_IN_A_BLOCK):
            self._fill_roots(take("roots", length), length)
        self._fill_roots(take("column_roots", columns), columns)
        self._fill_roots(take("row_roots", rows), rows)
        twiddles = take("twiddles", length).to(self.dtype)  # It is last, so it may be longer.
        with e.loop(0, columns, self.lanes) as first, e.loop(0, rows) as row:
            powers = self._positions(first) * row.cast("float64")
            self.points(twiddles + first * rows * 2)[row] = self._unit(powers, length)

    @staticmethod
    def _has_small_factors(length: Value) -> Value:
        e, left = length.emitter, Cell(length // (length & -length))
        has_more = Cell(left.get() > 1)
        with e.loop(3, _LARGEST_PRIME + 1, 2, only_while=has_more) as divisor:
            divides = Cell((left.get() % divisor).equals(0))
            with e.loop(0, length, only_while=divides):
                left.set(left.get() // divisor)
                divides.set((left.get() % divisor).equals(0))
            has_more.set(left.get() > 1)
        return ~has_more.get()

    def make(
        self, start: Pointer, length: Value, is_real: Value, transform: Callable[..., None]
    ) -> None:
        """`transform(plan, count, line)` transforms a line in place."""
        e, plan, used = start.emitter, Plan(start), self._header(start)
        count, take = complex_length(length, is_real), self._taker(plan, used)

        def weight(first: Value) -> Pair:
            z = self._unit(self._positions(first), length).turned
            return Pair(z.real + 1, z.imag).scaled(0.5)

        def chirp(first: Value) -> Pair:
            places = e.constants(range(self.lanes), "int64") + first
            return self._unit((places * places % (2 * count)).cast("float64"), 2 * count)

        with e.when(count < length):
            self._fill(take("weights", count + 1), count + 1, weight)
        for has_small_factors in cases(self._has_small_factors(count)):
            if has_small_factors:
                self._plan_factors(start, count, used.get())
                continue
            padded = self._padded(2 * count - 1)
            plan.word("padded").store(padded)
            self._fill(chirps := take("chirp", count), count, chirp)
            (line := take("filter", padded)).clear(padded)
            with e.loop(0, count) as i:
                z = self.root(chirps + i).conjugate.scaled(1 / padded.cast(self.dtype)).joined
                (line + i).store(z)
                (line + i.equals(0).select(0, padded - i)).store(z)
            self._plan_factors(inner := take("inner", padded), padded, self._header(start).get())
            transform(inner, padded, line)

    @staticmethod
    def _padded(least: Value) -> Value:
        """The first of 1, 2, 4 and so on, times 4, 5 or 6, that is long enough."""
        e = least.emitter
        unit, is_short = Cell(e.constant(1)), Cell(least > 8)
        with e.loop(0, least, only_while=is_short):
            unit.set(unit.get() * 2)
            is_short.set(least > unit.get() * 8)
        five, six, eight = (unit.get() * factor for factor in (5, 6, 8))
        return (least <= five).select(five, (least <= six).select(six, eight))
