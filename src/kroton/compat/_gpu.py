"""Old code that asks for a GPU gets one if there is one, and the CPU if not."""

from __future__ import annotations

import re
from typing import Any

from kroton import config
from kroton.errors import DeviceError
from kroton.extend.system import require_gpu, warn_user


def find_gpu(request: Any) -> str:
    """The engine's name for a request such as "gpu", "cuda1" or 1. Raises if it is not there."""
    found = re.fullmatch(r"(?:gpu|cuda)?([0-9]{0,4})\*?", str(request))
    if not found:
        raise DeviceError("kroton runs only on NVIDIA's GPUs, which it knows by number")
    name = f"cuda:{found[1]}" if found[1] else "cuda"
    require_gpu(name)
    return name


def use_gpu(request: Any) -> None:
    """Make it the device of all later functions, or warn."""
    try:
        config.device = find_gpu(request)
    except DeviceError as error:
        warn_user(f"device={request} was asked for, but the work will run on the CPU: {error}")
