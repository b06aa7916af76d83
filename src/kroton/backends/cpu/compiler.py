"""Compile a computation for the CPU, and again whenever a shared variable outgrows the plan."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kroton._executor import Program
from kroton.backends.cpu.assembler import Assembler
from kroton.backends.cpu.machine import host_machine
from kroton.backends.cpu.target import CpuTarget
from kroton.graph.computation import Computation
from kroton.graph.sizes import Size, Substitution
from kroton.graph.variable import Variable
from kroton.plan.planner import make_plan
from kroton.rewrite.freeze import freeze

_GUESSED_SIZE = 256  # For one that only running the function can tell.


class Compiler:
    """Shared variables are compiled for the sizes they have, until one is seen to change."""

    def __init__(self, computation: Computation, threads: int, vectors: str, rewrite: bool) -> None:
        self.computation, self.rewrite = computation, rewrite
        self.target, self.machine = CpuTarget(threads), host_machine(vectors)
        self._steady: dict[Variable, dict[int, int]] = {}

    def compile(self, arguments: Sequence[Any]) -> Program:
        computation = self.computation
        values: dict[Variable, Any] = dict(zip(computation.inputs, arguments, strict=True))
        for x in computation.shared_variables():
            values[x] = x.storage.value
            shape = dict(enumerate(values[x].shape if x.sizes else ()))
            self._steady[x] = dict(self._steady.get(x, shape).items() & shape.items())
        fixed = {x: list(sizes) for x, sizes in self._steady.items()}
        graph, examples = freeze(computation, values, fixed, rewrite=self.rewrite)
        example = Substitution(lambda symbol: examples.get(symbol, _GUESSED_SIZE))

        def estimate(size: Size) -> int:
            return int(example(size))  # type: ignore[arg-type]

        plan = make_plan(graph, self.target, estimate)
        return Assembler(graph, plan, self.machine, estimate).assemble(computation.inputs)
