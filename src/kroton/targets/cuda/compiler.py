"""Compile a computation for a GPU."""

from __future__ import annotations

from typing import Any

import numpy as np

from kroton.compiler import pipeline
from kroton.compiler.options import Options
from kroton.compiler.profile import Profile
from kroton.core.computation import Computation
from kroton.core.shared import is_on_a_gpu
from kroton.core.types import TensorType
from kroton.errors import UnsupportedError
from kroton.targets.cuda.compiled import Compiled
from kroton.targets.cuda.device import open_device
from kroton.targets.cuda.replay import Replayer
from kroton.targets.cuda.target import CudaTarget


class Compiler(pipeline.Compiler):
    def __init__(self, computation: Computation, options: Options, profile: Profile | None) -> None:
        if profile:
            raise UnsupportedError("the profiler needs device='cpu'; on a GPU, use Nsight Systems")
        super().__init__(computation, options, profile)
        self._device = open_device(options.device)

    def target(self) -> CudaTarget:
        return CudaTarget(self.options.tf32, self.options.mixed_precision)

    def accept(self, slot: Any, value: Any) -> Any:
        """An argument as its input takes it. An array on the device stays there."""
        if type(value) is np.ndarray or not isinstance(slot.type, TensorType):
            return slot.accept(value)
        return (
            self._device.imported(value, slot.accept) if is_on_a_gpu(value) else slot.accept(value)
        )

    def load(self, levels: pipeline.Levels) -> Replayer:
        storages = [x.storage for x in levels.graph.shared.values()]
        return Replayer(Compiled(levels.program, storages, self._device, self.options))
