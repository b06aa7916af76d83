"""Which epoch each loop over some batches gets, and where a checkpoint would resume."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(eq=False)
class Cursor:
    """The place of one loop."""

    epoch: int
    position: int = 0
    claimed: bool = False
    may_enclose: bool = False  # Not after one batch: programs keep the iterators that they peek at.


class Progress:
    """`cursor` is that of the latest loop to give a batch or, unclaimed, that of the next loop."""

    def __init__(self, epoch: int = 0, position: int = 0, next_epoch: int = 0) -> None:
        self.cursor = Cursor(epoch, position)
        self.next_epoch = max(next_epoch, epoch + 1)  # No cursor has had this one, or any later.
        self._open: list[Cursor] = []

    def place(self) -> tuple[int, int, int]:
        """The arguments that make a `Progress` resume here."""
        return self.cursor.epoch, self.cursor.position, self.next_epoch

    def _unused_epoch(self) -> Cursor:
        self.next_epoch += 1
        return Cursor(self.next_epoch - 1)

    @contextmanager
    def loop(self, outermost: bool) -> Iterator[Cursor]:
        """A cursor for a new loop. If that is left early, its place stays for checkpoints."""
        cursor = self.cursor = self._unused_epoch() if self.cursor.claimed else self.cursor
        cursor.claimed, cursor.may_enclose = True, outermost
        self._open = [cursor] if outermost else [*self._open, cursor]
        try:
            yield cursor
        finally:
            self._close(cursor)

    def advance(self, cursor: Cursor) -> None:
        cursor.position += 1
        cursor.may_enclose |= cursor.position > 1
        if not self.cursor.claimed:  # No loop has come for that epoch, so it is still unused.
            self.next_epoch = self.cursor.epoch
        self.cursor = cursor

    def finish(self, cursor: Cursor) -> None:
        """The loop has had the whole of its epoch."""
        self._close(cursor)
        if self.cursor is cursor:
            self.cursor = self._unused_epoch()

    def _close(self, cursor: Cursor) -> None:
        self._open = [other for other in self._open if other is not cursor]
        if self.cursor is cursor:
            self.cursor = next((x for x in reversed(self._open) if x.may_enclose), cursor)
