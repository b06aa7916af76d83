"""Writing a file whole or not at all."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Gives a path to write to, which takes the place of `path` if the block succeeds."""
    final = Path(path).resolve()
    draft = final.with_name(f".{secrets.token_hex(8)}{final.suffix}")
    if not final.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no directory {final.parent}")
    try:
        yield draft
        with open(draft, "rb") as written:
            os.fsync(written.fileno())
        os.replace(draft, final)
    finally:
        draft.unlink(missing_ok=True)
