"""Tensors that each call reads from a file."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from kroton import Apply, Op, Variable
from kroton.errors import ArgumentError

from ..gof import Constant, generic
from .type import tensor


@dataclass(frozen=True)
class LoadFromDisk(Op):
    dtype: Any
    broadcastable: Any
    mmap_mode: Any = None

    def __post_init__(self) -> None:
        if self.mmap_mode not in (None, "c"):
            raise ValueError(f'mmap_mode is None or "c", not {self.mmap_mode!r}')

    def make_node(self, path: Any) -> Apply:
        path = path if isinstance(path, Variable) else Constant(generic, path)
        return Apply(self, [path], [tensor(self.dtype, self.broadcastable)])

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        (path,) = inputs
        array = np.load(path, mmap_mode=self.mmap_mode)
        if getattr(array, "dtype", None) != self.dtype:
            raise ArgumentError(f"{path} does not hold one array of {self.dtype}")
        output_storage[0][0] = array

    def do_constant_folding(self, node: Apply) -> bool:
        return False


def load(path: Any, dtype: Any, broadcastable: Any, mmap_mode: str | None = None) -> Variable:
    """The array in a `.npy` file. `path` is a string, or a `Generic` variable that holds one."""
    return LoadFromDisk(dtype, tuple(broadcastable), mmap_mode)(path)
