"""Transfers, which change nothing, and allocation."""

from __future__ import annotations

from typing import Any, NoReturn

from kroton import Variable

from ..gof.utils import MethodNotDefined
from ..sandbox._device import KernelOp, KernelTool
from ..sandbox.cuda.basic_ops import (
    GpuAlloc,
    GpuAllocEmpty,
    GpuContiguous,
    GpuFromHost,
    HostFromGpu,
    empty_like,
    gpu_alloc_empty,
    gpu_contiguous,
    gpu_from_host,
    gpu_join,
    host_from_gpu,
)

Kernel, gpuarray_helper_inc_dir = KernelTool("Kernel"), KernelTool("gpuarray_helper_inc_dir")


class GpuKernelBase(KernelOp):
    pass


CGpuKernelBase = GpuKernelBase


class HideC:
    """Hides the C code of a later base class."""

    def c_code(self, *args: Any) -> NoReturn:
        raise MethodNotDefined("c_code", type(self))


def as_gpuarray_variable(x: Any, context_name: Any = None) -> Variable:
    return gpu_from_host(x)


def infer_context_name(*vars: Any) -> None:
    """Everything is in the default context, whose name is None."""
