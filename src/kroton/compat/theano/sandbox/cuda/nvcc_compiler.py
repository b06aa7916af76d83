"""The CUDA compiler, which kroton never runs."""

from .._device import KernelTool

NVCC_compiler = KernelTool("NVCC_compiler")
nvcc_path, nvcc_version = "nvcc", None


def is_nvcc_available() -> bool:
    return False
