"""The pipeline that every target shares: rewrite, plan, and lower to a program."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from kroton.compiler.observed import Observed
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
    def __init__(self, computation: Computation, options: Options, profile: Profile | None) -> None:
        self.computation, self.options, self.profile = computation, options, profile
        self.phase = (profile or Profile(""))._compiling
        self.observed = Observed()

    def target(self) -> Target:
        raise NotImplementedError

    def load(self, levels: Levels) -> Any:
        """Something whose `run(arguments)` gives the results, or None if the program is stale."""
        raise NotImplementedError

    def compile(self, arguments: Sequence[Any]) -> Any:
        self.observed = self.observed.with_call(self.computation, arguments)
        return self.load(self.levels(self.observed))

    def preview(self, arguments: Sequence[Any] | None = None) -> Levels:
        """What these arguments, or else the last ones, would be compiled to. It changes nothing."""
        given = self.observed.arguments if arguments is None else arguments
        twin = type(self)(self.computation, self.options, None)
        return twin.levels(self.observed.with_call(self.computation, given))

    def levels(self, observed: Observed) -> Levels:
        """With no arguments, their sizes are guessed."""
        computation, options = self.computation, self.options
        values: dict[Variable, Any] = {x: x.storage.value for x in observed.fixed_sizes}
        values.update(zip(computation.inputs, observed.arguments, strict=False))
        fixed = {x: list(sizes) for x, sizes in observed.fixed_sizes.items()}
        with self.phase("rewriting"):
            graph, examples = freeze(
                computation,
                values,
                fixed,
                rewrite=options.rewrite,
                faults=options.faults,
                decompose=options.device == "cpu",
                dtypes=self.target().dtypes,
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
