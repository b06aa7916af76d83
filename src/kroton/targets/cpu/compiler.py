"""Compile a computation for the CPU."""

from __future__ import annotations

from kroton.compiler import pipeline
from kroton.compiler.program.checking import with_guard_pages
from kroton.compiler.program.instructions import Run, flattened
from kroton.targets.cpu import jit
from kroton.targets.cpu.kernel import Routine
from kroton.targets.cpu.linker import Linker
from kroton.targets.cpu.machine import host_machine
from kroton.targets.cpu.profiling import ProfilingLinker
from kroton.targets.cpu.reuse import Kernels
from kroton.targets.cpu.stored import Linked
from kroton.targets.cpu.target import CpuTarget


class Compiler(pipeline.Compiler):
    def target(self) -> CpuTarget:
        options = self.options
        vectors = host_machine(options.vectors).vectors
        return CpuTarget(
            options.threads,
            options.winograd,
            vectors,
            options.sums_in_runs,
            options.mixed_precision,
        )

    def linked(self, levels: pipeline.Levels) -> Linked:
        program, machine = levels.program, host_machine(self.options.vectors)
        threads = self.options.threads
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
            names = {text: kernel.name for text, kernel in loaded.items()}
            if self.profile:
                image = ProfilingLinker(program, kernels, names, self.profile, threads).link()
            else:
                image = Linker(program, kernels, names).link()
        by_name = {kernel.name: kernel for kernel in loaded.values()}
        return Linked(image, by_name, list(levels.graph.shared.values()))
