"""Theano's second GPU back end. Its operations are the ordinary ones, and run on the CPU."""

from __future__ import annotations

from typing import Any

from ..sandbox import _device
from . import basic_ops, blas, dnn, fp16_help, opt, subtensor, type
from .basic_ops import as_gpuarray_variable
from .type import (
    ContextNotDefined,
    GpuArraySharedVariable,
    GpuArrayType,
    get_context,
    gpuarray_shared_constructor,
)

# As in Theano, device=gpu means the first back end only. Lasagne's cuda_convnet insists on that.
pygpu_activated = _device.config.device.startswith(("cuda", "opencl"))


def use(device: Any, *options: Any, **named: Any) -> None:
    """Report a GPU from now on."""
    global pygpu_activated
    pygpu_activated |= _device.ask_for(device)


init_dev = use
