"""The context of a GPU. If there is none, the CPU stands in."""

import functools
import importlib
from typing import Any

from kroton.compat._gpu import find_gpu
from kroton.errors import DeviceError
from kroton.extend.system import warn_user
from nnabla import Context

from .. import cpu
from ..cpu import (
    __version__,
    array_classes,
    clear_memory_cache,
    device_synchronize,
    synchronize,
)


@functools.cache
def _warn_once(reason: str) -> None:
    warn_user(f"a GPU context was asked for, but the work will run on the CPU: {reason}")


def get_devices() -> list[str]:
    try:
        count = importlib.import_module("kroton.targets.cuda.device").count_devices()
    except DeviceError:
        return cpu.get_devices()
    return list(map(str, range(count)))


def get_device_count() -> int:
    return len(get_devices())


def context(device_id: Any = 0, type_config: str = "float", **options: Any) -> Context:
    found = cpu.context(type_config)
    found.device_id = str(device_id)
    try:
        find_gpu(device_id)
    except DeviceError as error:
        _warn_once(str(error))
    else:
        found.backend[:0] = [f"cudnn:{type_config}", f"cuda:{type_config}"]
    return found
