"""Tensor types and shared variables, under the names that they had on a GPU."""

from __future__ import annotations

from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

import numpy as np

from kroton.errors import ArgumentError, ConfigError
from kroton.extend.types import OpaqueType

from .._door import anything, dtype_or
from ..sandbox import _device
from ..tensor.sharedvar import TensorSharedVariable
from ..tensor.type import TensorType

gpu_context_type = OpaqueType(SimpleNamespace)
_CONTEXT = SimpleNamespace(kind=b"cuda", devname="kroton on the CPU")


class ContextNotDefined(ConfigError):
    pass


def get_context(name: Any) -> SimpleNamespace:
    if not _device.reported():
        raise ContextNotDefined(
            f"there is no GPU context {name!r}; set device=cuda in THEANO_FLAGS"
        )
    return _CONTEXT


class GpuArrayType(TensorType):
    """The type of every tensor is an instance."""

    admits = staticmethod(anything)

    def __init__(
        self,
        dtype: Any,
        broadcastable: Iterable[Any],
        context_name: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype_or(dtype), map(bool, broadcastable))
        self.context_name, self.name = context_name, name

    def __setstate__(self, state: dict[str, Any]) -> None:
        GpuArrayType.__init__(self, state["dtype"], state["broadcastable"], None, state.get("name"))


class GpuArraySharedVariable(TensorSharedVariable):
    """Differs only in its name."""


def gpuarray_shared_constructor(
    value: Any,
    name: str | None = None,
    strict: bool = False,
    allow_downcast: bool | None = None,
    borrow: bool = False,
    broadcastable: Any = None,
    target: Any = None,
) -> GpuArraySharedVariable:
    if not isinstance(value, np.ndarray):
        raise ArgumentError(f"a GpuArraySharedVariable holds an array, not {value!r}")
    pattern = [False] * value.ndim if broadcastable is None else broadcastable
    kind = GpuArrayType(value.dtype, pattern)
    return GpuArraySharedVariable(name, kind, value, strict, allow_downcast)


def GpuArray_unpickler(npa: np.ndarray, ctx_name: Any) -> np.ndarray:
    return npa
