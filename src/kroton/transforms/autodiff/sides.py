"""Cotangents that exist only if a branch is taken, so that the other side never runs for them.

Takes the cotangents of a variable, each with the side of a condition on which it exists. Gives
their sum, in which each is still lazy.

    g where c holds, h where it does not    ->    ifelse(c, g, h)
"""

from __future__ import annotations

import functools
import heapq
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from kroton.core.types import TensorType
from kroton.core.variable import Variable, constant
from kroton.ops.branch import IfElse
from kroton.ops.broadcast import filled_like
from kroton.ops.promotion import promote
from kroton.transforms.autodiff.masks import MaskedCotangent, merged
from kroton.transforms.autodiff.tape import fitted

T = TypeVar("T")


class Side:
    """The calls, among those of `parent`, in which `condition` has one value. The root has all."""

    def __init__(self, parent: Side | None = None, condition: Variable | None = None) -> None:
        self.parent, self.condition = parent, condition
        self.depth: int = 0 if parent is None else parent.depth + 1
        self._splits: dict[Variable, tuple[Side, Side]] = {}

    def split(self, condition: Variable) -> tuple[Side, Side]:
        """The parts of this side in which `condition` is true, and false."""
        if condition not in self._splits:
            self._splits[condition] = Side(self, condition), Side(self, condition)
        return self._splits[condition]


def _climb(
    items: Iterable[tuple[T, Side]],
    goal: Side | None,
    join: Callable[[list[T]], T],
    choose: Callable[[Variable, T | None, T | None], T],
) -> tuple[T, Side]:
    """Combine items, innermost first, up to `goal`, or to the first side that has them all."""
    pool: dict[Side, list[T]] = {}
    queue: list[tuple[int, int, Side]] = []
    order = itertools.count()

    def add(item: T, side: Side) -> None:
        if side not in pool:
            heapq.heappush(queue, (-side.depth, next(order), side))
        pool.setdefault(side, []).append(item)

    for item, side in items:
        add(item, side)
    while True:
        *_, side = heapq.heappop(queue)
        if side not in pool:
            continue
        if side is goal or (goal is None and len(pool) == 1):
            return join(pool[side]), side
        assert side.parent is not None and side.condition is not None
        pair = [join(pool.pop(s)) if s in pool else None for s in side.parent.split(side.condition)]
        add(choose(side.condition, *pair), side.parent)


def _any(conditions: list[Variable | bool]) -> Variable | bool:
    if any(condition is True for condition in conditions):
        return True
    return functools.reduce(operator.or_, conditions)


def _either(
    condition: Variable, then: Variable | bool | None, otherwise: Variable | bool | None
) -> Variable | bool:
    if then is True and otherwise is True:
        return True
    if not isinstance(then, Variable) and not isinstance(otherwise, Variable):
        return condition if then else ~condition
    sides = [x if isinstance(x, Variable) else constant(bool(x)) for x in (then, otherwise)]
    return IfElse()(*sides, condition)


def meeting(sides: Sequence[Side]) -> tuple[Side, Side]:
    """The innermost side that holds all of `sides`, and the part of it in which any is taken."""
    if all(side is sides[0] for side in sides):
        return sides[0], sides[0]
    items: list[tuple[Variable | bool, Side]] = [(True, side) for side in sides]
    taken, holder = _climb(items, None, _any, _either)
    return holder, holder.split(taken)[0] if isinstance(taken, Variable) else holder


def closed(
    parts: Sequence[tuple[MaskedCotangent, Side]], x: Variable, goal: Side
) -> MaskedCotangent:
    """The sum of some cotangents of `x`, each zero unless its side, within `goal`, is taken."""
    if all(side is goal for _, side in parts) or not isinstance(x.type, TensorType):
        return merged([masked for masked, _ in parts])

    def choose(
        condition: Variable, then: MaskedCotangent | None, otherwise: MaskedCotangent | None
    ) -> MaskedCotangent:
        terms = promote([masked.cleaned() for masked in (then, otherwise) if masked is not None])
        if len(terms) == 1:
            terms.insert(0 if then is None else 1, filled_like(x, 0, terms[0].dtype))
        return MaskedCotangent(fitted(IfElse()(*terms, condition), x))

    return _climb(parts, goal, merged, choose)[0]
