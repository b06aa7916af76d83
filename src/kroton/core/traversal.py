"""Walks over a graph. None recurses, so depth is no limit."""

from __future__ import annotations

import operator
from collections.abc import Callable, Container, Iterable, Sequence
from typing import TypeVar

from kroton.core.variable import Apply, Variable

T = TypeVar("T")


def are_same(xs: Sequence[Variable], ys: Sequence[Variable]) -> bool:
    """Whether two lists hold the very same variables. `xs == ys` would make a `Comparison`."""
    return len(xs) == len(ys) and all(map(operator.is_, xs, ys))


def postorder(roots: Iterable[T], children: Callable[[T], Iterable[T]]) -> list[T]:
    """Everything reachable from `roots`, each item once and after its children, left to right."""
    order: list[T] = []
    seen: set[T] = set()
    for root in roots:
        if root in seen:
            continue
        seen.add(root)
        stack = [(root, iter(children(root)))]
        while stack:
            for child in stack[-1][1]:
                if child not in seen:
                    seen.add(child)
                    stack.append((child, iter(children(child))))
                    break
            else:
                order.append(stack.pop()[0])
    return order


def ancestors(outputs: Iterable[Variable], blockers: Container[Variable] = ()) -> list[Variable]:
    """`outputs` and all that they come from, operands first, not looking past `blockers`."""
    return postorder(outputs, lambda x: () if x in blockers else x.operands)


def graph_inputs(outputs: Iterable[Variable], blockers: Container[Variable] = ()) -> list[Variable]:
    return [x for x in ancestors(outputs, blockers) if x.owner is None or x in blockers]


def toposort(outputs: Iterable[Variable], blockers: Container[Variable] = ()) -> list[Apply]:
    variables = ancestors(outputs, blockers)
    return list(dict.fromkeys(x.owner for x in variables if x.owner and x not in blockers))
