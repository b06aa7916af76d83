"""The pipeline that every target shares: rewrite, plan, and lower to a program."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from kroton.compiler.estimate import Estimate
from kroton.compiler.observed import Observed
from kroton.compiler.options import Options
from kroton.compiler.plan.memory import Memory, plan_memory
from kroton.compiler.plan.planner import make_plan
from kroton.compiler.plan.steps import Plan
from kroton.compiler.plan.target import Target
from kroton.compiler.plan.verifier import verify_memory
from kroton.compiler.profile import Profile
from kroton.compiler.program.instructions import Program
from kroton.compiler.program.lowering import lower
from kroton.compiler.rewrite.freeze import freeze
from kroton.core.computation import Computation
from kroton.core.frozen import FrozenGraph
from kroton.core.shared import example_of
from kroton.core.variable import Variable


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

    def target(self) -> Target:
        raise NotImplementedError

    def load(self, levels: Levels) -> Any:
        """Something whose `run(arguments)` gives the results, or None if a guard fails."""
        raise NotImplementedError

    def programs(self, observed: Observed) -> Iterator[Any]:
        yield self.load(self.levels(observed))

    def preview(self, observed: Observed) -> Levels:
        """Its time is not the profile's."""
        return type(self)(self.computation, self.options, None).levels(observed)

    def levels(self, observed: Observed) -> Levels:
        """With no arguments, their sizes are guessed."""
        computation, options = self.computation, self.options
        target = self.target()
        # A guard on a number that lives on a GPU would make every call wait for it.
        shared = (x for x in observed.fixed_sizes if x.sizes or options.device == "cpu")
        values: dict[Variable, Any] = {x: example_of(x) for x in shared}
        values.update(zip(computation.inputs, observed.arguments, strict=False))
        fixed: dict[Variable, list[int]] = {
            x: list(sizes) for x, sizes in observed.fixed_sizes.items()
        }
        with self.phase("rewriting"):
            graph, estimate = freeze(
                computation,
                values,
                fixed,
                rewrite=options.rewrite,
                faults=options.faults,
                decompose=options.device == "cpu",
                dtypes=target.dtypes,
                threads=target.threads,
            )
        with self.phase("planning"):
            strided = {graph.inputs[position]: each for position, each in observed.layouts.strided}
            plan = make_plan(graph, target, estimate, strided, verify=options.verify)
            memory = plan_memory(plan, estimate)
            if options.verify:
                verify_memory(plan, memory)
            guards = [*graph.guards, *(() if observed.any_size else estimate.guards())]
            declared = [x.type for x in computation.inputs]
            program = lower(graph, plan, memory, guards, declared, observed.layouts)
        return Levels(graph, plan, memory, program, estimate)
