"""What all readers and writers share: atomic writes and clear failures."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kroton.errors import DataError, KrotonError
from kroton.extend.system import replacing


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def label(source: Any) -> str:
    return str(source if is_path(source) else getattr(source, "name", "the given file object"))


def extension_of(source: Any, default: str | None) -> str | None:
    """The extension of a path. A file object, or a path without one, has the `default`."""
    return (os.path.splitext(source)[1].lower() if is_path(source) else None) or default


def write(target: Any, contents: bytes) -> None:
    """Write to a path, or to a file object, which is then rewound as the original leaves it."""
    if is_path(target):
        with replacing(target) as draft:
            draft.write_bytes(contents)
    else:
        target.write(contents.decode() if hasattr(target, "encoding") else contents)
        target.seek(0)


def read(source: Any) -> bytes:
    if is_path(source):
        with open(source, "rb") as file:
            return file.read()
    contents = source.read()
    return contents.encode() if isinstance(contents, str) else contents


@contextmanager
def parsing(name: str, kind: str) -> Iterator[None]:
    """Name the file in whatever a parser raises. Damage can raise almost any class of error."""
    try:
        yield
    except (KrotonError, ImportError, FileNotFoundError, PermissionError):
        raise
    except Exception as error:
        raise DataError(f"{name} is damaged, or is not {kind}: {error}") from error
