"""Theano's first GPU back end. Its operations are the ordinary ones."""

from __future__ import annotations

from typing import Any

from ...compile import sharedvalue
from .. import _device
from . import basic_ops, blas, dnn, nvcc_compiler, opt, type, var
from .basic_ops import (
    GpuAlloc,
    GpuAllocEmpty,
    GpuContiguous,
    GpuFromHost,
    GpuOp,
    HostFromGpu,
    as_cuda_array,
    as_cuda_ndarray_variable,
    gpu_from_host,
    host_from_gpu,
)
from .dnn import dnn_available
from .dnn import version as dnn_version
from .opt import register_opt
from .type import CudaNdarray, CudaNdarrayType
from .var import (
    CudaNdarrayConstant,
    CudaNdarraySharedVariable,
    CudaNdarrayVariable,
    float32_shared_constructor,
)

globals().update(basic_ops.CONSTRUCTORS)

shared_constructor = float32_shared_constructor
cuda_available = cuda_enabled = False


def use(
    device: Any,
    force: bool = False,
    default_to_move_computation_to_gpu: bool = True,
    move_shared_float32_to_gpu: bool = True,
    enable_cuda: bool = True,
    test_driver: bool = True,
) -> None:
    """Report a GPU from now on."""
    global cuda_available, cuda_enabled
    if _device.ask_for(device):
        cuda_available, cuda_enabled = True, cuda_enabled or enable_cuda
        use.device_number = int("".join(filter(str.isdigit, str(device))) or 0)  # type: ignore[attr-defined]
        if move_shared_float32_to_gpu:
            handle_shared_float32(True)


def unuse() -> None:
    global cuda_enabled
    cuda_enabled = False
    handle_shared_float32(False)


def handle_shared_float32(tf: bool) -> None:
    """Choose whether `theano.shared` makes a `CudaNdarraySharedVariable` of a float32 array."""
    if tf != (float32_shared_constructor in sharedvalue.shared.constructors):  # type: ignore[attr-defined]
        sharedvalue.shared_constructor(float32_shared_constructor, remove=not tf)


use.device_number = None  # type: ignore[attr-defined]
use(_device.config.device)
