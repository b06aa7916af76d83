"""Find how each node reads its operands, and from that what is stored, and in what order.

Takes a frozen graph. Gives an `Analysis`, which later passes only read.

    y = exp(x.T);  return y.sum(0), y + 1    ->    y lies as x does, and is stored for two readers
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from kroton.compiler.observed import Strided
from kroton.compiler.plan.fusion import Reading, choose_stored
from kroton.compiler.plan.layouts import (
    Order,
    Use,
    loop_order,
    scattered_order,
    uses_of,
    with_same_innermost,
)
from kroton.compiler.plan.patching import Patches
from kroton.compiler.plan.reasons import Reason
from kroton.compiler.plan.target import Target, is_native, is_unrolled, lives_in_python
from kroton.core.frozen import FrozenGraph
from kroton.core.patterns import uniform_value
from kroton.core.scopes import Boundary, Exit, Final, Loop, Stack
from kroton.core.variable import Apply, Variable
from kroton.ops.contraction import Contraction
from kroton.ops.lowering import Assembly, CustomCall, Fold, Layout, Map, Sweep


class Analysis(NamedTuple):
    readings: Mapping[Variable, Reading]  # Of all that native code computes.
    orders: Mapping[Variable, Order]  # Of each value's axes in memory, if it is stored.
    loop_orders: Mapping[Variable, Order]  # Of the axes of a map or a fold, with the reduced ones.
    called: Mapping[Apply, Sequence[Variable]]  # The live results of each custom call.
    readers: Counter[Variable]
    stored: Mapping[Variable, Reason]


def c_order(x: Variable) -> Layout:
    return Layout(tuple(range(x.ndim)))


def changed(graph: FrozenGraph) -> dict[Variable, Variable]:
    """The updates that do something."""
    return {old: new for old, new in graph.updates.items() if old is not new}


def in_place(graph: FrozenGraph, target: Target) -> dict[Variable, Variable]:
    """The updates that kernels can write over the old values."""
    return {
        old: new
        for old, new in changed(graph).items()
        if old.sizes == new.sizes and not lives_in_python(target, old)
    }


def carried(graph: FrozenGraph, target: Target, loop: Loop) -> dict[Variable, Variable]:
    """The tensors that a step of the loop changes, and their next values."""
    carries = (loop.carries[number] for number in graph.live.carries[loop])
    return {
        c.current: c.next
        for c in carries
        if c.next is not c.current and not lives_in_python(target, c.next)
    }


class _Walk:
    """Visits the values in order, so an operand's layout is known before its reader's."""

    def __init__(
        self, graph: FrozenGraph, target: Target, strided: Mapping[Variable, Strided]
    ) -> None:
        self.graph, self.target, self.strided = graph, target, strided
        self.readings: dict[Variable, Reading] = {}
        self.orders: dict[Variable, Order] = {}
        self.loop_orders: dict[Variable, Order] = {}
        self.called: dict[Apply, list[Variable]] = {}
        self.readers: Counter[Variable] = Counter()
        self.wanted: list[Variable] = []  # In memory, in C order.

    def want(self, variables: list[Variable]) -> None:
        self.wanted += variables
        self.readers.update(variables)

    def visit(self, x: Variable) -> None:
        node, orders = x.owner, self.orders
        orders[x] = self.strided[x].order if x in self.strided else tuple(range(len(x.sizes)))
        if node is None:
            return
        op = node.op
        self.readers.update(() if isinstance(op, Final) else node.inputs)
        if isinstance(op, Exit):
            stop = [] if op.loop.stop is None else [op.loop.stop]
            self.want([*carried(self.graph, self.target, op.loop).values(), *stop])
        elif isinstance(op, Boundary):
            if node.inputs and not lives_in_python(self.target, x):
                pieces = [] if isinstance(op, Final) else node.inputs[1:]
                loop = op.loop if isinstance(op, Stack) else op.loop.parent
                self.readings[x] = Reading([], {}, pieces, loop)
        elif not is_native(self.target, node):
            self.wanted += node.inputs
        else:
            self.readings[x] = self._read(x, node)

    def _read(self, x: Variable, node: Apply) -> Reading:
        op, orders, loop = node.op, self.orders, self.graph.scope(x).loop
        if isinstance(op, Contraction):
            orders[x], demands = self.target.layouts(x)
            return Reading([], demands, [], loop)
        demands = op.layouts(x, *op.arguments(node.inputs))
        if isinstance(op, CustomCall):
            self.called.setdefault(node, []).append(x)
            orders[x] = op.order(x, [orders[y] for y in node.inputs])
            if op.keeps_innermost:
                orders[x] = with_same_innermost(node.inputs[0], orders[node.inputs[0]])
                demands[0] = Layout(orders[x])
            if x is not self.called[node][0]:  # The first result does the work for all.
                return Reading([], {}, [], loop)
            if not is_unrolled(node):
                return Reading([], demands, [], loop)
            tensors = enumerate(node.inputs[: op.tensors])
            return Reading([Use(y, (), i not in op.read_once) for i, y in tensors], {}, [], loop)
        if isinstance(op, Map | Fold):
            uses = uses_of(x)
            self.loop_orders[x] = loop_order(x, uses, orders)
            orders[x] = tuple(axis for axis in self.loop_orders[x] if axis < x.ndim)
            return Reading(uses, demands, [], loop)
        orders[x] = orders[node.inputs[0]]
        if isinstance(op, Assembly) and uniform_value(node.inputs[0]) is not None:
            first = op.writes(x, *op.arguments(node.inputs))[0]
            orders[x] = scattered_order(x, first, orders[first.source]) or orders[x]
        if isinstance(op, Sweep):
            return Reading([Use(y, (), False) for y in node.inputs], demands, [], loop)
        return Reading([], demands, node.inputs[: op.tensors], loop)


def analyse(
    graph: FrozenGraph,
    target: Target,
    strided: Mapping[Variable, Strided],
    patches: Patches,
    sizes: Collection[Variable],
) -> Analysis:
    """`sizes` are the values that the executor reads as sizes."""
    walk = _Walk(graph, target, strided)
    walk.want([*graph.outputs, *sizes, *changed(graph).values()])
    for x in graph.live.variables:
        walk.visit(x)
    # A deferred patch gets no buffer. It is written into the old value at the end, from memory.
    patched = {x for chain in patches.deferred.values() for x in chain}
    for x in patched:
        walk.readings[x].demands[1] = Layout()
    wanted = [(x, c_order(x)) for x in walk.wanted if not lives_in_python(target, x)]
    stored = choose_stored(graph.live.variables, walk.readings, wanted, graph.scope)
    stored.update(dict.fromkeys(patches.snapshots, Reason.SNAPSHOT))
    stored = {x: reason for x, reason in stored.items() if x not in patched}
    return Analysis(walk.readings, walk.orders, walk.loop_orders, walk.called, walk.readers, stored)
