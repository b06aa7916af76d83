"""The context of the CPU."""

from typing import Any

from nnabla._init import (
    array_classes,
    clear_memory_cache,
    device_synchronize,
    get_device_count,
    get_devices,
)

from nnabla import Context, __version__


def context(type_config: str = "float", **options: Any) -> Context:
    if type_config not in ("float", "half"):
        raise ValueError(f'type_config is "float" or "half", not {type_config!r}')
    backends = dict.fromkeys([f"cpu:{type_config}", "cpu:float"])
    return Context(backends, array_classes()[0], "")


def synchronize(**options: Any) -> None:
    device_synchronize("")
