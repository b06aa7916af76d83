"""Keep work lazy that the sides of different branches share.

Takes the results of a graph whose loops are open. Gives, for the nodes at which such sides meet, a
condition that holds if any of them is taken.

    ifelse(a, e, 0) + ifelse(b, e, 1)    ->    e only if a | b

No such condition exists if `b` is itself computed from the first choice. The node is then left to
the choices that all its uses have in common.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from kroton.compiler.rewrite.opening import Begin, End
from kroton.core.scopes import Loop, innermost
from kroton.core.traversal import postorder
from kroton.core.variable import Apply, Variable, constant
from kroton.ops.branch import IfElse
from kroton.ops.functions import bitwise_or, invert
from kroton.ops.loop import Skipped
from kroton.transforms.control.dependence import is_lazy

_MOST_PATHS = 16

Needs = Callable[[Variable], Sequence[Variable]]
Choice = tuple[int, bool]  # The number of a condition, and its side.
Path = tuple[Choice, ...]  # From the outermost branch inwards.
Paths = tuple[Path, ...]  # A node is needed if all the choices of any one are made.


def _common(paths: Paths) -> Path:
    return tuple(choice for choice in paths[0] if all(choice in path for path in paths))


def _simplified(paths: Iterable[Path]) -> Paths:
    """Without a path that another implies, and with both sides of a condition as neither."""
    kept: dict[frozenset[Choice], Path] = {}
    pending = list(paths)[::-1]
    while pending:
        path = pending.pop()
        choices = frozenset(path)
        if any(other <= choices for other in kept):
            continue
        kept = {other: found for other, found in kept.items() if not choices <= other}
        kept[choices] = path
        for candidate in (each for each in kept.values() if each):
            # Only a last choice can go: a later condition may be safe to compute only within it.
            *rest, (number, side) = candidate
            if any(other.difference(rest) == {(number, not side)} for other in kept):
                pending.append(tuple(rest))
    found = tuple(kept.values())
    return found if len(found) <= _MOST_PATHS else (_common(found),)


class _SharedWork:
    def __init__(self, order: list[Variable], needs: Needs) -> None:
        self.order, self.needs = order, needs
        self.numbers = {x: number for number, x in enumerate(order)}

    def _within(self, paths: Paths, condition: Variable, side: bool) -> Paths:
        choice, opposite = ((self.numbers[condition], s) for s in (side, not side))
        return tuple(p if choice in p else (*p, choice) for p in paths if opposite not in p)

    def _uses(self, node: Apply, paths: Paths) -> list[tuple[Variable, Paths]]:
        if not (is_lazy(node) or isinstance(node.op, Skipped)):
            return [(x, paths) for x in self.needs(node.outputs[0])]
        *sides, condition = node.inputs
        pairs = zip(sides, (True, False), strict=False)
        return [(condition, paths), *((x, self._within(paths, condition, s)) for x, s in pairs)]

    def meetings(self, results: Sequence[Variable]) -> Iterator[tuple[Apply, Paths]]:
        """The nodes that are needed on several paths, which no one reader has all of."""
        wanted: dict[Apply | None, dict[Paths, None]] = defaultdict(dict)
        wanted.update({x.owner: {((),): None} for x in results})
        for node in reversed(dict.fromkeys(x.owner for x in self.order if x.owner)):
            paths = _simplified(path for each in wanted[node] for path in each)
            if len(paths) > 1 and len(wanted[node]) > 1:
                yield node, paths
            for x, own in self._uses(node, paths):
                wanted[x.owner][own] = None

    def conditions(self, results: Sequence[Variable]) -> dict[Apply, Variable]:
        meetings = dict(self.meetings(results))
        late: set[Variable] = set()  # Computed from shared work.
        loops: dict[Variable, Loop | None] = {}
        for x in self.order if meetings else ():
            op, operands = x.producer, self.needs(x)
            if x.owner in meetings or not late.isdisjoint(operands):
                late.add(x)
            loops[x] = innermost(map(loops.get, operands))
            if isinstance(op, Begin | End):
                loops[x] = op.loop if isinstance(op, Begin) else op.loop.parent

        @functools.cache
        def condition(paths: Paths) -> Variable | None:
            common = _common(paths)
            own = [[choice for choice in path if choice not in common] for path in paths]
            tested = [self.order[number] for path in own for number, _ in path]
            if not late.isdisjoint(tested) or len({loops[x] for x in tested}) > 1:
                return None
            return functools.reduce(bitwise_or, map(self._is_taken, own))

        found = {node: condition(paths) for node, paths in meetings.items()}
        return {node: x for node, x in found.items() if x is not None}

    def _is_taken(self, path: Sequence[Choice]) -> Variable:
        """An inner condition is computed only within the outer ones, as it is in the graph."""
        *outer, (number, side) = path
        taken, no = self.order[number] if side else invert(self.order[number]), constant(False)
        for number, side in reversed(outer):
            taken = IfElse()(*((taken, no) if side else (no, taken)), self.order[number])
        return taken


def conditions_of_shared_work(results: Sequence[Variable], needs: Needs) -> dict[Apply, Variable]:
    order = postorder(results, needs)
    if not any(isinstance(x.producer, IfElse) for x in order):
        return {}
    return _SharedWork(order, needs).conditions(results)
