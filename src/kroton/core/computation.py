"""What a function computes, with every convenience of its signature resolved."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from kroton.core.serial import registered
from kroton.core.shared import SharedVariable
from kroton.core.traversal import graph_inputs
from kroton.core.variable import Variable


@registered("Computation")
@dataclass(frozen=True)
class Computation:
    """A private graph whose only roots are `inputs`, constants and shared variables.

    Each update has the dtype, rank and broadcasting axes of the variable that it is stored in.
    That is a shared variable, or an input whose sizes the update has.
    """

    inputs: list[Variable]
    outputs: list[Variable]
    updates: Sequence[tuple[Variable, Variable]]

    @property
    def results(self) -> list[Variable]:
        """The outputs, and then the new value of each updated variable."""
        return [*self.outputs, *(value for _, value in self.updates)]

    def shared_variables(self) -> list[SharedVariable]:
        """Those that are read or updated."""
        roots = [*graph_inputs(self.results), *(target for target, _ in self.updates)]
        return list(dict.fromkeys(x for x in roots if isinstance(x, SharedVariable)))
