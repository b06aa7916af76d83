"""LU factorisation with row exchanges, in place, by recursion over halves of the columns.

    factor the left half;  U12 = L11 \\ A12;  A22 -= L21 @ U12;  factor the right half

A panel that ends the recursion is copied to scratch, where each row is one vector. Whole rows of
the matrix are exchanged at once, so no exchange is left for later.
"""

from __future__ import annotations

import functools

from kroton.targets.cpu.emitter import Cell, Emitter, Pointer, Value
from kroton.targets.cpu.linalg.blocks import BLOCK, Calls, Matrix, Shape, first_half
from kroton.targets.cpu.machine import Vectors

PANEL = BLOCK // 2


def _exchange(first: Pointer, second: Pointer, lanes: int = 1) -> None:
    kept = first.load(lanes)
    first.store(second.load(lanes))
    second.store(kept)


class _Largest:
    """The first row whose candidate for a pivot is the largest so far."""

    def __init__(self, dtype: str, row: Value) -> None:
        self._size, self.row = Cell(row.emitter.constant(-1, dtype)), Cell(row)

    def restart(self, row: Value) -> None:
        self._size.set(row.emitter.constant(-1, self._size.get().dtype))
        self.row.set(row)

    def offer(self, row: Value, candidate: Value) -> None:
        size, largest = candidate.intrinsic("fabs"), self._size.get()
        self.row.set((size > largest).select(row, self.row.get()))
        self._size.set(size.maximum(largest))


@functools.cache
def lu_text(dtype: str, vectors: Vectors) -> str:
    """It takes the table, a dense matrix and its order, a range of columns, and what it updates:
    the order of the rows, and the sign of that.
    """
    e, lanes = Emitter(7), vectors.lanes(dtype)
    table, start, order, left, width, *updated = e.parameters
    calls, a = Calls(e, e.pointer(table, "int64")), Matrix(e.pointer(start, dtype), order)
    numbers, sign = e.pointer(updated[0], "int32"), e.pointer(updated[1], dtype)
    height, corner = order - left, a.corner(left, left)
    with e.when(width <= PANEL):
        panel = Matrix(calls.scratch(dtype), PANEL)
        with e.when(width < PANEL), e.loop(0, height) as i:
            panel.at(i, 0).store(e.constant(0, dtype, PANEL))
        calls.copy(height, width, corner, panel)
        largest = _Largest(dtype, e.constant(0))
        with e.loop(0, height) as i:
            largest.offer(i, panel.at(i, 0).load())
        with e.loop(0, width) as k:
            chosen = largest.row.get()
            with e.when(chosen.differs(k)):
                _exchange(panel.at(k, 0), panel.at(chosen, 0), PANEL)
                _exchange(numbers + (left + k), numbers + (left + chosen))
                sign.store(-sign.load())
                rows, whole = (a.at(left + k, 0), a.at(left + chosen, 0)), order & -lanes
                for first, stop, count in ((e.constant(0), whole, lanes), (whole, order, 1)):
                    with e.when(order > PANEL), e.loop(first, stop, count) as j:
                        _exchange(rows[0] + j, rows[1] + j, count)
            pivot, following = panel.at(k, k).load(), (k + 1).minimum(PANEL - 1)
            divisor = pivot.equals(0).select(1, pivot)
            beyond = e.constants(range(PANEL), dtype) > k.cast(dtype)
            negated = beyond.select(-panel.at(k, 0).load(PANEL), 0)
            largest.restart(k + 1)
            with e.loop(k + 1, height) as i:
                row = panel.at(i, 0)
                multiplier = (row + k).load() / divisor
                candidate = multiplier.fma(-panel.at(k, following).load(), (row + following).load())
                row.store(multiplier.fma(negated, row.load(PANEL)))
                (row + k).store(multiplier)
                largest.offer(i, candidate)
        calls.copy(height, width, panel, corner)
    with e.when(width > PANEL):
        half = first_half(width)
        rest, beside = width - half, corner.corner(0, half)
        calls.recurse(start, order, left, half, *updated)
        calls.substitute((half, rest), corner, beside, beside, lower=True, unit=True)
        sizes, below = (height - half, rest, half), corner.corner(half, 0)
        calls.multiply(sizes, below, beside, corner.corner(half, half), Shape.SUBTRACTS)
        calls.recurse(start, order, left + half, rest, *updated)
    return e.text()
