"""Sums of products of tensors with labelled axes, as matrix products in a cheap order."""

from __future__ import annotations

import functools
import heapq
import itertools
import math
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from kroton.core.constraints import ShapeConstraints
from kroton.core.op import Batched, Extent, Inferred, Primitive, choose_by_size
from kroton.core.sizes import Size
from kroton.core.variable import Variable
from kroton.ops.broadcast import Sum
from kroton.ops.contraction import MatMul
from kroton.ops.extents import extents, product
from kroton.ops.reduce import Logical
from kroton.ops.views import Dim, Reshape, shuffle, sizes_agree

_COST_OF_A_RESULT = 16  # Multiplications that take as long as storing an element and loading it.
_MOST_TRIED = 200  # About as many pairs are tried for each place in an order.

Group = frozenset[int]  # The numbers of the terms that have been contracted into one.
Labels = Sequence[Hashable]


class Term(NamedTuple):
    """A tensor with a label for each axis."""

    x: Variable
    labels: Labels

    def arranged(self, labels: Labels) -> Variable:
        """The axes in this order, with one of size 1 for each label that it lacks."""
        own = list(self.labels)
        return shuffle(self.x, [own.index(label) if label in own else None for label in labels])

    def sizes(self, labels: Labels) -> list[Any]:
        return extents(self.x, map(self.labels.index, labels))

    def keeping(self, kept: Collection[Hashable]) -> Term:
        """The sum over all the other axes."""
        axes = tuple(axis for axis, label in enumerate(self.labels) if label not in kept)
        total = Logical(axes, "any") if self.x.dtype == "bool" else Sum(axes)
        return Term(total(self.x), [n for n in self.labels if n in kept]) if axes else self

    def matrices(self, batch: Labels, rows: Labels, columns: Labels) -> Variable:
        if len(rows) <= 1 and len(columns) <= 1:
            return self.arranged([*batch, *(rows or [None]), *(columns or [None])])
        merged = [product(self.sizes(labels)) for labels in (rows, columns)]
        return Reshape()(self.arranged([*batch, *rows, *columns]), *self.sizes(batch), *merged)


def contract(a: Term, b: Term, kept: Collection[Hashable]) -> Term:
    """Multiply, and sum over the shared labels that are not `kept`. Those that are come first."""
    batch = [label for label in a.labels if label in b.labels and label in kept]
    summed = [label for label in a.labels if label in b.labels and label not in kept]
    left = [label for label in a.labels if label not in b.labels]
    right = [label for label in b.labels if label not in a.labels]
    labels = [*batch, *left, *right]
    plain = len(summed) == 1 and len(left) <= 1 and len(right) <= 1
    for label in () if plain else summed:
        i, j = a.labels.index(label), b.labels.index(label)
        problem = f"its axis {j} is {{1}}, and axis {i} of the other factor is {{0}}"
        b = b._replace(x=sizes_agree("sum products with", problem)(b.x, Dim(i)(a.x), Dim(j)(b.x)))
    if not plain and not (summed and left and right):  # Merging axes would only force a copy.
        every = [*labels, *summed]
        return Term(a.arranged(every) * b.arranged(every), every).keeping(labels)
    result = MatMul()(a.matrices(batch, left, summed), b.matrices(batch, summed, right))
    if len(left) <= 1 and len(right) <= 1:
        found = Term(result, [*batch, *(left or [None]), *(right or [None])])
        return Term(found.arranged(labels), labels)
    sizes = [*extents(result, range(len(batch))), *a.sizes(left), *b.sizes(right)]
    return Term(Reshape()(result, *sizes), labels)


class _Order(NamedTuple):
    """Some first contractions, and the labels that each of the remaining groups has."""

    cost: int
    pairs: tuple[tuple[Group, Group], ...]
    groups: dict[Group, frozenset[int]]

    def continued(self, result: Collection[int], sizes: Sequence[int]) -> Iterator[_Order]:
        """An outer product may be cheap now and dear later, so it waits until the last."""
        groups, pairs = self.groups, list(itertools.combinations(self.groups, 2))
        for a, b in [(a, b) for a, b in pairs if groups[a] & groups[b]] or pairs:
            others = {group: labels for group, labels in groups.items() if group not in (a, b)}
            both = groups[a] | groups[b]
            kept = both & set(result).union(*others.values())
            terms, elements = (math.prod(sizes[n] for n in labels) for labels in (both, kept))
            cost = self.cost + terms + _COST_OF_A_RESULT * elements
            yield _Order(cost, (*self.pairs, (a, b)), {**others, a | b: kept})


def _cheapest_order(terms: Sequence[Sequence[int]], *sizes: int) -> Sequence[tuple[Group, Group]]:
    """A beam search, which for up to four operands is exhaustive. The last term is the result."""
    *operands, result = terms
    orders = [_Order(0, (), {frozenset([i]): frozenset(x) for i, x in enumerate(operands)})]
    width = max(2 * _MOST_TRIED // len(operands) ** 2, 1)
    for _ in operands[1:]:
        longer = (found for order in orders for found in order.continued(result, sizes))
        orders = heapq.nsmallest(width, longer, key=lambda order: order.cost)
    return orders[0].pairs


@dataclass(frozen=True)
class Einsum(Primitive):
    """The sum of the products of all `terms` but one, whose axes the result has.

    Labels are numbered from 0, and each occurs in several terms, once. The user's result is the
    last term. A derivative omits another, and takes the same tree of pairs from that end, so it
    shares the partial products as reverse mode would.
    """

    terms: tuple[tuple[int, ...], ...]
    omitted: int

    @property
    def verb(self) -> str:
        return "sum the products of"

    @property
    def _given(self) -> list[int]:
        return [i for i in range(len(self.terms)) if i != self.omitted]

    def _sizes(self, need: ShapeConstraints, operands: Sequence[Variable]) -> list[Size]:
        sizes: dict[int, Size] = {}
        for i, x in zip(self._given, operands, strict=True):
            for label, size in zip(self.terms[i], x.sizes, strict=True):
                problem = "two axes with one subscript are {} and {}"
                sizes[label] = need.equal(sizes[label], size, problem) if label in sizes else size
        return [sizes[label] for label in range(len(sizes))]

    def infer(self, need: ShapeConstraints, *operands: Variable) -> Inferred:
        sizes = self._sizes(need, operands)
        need.product_sides += sizes
        return operands[0].dtype, [sizes[label] for label in self.terms[self.omitted]]

    def reference(self, *values: np.ndarray) -> np.ndarray:
        labelled: Any = zip(values, (self.terms[i] for i in self._given), strict=True)
        return np.einsum(*itertools.chain(*labelled), self.terms[self.omitted], optimize=True)

    def vjp(self, g: Variable, out: Variable, *operands: Variable) -> list[Variable]:
        every = [*operands[: self.omitted], g, *operands[self.omitted :]]
        return [replace(self, omitted=i)(*every[:i], *every[i + 1 :]) for i in self._given]

    def batch(self, size: Extent, *operands: Batched) -> Variable:
        given = zip(self._given, operands, strict=True)
        mapped = {self.omitted, *(i for i, x in given if x.mapped)}
        new = len(set().union(*self.terms))
        terms = tuple((new,) * (i in mapped) + labels for i, labels in enumerate(self.terms))
        return replace(self, terms=terms)(
            *(x.stretched(size) if x.mapped else x.value for x in operands)
        )

    def expand(self, *operands: Variable) -> Variable:
        sizes, everything = self._sizes(ShapeConstraints(), operands), range(len(self.terms))
        order = choose_by_size(functools.partial(_cheapest_order, self.terms), *sizes)
        # Each pair parts the terms in three, and the two parts without the omitted one are joined.
        forks = ((a, b, frozenset(everything) - a - b) for a, b in order)
        pairs = [[part for part in fork if self.omitted not in part] for fork in forks]
        given = zip(self._given, operands, strict=True)
        found = {frozenset([i]): Term(x, self.terms[i]) for i, x in given}
        for a, b in sorted(pairs, key=lambda pair: sum(map(len, pair))):
            kept = set().union(*(self.terms[i] for i in everything if i not in a | b))
            found[a | b] = contract(found[a], found[b], kept)
        return found[frozenset(self._given)].arranged(self.terms[self.omitted])
