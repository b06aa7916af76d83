"""Variables and nodes, with the methods and the orders of traversal that Theano gave them."""

from __future__ import annotations

import copy
import functools
import itertools
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from numbers import Number
from typing import Any

import numpy as np

import kroton as kt
from kroton import TensorType
from kroton.config import config
from kroton.errors import ArgumentError
from kroton.extend import graph
from kroton.extend.autodiff import dependencies
from kroton.extend.graph import ancestors as operands_first
from kroton.extend.graph import attributed_to, flatten, graph_inputs, postorder, toposort
from kroton.extend.primitives import Identity

from .._dialect import THEANO, counterpart_of, is_formula
from .._door import StandIn, anything, door
from .._identity import identity_test

_auto_numbers = itertools.count()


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


def ancestors(variable_list: Iterable[kt.Variable], blockers: Any = None) -> list[kt.Variable]:
    stops = set(blockers or ())
    return stack_search(variable_list, lambda x: () if x in stops else x.operands[::-1], "dfs")


def inputs(variable_list: Iterable[kt.Variable], blockers: Any = None) -> list[kt.Variable]:
    return [x for x in ancestors(variable_list, blockers) if x.owner is None]


def io_toposort(
    inputs: Iterable[kt.Variable],
    outputs: Iterable[kt.Variable],
    orderings: Any = None,
    clients: Any = None,
) -> list[kt.Apply]:
    """`orderings` maps a node to more nodes that must precede it. `clients` is filled in."""
    given, extra = set(inputs), orderings or {}

    def needs(item: Any) -> list[Any]:
        if isinstance(item, kt.Apply):
            return [*item.inputs[::-1], *extra.get(item, ())]  # Blocks' parameters take this order.
        return [item.owner] if item.owner and item not in given else []

    return [x for x in general_toposort(outputs, needs, clients=clients) if isinstance(x, kt.Apply)]


def general_toposort(
    outputs: Iterable[Any], deps: Callable[[Any], Any], *, clients: Any = None
) -> list[Any]:
    order = postorder(outputs, lambda item: deps(item) or ())
    seen = set()
    for item in order:
        for needed in deps(item) or ():
            if needed not in seen:
                raise ValueError("the graph has a cycle")
            if clients is not None:
                clients.setdefault(needed, []).append(item)
        seen.add(item)
    return order


def list_of_nodes(inputs: Iterable[kt.Variable], outputs: Iterable[kt.Variable]) -> list[kt.Apply]:
    return toposort(outputs, set(inputs))[::-1]


def ops(i: Iterable[kt.Variable], o: Iterable[kt.Variable]) -> set[kt.Apply]:
    return set(list_of_nodes(i, o))


def variables(i: Iterable[kt.Variable], o: Sequence[kt.Variable]) -> list[kt.Variable]:
    given = set(i)
    siblings = (y for node in toposort(o, given) for y in node.outputs)
    return list(dict.fromkeys([*ancestors(o, given), *siblings]))


def orphans(i: Iterable[kt.Variable], o: Iterable[kt.Variable]) -> list[kt.Variable]:
    given = set(i)
    return [x for x in inputs(o, given) if x not in given]


def is_in_ancestors(l_node: kt.Apply, f_node: kt.Apply) -> bool:
    return f_node in toposort(l_node.outputs)


def view_roots(r: kt.Variable) -> list[kt.Variable]:
    """What `r` is a view of, by the `view_map`s of users' operations."""

    def viewed(x: kt.Variable) -> list[kt.Variable]:
        view_map = getattr(x.owner and x.owner.op, "view_map", {})
        return [x.operands[i] for i in view_map.get(x.index, ())]

    return [x for x in postorder([r], viewed) if not viewed(x)]


def io_connection_pattern(inputs: Sequence[kt.Variable], outputs: Sequence[kt.Variable]) -> Any:
    reached = dependencies(inputs, outputs)
    return [[i in found for found in reached] for i in range(len(inputs))]


def as_string(i: Iterable[kt.Variable], o: Sequence[kt.Variable]) -> list[str]:
    """The outputs as nested calls. `*1 -> f(x)` marks a part that comes again as `*1`."""
    given = set(i)
    uses = Counter([*o, *(x for node in toposort(o, given) for x in node.inputs)])
    labels: dict[kt.Variable, str] = {}
    texts = []
    for y in o:
        words: list[str] = []
        pending: list[Any] = [y]
        while pending:
            x = pending.pop()
            if isinstance(x, str) or x in labels or x in given or x.owner is None:
                words.append(labels.get(x, str(x)))
                continue
            if uses[x] > 1:
                words.append(labels.setdefault(x, f"*{len(labels) + 1}") + " -> ")
            separated = [part for operand in x.operands for part in (", ", operand)][1:]
            pending += [")", *reversed(separated), f"{x.owner.op}("]
        texts.append("".join(words))
    return texts


def identity_of(x: kt.Variable, number: Callable[[kt.Variable], int]) -> Hashable:
    """Equal for variables that are sure to have one value, if `number` is for their operands."""
    if x.owner:
        return x.owner.op, x.index, *map(number, x.operands)
    if isinstance(x, kt.Constant) and isinstance(x.data, np.ndarray):
        return x.type, x.data.shape, x.data.tobytes()
    if isinstance(x, kt.Constant) and isinstance(x.data, Hashable):
        return x.type, type(x.data), x.data
    return x


@door
def is_same_graph(
    var1: kt.Variable, var2: kt.Variable, givens: Any = None, debug: bool = False
) -> bool:
    """Whether equal operations lead to both from the same inputs, once `givens` are applied."""
    roots = kt.clone([var1, var2], givens)
    numbers: dict[kt.Variable, int] = {}
    seen: dict[Hashable, int] = {}
    for x in operands_first(roots):
        numbers[x] = seen.setdefault(identity_of(x, numbers.__getitem__), len(seen))
    return numbers[roots[0]] == numbers[roots[1]]


def _twin(x: kt.Variable) -> kt.Variable:
    """A copy of `x` that nothing computes. That of a shared variable has the same storage."""
    if x.owner:
        return graph.blank_like(x)
    twin = copy.copy(x)
    twin.tag = copy.copy(x.tag)
    for name in ("fgraph", "clients", "auto_name"):
        vars(twin).pop(name, None)
    return twin


def clone_get_equiv(
    inputs: Sequence[kt.Variable],
    outputs: Sequence[kt.Variable],
    copy_inputs: bool = True,
    copy_orphans: bool = True,
    memo: dict[Any, Any] | None = None,
) -> dict[Any, Any]:
    """Maps each variable and node between `inputs` and `outputs` to its copy."""
    memo = {} if memo is None else memo
    for group, copied in ((inputs, copy_inputs), (orphans(inputs, outputs), copy_orphans)):
        for x in group:
            memo.setdefault(x, _twin(x) if copied else x)
    for node in toposort(outputs, set(inputs)):
        memo.setdefault(node, _with_new_inputs(node, [memo[x] for x in node.inputs]))
        for old, new in zip(node.outputs, memo[node].outputs, strict=True):
            memo.setdefault(old, new)
    return memo


def clone(
    i: Sequence[kt.Variable],
    o: Sequence[kt.Variable],
    copy_inputs: bool = True,
    copy_orphans: Any = None,
) -> tuple[list[kt.Variable], list[kt.Variable]]:
    copies = clone_get_equiv(
        i, o, copy_inputs, copy_inputs if copy_orphans is None else copy_orphans
    )
    return [copies[x] for x in i], [copies[y] for y in o]


def retypes(old: kt.Variable, new: Any) -> bool:
    """Whether `new` is a tensor that cannot be given the type of `old`."""
    if not all(isinstance(getattr(x, "type", None), TensorType) for x in (old, new)):
        return False
    widens = any(a and not b for a, b in zip(old.broadcastable, new.broadcastable, strict=False))
    return widens or (old.dtype, old.ndim) != (new.dtype, new.ndim)


@door
def _with_new_inputs(node: kt.Apply, inputs: Sequence[Any], strict: bool = True) -> Any:
    pairs = list(zip(node.inputs, inputs, strict=True))
    if not strict and any(retypes(*pair) for pair in pairs):
        with attributed_to(node.origin):
            rebuilt = node.op.make_node(*inputs)
        for old, new in zip(node.outputs, rebuilt.outputs, strict=True):
            if old.type == new.type or not retypes(new, old):
                new.name, new.tag = old.name, copy.copy(old.tag)
        return rebuilt
    fitted = [new if new is old else graph.conform(new, old, "input") for old, new in pairs]
    outputs = graph.rebuild_node(node, fitted)
    return outputs[0].owner


def loosely_replaced(outputs: Sequence[kt.Variable], pairs: Any) -> list[kt.Variable]:
    """Like cloning, but an operation whose input gets another type is built afresh."""
    copies = {
        old: new if retypes(old, new) else graph.conform(new, old, "replacement")
        for old, new in pairs
    }
    for node in toposort(outputs, set(copies)):
        copied = _with_new_inputs(node, [copies.get(x, x) for x in node.inputs], strict=False)
        for old, new in zip(node.outputs, copied.outputs, strict=True):
            copies.setdefault(old, new)
    return [copies.get(y, y) for y in outputs]


@door
def clone_output(
    output: Any,
    replace: Any = None,
    strict: bool = True,
    share_inputs: bool = True,
    copy_inputs: bool | None = None,
) -> Any:
    """`theano.clone`. Unless `strict`, a replacement may have another type."""
    if copy_inputs is not None and not share_inputs:
        raise ArgumentError("copy_inputs is the old name of share_inputs; give only one")
    pairs = graph.pairs_of(replace, "replace")
    if not (share_inputs if copy_inputs is None else copy_inputs):
        replaced = clone_output(output, pairs, strict)
        return clone_output(
            replaced, [(x, _twin(x)) for x in graph_inputs(flatten(replaced).leaves)]
        )
    with config.change(test_values="off"):  # A copy has the test value of its original.
        if strict or not any(retypes(*pair) for pair in pairs):
            return kt.clone(output, pairs)
        leaves, structure = flatten(output)
        return structure.rebuild(loosely_replaced(leaves, pairs))


@counterpart_of(kt.Variable)
class Variable(kt.Variable, metaclass=StandIn):
    """A variable that follows Theano's rules. `tensor/var.py` gives it its operators."""

    dialect = THEANO
    clone = _twin
    __hash__ = kt.Variable.__hash__

    @functools.cached_property
    def auto_name(self) -> str:
        return f"auto_{next(_auto_numbers)}"

    def get_parents(self) -> list[kt.Apply]:
        return [self.owner] if self.owner else []

    def __eq__(self, other: object) -> Any:
        return identity_test(self, other, True)

    def __ne__(self, other: object) -> Any:
        return identity_test(self, other, False)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        """To NumPy, Theano's variables were plain objects: `np.exp(x)` called `x.exp()`."""
        if is_formula() or not (dtype is None or np.dtype(dtype).hasobject):
            return super().__array__(dtype, copy)
        holder = np.empty((), object)
        holder[()] = self
        return holder


@counterpart_of(kt.Constant)
class Constant(Variable, kt.Constant):
    admits = staticmethod(anything)

    @property
    def value(self) -> Any:
        return self.data

    def signature(self) -> Hashable:
        return identity_of(self, id)

    def equals(self, other: Any) -> bool:
        return isinstance(other, Constant) and self.signature() == identity_of(other, id)


@counterpart_of(kt.Apply)
class Apply(kt.Apply, metaclass=StandIn):
    clone_with_new_inputs = _with_new_inputs
    nin = property(lambda node: len(node.inputs))
    nout = property(lambda node: len(node.outputs))

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for output in self.outputs:
            THEANO.adopt(output)

    def clone(self) -> Any:
        return graph.copy_node(self, self.inputs)[0].owner

    def get_parents(self) -> list[kt.Variable]:
        return list(self.inputs)

    def default_output(self) -> kt.Variable:
        if self.op.default_output is None and len(self.outputs) != 1:
            raise AttributeError(f"{self.op} has several outputs, and no default_output")
        return self.outputs[self.op.default_output or 0]

    out = property(default_output)
