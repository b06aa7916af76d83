"""Find the side of a condition that owns each variable: the only one that needs it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from kroton.graph.variable import Apply, Variable
from kroton.kernel.expr import NATIVE_DTYPES
from kroton.ops.branch import IfElse


@dataclass(eq=False)
class Branch:
    """One side of a condition, within another branch or at the top."""

    parent: Branch | None
    condition: Variable
    side: bool
    depth: int


def is_lazy(node: Apply) -> bool:
    return isinstance(node.op, IfElse) and node.outputs[0].dtype in NATIVE_DTYPES


def _common(a: Branch | None, b: Branch | None) -> Branch | None:
    while a is not b and a and b:
        a, b = (a.parent, b) if a.depth > b.depth else (a, b.parent)
    return a if a is b else None


def decided(branch: Branch | None, condition: Variable) -> bool | None:
    while branch is not None and branch.condition is not condition:
        branch = branch.parent
    return None if branch is None else branch.side


def find_owners(
    order: Sequence[Variable],
    results: Iterable[Variable],
    needs: Callable[[Variable], Sequence[Variable]],
) -> dict[Apply, Branch | None]:
    """For each node, the innermost branch that holds all its uses. `order` is topological.

    What is needed only by a side that can never be taken is left out.
    """
    nodes = list(dict.fromkeys(x.owner for x in order if x.owner))
    owners: dict[Apply, Branch | None] = {x.owner: None for x in results if x.owner}
    branches: dict[tuple[Branch | None, Variable, bool], Branch] = {}
    for node in filter(owners.__contains__, reversed(nodes)):
        owner = owners[node]
        uses = [(x, owner) for x in needs(node.outputs[0])]
        if is_lazy(node):
            then, otherwise, condition = node.inputs
            uses, known = [(condition, owner)], decided(owner, condition)
            for x, side in ((then, True), (otherwise, False)):
                fresh = Branch(owner, condition, side, owner.depth + 1 if owner else 1)
                if known is None:
                    uses.append((x, branches.setdefault((owner, condition, side), fresh)))
                elif known == side:
                    uses.append((x, owner))
        for x, branch in uses:
            if x.owner:
                owners[x.owner] = _common(owners.get(x.owner, branch), branch)
    return owners
