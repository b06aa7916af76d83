"""The context of a GPU, for which the CPU stands in."""

import functools
from typing import Any

from kroton.graph.variable import warn_user
from nnabla import Context

from .. import cpu
from ..cpu import (
    __version__,
    array_classes,
    clear_memory_cache,
    device_synchronize,
    get_device_count,
    get_devices,
    synchronize,
)


@functools.cache
def _warn_once() -> None:
    warn_user("a GPU context was asked for, but kroton runs NNabla's functions on the CPU")


def context(device_id: Any = 0, type_config: str = "float", **options: Any) -> Context:
    found = cpu.context(type_config)
    found.device_id = str(device_id)
    _warn_once()
    return found
