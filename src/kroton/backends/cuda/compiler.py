"""Compile a computation for a GPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from kroton.backends import compiler
from kroton.backends.cuda.compiled import Compiled
from kroton.backends.cuda.device import open_device
from kroton.backends.cuda.replay import Replayer
from kroton.backends.cuda.target import CudaTarget
from kroton.backends.options import Options
from kroton.backends.profile import Profile
from kroton.errors import UnsupportedError
from kroton.graph.computation import Computation
from kroton.graph.shared import is_on_a_gpu
from kroton.graph.types import TensorType
from kroton.program.instructions import Program


class Compiler(compiler.Compiler):
    def __init__(self, computation: Computation, options: Options, profile: Profile | None) -> None:
        if profile:
            raise UnsupportedError("the profiler needs device='cpu'; on a GPU, use Nsight Systems")
        super().__init__(computation, options, profile)
        self._device = open_device(options.device)

    def target(self) -> CudaTarget:
        return CudaTarget(self.options.tf32)

    def accept(self, slot: Any, value: Any) -> Any:
        """An argument as its input takes it. An array on the device stays there."""
        if type(value) is np.ndarray or not isinstance(slot.type, TensorType):
            return slot.accept(value)
        return (
            self._device.imported(value, slot.accept) if is_on_a_gpu(value) else slot.accept(value)
        )

    def load(self, program: Program, storages: Sequence[Any]) -> Replayer:
        return Replayer(Compiled(program, storages, self._device, self.options))
