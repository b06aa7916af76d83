"""Variables and nodes, with the methods and the orders of traversal that Theano gave them."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

from kroton.errors import ArgumentError
from kroton.graph.traversal import ancestors as operands_first
from kroton.graph.traversal import graph_inputs, toposort
from kroton.graph.trees import flatten
from kroton.graph.variable import Apply, Constant, Variable
from kroton.ops import cloning

from .._door import door, only_default

__all__ = [
    "Apply",
    "Constant",
    "Variable",
    "ancestors",
    "clone_output",
    "inputs",
    "io_toposort",
    "is_same_graph",
    "stack_search",
]


def stack_search(
    start: Iterable[Any], expand: Callable[[Any], Any], mode: str = "bfs", build_inv: bool = False
) -> Any:
    """All that `expand` leads to, in order of visiting. `build_inv` adds what led to each."""
    if mode not in ("bfs", "dfs"):
        raise ValueError(f"mode is bfs or dfs, not {mode!r}")
    waiting = deque(start)
    visited: dict[int, Any] = {}
    sources: dict[Any, list[Any]] = {}
    while waiting:
        item = waiting.popleft() if mode == "bfs" else waiting.pop()
        if id(item) in visited:
            continue
        visited[id(item)] = item
        for found in expand(item) or ():
            waiting.append(found)
            if build_inv:
                sources.setdefault(found, []).append(item)
    return (list(visited.values()), sources) if build_inv else list(visited.values())


def ancestors(variable_list: Iterable[Variable], blockers: Any = None) -> list[Variable]:
    stops = set(blockers or ())
    return stack_search(variable_list, lambda x: () if x in stops else x.operands[::-1], "dfs")


def inputs(variable_list: Iterable[Variable], blockers: Any = None) -> list[Variable]:
    return [x for x in ancestors(variable_list, blockers) if x.owner is None]


def io_toposort(
    inputs: Iterable[Variable],
    outputs: Iterable[Variable],
    orderings: Any = None,
    clients: Any = None,
) -> list[Apply]:
    only_default("orderings", orderings or None)
    only_default("clients", clients)
    return toposort(outputs, set(inputs))


def _identity_of(x: Variable, numbers: dict[Variable, int]) -> Hashable:
    if x.owner:
        return x.owner.op, x.index, *(numbers[operand] for operand in x.operands)
    if isinstance(x, Constant) and isinstance(x.data, np.ndarray):
        return x.type, x.data.shape, x.data.tobytes()
    return x


@door
def is_same_graph(var1: Variable, var2: Variable, givens: Any = None, debug: bool = False) -> bool:
    """Whether equal operations lead to both from the same inputs, once `givens` are applied."""
    roots = cloning.clone([var1, var2], givens)
    numbers: dict[Variable, int] = {}
    seen: dict[Hashable, int] = {}
    for x in operands_first(roots):
        numbers[x] = seen.setdefault(_identity_of(x, numbers), len(seen))
    return numbers[roots[0]] == numbers[roots[1]]


def _twin(x: Variable) -> Variable:
    """A copy of `x` that nothing computes. That of a shared variable has the same storage."""
    if x.owner:
        return cloning.blank_like(x)
    twin = copy.copy(x)
    twin.tag = copy.copy(x.tag)
    return twin


@door
def clone_output(
    output: Any,
    replace: Any = None,
    strict: bool = True,
    share_inputs: bool = True,
    copy_inputs: bool | None = None,
) -> Any:
    """`theano.clone`. A replacement of another type is refused, whatever `strict` says."""
    if copy_inputs is not None and not share_inputs:
        raise ArgumentError("copy_inputs is the old name of share_inputs; give only one")
    pairs = cloning.pairs_of(replace, "replace")
    if not (share_inputs if copy_inputs is None else copy_inputs):
        replaced = {old for old, _ in pairs}
        roots = graph_inputs(flatten(output)[0], replaced)
        pairs += [(x, _twin(x)) for x in roots if x not in replaced]
    return cloning.clone(output, pairs)


def _default_output(node: Apply) -> Variable:
    if node.op.default_output is None and len(node.outputs) != 1:
        raise AttributeError(f"{node.op} has several outputs, and no default_output")
    return node.outputs[node.op.default_output or 0]


_METHODS: dict[type, dict[str, Any]] = {
    Variable: {"clone": _twin, "get_parents": lambda x: [x.owner] if x.owner else []},
    Constant: {"value": property(lambda x: x.data)},
    Apply: {
        "default_output": _default_output,
        "get_parents": lambda node: list(node.inputs),
        "nin": property(lambda node: len(node.inputs)),
        "nout": property(lambda node: len(node.outputs)),
        "out": property(_default_output),
    },
}
for _owner, _methods in _METHODS.items():
    for _name, _method in _methods.items():
        setattr(_owner, _name, _method)
