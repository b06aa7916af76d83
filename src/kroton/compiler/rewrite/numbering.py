"""Number the values of a user's graph, so that equal computations give one size.

Takes a variable. Gives the first that was seen to be computed in the same way.

    a = i * n;  b = i * n;  x[a:], y[b:]     ->     both start at the symbol that is read from a

The builder merges such nodes too, but by then their sizes would have different names.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable

from kroton.core.traversal import postorder
from kroton.core.types import TensorType
from kroton.core.variable import Apply, Constant, Variable

LARGEST_MERGED_CONSTANT = 1 << 16


def constant_key(x: Constant) -> Hashable:
    # Keyed by bytes, not by value: 0.0 == -0.0 would merge two constants whose reciprocals
    # differ, and nan != nan would keep two identical ones apart.
    if isinstance(x.type, TensorType) and x.data.size <= LARGEST_MERGED_CONSTANT:
        return x.dtype, x.data.shape, x.data.tobytes()
    return x


class Numbering:
    """`places` gives the branch that a node is in, and then each of those around that."""

    def __init__(self, places: Callable[[Apply], Iterable[Hashable]]) -> None:
        self._places = places
        self._firsts: dict[Variable, Variable] = {}
        self._constants: dict[Hashable, Variable] = {}
        self._nodes: dict[Hashable, Apply] = {}

    def first_like(self, x: Variable) -> Variable:
        firsts = self._firsts
        for y in postorder([x], lambda y: [] if y in firsts else y.operands):
            if y in firsts:
                continue
            if y.owner is not None:
                firsts.update(zip(y.owner.outputs, self._first(y.owner).outputs, strict=True))
            elif isinstance(y, Constant):
                firsts[y] = self._constants.setdefault((y.type, constant_key(y)), y)
            else:
                firsts[y] = y
        return firsts[x]

    def _first(self, node: Apply) -> Apply:
        op = node.op if isinstance(node.op, Hashable) else id(node.op)
        key = (op, *(self._firsts[x] for x in node.inputs))
        places = list(self._places(node))
        found = (self._nodes[place, key] for place in places if (place, key) in self._nodes)
        return next(found, None) or self._nodes.setdefault((places[0], key), node)
