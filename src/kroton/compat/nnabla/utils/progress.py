"""Report how far a long job has come, to a file and to a callback."""

from __future__ import annotations

import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from .._io import write

__all__ = ["configure_progress", "progress"]

_SECONDS_BETWEEN_WRITES = 1
_report = SimpleNamespace(path="", callback=None, written=0.0)


def configure_progress(file_name: Any, cb: Callable[[Any, float], Any] | None = None) -> None:
    if file_name is not None:
        _report.path = file_name
    if cb is not None:
        _report.callback = cb
    progress(None)


def progress(state: str | None, progress: float = 0.0) -> None:
    now = time.monotonic()
    if _report.path and (state is None or now - _report.written > _SECONDS_BETWEEN_WRITES):
        _report.written = now
        write(_report.path, b"" if state is None else f"{state} ({progress:.2%})".encode())
    if _report.callback:
        _report.callback(state, progress)
