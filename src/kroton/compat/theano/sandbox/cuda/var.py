"""Float32 variables, under the names that they had on a GPU."""

from __future__ import annotations

from typing import Any

import numpy as np

from kroton.errors import ArgumentError

from ...gof.graph import Constant, Variable
from ...tensor.sharedvar import TensorSharedVariable
from .type import CudaNdarrayType


def _has_gpu_type(x: Variable) -> bool:
    return CudaNdarrayType in type(x.type).__mro__


class CudaNdarrayVariable(Variable):
    admits = staticmethod(_has_gpu_type)


class CudaNdarrayConstant(Constant):
    admits = staticmethod(_has_gpu_type)


class CudaNdarraySharedVariable(TensorSharedVariable):
    """Differs only in its name, by which Pylearn2 tells that its filters are on a GPU."""


def float32_shared_constructor(
    value: Any,
    name: str | None = None,
    strict: bool = False,
    allow_downcast: bool | None = None,
    borrow: bool = False,
    broadcastable: Any = None,
    target: str = "gpu",
) -> CudaNdarraySharedVariable:
    if target == "cpu" or not isinstance(value, np.ndarray) or value.dtype != "float32":
        raise ArgumentError("a CudaNdarraySharedVariable holds an array of float32, on the GPU")
    kind = CudaNdarrayType([False] * value.ndim if broadcastable is None else broadcastable)
    variable = CudaNdarraySharedVariable(name, kind, value, strict, allow_downcast)
    if borrow:
        variable.set_value(value, borrow=True)
    return variable


cuda_shared_constructor = float32_shared_constructor
