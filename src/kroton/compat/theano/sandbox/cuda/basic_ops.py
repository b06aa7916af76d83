"""Transfers, which change nothing, and allocation."""

from __future__ import annotations

from typing import Any

import kroton as kt
from kroton import Variable
from kroton.extend.types import as_tensor

from ..._door import door
from ...tensor import type as tensor_type
from ...tensor.nnet._composed import Composed
from .._device import KernelOp
from .type import CudaNdarray, CudaNdarrayType


class GpuOp(KernelOp):
    pass


class _Transfer(Composed):
    def __init__(self, context_name: Any = None) -> None:
        self.context_name = context_name

    def build(self, x: Any) -> Variable:
        return as_tensor(x)


class GpuFromHost(_Transfer):
    pass


class HostFromGpu(_Transfer):
    pass


class GpuContiguous(_Transfer):
    pass


class GpuAllocEmpty(Composed):
    def __init__(self, dtype: Any = "float32", context_name: Any = None) -> None:
        self.dtype = dtype

    def build(self, *shape: Any) -> Variable:
        return kt.zeros(shape, self.dtype)


class GpuAlloc(Composed):
    def __init__(self, context_name: Any = None, memset_0: bool = False) -> None:
        self.context_name = context_name

    def build(self, value: Any, *shape: Any) -> Variable:
        return kt.broadcast_to(value, shape)


class GpuAdvancedSubtensor1(Composed):
    def build(self, x: Any, ilist: Any) -> Variable:
        return as_tensor(x)[as_tensor(ilist)]


@door
def gpu_join(axis: Any, *tensors: Any) -> Variable:
    return kt.concat(tensors, axis)


gpu_from_host, host_from_gpu, gpu_contiguous = GpuFromHost(), HostFromGpu(), GpuContiguous()
gpu_alloc_empty, gpu_alloc = GpuAllocEmpty(), GpuAlloc()
as_cuda_ndarray_variable, as_cuda_array = door(as_tensor), CudaNdarray
empty_like = door(kt.zeros_like)

CONSTRUCTORS = {
    prefix + kind: CudaNdarrayType(tensor_type.CONSTRUCTORS["f" + kind]().broadcastable)
    for kind in ("scalar", "vector", "matrix", "row", "col", "tensor3", "tensor4")
    for prefix in ("", "f")
}
globals().update(CONSTRUCTORS)
