"""What is known of a program before any call: its kernels, and where each of its values lives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kroton.compiler.options import Options
from kroton.compiler.plan.steps import touched_by
from kroton.compiler.program import instructions as i
from kroton.compiler.program.instructions import Parameter, Program, Slot, Use
from kroton.core.kernel.expr import Buffer
from kroton.core.types import TensorType
from kroton.targets.cuda.device import Device
from kroton.targets.cuda.launches import Launch
from kroton.targets.cuda.printer import print_kernel


class Compiled:
    def __init__(
        self, program: Program, storages: Sequence[Any], device: Device, options: Options
    ) -> None:
        self.program, self.storages, self.device, self.options = program, storages, device, options
        code = list(i.flattened(program.code))
        steps = [run.region.steps[0] for run in code if isinstance(run, i.Run)]
        printed = {step: print_kernel(step) for step in steps if isinstance(step, Launch)}
        functions = device.kernels([kernel.text for kernel in printed.values()])
        self.kernels = {step: (functions[kernel.text], kernel) for step, kernel in printed.items()}

        # The host has the value of a scalar argument that is a size without asking the device.
        arguments = {
            x.buffer: x.slot
            for x in program.arguments
            if isinstance(x.type, TensorType) and not x.type.ndim
        }
        loaded = {load.view.buffer for x in code if isinstance(x, i.LoadSizes) for load in x.loads}
        self.size_arguments = {b: slot for b, slot in arguments.items() if b in loaded}
        read = (x.slot for x in code if isinstance(x, i.ReadInteger))
        self.integer_arguments = sorted({*self.size_arguments.values(), *read})
        overwritten = [x for x in (*program.arguments, *program.shared) if x.use is Use.OVERWRITE]
        self.used = {*touched_by(steps), *(loaded - arguments.keys())}
        self.used.update(x.buffer for x in overwritten if x.buffer)
        self.written_arguments = [x for x in program.arguments if x.use is Use.OVERWRITE]
        (self.results,) = (x.slots for x in code if isinstance(x, i.SetResults))
        self.replaced = [x for x in code if isinstance(x, i.Replace)]
        self._place_shared_variables(list(zip(program.shared, storages, strict=True)))
        self._constants = {
            buffer: device.uploaded(data)
            for buffer, data in program.constants.items()
            if buffer in self.used
        }
        self.constant_addresses: dict[Buffer, int] = {
            buffer: array.address for buffer, array in self._constants.items()
        }

    def _place_shared_variables(self, shared: Sequence[tuple[Parameter, Any]]) -> None:
        """Those that kernels use are `resident`. The others are `passed` at each call."""
        # If two variables share a storage and one is overwritten, the other reads a copy.
        written = {storage for x, storage in shared if x.use is Use.OVERWRITE}
        self.resident: dict[Slot, Any] = {
            x.slot: storage
            for x, storage in shared
            if x.buffer in self.used and (x.use is Use.OVERWRITE or storage not in written)
        }
        self.overwritten = [x.slot for x, _ in shared if x.use is Use.OVERWRITE]
        self.passed = {x.slot: storage for x, storage in shared if x.slot not in self.resident}
        self.passed_tensors = [
            x.slot
            for x in (*self.program.arguments, *self.program.shared)
            if isinstance(x.type, TensorType) and x.slot not in self.resident
        ]
