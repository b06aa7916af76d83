"""The immutable, interned graph that rewriting produces and planning consumes."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kroton.core.constraints import Failure, ShapeConstraint
from kroton.core.op import Opaque, size_of
from kroton.core.scopes import TOP, Current, Entry, Exit, Loop, Scope, Stack, innermost
from kroton.core.shared import SharedVariable
from kroton.core.sizes import Atom, Size, symbols_of
from kroton.core.traversal import postorder
from kroton.core.variable import Apply, Variable


class Check(NamedTuple):
    """A constraint that only a call can settle, with the user's node that it came from."""

    constraint: ShapeConstraint
    node: Apply
    shapes: Sequence[Sequence[Size]]
    predicate: Size = 1

    @property
    def sizes(self) -> tuple[Size, ...]:
        return self.constraint.left, self.constraint.right, self.predicate

    @property
    def failure(self) -> Failure:
        operands = zip(self.node.inputs, self.shapes, strict=False)
        return self.constraint.failure(self.node.op.verb, operands, self.node.origin)


class Guard(NamedTuple):
    """A program serves only calls in which a size lies between two bounds, which are included."""

    size: Size  # It is known on entry.
    least: int | None
    most: int | None


class Binding(NamedTuple):
    """Where a symbol gets its value: an axis of a variable or, if None, the int64 scalar itself.

    The symbols of a loop are bound to its `Entry` or `Exit`, at axis 0.
    """

    variable: Variable
    axis: int | None


def sizes_used(x: Variable) -> list[Size]:
    """The sizes of `x` and, if it is a size itself, its value."""
    is_size = x.owner and not x.operands and not isinstance(x.producer, Opaque)
    return [*x.sizes, size_of(x)] if is_size else list(x.sizes)


class Live(NamedTuple):
    """What a call computes. A loop has only the carries and stacks that something needs."""

    variables: list[Variable]  # Each after what it needs; a loop's body comes before its exit.
    checks: list[Check]
    carries: dict[Loop, list[int]]
    stacks: dict[Loop, list[Variable]]


@dataclass
class FrozenGraph:
    """In it an axis broadcasts exactly if its size is the integer 1. `checks` make that safe."""

    inputs: list[Variable]
    outputs: list[Variable]
    shared: dict[Variable, SharedVariable]
    updates: dict[Variable, Variable]
    checks: list[Check]
    bindings: dict[Atom, Binding]
    scopes: dict[Variable, Scope]
    guards: list[Guard]  # On the inputs' axes that have become integers, or were too long to.
    integers: dict[Atom, Variable]  # The scalars that a guard may read on entry.
    # What must be computed before a value, because that value overwrites what it reads.
    earlier: dict[Variable, list[Variable]] = field(default_factory=dict)

    def scope(self, x: Variable) -> Scope:
        return self.scopes.get(x, TOP)

    def sources(self, sizes: Iterable[Size]) -> list[Variable]:
        return [self.bindings[symbol].variable for symbol in sorted(symbols_of(sizes))]

    def loop_of(self, sizes: Iterable[Size]) -> Loop | None:
        return innermost(self.scope(source).loop for source in self.sources(sizes))

    def sizes_needed(self, x: Variable) -> list[Size]:
        """The sizes whose symbols must be bound before the node of `x` runs, or by it."""
        siblings = x.owner.outputs if x.owner else []
        count = [x.producer.loop.count] if isinstance(x.producer, Entry) else []
        return [
            self.scope(x).predicate,
            *count,
            *(size for y in siblings for size in sizes_used(y)),
        ]

    def awaited(self, x: Variable) -> list[Variable]:
        return [*x.operands, *self.earlier.get(x, ())]

    def _needs(self, x: Variable) -> list[Variable]:
        sources = self.sources(self.sizes_needed(x))
        return [*self.awaited(x), *(source for source in sources if source.owner is not x.owner)]

    @functools.cached_property
    def _checks_in(self) -> dict[Loop | None, list[Check]]:
        checks = defaultdict(list)
        for check in self.checks:
            checks[self.loop_of(check.sizes)].append(check)
        return checks

    def _checked(self, loop: Loop | None) -> list[Variable]:
        return self.sources(size for check in self._checks_in[loop] for size in check.sizes)

    def _controls(self, loop: Loop) -> list[Variable]:
        entry = self.bindings[loop.done].variable
        stop = [] if loop.stop is None else [loop.stop]
        return [entry, *self._checked(loop), *self.sources(loop.settled), *stop]

    def predecessors(self, x: Variable, live: Live) -> list[Variable]:
        """What comes before `x`. The end of a loop follows all that its steps compute."""
        if not isinstance(x.producer, Exit):
            return self._needs(x)
        loop = x.producer.loop
        carried = [part for number in live.carries[loop] for part in loop.carries[number]]
        rows = [stack.operands[1] for stack in live.stacks[loop]]
        return [*self._needs(x), *self._controls(loop), *carried, *rows]

    @functools.cached_property
    def live(self) -> Live:
        def around(x: Variable) -> list[Variable]:
            op, needs = x.producer, self._needs(x)
            if isinstance(op, Current):
                return [*needs, op.loop.carries[op.number].next]
            return [*needs, *self._controls(op.loop)] if isinstance(op, Exit) else needs

        checks, results = self._checks_in, [*self.outputs, *self.updates.values()]
        roots = [*self.inputs, *self.shared, *self._checked(None), *results]
        variables = postorder(roots, around)
        loops = [x.producer.loop for x in variables if isinstance(x.producer, Exit)]
        live = Live(variables, checks[None], defaultdict(list), defaultdict(list))
        for x in variables:
            if isinstance(x.producer, Current):
                live.carries[x.producer.loop].append(x.producer.number)
            elif isinstance(x.producer, Stack):
                live.stacks[x.producer.loop].append(x)
        inner = [check for loop in loops for check in checks[loop]]
        order = postorder(roots, lambda x: self.predecessors(x, live)) if loops else variables
        return live._replace(variables=order, checks=checks[None] + inner)

    def toposort(self) -> list[Apply]:
        return list(dict.fromkeys(x.owner for x in self.live.variables if x.owner))

    @property
    def apply_nodes(self) -> set[Apply]:
        return set(self.toposort())
