"""The rewrites that moved a graph to the GPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._device import KernelTool

gpu_optimizer, gpu_seqopt = KernelTool("gpu_optimizer"), KernelTool("gpu_seqopt")


def register_opt(*tags: str, **kwargs: Any) -> Callable[[Any], Any]:
    """Nothing is moved to a GPU, so such a rewrite never applies and its CPU operation stays."""
    return lambda rewrite: rewrite
