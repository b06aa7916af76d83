"""Compile a computation for the CPU."""

from __future__ import annotations

from collections.abc import Sequence

import kroton._executor as executor
from kroton.backends import compiler
from kroton.backends.cpu import jit
from kroton.backends.cpu.kernel import Routine
from kroton.backends.cpu.linker import Linker
from kroton.backends.cpu.machine import host_machine
from kroton.backends.cpu.profiling import ProfilingLinker
from kroton.backends.cpu.reuse import Kernels
from kroton.backends.cpu.target import CpuTarget
from kroton.host import usable_memory
from kroton.program.checking import with_guard_pages
from kroton.program.instructions import Program, Run, flattened

executor.limit_memory(usable_memory())


class Compiler(compiler.Compiler):
    def target(self) -> CpuTarget:
        options = self.options
        return CpuTarget(options.threads, options.winograd, host_machine(options.vectors).vectors)

    def load(self, program: Program, storages: Sequence[executor.Storage]) -> executor.Program:
        machine = host_machine(self.options.vectors)
        if self.options.check_memory != "off":
            program = with_guard_pages(program, self.options.check_memory)
        with self.phase("emitting"):
            emitted = Kernels(machine.vectors)
            regions = [run.region for run in flattened(program.code) if isinstance(run, Run)]
            kernels = {
                step: emitted.of(step, region) for region in regions for step in region.steps
            }
        with self.phase("LLVM"):
            arguments = (argument for kernel in kernels.values() for argument in kernel.arguments)
            routines = [argument.text for argument in arguments if isinstance(argument, Routine)]
            loaded = jit.load([*routines, *(kernel.text for kernel in kernels.values())], machine)
        with self.phase("assembling"):
            if self.profile:
                return ProfilingLinker(program, kernels, loaded, self.profile).link(storages)
            return Linker(program, kernels, loaded).link(storages)
