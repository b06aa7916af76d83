"""Make the plan of a frozen graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Protocol

from kroton.graph import sizes as sz
from kroton.graph.frozen import FrozenGraph
from kroton.graph.sizes import Atom, Size
from kroton.graph.types import COMPLEXES, TensorType
from kroton.graph.variable import Apply, Constant, Variable
from kroton.kernel.expr import Buffer
from kroton.ops.contraction import Contraction
from kroton.ops.elemwise import Elemwise
from kroton.ops.lowering import Assembly, Fold, Guard, Layout, Lowered, Map, Sweep
from kroton.plan.fusion import choose_stored, is_inlinable
from kroton.plan.layouts import Order, Use, loop_order, uses_of
from kroton.plan.nests import Nests
from kroton.plan.schedule import schedule
from kroton.plan.steps import HostStep, Plan, Stage, View


class Target(Protocol):
    """What the planner needs to know of a back end."""

    threads: int

    def layouts(self, x: Variable) -> tuple[Order, dict[int, Layout]]:
        """The order that a contraction's result has, and the layouts that its operands need."""

    def contract(self, nests: Nests, x: Variable, a: View, b: View, out: View) -> None:
        """Add the steps that compute a contraction."""


def _is_tensor(x: Variable) -> bool:
    return isinstance(x.type, TensorType)


def _is_native(node: Apply) -> bool:
    op = node.op
    if not isinstance(op, Lowered) or (isinstance(op, Elemwise) and op.scalar.cost is None):
        return False
    return all(x.dtype not in COMPLEXES for x in (*node.inputs, *node.outputs))


def _c_order(x: Variable) -> Layout:
    return Layout(tuple(range(x.ndim)))


def _lives_in_python(x: Variable) -> bool:
    return not _is_tensor(x) or x.dtype in COMPLEXES


class _Planner:
    def __init__(self, graph: FrozenGraph, target: Target, estimate: Callable[[Size], int]) -> None:
        self.graph, self.target, self.estimate = graph, target, estimate
        self.nests = Nests(target.threads, estimate)
        self.order = graph.variables()
        self.plan = Plan([], {}, {}, [], {}, set(), {}, {}, self.nests.partials)
        self.stages: dict[Variable, int] = {}
        self.uses: dict[Variable, list[Use]] = {}
        self.demands: dict[Variable, dict[int, Layout]] = {}
        self.loop_orders: dict[Variable, Order] = {}
        self.host_steps: dict[Apply, tuple[int, HostStep]] = {}
        self.host_operands: dict[Variable, Buffer | Variable] = {}
        self.readers = Counter([*graph.outputs, *graph.updates.values()])
        self.readers.update(
            binding.variable for binding in graph.bindings.values() if binding.axis is None
        )

    def run(self) -> Plan:
        for symbol, (x, axis) in self.graph.bindings.items():
            if x.owner is None and axis is not None:
                self._symbol_stage(symbol)
        for x in self.order:
            self._analyse(x)
        updates = {old: new for old, new in self.graph.updates.items() if old is not new}
        self.plan.overwritten = {
            old
            for old, new in updates.items()
            if old.sizes == new.sizes and not _lives_in_python(old)
        }
        patches = {old: self._patches(old, updates[old]) for old in self.plan.overwritten}
        deferred = {x for chain in patches.values() for x in chain}
        for x in deferred:
            self.demands[x] = {1: Layout()}
        for check in self.graph.checks:
            for symbol in check.symbols:
                self._symbol_stage(symbol)
        sources = {s: self.graph.bindings[s] for s in self.plan.symbol_stages}
        loaded = {s: binding.variable for s, binding in sources.items() if binding.axis is None}
        wanted = [
            (x, _c_order(x)) for x in (*self.graph.outputs, *loaded.values()) if _is_tensor(x)
        ]
        stored = choose_stored(
            self.order,
            self.uses,
            self.demands,
            wanted + [(x, _c_order(x)) for x in updates.values() if _is_tensor(x)],
        )
        for x in self.order:
            self._lower(x, x in stored and x not in deferred)
        self.plan.loaded = {symbol: self._in_memory(x, Layout()) for symbol, x in loaded.items()}
        self.plan.results = [self._own_array(x) for x in self.graph.outputs]
        self.plan.replaced = {
            old: self._own_array(new) for old, new in updates.items() if old not in patches
        }
        last = max([0, *self.stages.values(), *self.plan.symbol_stages.values()])
        self._commit(
            {old: patches[old] or new for old, new in updates.items() if old in patches}, last
        )
        self.plan.stages = [Stage() for _ in range(last + 1)]
        for stage, step in self.host_steps.values():
            self.plan.stages[stage].host_steps.append(step)
        kept = {view.buffer for view in self.plan.loaded.values()}
        for region in schedule(self.nests.steps, kept, self.target.threads, self.estimate):
            self.plan.stages[region.steps[0].stage].regions.append(region)
        return self.plan

    def _symbol_stage(self, symbol: Atom) -> int:
        """A value that is computed can serve as a size only from the next stage on."""
        x, axis = self.graph.bindings[symbol]
        stage = self.stages.get(x, 0) + (axis is None and x.owner is not None)
        self.plan.symbol_stages[symbol] = stage
        return stage

    def _analyse(self, x: Variable) -> None:
        node, orders = x.owner, self.nests.orders
        orders[x] = tuple(range(len(x.sizes)))
        if node is None:
            self.stages[x] = 0
            return
        self.readers.update(node.inputs)
        symbols = [symbol for out in node.outputs for symbol in self.graph.symbols_in(out)]
        earlier = [s for s in symbols if self.graph.bindings[s].variable.owner is not node]
        stage = max([0, *map(self._symbol_stage, earlier), *(self.stages[y] for y in node.inputs)])
        if not _is_native(node):
            self.stages.update(dict.fromkeys(node.outputs, stage + 1))
            for symbol in symbols:
                self._symbol_stage(symbol)
            operands = enumerate(node.inputs)
            self.demands[x] = {i: _c_order(y) for i, y in operands if not _lives_in_python(y)}
            return
        op = node.op
        self.stages[x], self.uses[x] = stage, uses_of(x)
        if isinstance(op, Contraction):
            orders[x], self.demands[x] = self.target.layouts(x)
            return
        self.demands[x] = op.layouts(x, *op.arguments(node.inputs))
        if isinstance(op, Map | Fold):
            self.loop_orders[x] = loop_order(x, self.uses[x], orders)
            orders[x] = tuple(axis for axis in self.loop_orders[x] if axis < x.ndim)
        else:
            orders[x] = orders[node.inputs[0]]
        if isinstance(op, Sweep):
            self.uses[x] = [Use(y, (), False) for y in node.inputs]

    def _patches(self, old: Variable, new: Variable) -> list[Variable]:
        """The assemblies that lead from `old` to `new`, if they can write straight into `old`."""
        chain = []
        while isinstance(new.producer, Assembly) and new.producer.has_base:
            if self.readers[new] > 1:
                break
            chain.append(new)
            new = new.operands[0]
        return chain[::-1] if new is old else []

    def _in_memory(self, x: Variable, layout: Layout) -> View:
        self.nests.stage = self.stages[x]
        return self.nests.in_memory(x, layout)

    def _own_array(self, x: Variable) -> Buffer | Variable:
        """`x` as a new array that nothing else will hold."""
        if _lives_in_python(x):
            return x
        view = self._in_memory(x, _c_order(x))
        if view.buffer.role != "temporary" or not view.is_whole:
            source, view = view, self.nests.allocate(x.dtype, x.sizes)
            self.nests.copy(self.nests.standing_for(source), view)
        view.buffer.role = "array"
        self.plan.arrays[view.buffer] = x.sizes
        return view.buffer

    def _host_operand(self, x: Variable) -> Buffer | Variable:
        if x not in self.host_operands:
            self.host_operands[x] = x if x not in self.uses else self._own_array(x)
        return self.host_operands[x]

    def _lower(self, x: Variable, stored: bool) -> None:
        nests, node = self.nests, x.owner
        if x not in self.uses:
            if node is not None and node not in self.host_steps:
                step = HostStep(node, [self._host_operand(y) for y in node.inputs])
                self.host_steps[node] = self.stages[x] - 1, step
            if not _lives_in_python(x) and not (isinstance(x, Constant) and x.data.size == 1):
                self.plan.given[x] = Buffer(x.dtype, sz.product(x.sizes), "given")
                nests.views[x] = View.dense(self.plan.given[x], x.sizes)
            return
        assert node is not None
        op = node.op
        views = [self._in_memory(x.operands[i], layout) for i, layout in self.demands[x].items()]
        for position, view in zip(self.demands[x], views, strict=True):
            nests.place_operand(x, position, view)
        if not stored:
            return
        nests.stage = self.stages[x]
        out = nests.existing_view(x) if is_inlinable(x) else None
        if out is None and isinstance(op, Assembly):
            out = self._assemble(x, op)
        elif out is None:
            out = nests.allocate(x.dtype, x.sizes, nests.orders[x])
            if is_inlinable(x):
                nests.copy(x, out)
            elif isinstance(op, Contraction):
                self.target.contract(nests, x, views[0], views[1], out)
            elif isinstance(op, Fold):
                nests.fold(x, op, self.loop_orders[x], out)
            elif isinstance(op, Guard):
                nests.guard(x, op, out)
            else:
                nests.sweep(x, op, out)
        nests.views[x] = out

    def _assemble(self, x: Variable, op: Assembly) -> View:
        nests, base = self.nests, x.operands[0]
        disposable = base in self.uses and not is_inlinable(base) and self.readers[base] == 1
        if op.has_base and disposable:
            out = nests.views[base]
        else:
            out = nests.allocate(x.dtype, x.sizes, nests.orders[x])
            if op.has_base:
                nests.copy(base, out)
        for write in op.writes(x, *nests.arguments(x)):
            nests.write(write, out)
        return out

    def _commit(self, changes: dict[Variable, Variable | list[Variable]], stage: int) -> None:
        """Overwrite shared variables, from values that lie in none of them."""
        nests = self.nests
        at_risk = {self.plan.given[old] for old in changes}

        def detached(view: View) -> View:
            if view.buffer not in at_risk:
                return view
            copy = nests.allocate(view.buffer.dtype, view.sizes)
            nests.stage = stage
            nests.copy(nests.standing_for(view), copy)
            return copy

        sources = {}
        for old, change in changes.items():
            if isinstance(change, list):
                for x in change:
                    nests.place_operand(x, 1, detached(nests.views[nests.arguments(x)[1]]))
            else:
                sources[old] = nests.standing_for(detached(self._in_memory(change, _c_order(old))))
        nests.stage = stage
        for old, change in changes.items():
            if not isinstance(change, list):
                nests.copy(sources[old], nests.views[old]).commits = True
                continue
            for x in change:
                assert isinstance(x.producer, Assembly)
                for write in x.producer.writes(x, *nests.arguments(x)):
                    nests.write(write, nests.views[old]).commits = True


def make_plan(graph: FrozenGraph, target: Target, estimate: Callable[[Size], int]) -> Plan:
    """`estimate` gives a likely value for a size. It steers choices and never affects results."""
    return _Planner(graph, target, estimate).run()
