"""The walk that batches a graph, and the branches in it.

Takes the outputs for one example, and batches for some of their inputs. Gives the outputs for all
the examples, by each operation's batching rule.

    (x * w).sum(), for x in xs    ->    (xs * w[None]).sum(1)
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from kroton.config import config
from kroton.core.op import Extent, compute_test_values, internal_graph
from kroton.core.sizes import UNKNOWN
from kroton.core.traversal import postorder, toposort
from kroton.core.variable import (
    Apply,
    Variable,
    attributed_to,
    constant,
    new_tensor,
    recording_nodes,
)
from kroton.ops.batching import varying_shape
from kroton.ops.branch import IfElse
from kroton.ops.broadcast import Broadcast
from kroton.ops.cloning import Cloner, copy_node
from kroton.ops.extents import extent
from kroton.ops.functions import equal, maximum, where
from kroton.ops.reduce import Logical
from kroton.ops.views import Dim, sizes_agree, spread, with_pattern
from kroton.transforms.control.batching.operands import (
    NeedsLoop,
    Operand,
    batched_like,
    with_stand_ins,
)
from kroton.transforms.control.dependence import Branch, controlling_branches, decided, lies_in
from kroton.transforms.control.replay import is_tensor
from kroton.transforms.control.scan_op import Scan
from kroton.transforms.control.tracing import Trace, placeholder_like

Given = Mapping[Variable, Operand]

_UNLIKE_SIDES = "a branch's sides have sizes {} and {}, and the examples take different sides"


@contextmanager
def _transforming(results: list[Operand]) -> Iterator[None]:
    """Build natively, and give test values to the new nodes that `results` come to need."""
    built: set[Apply] = set()
    with internal_graph(), recording_nodes(built):
        yield
    if config.test_values != "off":
        for node in filter(built.__contains__, toposort(x.value for x in results)):
            compute_test_values(node)


def batch(outputs: Sequence[Variable], given: Given, size: Extent) -> list[Operand]:
    """`outputs` for `size` examples. What does not depend on `given` is kept as it is."""
    results: list[Operand] = []
    with _transforming(results):
        results += Batcher(outputs, given, size).results
    return results


def batch_within(outputs: Sequence[Variable], given: Given, size: Extent) -> list[Operand]:
    """Like `batch`, for a graph whose results the caller goes on with."""
    results = batch(outputs, given, size)
    if any(x.padded for x in results):
        raise NeedsLoop
    return results


def loop(outputs: Sequence[Variable], given: Given, size: Extent) -> list[Operand]:
    """Like `batch`, by a step of a loop for each example."""
    if not all(map(is_tensor, outputs)):
        raise NeedsLoop
    trace, cloner = Trace(), Cloner()
    for x, (value, mapped, _) in given.items():
        cloner.replace(x, trace.row(value) if mapped else trace.const(value))
    with internal_graph(), recording_nodes(trace.built):
        ys = cloner.copy(outputs)
    stacks = trace.close(size, [], ys).stacks
    return [Operand(batched_like(new, old), True) for new, old in zip(stacks, outputs, strict=True)]


def example_of(node: Apply) -> Apply:
    """A copy of `node` whose operands are distinct roots."""
    return copy_node(node, [placeholder_like(x) for x in node.inputs])[0].owner  # type: ignore[return-value]


@functools.singledispatch
def without_rule(op: Any, batcher: Batcher, node: Apply, operands: list[Operand]) -> list[Operand]:
    """The results of a primitive that has no batching rule, by a loop over the examples.

    One that holds a graph registers its own.
    """
    example = example_of(node)
    return loop(example.outputs, dict(zip(example.inputs, operands, strict=True)), batcher.size)


class Batcher:
    """One pass over a graph.

    If the examples disagree on a condition, each side runs on the whole batch, in which those that
    take the other side have stand-ins. A side that no example takes does not run.
    """

    def __init__(self, outputs: Sequence[Variable], given: Given, size: Extent) -> None:
        def needs(x: Variable) -> list[Variable]:
            if x in given:
                return []
            return x.operands[::-1] if isinstance(x.producer, IfElse) else x.operands

        order = postorder(outputs, needs)  # A condition comes before its sides.
        self.size = size
        self.nodes = list(dict.fromkeys(x.owner for x in order if x.owner and x not in given))
        self.memo: dict[Any, Any] = {}
        self._values = dict(given)
        self._controlled_by = controlling_branches(order, outputs, needs)
        self._homes: dict[Variable, Branch | None] = {}
        self._takers: dict[Branch | None, Variable | None] = {None: None}
        for node in filter(self._controlled_by.__contains__, self.nodes):
            if any(x in self._values for x in node.inputs):
                branch = self._controlled_by[node]
                with attributed_to(node.origin):
                    results = self._batched(node, branch)
                self._values.update(zip(node.outputs, results, strict=True))
                self._homes.update(dict.fromkeys(node.outputs, branch))
        self.results = [self._read(x, None) for x in outputs]

    def _takers_of(self, branch: Branch | None) -> Variable | None:
        """Which examples take a branch, or None if all or none do."""
        pending = []
        while branch is not None and branch not in self._takers:
            pending.append(branch)
            branch = branch.parent
        takers = self._takers[branch]
        for inner in reversed(pending):
            condition, mapped, _ = self._read(inner.condition, inner.parent)
            if mapped:
                chosen = condition if inner.side else ~condition
                takers = chosen if takers is None else takers & chosen
            self._takers[inner] = takers
        return takers

    def _read(self, x: Variable, branch: Branch | None) -> Operand:
        operand, home = self._values.get(x, Operand(x, False)), self._homes.get(x)
        if not operand.mapped or branch is None or lies_in(home, branch):
            return operand
        takers = self._takers_of(branch)
        if takers is None or takers is self._takers_of(home):
            return operand
        if (x, takers) not in self.memo:
            self.memo[x, takers] = batched_like(with_stand_ins(operand.value, takers), x)
        return operand._replace(value=self.memo[x, takers])

    def _batched(self, node: Apply, branch: Branch | None) -> list[Operand]:
        op, operands = node.primitive, [self._read(x, branch) for x in node.inputs]
        if any(x.padded for x in operands) and not isinstance(op, Scan):
            raise NeedsLoop
        results: Any
        if isinstance(op, IfElse):
            results = self._choice(node, branch, *operands)
        elif not any(x.mapped or x.padded for x in operands):
            results = copy_node(node, [x.value for x in operands])
        elif op.tensors is not None and any(x.mapped for x in operands[op.tensors :]):
            results = op.batch_with_mapped_sizes(self.size, *operands)
            if results is None:
                raise varying_shape(type(op).__name__)
        else:
            results = op.batch(self.size, *operands)
        if results is None:
            return without_rule(op, self, node, operands)
        pairs = zip(results if isinstance(results, list) else [results], node.outputs, strict=True)
        return [as_operand(new, old) for new, old in pairs]

    def _choice(
        self, node: Apply, branch: Branch | None, then: Operand, otherwise: Operand, test: Operand
    ) -> Variable:
        (out,), known = node.outputs, decided(branch, node.inputs[2])
        if known is not None:
            return (then if known else otherwise).value
        if not (then.mapped or otherwise.mapped or test.mapped):
            return IfElse()(then.value, otherwise.value, test.value)
        sides = [batched_like(x.stretched(self.size), out) for x in (then, otherwise)]
        if not test.mapped:
            return IfElse()(*sides, test.value)
        if test not in self.memo:  # All uses of a condition share its variables, and so their work.
            some, is_empty = Logical((0,), "any"), equal(Dim(0)(test.value), 0)
            self.memo[test] = some(test.value), some(~test.value) | is_empty
        pairs = list(zip(sides, self.memo[test], strict=True))

        def size_of_axis(axis: int) -> Variable:
            nothing = constant(0, "int64")
            return maximum(*(IfElse()(Dim(axis)(x), nothing, taken) for x, taken in pairs))

        unknown = [axis for axis, n in enumerate(out.static_shape, 1) if n is None]
        sizes = [size_of_axis(a) if n is None else n for a, n in enumerate(out.static_shape, 1)]
        blank = Broadcast()(constant(0, out.dtype), self.size, *sizes)
        a, b = (IfElse()(x, blank, taken) for x, taken in pairs)
        for axis in unknown:
            a = sizes_agree("vmap over", _UNLIKE_SIDES)(a, Dim(axis)(a), Dim(axis)(b))
        return where(spread(test.value, a.ndim), a, b)


def as_operand(new: Variable, old: Variable) -> Operand:
    """`new` in the place of `old`. It is mapped if it has one more axis."""
    if not is_tensor(old):
        return Operand(new, False)
    if new.ndim == old.ndim:
        return Operand(with_pattern(new, old.broadcastable), False)
    return Operand(batched_like(new, old), True)


def root_for(x: Variable, mapped: bool) -> Operand:
    """What stands for the root `x` of a closed graph, in the batched form of that graph."""
    root = new_tensor(x.dtype, [UNKNOWN, *x.sizes], x.name, x.dialect) if mapped else x
    return Operand(root, mapped)


def size_among(operands: Iterable[Operand]) -> Extent:
    return extent(next(x.value for x in operands if x.mapped), 0)
