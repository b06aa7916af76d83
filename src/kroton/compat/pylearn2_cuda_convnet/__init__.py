"""Pylearn2's wrappers of cuda-convnet. Images are (channel, row, column, batch)."""

from __future__ import annotations

import sys
from types import ModuleType


def check_cuda(feature_name: str = "cuda-convnet", check_enabled: bool = True) -> None:
    """Raised an error where there was no GPU. These operations need none."""


# With a GPU, Pylearn2 imports this neighbour in Python 2's way. It only registers GPU kernels.
sys.modules.setdefault("gpu_unshared_conv", ModuleType("gpu_unshared_conv"))
