"""Which calls of a function compute a variable, given the branches that lead to it.

Takes results, and variables to watch. Gives, for each of those, the condition under which the
results need it.

    ifelse(c, a, b) + d    ->    a if c; b if not c; d always
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence

from kroton.core.traversal import postorder
from kroton.core.variable import Constant, Variable
from kroton.ops.branch import IfElse, as_condition
from kroton.ops.functions import where
from kroton.ops.loop import Skipped
from kroton.ops.views import Dim, DimShuffle
from kroton.transforms.autodiff.absent import Fill

Values = Sequence[Variable]


def _branch(x: Variable, switches: bool) -> list[Variable]:
    """The two sides and the condition, if `x` is a choice between whole tensors."""
    if isinstance(x.producer, IfElse):
        return x.operands
    if not switches or x.producer != where:
        return []
    condition, *sides = x.operands
    while isinstance(condition.producer, DimShuffle):
        condition = condition.operands[0]
    is_switch = isinstance(condition, Constant) and condition.data.size == 1
    return [*sides, condition] if is_switch or not condition.ndim else []


def _needs(x: Variable, switches: bool) -> list[Variable]:
    """The operands whose values count. A gradient's seed stands for computing its cost."""
    op = x.producer
    if isinstance(op, Dim | Skipped) or (isinstance(op, Fill) and op.number == 0):
        return []
    branch = _branch(x, switches)
    if branch and isinstance(branch[2], Constant):
        return [branch[0 if branch[2].data.item() else 1]]
    return branch or x.operands


def _bits(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest
        mask ^= lowest


class Laziness:
    """Says whether computing `results` computes each of the variables `watched`.

    What a variable needs is a mask. It has a bit for each watched variable, and one for each fork:
    a condition, with the masks of what only its one side needs and only its other. With
    `switches`, a `where` whose condition is a scalar counts as a branch.
    """

    def __init__(self, results: Values, watched: Values, *, switches: bool = False) -> None:
        self._bit = {x: 1 << position for position, x in enumerate(watched)}
        self._forks: dict[int, tuple[Variable, int, int]] = {}
        self._beneath: dict[int, int] = {}  # All that a fork may lead to.
        numbers: dict[tuple[Variable, int, int], int] = {}
        masks: dict[Variable, int] = {}
        for x in postorder(results, functools.partial(_needs, switches=switches)):
            operands = _needs(x, switches)
            parts = [masks[operand] for operand in operands]
            if len(parts) == 3 and _branch(x, switches):
                then, otherwise, always = parts
                always |= then & otherwise
                fork, parts = (operands[2], then & ~always, otherwise & ~always), [always]
                if fork[1] or fork[2]:
                    bit = numbers.setdefault(fork, 1 << (len(watched) + len(numbers)))
                    self._forks[bit], self._beneath[bit] = fork, self._reach(fork[1] | fork[2])
                    parts.append(bit)
            masks[x] = functools.reduce(operator.or_, parts, self._bit.get(x, 0))
        self._needed = functools.reduce(operator.or_, [masks[x] for x in results], 0)
        self._possible = self._reach(self._needed)

    def _reach(self, mask: int) -> int:
        return functools.reduce(operator.or_, (self._beneath.get(b, 0) for b in _bits(mask)), mask)

    def may_compute(self, x: Variable) -> bool:
        return bool(self._possible & self._bit[x])

    def chosen(
        self, x: Variable, values: Values, idle: Values, either: Callable[[Values, Values], Values]
    ) -> Values | None:
        """`values` in the calls that compute `x`, and `idle` in the others; None if none does.

        They are chosen by the graph's own conditions, so they are as lazy as `x`. Where several
        routes lead to `x`, `either` joins what two of them give.
        """
        own, found = self._bit[x], dict[int, Values]()

        def forks_in(mask: int) -> list[int]:
            return [] if mask & own else [b for b in _bits(mask) if self._beneath.get(b, 0) & own]

        def given(mask: int) -> Values:
            routes = [found[bit] for bit in forks_in(mask)]
            return values if mask & own else functools.reduce(either, routes) if routes else idle

        def inner(bit: int) -> list[int]:
            return [fork for mask in self._forks[bit][1:] for fork in forks_in(mask)]

        for bit in postorder(forks_in(self._needed), inner):
            condition, then, otherwise = self._forks[bit]
            sides = zip(given(then), given(otherwise), strict=True)
            found[bit] = [IfElse()(a, b, as_condition(condition)) for a, b in sides]
        return given(self._needed) if self.may_compute(x) else None
