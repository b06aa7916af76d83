"""Make the plan of a frozen graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Protocol

from kroton.graph import sizes as sz
from kroton.graph.frozen import FrozenGraph
from kroton.graph.scopes import Boundary, Current, Exit, Final, Loop, Stack, narrowed
from kroton.graph.sizes import Size
from kroton.graph.types import TensorType
from kroton.graph.variable import Apply, Constant, Variable
from kroton.kernel.expr import NATIVE_DTYPES, Buffer
from kroton.ops.branch import IfElse
from kroton.ops.contraction import Contraction
from kroton.ops.elemwise import Elemwise
from kroton.ops.lowering import Assembly, Fold, Guard, Layout, Lowered, Map, Sweep
from kroton.plan.fusion import Reading, choose_stored, is_inlinable
from kroton.plan.layouts import Order, Use, loop_order, uses_of
from kroton.plan.nests import Nests
from kroton.plan.overwriting import overwrite, patches
from kroton.plan.schedule import schedule
from kroton.plan.staging import Staging
from kroton.plan.steps import HostStep, LoopPlan, Plan, Stage, Step, View


class Target(Protocol):
    """What the planner needs to know of a back end."""

    threads: int

    def layouts(self, x: Variable) -> tuple[Order, dict[int, Layout]]:
        """The order that a contraction's result has, and the layouts that its operands need."""

    def contract(self, nests: Nests, x: Variable, a: View, b: View, out: View) -> None:
        """Add the steps that compute a contraction."""


def _lives_in_python(x: Variable) -> bool:
    return not isinstance(x.type, TensorType) or x.dtype not in NATIVE_DTYPES


def _is_native(node: Apply) -> bool:
    op = node.op
    if not isinstance(op, Lowered) or (isinstance(op, Elemwise) and op.scalar.cost is None):
        return False
    return not any(map(_lives_in_python, (*node.inputs, *node.outputs)))


def _c_order(x: Variable) -> Layout:
    return Layout(tuple(range(x.ndim)))


class _Planner:
    def __init__(self, graph: FrozenGraph, target: Target, estimate: Callable[[Size], int]) -> None:
        self.graph, self.live, self.target, self.estimate = graph, graph.live, target, estimate
        self.staging = Staging(graph, _is_native)
        places = {x: self.staging.place(x) for x in self.live.variables}
        self.nests = Nests(target.threads, estimate, places)
        entry = [s for s, (x, axis) in graph.bindings.items() if not x.owner and axis is not None]
        self.plan = Plan(
            stages=[Stage(loop) for loop in self.staging.loops],
            symbol_stages={
                s: self.staging.symbol_stage(s) for s in (*entry, *self.staging.symbols)
            },
            upkeep=self.nests.upkeep,
            partials=self.nests.partials,
            homes=self.nests.homes,
        )
        self.readings: dict[Variable, Reading] = {}  # Of all that native code computes.
        self.loop_orders: dict[Variable, Order] = {}
        self.wanted: list[Variable] = []  # In memory, in C order.
        self.chains: dict[Variable, list[Variable]] = {}
        self.host_steps: set[Apply] = set()
        self.host_operands: dict[Variable, Buffer | Variable] = {}
        self.readers: Counter[Variable] = Counter()

    def run(self) -> Plan:
        graph, plan, nests = self.graph, self.plan, self.nests
        loaded = {
            s: graph.bindings[s].variable
            for s in plan.symbol_stages
            if graph.bindings[s].axis is None
        }
        updates = {old: new for old, new in graph.updates.items() if old is not new}
        in_place = {
            old: new
            for old, new in updates.items()
            if old.sizes == new.sizes and not _lives_in_python(old)
        }
        self._want([*graph.outputs, *loaded.values(), *updates.values()])
        for x in self.live.variables:
            self._analyse(x)
        carried = [self._carried(loop).items() for loop in list(self.live.carries)]
        for old, new in (*in_place.items(), *(pair for pairs in carried for pair in pairs)):
            chain = patches(old, new, self.readers)
            self.chains[old] = (
                chain if all(graph.scope(x) == graph.scope(old) for x in chain) else []
            )
        deferred = {x for chain in self.chains.values() for x in chain}
        for x in deferred:
            self.readings[x].demands[1] = Layout()
        wanted = [(x, _c_order(x)) for x in self.wanted if not _lives_in_python(x)]
        stored = choose_stored(self.live.variables, self.readings, wanted, graph.scope) - deferred
        sizes = set(loaded.values())
        for x in self.live.variables:
            self._lower(x, x in stored)
            if x in sizes:  # Now, since a loop's steps are planned in order.
                nests.in_memory(x, _c_order(x))
        plan.loaded = {symbol: nests.in_memory(x, _c_order(x)) for symbol, x in loaded.items()}
        plan.results = [self._own_array(x) for x in graph.outputs]
        plan.replaced = {
            old: self._own_array(new) for old, new in updates.items() if old not in in_place
        }
        plan.overwritten = set(in_place)
        for step in overwrite(nests, in_place, self.chains, self.staging.last(None)):
            step.commits = True
        plan.symbol_stages.update({plan.upkeep.changed: 0, plan.upkeep.unsettled: 0})
        self._schedule()
        return plan

    def _schedule(self) -> None:
        plan = self.plan
        flags = [loop.stop for loop in plan.loops.values() if loop.stop]
        kept = {view.buffer for view in (*plan.loaded.values(), *flags)}
        by_stage: list[list[Step]] = [[] for _ in plan.stages]
        for step in self.nests.steps:
            by_stage[step.place.stage].append(step)
        for region in schedule(by_stage, kept, self.target.threads, self.estimate):
            plan.stages[region.place.stage].regions.append(region)

    def _want(self, variables: list[Variable]) -> None:
        self.wanted += variables
        self.readers.update(variables)

    def _carried(self, loop: Loop) -> dict[Variable, Variable]:
        """The tensors that a step of the loop changes, and their next values."""
        carries = (loop.carries[number] for number in self.live.carries[loop])
        return {
            c.current: c.next
            for c in carries
            if c.next is not c.current and not _lives_in_python(c.next)
        }

    def _analyse(self, x: Variable) -> None:
        node, orders = x.owner, self.nests.orders
        orders[x] = tuple(range(len(x.sizes)))
        if node is None:
            return
        op = node.op
        self.readers.update(node.inputs)
        if isinstance(op, Exit):
            stop = [] if op.loop.stop is None else [op.loop.stop]
            self._want([*self._carried(op.loop).values(), *stop])
        elif isinstance(op, Boundary):
            if node.inputs and not _lives_in_python(x):
                pieces = [] if isinstance(op, Final) else node.inputs[1:]
                loop = op.loop if isinstance(op, Stack) else op.loop.parent
                self.readings[x] = Reading([], {}, pieces, loop)
        elif not _is_native(node):
            self.wanted += node.inputs
        else:
            self.readings[x] = self._read(x, node)

    def _read(self, x: Variable, node: Apply) -> Reading:
        op, orders, loop = node.op, self.nests.orders, self.graph.scope(x).loop
        if isinstance(op, Contraction):
            orders[x], demands = self.target.layouts(x)
            return Reading([], demands, [], loop)
        demands = op.layouts(x, *op.arguments(node.inputs))
        if isinstance(op, Map | Fold):
            uses = uses_of(x)
            self.loop_orders[x] = loop_order(x, uses, orders)
            orders[x] = tuple(axis for axis in self.loop_orders[x] if axis < x.ndim)
            return Reading(uses, demands, [], loop)
        orders[x] = orders[node.inputs[0]]
        if isinstance(op, Sweep):
            return Reading([Use(y, (), False) for y in node.inputs], demands, [], loop)
        return Reading([], demands, node.inputs[: op.tensors], loop)

    def _own_array(self, x: Variable) -> Buffer | Variable:
        """`x` as a new array that nothing else will hold."""
        if _lives_in_python(x):
            return x
        nests = self.nests
        nests.subject = x
        view, nests.place = nests.in_memory(x, _c_order(x)), nests.places[x]
        fresh = view.buffer.role == "temporary" and view.is_whole
        if not fresh or nests.homes[view.buffer][1:] != nests.place[1:]:
            source, view = view, nests.allocate(x.dtype, x.sizes)
            nests.copy(nests.standing_for(source), view)
        view.buffer.role = "array"
        self.plan.arrays[view.buffer] = x.sizes
        return view.buffer

    def _host_operand(self, x: Variable) -> Buffer | Variable:
        if x not in self.host_operands:
            self.host_operands[x] = self._own_array(x) if x in self.readings else x
        return self.host_operands[x]

    def _lower(self, x: Variable, stored: bool) -> None:
        nests, node, op = self.nests, x.owner, x.producer
        nests.subject = x
        if isinstance(op, Boundary):
            self._lower_boundary(x, op)
        elif x in self.readings:
            demands = self.readings[x].demands
            views = [nests.in_memory(x.operands[i], layout) for i, layout in demands.items()]
            for position, view in zip(demands, views, strict=True):
                nests.arguments(x)[position] = nests.standing_for(view)
            if stored:
                nests.place = nests.places[x]
                nests.views[x] = self._compute(x, views)
        else:
            if node is not None and node not in self.host_steps:
                self.host_steps.add(node)
                operands, place = list(map(self._host_operand, node.inputs)), nests.places[x]
                step = HostStep(node, operands, place.guard, place.stage)
                self.plan.stages[self.staging.place(x, earlier=1).stage].host_steps.append(step)
            if not _lives_in_python(x) and not (isinstance(x, Constant) and x.data.size == 1):
                self.plan.given[x] = Buffer(x.dtype, sz.product(x.sizes), "given")
                nests.views[x] = View.dense(self.plan.given[x], x.sizes)
                is_read = x in self.graph.shared and self.graph.updates.get(x, x) is x
                if is_read or isinstance(x, Constant):
                    nests.upkeep.sources[self.plan.given[x]] = x

    def _compute(self, x: Variable, operands: list[View]) -> View:
        nests, op = self.nests, x.producer
        if is_inlinable(x) and (view := nests.existing_view(x)):
            return view
        if isinstance(op, Assembly):
            return self._assemble(x, op)
        out = nests.allocate(x.dtype, x.sizes, nests.orders[x])
        if is_inlinable(x):
            nests.copy(x, out)
        elif isinstance(op, Contraction):
            self.target.contract(nests, x, operands[0], operands[1], out)
        elif isinstance(op, Fold):
            nests.fold(x, op, self.loop_orders[x], out)
        elif isinstance(op, Guard):
            nests.guard(x, op, out)
        elif isinstance(op, Sweep):
            nests.sweep(x, op, out)
        else:
            assert isinstance(op, IfElse)
            place, (then, otherwise, taken) = nests.place, nests.arguments(x)
            for side, source in ((True, then), (False, otherwise)):
                nests.place = place._replace(guard=narrowed(place.guard, taken, side))
                nests.copy(source, View.dense(out.buffer, source.sizes, nests.orders[x]))
        return out

    def _assemble(self, x: Variable, op: Assembly) -> View:
        nests, base = self.nests, x.operands[0]
        own = base in self.readings and not is_inlinable(base) and self.readers[base] == 1
        alongside = self.graph.scope(base).loop is nests.place.loop
        if op.has_base and own and alongside and not isinstance(base.producer, Boundary):
            out = nests.views[base]
        else:
            out = nests.allocate(x.dtype, x.sizes, nests.orders[x])
            if op.has_base:
                nests.copy(base, out)
        for write in op.writes(x, *nests.arguments(x)):
            nests.note(x)
            nests.write(write, out)
        return out

    def _lower_boundary(self, x: Variable, op: Boundary) -> None:
        nests, loop = self.nests, op.loop
        if isinstance(op, Exit):
            self._close(loop, nests.places[x].stage)
        elif isinstance(op, Final) and _lives_in_python(x):
            self.plan.aliases[x] = x.operands[1]
        elif isinstance(op, Final):
            nests.views[x] = nests.views[x.operands[1]]
        elif isinstance(op, Current) and not _lives_in_python(x):
            nests.place = self.staging.before(loop)
            view = nests.views[x] = nests.allocate(x.dtype, x.sizes)
            view.buffer.role = "state"
            nests.copy(x.operands[1], view)

    def _close(self, loop: Loop, after: int) -> None:
        """Add what ends a step: its rows are stacked, and then the carries move on."""
        nests, last = self.nests, self.staging.last(loop)
        carries = [loop.carries[number] for number in self.live.carries[loop]]
        objects = [carry for carry in carries if _lives_in_python(carry.current)]
        plan = self.plan.loops[loop] = LoopPlan(
            self.staging.first(loop), last.stage, after, objects
        )
        for stack in self.live.stacks[loop]:
            y, nests.place = stack.operands[1], self.staging.before(loop)
            view = nests.views[stack] = nests.allocate(y.dtype, stack.sizes)
            row = sz.product(y.sizes)
            if loop.stops or stack.sizes[1:] != y.sizes:
                view.buffer.role = "growing"
                plan.growing[view.buffer] = row * (
                    loop.count if loop.reverse else loop.position + 1
                )
            nests.place = last
            nests.copy(y, View.dense(view.buffer, y.sizes)._replace(offset=loop.position * row))
        if loop.stop is not None:
            flag, nests.place = nests.in_memory(loop.stop, _c_order(loop.stop)), last
            plan.stop = nests.allocate("int64", ())
            nests.copy(nests.standing_for(flag), plan.stop)
        overwrite(nests, self._carried(loop), self.chains, last)


def make_plan(graph: FrozenGraph, target: Target, estimate: Callable[[Size], int]) -> Plan:
    """`estimate` gives a likely value for a size. It steers choices and never affects results."""
    return _Planner(graph, target, estimate).run()
