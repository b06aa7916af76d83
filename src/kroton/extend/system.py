"""What a library needs of its surroundings: files, processes, the cache, extras and GPUs."""

from __future__ import annotations

import importlib
from collections.abc import Callable

from kroton.core.variable import warn_user
from kroton.errors import DeviceError
from kroton.system.extras import import_extra, missing_extra
from kroton.system.files import keep_copy, replacing
from kroton.system.platform import become, lock_file
from kroton.targets import cache

__all__ = [
    "become",
    "cached",
    "gpu_count",
    "import_extra",
    "keep_copy",
    "lock_file",
    "missing_extra",
    "replacing",
    "require_gpu",
    "warn_user",
]


def cached(kind: str, description: str, make: Callable[[], bytes]) -> bytes:
    """What `make` gives, kept in kroton's disk cache under all that decides it, `description`.

    `kind` is a letter, which sets the entries of one client apart.
    """
    key = cache.key_for(kind, description)
    stored = cache.load(key)
    if stored is None:
        cache.save(key, stored := make())
    return stored


def gpu_count() -> int:
    """How many of NVIDIA's GPUs can be used. Without the extra `cuda`, none can."""
    try:
        return importlib.import_module("kroton.targets.cuda.device").count_devices()
    except DeviceError:
        return 0


def require_gpu(name: str) -> None:
    """Raise `DeviceError` unless a device such as "cuda:1" can be used."""
    importlib.import_module("kroton.targets.cuda.device").open_device(name)
