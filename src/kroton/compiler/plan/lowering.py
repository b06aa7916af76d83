"""Give each stored value its buffer, and the steps that fill it.

Takes a graph's stages and its analysis. Gives a plan with no regions yet, and the steps in an order
in which they could run.

    h = x @ w;  return exp(h) + 1    ->    b0 = matmul(x, w);  for i: b1[i] = exp(b0[i]) + 1
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from kroton.compiler.estimate import Estimate
from kroton.compiler.observed import Strided
from kroton.compiler.plan.analysis import Analysis, c_order, carried, changed, in_place
from kroton.compiler.plan.builder import Draft, StepBuilder
from kroton.compiler.plan.fusion import is_inlinable
from kroton.compiler.plan.nests import Nests
from kroton.compiler.plan.overwriting import overwrite
from kroton.compiler.plan.patching import Patches
from kroton.compiler.plan.reasons import Reason
from kroton.compiler.plan.staging import Staging
from kroton.compiler.plan.steps import HostStep, LoopPlan, Plan, Stage, Step, View
from kroton.compiler.plan.target import Target, is_unrolled, lives_in_python
from kroton.core import sizes as sz
from kroton.core.dtypes import TABLE
from kroton.core.frozen import FrozenGraph
from kroton.core.kernel.expr import Buffer
from kroton.core.scopes import Boundary, Current, Exit, Final, Loop, narrowed
from kroton.core.sizes import Atom, Size
from kroton.core.variable import Apply, Constant, Variable
from kroton.ops.barrier import Barrier
from kroton.ops.branch import IfElse
from kroton.ops.contraction import Contraction
from kroton.ops.lowering import Assembly, CustomCall, Fold, Sweep, Trapping
from kroton.system.host import cache_sizes


@dataclass
class _Lowering:
    graph: FrozenGraph
    target: Target
    strided: Mapping[Variable, Strided]
    patches: Patches
    staging: Staging
    analysis: Analysis
    draft: Draft
    nests: Nests = field(default_factory=Nests)
    host_steps: set[Apply] = field(default_factory=set)
    host_operands: dict[Variable, Buffer | Variable] = field(default_factory=dict)

    @property
    def plan(self) -> Plan:
        return self.draft.plan

    @functools.cached_property
    def has_large_weights(self) -> bool:
        """Whether those that it only reads push one another out of the last cache."""
        graph = self.graph
        read = (x for x in graph.shared if x not in graph.updates)
        tensors = (x for x in read if not lives_in_python(self.target, x))
        sizes = (sz.product(x.sizes) * TABLE[x.dtype].itemsize for x in tensors)
        is_cpu = self.target.has_vectors
        return is_cpu and sum(n for n in sizes if isinstance(n, int)) > 2 * cache_sizes().l3

    def add_values(self) -> None:
        symbols: dict[Variable, list[Atom]] = defaultdict(list)
        for symbol, x in self.staging.size_values.items():
            symbols[x].append(symbol)
        for x in self.graph.live.variables:
            builder = self.draft.builder(x)
            if isinstance(x.producer, Boundary):
                self._lower_boundary(builder, x, x.producer)
            elif x in self.analysis.readings:
                self._lower_native(builder, x)
            else:
                self._lower_given(x)
            for symbol in symbols.get(x, ()):  # Now, since a loop's steps are planned in order.
                self.plan.loaded[symbol] = self.nests.in_memory(builder, x, c_order(x), Reason.SIZE)

    def add_results(self) -> None:
        """The steps that overwrite shared variables come last, so all others read old values."""
        plan, overwritten = self.plan, in_place(self.graph, self.target)
        plan.results = [self._own_array(x, Reason.RESULT) for x in self.graph.outputs]
        for old, new in changed(self.graph).items():
            if old not in overwritten:
                plan.replaced[old] = self._own_array(new, Reason.UPDATE)
        plan.overwritten, last = set(overwritten), self.staging.last(None)
        for step in overwrite(self.draft, self.nests, overwritten, self.patches, last):
            step.commits = True

    def _own_array(self, x: Variable, reason: Reason) -> Buffer | Variable:
        """`x` as a new array that nothing else will hold."""
        if lives_in_python(self.target, x):
            return x
        plan, builder = self.plan, self.draft.builder(x)
        view = self.nests.in_memory(builder, x, c_order(x), reason)
        is_free = (
            view.buffer.role == "temporary" and view.buffer not in plan.arrays and view.is_whole
        )
        if not is_free or plan.allocations[view.buffer].place.scope != builder.place.scope:
            source, view = view, builder.allocate_for(x, reason)
            builder.copy(source, view)
        plan.arrays[view.buffer] = x.sizes
        return view.buffer

    def _host_operand(self, x: Variable) -> Buffer | Variable:
        if x not in self.host_operands:
            needs_array = x in self.analysis.readings or x in self.strided
            self.host_operands[x] = self._own_array(x, Reason.HOST_OPERAND) if needs_array else x
        return self.host_operands[x]

    def _lower_given(self, x: Variable) -> None:
        """An argument, a constant, a shared variable or a host step's result."""
        plan, node = self.plan, x.owner
        if node is not None and node not in self.host_steps:
            self.host_steps.add(node)
            operands, place = list(map(self._host_operand, node.inputs)), self.draft.places[x]
            step = HostStep(node, operands, place.predicate, place.stage)
            plan.stages[self.staging.place(x, earlier=1).stage].host_steps.append(step)
        if lives_in_python(self.target, x) or (isinstance(x, Constant) and x.data.size == 1):
            return
        is_read = x in self.graph.shared and self.graph.updates.get(x, x) is x
        view = self.nests.views[x] = self._given_view(x, is_read and self.has_large_weights)
        plan.given[x] = view.buffer
        if is_read or isinstance(x, Constant):
            plan.prepacked.read_only[view.buffer] = x

    def _given_view(self, x: Variable, is_uncached: bool) -> View:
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
        return View(Buffer(x.dtype, extent, "given", is_uncached), x.sizes, tuple(strides))

    def _lower_native(self, builder: StepBuilder, x: Variable) -> None:
        nests, demands = self.nests, self.analysis.readings[x].demands
        views = [
            nests.in_memory(builder, x.operands[i], demands[i], Reason.OPERAND) for i in demands
        ]
        for position, view in zip(demands, views, strict=True):
            nests.redirect(x, position, view)
        if reason := self.analysis.stored.get(x):
            nests.views[x] = self._compute(builder, x, views, reason)

    def _compute(
        self, builder: StepBuilder, x: Variable, operands: list[View], reason: Reason
    ) -> View:
        nests, op, order = self.nests, x.producer, self.analysis.orders[x]
        if is_inlinable(x) and reason is not Reason.SNAPSHOT and (view := nests.existing_view(x)):
            return view
        if x in self.patches.early:
            return self._patch(builder, x, self.patches.early[x])
        if isinstance(op, Assembly):
            return self._assemble(builder, x, op)
        if isinstance(op, CustomCall):
            return nests.views.get(x) or self._call(builder, x, op, operands)
        out = builder.allocate_for(x, reason, order)
        if is_inlinable(x):
            nests.store(builder, x, out)
        elif isinstance(op, Contraction):
            self.target.contract(builder, x, operands[0], operands[1], out)
        elif isinstance(op, Fold):
            loops = self.analysis.loop_orders[x]
            nests.fold(builder, x, op, loops, out, in_runs=self.target.sums_in_runs)
        elif isinstance(op, Barrier):
            for step in nests.store(builder, x.operands[0], out):
                step.awaits = tuple(view.buffer for view in operands)
        elif isinstance(op, Trapping):
            nests.trap(builder, x, op, out)
        elif isinstance(op, Sweep):
            nests.sweep(builder, x, op, out)
        else:
            assert isinstance(op, IfElse)
            place, (then, otherwise, taken) = builder.place, nests.arguments(x)
            for side, source in ((True, then), (False, otherwise)):
                branch = place._replace(predicate=narrowed(place.predicate, taken, side))
                nests.store(builder.at(branch), source, View.dense(out.buffer, source.sizes, order))
        return out

    def _call(
        self, builder: StepBuilder, x: Variable, op: CustomCall, operands: list[View]
    ) -> View:
        nests, node = self.nests, x.owner
        assert node is not None
        for y in self.analysis.called[node]:
            nests.views[y] = builder.allocate_for(y, Reason.CUSTOM_CALL, self.analysis.orders[y])
        results = [nests.views.get(y) for y in node.outputs]
        if is_unrolled(node):
            nests.unroll(builder, x, op, results)
        else:
            add_routine = self.target.routine(op)
            assert add_routine is not None
            add_routine(builder, op, operands, results)
        return nests.views[x]

    def _assemble(self, builder: StepBuilder, x: Variable, op: Assembly) -> View:
        nests, analysis, base = self.nests, self.analysis, x.operands[0]
        own = base in analysis.readings and not is_inlinable(base) and analysis.readers[base] == 1
        alongside = self.graph.scope(base).loop is builder.place.loop
        if isinstance(boundary := base.producer, Boundary):  # A carry that moves on is free.
            carry = (
                boundary.loop.carries[boundary.number] if isinstance(boundary, Current) else None
            )
            own = own and carry is not None and carry.next is not base
        if op.has_base and own and alongside:
            out = nests.views[base]
        else:
            out = builder.allocate_for(x, Reason.PIECES, analysis.orders[x])
            if op.has_base:
                nests.store(builder, base, out)
        for write in nests.writes(x):
            nests.write(builder, x, write, out)
        return out

    def _patch(self, builder: StepBuilder, x: Variable, old: Variable) -> View:
        """A choice between a write and no write needs no step of its own."""
        nests, out = self.nests, self.nests.views[old]
        for write in nests.writes(x) if isinstance(x.producer, Assembly) else ():
            if old in self.graph.shared:
                self.plan.undo_logs.append(nests.log(builder, write, old))
            nests.write(builder, x, write, out)
        return out

    def _lower_boundary(self, builder: StepBuilder, x: Variable, op: Boundary) -> None:
        nests, loop = self.nests, op.loop
        if isinstance(op, Exit):
            self._close(builder.at(self.staging.last(loop)), loop)
        elif isinstance(op, Final) and lives_in_python(self.target, x):
            self.plan.aliases[x] = x.operands[1]
        elif isinstance(op, Final):
            nests.views[x] = nests.views[x.operands[1]]
        elif isinstance(op, Current) and not lives_in_python(self.target, x):
            if x in self.patches.early:
                nests.views[x] = nests.views[self.patches.early[x]]
                return
            before = builder.at(self.staging.before(loop))
            nests.views[x] = before.allocate_for(x, Reason.CARRY, role="state")
            nests.store(before, x.operands[1], nests.views[x])

    def _close(self, last: StepBuilder, loop: Loop) -> None:
        """Add what ends a step: its rows are stacked, and then the carries move on."""
        nests, live, before = self.nests, self.graph.live, last.at(self.staging.before(loop))
        carries = [loop.carries[number] for number in live.carries[loop]]
        objects = [carry for carry in carries if lives_in_python(self.target, carry.current)]
        plan = self.plan.loops[loop] = LoopPlan(
            self.staging.first(loop), last.place.stage, loop.done.size + 1, objects
        )
        for stack in live.stacks[loop]:
            y = stack.operands[1]
            row, grows = sz.product(y.sizes), loop.stops or stack.sizes[1:] != y.sizes
            view = before.allocate_for(
                stack, Reason.STACK, role="growing" if grows else "temporary"
            )
            if grows:
                plan.growing[view.buffer] = row * (
                    loop.count if loop.reverse else loop.position + 1
                )
            nests.views[stack] = view
            nests.store(
                last, y, View.dense(view.buffer, y.sizes)._replace(offset=loop.position * row)
            )
        if loop.stop is not None:
            flag = nests.in_memory(last, loop.stop, c_order(loop.stop), Reason.STOP)
            plan.stop = last.allocate("int64", (), Reason.STOP, loop.stop)
            last.copy(flag, plan.stop)
        changes = carried(self.graph, self.target, loop)
        overwrite(self.draft, nests, changes, self.patches, last.place)


def lower_to_steps(
    graph: FrozenGraph,
    target: Target,
    estimate: Estimate,
    strided: Mapping[Variable, Strided],
    patches: Patches,
    staging: Staging,
    analysis: Analysis,
) -> tuple[Plan, list[Step]]:
    plan = Plan([Stage(loop) for loop in staging.loops], dict(staging.symbol_stages))
    plan.symbol_stages.update({plan.prepacked.changed: 0, plan.prepacked.unsettled: 0})
    places = {x: staging.place(x) for x in graph.live.variables}
    draft = Draft(plan, target.threads, target.has_vectors, estimate, places, analysis.orders)
    lowering = _Lowering(graph, target, strided, patches, staging, analysis, draft)
    lowering.add_values()
    lowering.add_results()
    return plan, draft.steps
