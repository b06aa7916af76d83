"""The context of a GPU. If there is none, the CPU stands in."""

import functools
from typing import Any

from kroton.compat._gpu import find_gpu
from kroton.errors import DeviceError
from kroton.extend.system import gpu_count, warn_user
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
    return list(map(str, range(gpu_count()))) or cpu.get_devices()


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


class StreamEventHandler:
    """Every call here has finished when it returns, so there is never anything to wait for."""

    def __init__(self, device_id: int = -1) -> None:
        self.device_id = device_id

    def _done(self, *arguments: Any) -> None:
        pass

    add_default_stream_event = event_synchronize = default_stream_synchronize = _done
    stream_create = stream_destroy = stream_synchronize = _done
