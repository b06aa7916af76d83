"""Object code on disk. Any fault of the cache costs a recompile and no more."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

from kroton.config import config

_DIGEST_BYTES = hashlib.sha256().digest_size


def _path(key: str) -> Path:
    return config.cache_dir / "kernels" / key


def _digest(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def load(key: str) -> bytes | None:
    try:
        stored = _path(key).read_bytes()
    except OSError:
        return None
    digest, code = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    return code if digest == _digest(key, code) else None  # LLVM aborts on a damaged object.


def save(key: str, code: bytes) -> None:
    path = _path(key)
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".")
        try:
            with open(descriptor, "wb") as file:
                file.write(_digest(key, code) + code)
            os.replace(draft, path)
        except BaseException:
            os.unlink(draft)
            raise
