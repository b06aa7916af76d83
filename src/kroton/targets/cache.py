"""Compiled code on disk. Any fault of the cache costs a recompile and no more."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import stat
import tempfile
from pathlib import Path
from typing import NamedTuple

from kroton.config import config
from kroton.system.platform import O_NONBLOCK, open_descriptor, others_may_write

_DIGEST_BYTES = hashlib.sha256().digest_size
_DRAFT = ".draft-"
_OURS = re.compile(rf"[a-z][0-9a-f]{{40}}|{re.escape(_DRAFT)}\w+")
_SURVEYS = 16  # How often the size is checked while a process fills the cache once.
_BLOCK = 4096
_unsurveyed: dict[Path, int] = {}  # Bytes saved since the last survey.


class Entry(NamedTuple):
    last_used: float
    size: int
    path: str


def key_for(kind: str, description: str) -> str:
    """A name for what `description` determines. `kind` is one letter."""
    return kind + hashlib.sha256(description.encode()).hexdigest()[:40]


def directory() -> Path:
    return config.cache_dir / "kernels"


def _digest(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def _is_private(status: os.stat_result) -> bool:
    """The digest shows damage, but anyone who can write a file can make one."""
    return stat.S_ISREG(status.st_mode) and not others_may_write(status)


def load(key: str) -> bytes | None:
    path = directory() / key
    try:
        with open(open_descriptor(path, os.O_RDONLY | O_NONBLOCK), "rb") as file:
            stored = file.read() if _is_private(os.fstat(file.fileno())) else b""
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    digest, code = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    return code if digest == _digest(key, code) else None  # LLVM aborts on a damaged object.


def save(key: str, code: bytes) -> None:
    home, limit = directory(), config.cache_size << 20
    with contextlib.suppress(OSError):
        config.cache_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        home.mkdir(mode=0o700, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=home, prefix=_DRAFT)
        try:
            with open(descriptor, "wb") as file:
                file.write(_digest(key, code) + code)
            os.replace(draft, home / key)
        except BaseException:
            os.unlink(draft)
            raise
        _unsurveyed[home] = _unsurveyed.get(home, limit) + len(code) + _BLOCK
        if _unsurveyed[home] > limit // _SURVEYS:
            _unsurveyed[home] = 0
            shrink(limit - limit // _SURVEYS)


def entries() -> list[Entry]:
    """Those used longest ago come first. Files that kroton did not write are left out."""
    found = []
    with contextlib.suppress(OSError), os.scandir(directory()) as files:
        for file in files:
            with contextlib.suppress(OSError):
                if _OURS.fullmatch(file.name) and file.is_file():
                    status = file.stat()
                    found.append(Entry(status.st_mtime, max(status.st_size, _BLOCK), file.path))
    return sorted(found)


def shrink(limit: int) -> None:
    """Delete the entries that were used longest ago, until `limit` bytes are left."""
    found = entries()
    excess = sum(entry.size for entry in found) - limit
    for entry in found:
        if excess > 0:
            with contextlib.suppress(OSError):
                os.unlink(entry.path)
            excess -= entry.size
