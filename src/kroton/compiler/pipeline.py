"""The pipeline that every target shares: rewrite, plan, and lower to a program."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kroton.compiler.options import Options
from kroton.compiler.plan.memory import Memory, plan_memory
from kroton.compiler.plan.planner import Target, make_plan
from kroton.compiler.plan.steps import Estimate, Plan
from kroton.compiler.plan.verifier import verify_memory
from kroton.compiler.profile import Profile
from kroton.compiler.program.instructions import Program
from kroton.compiler.program.lowering import lower
from kroton.compiler.rewrite.freeze import freeze
from kroton.core.computation import Computation
from kroton.core.frozen import FrozenGraph
from kroton.core.sizes import Size, Substitution
from kroton.core.variable import Variable

_GUESSED_SIZE = 256  # For one that only running the function can tell.


class Levels(NamedTuple):
    """A computation at each level between the user's graph and machine code."""

    graph: FrozenGraph
    plan: Plan
    memory: Memory
    program: Program
    estimate: Estimate


class Compiler:
    """Shared variables are compiled for the sizes they have, until one is seen to change."""

    def __init__(self, computation: Computation, options: Options, profile: Profile | None) -> None:
        self.computation, self.options, self.profile = computation, options, profile
        self.phase = (profile or Profile(""))._compiling
        self.examples: list[Any] = []  # The last program's arguments, without the arrays' contents.
        self._fixed_sizes: dict[Variable, dict[int, int]] = {}

    def target(self) -> Target:
        raise NotImplementedError

    def load(self, program: Program, storages: Sequence[Any]) -> Any:
        """Something whose `run(arguments)` gives the results, or None if the program is stale."""
        raise NotImplementedError

    def compile(self, arguments: Sequence[Any]) -> Any:
        self.examples = [
            np.broadcast_to(0, x.shape) if isinstance(x, np.ndarray) and x.ndim else x
            for x in arguments
        ]
        levels = self.levels(arguments)
        return self.load(levels.program, [x.storage for x in levels.graph.shared.values()])

    def preview(self, arguments: Sequence[Any] | None = None) -> Levels:
        """What these arguments, or else the last ones, would be compiled to. It changes nothing."""
        twin = type(self)(self.computation, self.options, None)
        twin._fixed_sizes = dict(self._fixed_sizes)
        return twin.levels(self.examples if arguments is None else arguments)

    def levels(self, arguments: Sequence[Any]) -> Levels:
        """With no arguments, their sizes are guessed."""
        computation, options = self.computation, self.options
        values: dict[Variable, Any] = dict(zip(computation.inputs, arguments, strict=False))
        for x in computation.shared_variables():
            values[x] = x.storage.value
            shape = dict(enumerate(values[x].shape if x.sizes else ()))
            self._fixed_sizes[x] = dict(self._fixed_sizes.get(x, shape).items() & shape.items())
        fixed = {x: list(sizes) for x, sizes in self._fixed_sizes.items()}
        with self.phase("rewriting"):
            graph, examples = freeze(
                computation, values, fixed, rewrite=options.rewrite, faults=options.faults
            )
        example = Substitution(lambda symbol: examples.get(symbol, _GUESSED_SIZE))

        def estimate(size: Size) -> int:
            return int(example(size))  # type: ignore[arg-type]

        with self.phase("planning"):
            plan = make_plan(graph, self.target(), estimate, verify=options.verify)
            memory = plan_memory(plan, estimate)
            if options.verify:
                verify_memory(plan, memory)
            program = lower(graph, plan, memory, [x.type for x in computation.inputs])
        return Levels(graph, plan, memory, program, estimate)
