"""The switches that govern how graphs are built and run."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Modes:
    auto_forward = recompute = no_grad = False
    edits = 0  # Counts changes to graphs that have been run. Each one voids all schedules.


modes = Modes()


@contextmanager
def switched(name: str, value: Any) -> Iterator[None]:
    before = getattr(modes, name)
    setattr(modes, name, bool(value))
    try:
        yield
    finally:
        setattr(modes, name, before)
