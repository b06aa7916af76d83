"""Filling in templates of C code."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


def render_string(string: str, sub: Mapping[str, Any]) -> str:
    """`string % sub`, with an error that shows the line at fault."""
    lines = []
    for number, line in enumerate(string.splitlines(keepends=True), 1):
        try:
            lines.append(line % sub)
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"cannot fill in line {number}, {line.strip()!r}: {error!r}") from None
    return "".join(lines)
