"""A digest of kroton's own files, for work that is kept only as long as they stay the same."""

from __future__ import annotations

import functools
import hashlib
import os
import sys
import time
from pathlib import Path

from kroton.system.host import IMPORTED_AT
from kroton.system.platform import changed_at

_PACKAGE = Path(__file__).parents[1]
_SUFFIXES = (".py", ".so", ".pyd")


def is_in_package(path: str) -> bool:
    return path.startswith(f"{_PACKAGE}{os.sep}")


def _files() -> list[str]:
    found = []
    for folder, folders, names in os.walk(_PACKAGE, followlinks=True):
        folders[:] = sorted(name for name in folders if name != "__pycache__")
        found += [folder + os.sep + name for name in sorted(names) if name.endswith(_SUFFIXES)]
    return found


@functools.cache
def _contents() -> str:
    """Contents and not dates, so that a cache outlives a fresh install of the same version."""
    digest, start = hashlib.sha256(), len(str(_PACKAGE))
    for path in _files():
        with open(path, "rb", buffering=0) as file:
            content = file.read()
        digest.update(os.fsencode(f"{path[start:]} {len(content)}\n") + content)
    return digest.hexdigest()


@functools.lru_cache(1)
def _checked(modules: int, second: int) -> str | None:
    """The files are looked at again after any import, and otherwise at most once a second."""
    try:
        contents, files = _contents(), _files()
        unchanged = all(changed_at(os.stat(path)) < IMPORTED_AT for path in files)
    except OSError:
        return None
    return contents if unchanged and __file__ in files else None


def source_digest() -> str | None:
    """None if the files are in an archive, or one has changed since kroton was imported."""
    return _checked(len(sys.modules), int(time.monotonic()))
