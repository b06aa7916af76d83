"""Steer choices by a call's sizes, and find the ranges of sizes over which they all hold.

Takes the dimensions of a graph, which are the sizes that vary freely from call to call, and the
choices that the passes make. Gives guards.

    n is 100;  estimate.at_most(n, 3) is False;  estimate.at_most(8 * n, 4096) is True
        ->    guard 4 <= n <= 191

A choice never sees a dimension's own value. The values are cut into a few buckets, and it sees the
one that represents the bucket. So a function has few programs, and the choices that a call gets
depend on its sizes alone, and never on the calls before it. That is what keeps the bits the same.
"""

from __future__ import annotations

import bisect
import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from kroton.core import sizes as sz
from kroton.core.frozen import Guard
from kroton.core.sizes import Atom, Size

Choice = TypeVar("Choice")
Likely = Callable[[Size], int]
_MOST_TRIALS = 64  # Combinations of buckets that are tried, to widen a range by one bucket.
_MOST_WIDENINGS = 16  # On each side.


class Buckets(NamedTuple):
    cuts: Sequence[int]  # Where each bucket but the first begins.
    representatives: Sequence[int]

    def holding(self, value: int) -> int:
        return bisect.bisect_right(self.cuts, value)

    def bounds(self, span: range) -> tuple[int | None, int | None]:
        least = self.cuts[span[0] - 1] if span[0] else None
        return least, self.cuts[span[-1]] - 1 if span[-1] < len(self.cuts) else None


class Dimension(NamedTuple):
    source: Size  # How a call finds its value on entry.
    value: int  # In the call that is being compiled.
    buckets: Buckets


class _Made(NamedTuple):
    """A choice that has been made."""

    function: Callable[[Likely], Any]
    answer: Any


class Estimate:
    """Likely sizes. They may change a result's rounding, and never what is correct.

    `in_dimensions` writes any size of the graph over the symbols that key `dimensions`.
    """

    def __init__(
        self, dimensions: Mapping[Atom, Dimension], in_dimensions: Callable[[Size], Size]
    ) -> None:
        self._dimensions, self._in_dimensions = dimensions, in_dimensions
        self._own = {s: d.buckets.holding(d.value) for s, d in dimensions.items()}
        self._likely = self._evaluator(self._own)
        self._thresholds: dict[tuple[Size, int], bool] = {}
        self._made: dict[tuple[Atom, ...], list[_Made]] = defaultdict(list)  # By what they read.

    def _evaluator(self, buckets: Mapping[Atom, int]) -> Likely:
        """It raises KeyError for a size that follows a dimension with no bucket."""
        evaluate = sz.Substitution(
            lambda symbol: self._dimensions[symbol].buckets.representatives[buckets[symbol]]
        )
        return lambda size: max(evaluate(self._in_dimensions(size)), 0)  # type: ignore[type-var, return-value]

    def unguarded(self, size: Size) -> int:
        """For what changes neither a result's bits nor the speed: it records no range."""
        return self._likely(size)

    def decide(self, function: Callable[[Likely], Choice]) -> Choice:
        """What `function` answers, given a way to find any size's likely value.

        It is asked again once the plan is made, with other values, so it must have no effects and
        read nothing that a later pass changes. The fewer its answers, the fewer the programs.
        """
        asked = []

        def likely(size: Size) -> int:
            asked.append(self._in_dimensions(size))
            return self._likely(size)

        answer = function(likely)
        if symbols := sz.symbols_of(asked):
            self._made[tuple(sorted(symbols))].append(_Made(function, answer))
        return answer

    def choose(self, function: Callable[..., Choice], *sizes: Size) -> Choice:
        """`function` of these sizes' likely values. See `decide`."""
        return self.decide(lambda likely: function(*map(likely, sizes)))

    def at_most(self, size: Size, bound: int) -> bool:
        if (size, bound) not in self._thresholds:
            self._thresholds[size, bound] = self.choose(lambda n: n <= bound, size)
        return self._thresholds[size, bound]

    def __call__(self, size: Size) -> int:
        """The likely value itself. This holds over the fewest sizes, so prefer the above."""
        return self.choose(int, size)

    def guards(self) -> list[Guard]:
        """Each dimension's range is widened, a bucket at a time, until a choice would change."""
        choices = self._made
        groups_with: dict[Atom, list[tuple[Atom, ...]]] = defaultdict(list)
        for symbols in choices:
            for symbol in symbols:
                groups_with[symbol].append(symbols)
        spans = {s: range(self._own[s], self._own[s] + 1) for s in sorted(groups_with)}

        def all_hold(symbol: Atom, bucket: int) -> bool:
            for symbols in groups_with[symbol]:
                tried = ([bucket] if other is symbol else spans[other] for other in symbols)
                for count, buckets in enumerate(itertools.product(*tried)):
                    likely = self._evaluator(dict(zip(symbols, buckets, strict=True)))
                    if count == _MOST_TRIALS or not _hold(choices[symbols], likely):
                        return False
            return True

        for symbol, span in spans.items():
            first, stop = span.start, span.stop
            count = len(self._dimensions[symbol].buckets.representatives)
            while stop < min(count, span.stop + _MOST_WIDENINGS) and all_hold(symbol, stop):
                stop += 1
            while first > max(span.start - _MOST_WIDENINGS, 0) and all_hold(symbol, first - 1):
                first -= 1
            spans[symbol] = range(first, stop)
        dimensions = ((self._dimensions[symbol], span) for symbol, span in spans.items())
        return [Guard(d.source, *d.buckets.bounds(span)) for d, span in dimensions]


def _hold(choices: Sequence[_Made], likely: Likely) -> bool:
    try:
        return all(function(likely) == answer for function, answer in choices)
    except KeyError:  # A choice has gone another way, and asked about another dimension.
        return False
