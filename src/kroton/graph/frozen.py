"""The immutable, interned graph that rewriting produces and planning consumes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kroton.errors import KrotonError
from kroton.graph.op import size_of
from kroton.graph.requirements import Requirement, failure
from kroton.graph.shared import SharedVariable
from kroton.graph.sizes import Atom, Size, symbols_of
from kroton.graph.traversal import postorder
from kroton.graph.variable import Apply, Variable


class Check(NamedTuple):
    """A requirement that only a call can settle, with the user's node that it came from."""

    requirement: Requirement
    node: Apply
    shapes: Sequence[Sequence[Size]]

    @property
    def symbols(self) -> frozenset[Atom]:
        return symbols_of([self.requirement.left, self.requirement.right])

    def error(self, evaluate: Callable[[Size], Size]) -> KrotonError:
        broken, node = self.requirement, self.node
        shapes = ([evaluate(size) for size in shape] for shape in self.shapes)
        operands = list(zip(node.inputs, shapes, strict=False))
        problem = broken.problem.format(*map(evaluate, broken.shown))
        return failure(broken.error, node.op.verb, operands, problem, node.origin)


class Binding(NamedTuple):
    """Where a symbol gets its value: an axis of a variable or, if None, the int64 scalar itself."""

    variable: Variable
    axis: int | None


@dataclass
class FrozenGraph:
    """In it an axis stretches exactly if its size is the integer 1. `checks` make that safe."""

    inputs: list[Variable]
    outputs: list[Variable]
    shared: dict[Variable, SharedVariable]
    updates: dict[Variable, Variable]
    checks: list[Check]
    bindings: dict[Atom, Binding]

    def symbols_in(self, x: Variable) -> list[Atom]:
        """The symbols that must be bound before `x` is computed."""
        value = [size_of(x)] if x.owner and not x.owner.inputs else []
        return sorted(symbols_of([*x.sizes, *value]))

    def variables(self) -> list[Variable]:
        """All that a call computes, each after what it needs."""

        def needs(x: Variable) -> list[Variable]:
            siblings = x.owner.outputs if x.owner else []
            sources = [self.bindings[s].variable for y in siblings for s in self.symbols_in(y)]
            return [*x.operands, *(source for source in sources if source not in siblings)]

        checked = (self.bindings[s].variable for c in self.checks for s in sorted(c.symbols))
        roots = [*self.inputs, *self.shared, *checked, *self.outputs, *self.updates.values()]
        return postorder(roots, needs)

    def toposort(self) -> list[Apply]:
        return list(dict.fromkeys(x.owner for x in self.variables() if x.owner))

    @property
    def apply_nodes(self) -> set[Apply]:
        return set(self.toposort())
