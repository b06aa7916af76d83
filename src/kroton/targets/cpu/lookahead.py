"""Fetch what a product will want next, a few cache lines at a time, while its arithmetic goes on.

Many fetches at once would take all the core's room for misses, and stall the loads beside them.
"""

from __future__ import annotations

from collections.abc import Callable

from kroton.targets.cpu.emitter import Cell, Pointer, Value

LINE_BYTES = 64
_PIECE_BYTES = 4 * LINE_BYTES
_MOST_PIECES = 4  # In one turn.


class Lookahead:
    """Goes evenly through some runs of memory in `turns` calls of `fetch`.

    `start_of(n)` is where run `n` starts, and `length` is in bytes.
    """

    def __init__(
        self, start_of: Callable[[Value], Pointer], runs: Value, length: Value, turns: Value
    ) -> None:
        self._start_of, self._runs, self._length, self._turns = start_of, runs, length, turns
        pieces = runs * ((length + (_PIECE_BYTES - 1)) // _PIECE_BYTES)
        self._pieces = pieces.maximum(0).minimum(turns * _MOST_PIECES)
        self._due, self._run, self._within = (Cell(runs.emitter.constant(0)) for _ in range(3))

    def fetch(self) -> None:
        """A turn earns `pieces` and a piece costs `turns`, as in Bresenham's method."""
        e = self._runs.emitter
        with e.loop(self._due.get(), self._pieces, self._turns) as due:
            run, within = self._run.get(), self._within.get()
            first = self._start_of(run.minimum(self._runs - 1)).to("uint8") + within
            for line in range(0, _PIECE_BYTES, LINE_BYTES):
                (first + line).prefetch()
            goes_on = within + _PIECE_BYTES < self._length
            self._run.set(goes_on.select(run, run + 1))
            self._within.set(goes_on.select(within + _PIECE_BYTES, 0))
            self._due.set(due + self._turns)
        self._due.set(self._due.get() - self._pieces)
