"""Make the plan of a frozen graph. `make_plan` lists the passes."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

from kroton.compiler.estimate import Estimate
from kroton.compiler.observed import Strided
from kroton.compiler.plan.fusion import Reading, choose_stored, is_inlinable
from kroton.compiler.plan.layouts import (
    Order,
    Use,
    loop_order,
    scattered_order,
    uses_of,
    with_same_innermost,
)
from kroton.compiler.plan.merging import drop_unread_stores, merge_nests
from kroton.compiler.plan.nests import Nests
from kroton.compiler.plan.overwriting import overwrite
from kroton.compiler.plan.patching import find_patches
from kroton.compiler.plan.reasons import Reason
from kroton.compiler.plan.schedule import group_into_regions
from kroton.compiler.plan.staging import Staging
from kroton.compiler.plan.steps import HostStep, LoopPlan, Plan, Stage, View
from kroton.compiler.plan.tiling import choose_tiles
from kroton.compiler.plan.verifier import verify_grouping, verify_schedule, verify_steps
from kroton.core import sizes as sz
from kroton.core.frozen import FrozenGraph
from kroton.core.kernel.expr import Buffer
from kroton.core.patterns import uniform_value
from kroton.core.scopes import Boundary, Current, Exit, Final, Loop, Stack, narrowed
from kroton.core.sizes import Atom, Size
from kroton.core.types import TensorType
from kroton.core.variable import Apply, Constant, Variable
from kroton.ops.barrier import Barrier
from kroton.ops.branch import IfElse
from kroton.ops.contraction import Contraction
from kroton.ops.elemwise import Scalar
from kroton.ops.lowering import Assembly, CustomCall, Fold, Layout, Lowered, Map, Sweep, Trapping

# Adds the steps of a custom call, given its op and the views of its tensors and of its results.
# A result that nothing reads has no view.
AddRoutine = Callable[[Nests, Any, Sequence[View], Sequence[View | None]], None]


class Target(Protocol):
    """What the planner needs to know of a back end."""

    threads: int
    can_undo: bool  # Whether a call that fails can take back writes to shared variables.
    has_vectors: bool  # Its lanes are those of registers, which want long and contiguous axes.
    sums_in_runs: bool  # See `Store.in_runs`.

    @property
    def dtypes(self) -> Collection[str]:
        """Those that its buffers hold. Tensors of any other live in Python."""

    def layouts(self, x: Variable) -> tuple[Order, dict[int, Layout]]:
        """The order that a contraction's result has, and the layouts that its operands need."""

    def contract(self, nests: Nests, x: Variable, a: View, b: View, out: View) -> None:
        """Add the steps that compute a contraction."""

    def has_code(self, function: Scalar, operands: Sequence[Variable]) -> bool:
        """Whether its nests can hold this elementwise function."""

    def routine(self, op: CustomCall) -> AddRoutine | None:
        """How it runs a custom call, if it can."""

    def finish(self, graph: FrozenGraph, plan: Plan, estimate: Estimate) -> None:
        """Regroup a scheduled plan into what this target launches."""


def _is_unrolled(node: Apply) -> bool:
    return node.op.points(*node.op.arguments(node.inputs)) is not None


def _c_order(x: Variable) -> Layout:
    return Layout(tuple(range(x.ndim)))


class _Lowering:
    """Turns a graph into steps: `choose_stored`, then `add_steps`, then `add_results`."""

    def __init__(
        self,
        graph: FrozenGraph,
        target: Target,
        estimate: Estimate,
        strided: Mapping[Variable, Strided],
    ) -> None:
        self.target, self.estimate, self.strided = target, estimate, strided
        self.updates = {old: new for old, new in graph.updates.items() if old is not new}
        self.in_place = {
            old: new
            for old, new in self.updates.items()
            if old.sizes == new.sizes and not self._lives_in_python(old)
        }
        self.patches = find_patches(
            graph, self.in_place, self._is_native, estimate, can_undo=target.can_undo
        )
        if self.patches.early:
            graph = replace(graph, earlier=self.patches.earlier)
        self.graph, self.live = graph, graph.live
        self.staging = Staging(graph, self._is_native)
        places = {x: self.staging.place(x) for x in self.live.variables}
        self.nests = Nests(target.threads, estimate, places, has_vectors=target.has_vectors)
        entry = [s for s, (x, axis) in graph.bindings.items() if not x.owner and axis is not None]
        self.plan = Plan(
            stages=[Stage(loop) for loop in self.staging.loops],
            symbol_stages={
                s: self.staging.symbol_stage(s) for s in (*entry, *self.staging.symbols)
            },
            prepacked=self.nests.prepacked,
            partials=self.nests.partials,
            allocations=self.nests.allocations,
        )
        self.readings: dict[Variable, Reading] = {}  # Of all that native code computes.
        self.loop_orders: dict[Variable, Order] = {}
        self.wanted: list[Variable] = []  # In memory, in C order.
        self.host_steps: set[Apply] = set()
        self.called: dict[Apply, list[Variable]] = {}  # The live results of each custom call.
        self.host_operands: dict[Variable, Buffer | Variable] = {}
        self.readers: Counter[Variable] = Counter()
        self.size_values = {
            symbol: graph.bindings[symbol].variable
            for symbol in self.plan.symbol_stages
            if graph.bindings[symbol].axis is None
        }

    def choose_stored(self) -> dict[Variable, Reason]:
        graph = self.graph
        self._want([*graph.outputs, *self.size_values.values(), *self.updates.values()])
        for x in self.live.variables:
            self._analyse(x)
        # A deferred patch gets no buffer. It is written into the old value at the end, from memory.
        patched = {x for chain in self.patches.deferred.values() for x in chain}
        for x in patched:
            self.readings[x].demands[1] = Layout()
        wanted = [(x, _c_order(x)) for x in self.wanted if not self._lives_in_python(x)]
        stored = choose_stored(self.live.variables, self.readings, wanted, graph.scope)
        stored.update(dict.fromkeys(self.patches.snapshots, Reason.SNAPSHOT))
        return {x: reason for x, reason in stored.items() if x not in patched}

    def add_steps(self, stored: dict[Variable, Reason]) -> None:
        symbols: dict[Variable, list[Atom]] = defaultdict(list)
        for symbol, x in self.size_values.items():
            symbols[x].append(symbol)
        for x in self.live.variables:
            self._lower(x, stored.get(x))
            for symbol in symbols.get(x, ()):  # Now, since a loop's steps are planned in order.
                self.plan.loaded[symbol] = self.nests.in_memory(x, _c_order(x), Reason.SIZE)

    def add_results(self) -> None:
        """The steps that overwrite shared variables come last, so all others read old values."""
        plan = self.plan
        plan.results = [self._own_array(x, Reason.RESULT) for x in self.graph.outputs]
        for old, new in self.updates.items():
            if old not in self.in_place:
                plan.replaced[old] = self._own_array(new, Reason.UPDATE)
        plan.overwritten = set(self.in_place)
        for step in overwrite(self.nests, self.in_place, self.patches, self.staging.last(None)):
            step.commits = True
        plan.symbol_stages.update({plan.prepacked.changed: 0, plan.prepacked.unsettled: 0})

    def _lives_in_python(self, x: Variable) -> bool:
        return not isinstance(x.type, TensorType) or x.dtype not in self.target.dtypes

    def _is_native(self, node: Apply) -> bool:
        op = node.op
        if not (isinstance(op, Lowered) and op.has_lowering):
            return False
        if any(
            self._lives_in_python(x) or not op.lowers(x.dtype)
            for x in (*node.inputs, *node.outputs)
        ):
            return False
        if not all(self.target.has_code(f, node.inputs) for f in op.scalar_functions):
            return False
        return not isinstance(op, CustomCall) or bool(self.target.routine(op) or _is_unrolled(node))

    def _want(self, variables: list[Variable]) -> None:
        self.wanted += variables
        self.readers.update(variables)

    def _carried(self, loop: Loop) -> dict[Variable, Variable]:
        """The tensors that a step of the loop changes, and their next values."""
        carries = (loop.carries[number] for number in self.live.carries[loop])
        return {
            c.current: c.next
            for c in carries
            if c.next is not c.current and not self._lives_in_python(c.next)
        }

    def _analyse(self, x: Variable) -> None:
        node, orders = x.owner, self.nests.orders
        orders[x] = self.strided[x].order if x in self.strided else tuple(range(len(x.sizes)))
        if node is None:
            return
        op = node.op
        self.readers.update(() if isinstance(op, Final) else node.inputs)
        if isinstance(op, Exit):
            stop = [] if op.loop.stop is None else [op.loop.stop]
            self._want([*self._carried(op.loop).values(), *stop])
        elif isinstance(op, Boundary):
            if node.inputs and not self._lives_in_python(x):
                pieces = [] if isinstance(op, Final) else node.inputs[1:]
                loop = op.loop if isinstance(op, Stack) else op.loop.parent
                self.readings[x] = Reading([], {}, pieces, loop)
        elif not self._is_native(node):
            self.wanted += node.inputs
        else:
            self.readings[x] = self._read(x, node)

    def _read(self, x: Variable, node: Apply) -> Reading:
        op, orders, loop = node.op, self.nests.orders, self.graph.scope(x).loop
        if isinstance(op, Contraction):
            orders[x], demands = self.target.layouts(x)
            return Reading([], demands, [], loop)
        demands = op.layouts(x, *op.arguments(node.inputs))
        if isinstance(op, CustomCall):
            self.called.setdefault(node, []).append(x)
            if op.keeps_innermost:
                orders[x] = with_same_innermost(node.inputs[0], orders[node.inputs[0]])
                demands[0] = Layout(orders[x])
            if x is not self.called[node][0]:  # The first result does the work for all.
                return Reading([], {}, [], loop)
            if not _is_unrolled(node):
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

    def _own_array(self, x: Variable, reason: Reason) -> Buffer | Variable:
        """`x` as a new array that nothing else will hold."""
        if self._lives_in_python(x):
            return x
        nests = self.nests
        nests.subject = x
        view, nests.place = nests.in_memory(x, _c_order(x), reason), nests.places[x]
        fresh = view.buffer.role == "temporary" and view.is_whole
        if not fresh or nests.allocations[view.buffer].place.scope != nests.place.scope:
            source, view = view, nests.allocate_for(x, reason)
            nests.copy(nests.standing_for(source), view)
        view.buffer.role = "array"
        self.plan.arrays[view.buffer] = x.sizes
        return view.buffer

    def _host_operand(self, x: Variable) -> Buffer | Variable:
        if x not in self.host_operands:
            needs_array = x in self.readings or x in self.strided
            self.host_operands[x] = self._own_array(x, Reason.HOST_OPERAND) if needs_array else x
        return self.host_operands[x]

    def _lower(self, x: Variable, reason: Reason | None) -> None:
        nests, node, op = self.nests, x.owner, x.producer
        nests.subject = x
        if isinstance(op, Boundary):
            self._lower_boundary(x, op)
        elif x in self.readings:
            demands = self.readings[x].demands
            views = [nests.in_memory(x.operands[i], demands[i], Reason.OPERAND) for i in demands]
            for position, view in zip(demands, views, strict=True):
                nests.arguments(x)[position] = nests.standing_for(view)
            if reason:
                nests.place = nests.places[x]
                nests.views[x] = self._compute(x, views, reason)
        else:
            if node is not None and node not in self.host_steps:
                self.host_steps.add(node)
                operands, place = list(map(self._host_operand, node.inputs)), nests.places[x]
                step = HostStep(node, operands, place.predicate, place.stage)
                self.plan.stages[self.staging.place(x, earlier=1).stage].host_steps.append(step)
            if not self._lives_in_python(x) and not (isinstance(x, Constant) and x.data.size == 1):
                nests.views[x] = self._given(x)
                self.plan.given[x] = nests.views[x].buffer
                is_read = x in self.graph.shared and self.graph.updates.get(x, x) is x
                if is_read or isinstance(x, Constant):
                    nests.prepacked.read_only[self.plan.given[x]] = x

    def _given(self, x: Variable) -> View:
        """Where an argument, a constant, a shared variable or a host step's result lies."""
        order, padded = self.strided.get(x, (range(x.ndim), 0))
        strides: list[Size] = [0] * x.ndim
        extent: Size = 1
        for axis in reversed(order):
            if padded >> axis & 1:
                symbol = sz.new_symbol()
                self.plan.strides[symbol], self.plan.symbol_stages[symbol] = (x, axis), 0
                extent = symbol.size
            strides[axis] = 0 if x.sizes[axis] == 1 else extent
            extent = extent * x.sizes[axis]
        return View(Buffer(x.dtype, extent, "given"), x.sizes, tuple(strides))

    def _compute(self, x: Variable, operands: list[View], reason: Reason) -> View:
        nests, op = self.nests, x.producer
        if is_inlinable(x) and reason is not Reason.SNAPSHOT and (view := nests.existing_view(x)):
            return view
        if x in self.patches.early:
            return self._patch(x, self.patches.early[x])
        if isinstance(op, Assembly):
            return self._assemble(x, op)
        if isinstance(op, CustomCall):
            return nests.views.get(x) or self._call(x, op, operands)
        out = nests.allocate_for(x, reason, nests.orders[x])
        if is_inlinable(x):
            nests.copy(x, out)
        elif isinstance(op, Contraction):
            self.target.contract(nests, x, operands[0], operands[1], out)
        elif isinstance(op, Fold):
            nests.fold(x, op, self.loop_orders[x], out, in_runs=self.target.sums_in_runs)
        elif isinstance(op, Barrier):
            nests.copy(x.operands[0], out)
            nests.steps[-1].awaits = tuple(view.buffer for view in operands)
        elif isinstance(op, Trapping):
            nests.trap(x, op, out)
        elif isinstance(op, Sweep):
            nests.sweep(x, op, out)
        else:
            assert isinstance(op, IfElse)
            place, (then, otherwise, taken) = nests.place, nests.arguments(x)
            for side, source in ((True, then), (False, otherwise)):
                nests.place = place._replace(predicate=narrowed(place.predicate, taken, side))
                nests.copy(source, View.dense(out.buffer, source.sizes, nests.orders[x]))
        return out

    def _call(self, x: Variable, op: CustomCall, operands: list[View]) -> View:
        nests, node = self.nests, x.owner
        assert node is not None
        nests.views.update(
            {
                y: nests.allocate_for(y, Reason.CUSTOM_CALL, nests.orders[y])
                for y in self.called[node]
            }
        )
        results = [nests.views.get(y) for y in node.outputs]
        if _is_unrolled(node):
            nests.unroll(x, op, results)
        else:
            add_routine = self.target.routine(op)
            assert add_routine is not None
            nests.note(x)
            add_routine(nests, op, operands, results)
        return nests.views[x]

    def _assemble(self, x: Variable, op: Assembly) -> View:
        nests, base = self.nests, x.operands[0]
        own = base in self.readings and not is_inlinable(base) and self.readers[base] == 1
        alongside = self.graph.scope(base).loop is nests.place.loop
        if isinstance(boundary := base.producer, Boundary):  # A carry that moves on is free.
            own = own and isinstance(boundary, Current) and base in self._carried(boundary.loop)
        if op.has_base and own and alongside:
            out = nests.views[base]
        else:
            out = nests.allocate_for(x, Reason.PIECES, nests.orders[x])
            if op.has_base:
                nests.copy(base, out)
        for write in op.writes(x, *nests.arguments(x)):
            nests.note(x)
            nests.write(write, out)
        return out

    def _patch(self, x: Variable, old: Variable) -> View:
        """A choice between a write and no write needs no step of its own."""
        nests, op, out = self.nests, x.producer, self.nests.views[old]
        for write in op.writes(x, *nests.arguments(x)) if isinstance(op, Assembly) else ():
            if old in self.graph.shared:
                self.plan.undo_logs.append(nests.log(write, old))
            nests.note(x)
            nests.write(write, out)
        return out

    def _lower_boundary(self, x: Variable, op: Boundary) -> None:
        nests, loop = self.nests, op.loop
        if isinstance(op, Exit):
            self._close(loop)
        elif isinstance(op, Final) and self._lives_in_python(x):
            self.plan.aliases[x] = x.operands[1]
        elif isinstance(op, Final):
            nests.views[x] = nests.views[x.operands[1]]
        elif isinstance(op, Current) and not self._lives_in_python(x):
            if x in self.patches.early:
                nests.views[x] = nests.views[self.patches.early[x]]
                return
            nests.place = self.staging.before(loop)
            view = nests.views[x] = nests.allocate_for(x, Reason.CARRY)
            view.buffer.role = "state"
            nests.copy(x.operands[1], view)

    def _close(self, loop: Loop) -> None:
        """Add what ends a step: its rows are stacked, and then the carries move on."""
        nests, last = self.nests, self.staging.last(loop)
        carries = [loop.carries[number] for number in self.live.carries[loop]]
        objects = [carry for carry in carries if self._lives_in_python(carry.current)]
        plan = self.plan.loops[loop] = LoopPlan(
            self.staging.first(loop), last.stage, loop.done.size + 1, objects
        )
        for stack in self.live.stacks[loop]:
            y, nests.place = stack.operands[1], self.staging.before(loop)
            view = nests.views[stack] = nests.allocate_for(stack, Reason.STACK)
            row = sz.product(y.sizes)
            if loop.stops or stack.sizes[1:] != y.sizes:
                view.buffer.role = "growing"
                plan.growing[view.buffer] = row * (
                    loop.count if loop.reverse else loop.position + 1
                )
            nests.place = last
            nests.copy(y, View.dense(view.buffer, y.sizes)._replace(offset=loop.position * row))
        if loop.stop is not None:
            flag, nests.place = nests.in_memory(loop.stop, _c_order(loop.stop), Reason.STOP), last
            plan.stop = nests.allocate("int64", (), Reason.STOP, loop.stop)
            nests.copy(nests.standing_for(flag), plan.stop)
        overwrite(nests, self._carried(loop), self.patches, last)


def make_plan(
    graph: FrozenGraph,
    target: Target,
    estimate: Estimate,
    strided: Mapping[Variable, Strided],
    *,
    verify: bool = False,
) -> Plan:
    """`strided` has the inputs that are not in C order."""
    lowering = _Lowering(graph, target, estimate, strided)
    lowering.add_steps(lowering.choose_stored())
    lowering.add_results()
    plan, steps = lowering.plan, lowering.nests.steps
    if verify:
        verify_steps(plan, steps, "lowering")

    regions = group_into_regions(steps, target.threads, estimate)
    if verify:
        verify_grouping(steps, regions)

    for region in regions:
        region.steps = merge_nests(region.steps, region.rows)
    drop_unread_stores(regions, plan.read_by_the_executor)
    regions = [region for region in regions if region.steps]
    choose_tiles(regions, plan.read_by_the_executor, target.threads, estimate)
    for region in regions:
        plan.stages[region.place.stage].regions.append(region)
    if verify:
        verify_schedule(plan)

    target.finish(graph, plan, estimate)
    return plan
