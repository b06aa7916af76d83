"""A lock between processes. kroton's cache needs none, but clients guard their own files by it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import IO, Any

from kroton.extend.system import lock_file

from ..configdefaults import config

_held: list[tuple[str, IO[str] | None]] = []  # No file where this process had the lock already.


def get_lock(lock_dir: str | None = None, **options: Any) -> None:
    """Wait for the lock. It cannot go stale, so Theano's options for timeouts are not needed."""
    path = os.path.abspath(lock_dir or os.path.join(config.compiledir, "lock_dir"))
    file = None
    if path not in dict(_held):
        os.makedirs(path, exist_ok=True)
        file = open(os.path.join(path, "lock"), "a")  # noqa: SIM115
        lock_file(file.fileno())
    _held.append((path, file))


def release_lock() -> None:
    if not _held:
        raise RuntimeError("release_lock was called, but no lock is held")
    if file := _held.pop()[1]:
        file.close()


@contextlib.contextmanager
def lock_ctx(
    lock_dir: str | None = None, keep_lock: bool = False, **options: Any
) -> Iterator[None]:
    get_lock(lock_dir)
    try:
        yield
    finally:
        if not keep_lock:
            release_lock()
