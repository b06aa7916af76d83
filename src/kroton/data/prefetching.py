"""Prepare the next items while the present one is used."""

from __future__ import annotations

import queue
import threading
from collections.abc import Generator, Iterable, Iterator
from typing import Any, TypeVar

from kroton.tensor.arguments import whole_number

Item = TypeVar("Item")


def _ahead_of(items: Iterator[Item], ahead: int) -> Generator[Item, None, None]:
    ready: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()
    room, abandoned = threading.Semaphore(ahead), threading.Event()

    def work() -> None:
        try:
            while room.acquire() and not abandoned.is_set():
                ready.put((next(items), None))
        except BaseException as error:
            ready.put((None, error))

    # A daemon, so that a source that waits for ever cannot keep the process alive.
    threading.Thread(target=work, name="kroton prefetch", daemon=True).start()
    try:
        while True:
            item, error = ready.get()
            if isinstance(error, StopIteration):
                return
            if error is not None:
                raise error
            room.release()
            yield item
    finally:
        abandoned.set()
        room.release()


def prefetch(items: Iterable[Item], ahead: int = 2) -> Iterator[Item]:
    """The same items, of which a thread makes up to `ahead` before they are asked for.

    An error in making one is raised where that item would have been given.

    >>> list(prefetch(n * n for n in range(4)))
    [0, 1, 4, 9]
    """
    return _ahead_of(iter(items), whole_number("ahead", ahead, 1))
