"""Compile a computation for the CPU, and again whenever a shared variable outgrows the plan."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kroton._executor import Program, limit_memory
from kroton.backends.cpu.arenas import Arenas
from kroton.backends.cpu.assembler import Assembler
from kroton.backends.cpu.binder import Binder
from kroton.backends.cpu.checking import CheckingBinder
from kroton.backends.cpu.machine import host_machine
from kroton.backends.cpu.profiling import ProfilingAssembler
from kroton.backends.cpu.target import CpuTarget
from kroton.backends.options import Options
from kroton.backends.profile import Profile
from kroton.graph.computation import Computation
from kroton.graph.frozen import FrozenGraph
from kroton.graph.sizes import Size, Substitution
from kroton.graph.variable import Variable
from kroton.host import usable_memory
from kroton.plan.planner import Target, make_plan
from kroton.plan.steps import Plan
from kroton.rewrite.freeze import freeze

_GUESSED_SIZE = 256  # For one that only running the function can tell.

limit_memory(usable_memory())


class Compiler:
    """Shared variables are compiled for the sizes they have, until one is seen to change."""

    def __init__(self, computation: Computation, options: Options, profile: Profile | None) -> None:
        self.computation, self.options, self.profile = computation, options, profile
        self._phase = (profile or Profile(""))._compiling
        self.examples: list[Any] = []  # The last plan's arguments, without the arrays' contents.
        self._steady: dict[Variable, dict[int, int]] = {}

    def target(self) -> Target:
        options = self.options
        return CpuTarget(options.threads, options.winograd, host_machine(options.vectors).vectors)

    def plan(self, arguments: Sequence[Any]) -> tuple[FrozenGraph, Plan, Callable[[Size], int]]:
        """With no arguments, their sizes are guessed. The last result estimates any size."""
        computation, options = self.computation, self.options
        values: dict[Variable, Any] = dict(zip(computation.inputs, arguments, strict=False))
        for x in computation.shared_variables():
            values[x] = x.storage.value
            shape = dict(enumerate(values[x].shape if x.sizes else ()))
            self._steady[x] = dict(self._steady.get(x, shape).items() & shape.items())
        fixed = {x: list(sizes) for x, sizes in self._steady.items()}
        with self._phase("rewriting"):
            graph, examples = freeze(
                computation, values, fixed, rewrite=options.rewrite, faults=options.faults
            )
        example = Substitution(lambda symbol: examples.get(symbol, _GUESSED_SIZE))

        def estimate(size: Size) -> int:
            return int(example(size))  # type: ignore[arg-type]

        with self._phase("planning"):
            return graph, make_plan(graph, self.target(), estimate), estimate

    def compile(self, arguments: Sequence[Any]) -> Program:
        self.examples = [
            np.broadcast_to(0, x.shape) if isinstance(x, np.ndarray) and x.ndim else x
            for x in arguments
        ]
        graph, plan, estimate = self.plan(arguments)
        with self._phase("planning"):
            arenas, side = Arenas(plan, estimate), self.options.check_memory
            checked = side != "off"
            binder = (
                CheckingBinder(graph, plan, arenas, side)
                if checked
                else Binder(graph, plan, arenas)
            )
        with self._phase("emitting"):
            kind = ProfilingAssembler if self.profile else Assembler
            assembler = kind(graph, plan, arenas, binder, host_machine(self.options.vectors))
        with self._phase("LLVM"):
            assembler.load()
        with self._phase("assembling"):
            if isinstance(assembler, ProfilingAssembler) and self.profile:
                assembler.report_to(self.profile)
            return assembler.assemble(self.computation.inputs)
