"""Devices and array classes. Names are kept and reported; the engine pools memory by itself."""

import gc

_ARRAY_CLASSES = ("CpuArray", "CpuCachedArray", "CpuDlpackArray")

available_contexts = ["cpu"]
_preferred = sorted(_ARRAY_CLASSES, key=lambda name: "Cached" not in name)


def add_available_context(ctx: str) -> None:
    if ctx not in available_contexts:
        available_contexts.append(ctx)


def array_classes() -> list[str]:
    return list(_preferred)


def prefer_cached_array(prefer: bool) -> None:
    _preferred.sort(key=lambda name: ("Cached" in name) != bool(prefer))


def reset_array_preference() -> None:
    _preferred[:] = _ARRAY_CLASSES


def clear_memory_cache() -> None:
    gc.collect()


def device_synchronize(device: str) -> None:
    """Every call has finished by the time it returns, so there is nothing to wait for."""


def get_device_count() -> int:
    return 1


def get_devices() -> list[str]:
    return [""]
