"""Find the side of a condition that controls each node: the only one that needs it.

This is control dependence. It takes a graph in topological order, and gives for each node the
branch that all its uses lie in, or None if it always runs.

    ifelse(c, exp(x), log(x))    ->    exp where c holds; log where it does not
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from kroton.core.variable import Apply, Variable
from kroton.ops.branch import IfElse
from kroton.ops.loop import Skipped


@dataclass(eq=False)
class Branch:
    """One side of a condition, within another branch or at the top."""

    parent: Branch | None
    condition: Variable
    side: bool
    depth: int


def is_lazy(node: Apply) -> bool:
    return isinstance(node.op, IfElse)


class _Branches:
    """Makes each branch once."""

    def __init__(self) -> None:
        self._made: dict[tuple[Branch | None, Variable, bool], Branch] = {}

    def within(self, parent: Branch | None, condition: Variable, side: bool) -> Branch:
        fresh = Branch(parent, condition, side, _depth(parent) + 1)
        return self._made.setdefault((parent, condition, side), fresh)

    def common(self, a: Branch | None, b: Branch | None) -> Branch | None:
        """The branch of every choice that both have made, at whatever depth.

        A gradient meets the conditions in reverse order, so it nests those that were in a row.
        """
        only_a, only_b = [], set()
        while a is not b:
            if a and a.depth > _depth(b):
                only_a.append((a.condition, a.side))
                a = a.parent
            elif b:
                only_b.add((b.condition, b.side))
                b = b.parent
        for condition, side in filter(only_b.__contains__, reversed(only_a)):
            a = self.within(a, condition, side)
        return a


def _depth(branch: Branch | None) -> int:
    return branch.depth if branch else 0


def lies_in(branch: Branch | None, outer: Branch) -> bool:
    while branch and branch.depth > outer.depth:
        branch = branch.parent
    return branch is outer


def decided(branch: Branch | None, condition: Variable) -> bool | None:
    while branch is not None and branch.condition is not condition:
        branch = branch.parent
    return None if branch is None else branch.side


def controlling_branches(
    order: Sequence[Variable],
    results: Iterable[Variable],
    needs: Callable[[Variable], Sequence[Variable]],
    only_if: Mapping[Apply, Variable] | None = None,
) -> dict[Apply, Branch | None]:
    """For each node, the branch of the choices that all its uses share. `order` is topological.

    What is needed only by a side that can never be taken is left out. `only_if` has a further
    condition for some nodes, which holds whenever they are needed.
    """
    nodes = list(dict.fromkeys(x.owner for x in order if x.owner))
    controlled_by: dict[Apply, Branch | None] = {x.owner: None for x in results if x.owner}
    branches = _Branches()
    for node in filter(controlled_by.__contains__, reversed(nodes)):
        owner = around = controlled_by[node]
        is_needed = only_if.get(node) if only_if else None
        if is_needed is not None:
            owner = controlled_by[node] = branches.within(around, is_needed, True)
        uses = [(x, owner) for x in needs(node.outputs[0])]
        if is_lazy(node):
            then, otherwise, condition = node.inputs
            uses, known = [(condition, owner)], decided(owner, condition)
            for x, side in ((then, True), (otherwise, False)):
                if known is None:
                    uses.append((x, branches.within(owner, condition, side)))
                elif known == side:
                    uses.append((x, owner))
        elif isinstance(node.op, Skipped):
            stack, runs = node.inputs
            uses = [(runs, owner), (stack, branches.within(owner, runs, True))]
        for x, branch in uses if is_needed is None else [*uses, (is_needed, around)]:
            if x.owner:
                controlled_by[x.owner] = branches.common(controlled_by.get(x.owner, branch), branch)
    return controlled_by
