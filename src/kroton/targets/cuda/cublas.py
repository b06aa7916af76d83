"""Matrix products through cuBLAS."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

from kroton.targets.cuda.device import Device
from kroton.targets.cuda.libraries import Library, one_and_zero, remembered

PLACE = ("cu13", "libcublas.so.13")
PROTOTYPES = {
    "cublasCreate_v2": "p",
    "cublasSetStream_v2": "pp",
    "cublasSetWorkspace_v2": "ppz",
    "cublasSetMathMode": "pi",
    **{f"cublas{letter}gemm_v2_64": "piilllpplplppl" for letter in "SD"},
    **{f"cublas{letter}gemmStridedBatched_64": "piilllppllpllpplll" for letter in "SD"},
}
CUBLAS_OP_N, CUBLAS_OP_T = 0, 1
CUBLAS_DEFAULT_MATH, CUBLAS_TF32_TENSOR_OP_MATH = 0, 3
CUBLAS_STATUS_ALLOC_FAILED = 3
_WORKSPACE_BYTES = 32 << 20  # What NVIDIA recommends for Hopper, which needs the most.


class Matrices(NamedTuple):
    """How a stack of row-major matrices lies, in elements."""

    transposed: bool
    leading: int
    apart: int


class Product(NamedTuple):
    """`batch` products of (m, k) by (k, n), into a dense result. No size is 0."""

    dtype: str
    batch: int
    m: int
    n: int
    k: int
    a: Matrices
    b: Matrices


class Blas:
    """It is made and used only inside `with device`."""

    def __init__(self, device: Device, tf32: bool) -> None:
        self._device, self._tried = device, dict[Product, None]()
        library = Library(PLACE, PROTOTYPES, "cublasGetStatusString", [CUBLAS_STATUS_ALLOC_FAILED])
        self._call, self._workspace = library.call, device.empty((_WORKSPACE_BYTES,))
        mode = CUBLAS_TF32_TENSOR_OP_MATH if tf32 else CUBLAS_DEFAULT_MATH
        self._handle = handle = library.create("cublasCreate_v2")
        self._call("cublasSetStream_v2", handle, device.stream.ptr)  # It resets the workspace.
        self._call("cublasSetWorkspace_v2", handle, self._workspace.address, _WORKSPACE_BYTES)
        self._call("cublasSetMathMode", handle, mode)

    def prepare(self, product: Product, a: int, b: int, out: int) -> Callable[[], None]:
        """A call that can be captured. Each shape runs once first, so that its code is loaded."""

        def rehearse() -> None:
            spare = self._device.empty((product.batch, product.m, product.n), product.dtype)
            self._multiply(product, a, b, spare.address)

        remembered(self._tried, product, rehearse)
        return functools.partial(self._multiply, product, a, b, out)

    def _multiply(self, product: Product, a: int, b: int, out: int) -> None:
        """cuBLAS is column-major, and so sees every matrix transposed: it makes b.T @ a.T."""
        dtype, count, m, n, k, left, right = product
        one, zero = one_and_zero(dtype)
        turns = [CUBLAS_OP_T if side.transposed else CUBLAS_OP_N for side in (right, left)]
        head, name = (self._handle, *turns, n, m, k, one), "DS"[dtype == "float32"]
        if count == 1:
            operands = (b, right.leading, a, left.leading)
            self._call(f"cublas{name}gemm_v2_64", *head, *operands, zero, out, n)
        else:
            stacks = (b, right.leading, right.apart, a, left.leading, left.apart)
            result = (zero, out, n, m * n, count)
            self._call(f"cublas{name}gemmStridedBatched_64", *head, *stacks, *result)


blas_for = functools.cache(Blas)
