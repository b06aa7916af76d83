"""The type of float32 tensors, under the name that it had on a GPU."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from kroton.errors import GraphTypeError

from ...tensor.type import TensorType


class CudaNdarray:
    """Calling the class gives a NumPy array of float32."""

    def __new__(cls, array: Any) -> Any:
        return np.array(array, "float32")

    @staticmethod
    def zeros(shape: Any) -> np.ndarray:
        return np.zeros(shape, "float32")


class CudaNdarrayType(TensorType):
    """The type of every float32 tensor is an instance."""

    def __init__(
        self, broadcastable: Iterable[Any], name: str | None = None, dtype: Any = None
    ) -> None:
        if dtype not in (None, "float32"):
            raise GraphTypeError(f"a CudaNdarrayType holds float32, not {dtype}")
        super().__init__("float32", map(bool, broadcastable))
        self.name = name

    @staticmethod
    def admits(kind: TensorType) -> bool:
        return kind.dtype == "float32"

    def __setstate__(self, state: dict[str, Any]) -> None:
        CudaNdarrayType.__init__(self, state["broadcastable"], state.get("name"))

    def __repr__(self) -> str:
        return f"CudaNdarrayType(float32, {self.shape})"

    __str__ = __repr__


def CudaNdarray_unpickler(npa: np.ndarray) -> np.ndarray:
    return npa
