"""Lower a plan to a program.

Takes the stages of a plan and its arenas. Gives, for each stage, instructions that read the sizes
which have become known, check them, allocate by them, and then run the stage's work.

    stage 0: y = exp(x)     ->     bind x, whose size is n; new array y[n]; run; return y
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

from kroton.compiler.observed import AxisRange, Layouts
from kroton.compiler.plan.memory import LiveInterval, Memory
from kroton.compiler.plan.steps import HostStep, Plan, Region, SizeInMemory, concurrent, touched_by
from kroton.compiler.program import instructions as i
from kroton.compiler.program.failures import broken_promise, ragged_rows
from kroton.compiler.program.host import CopyValue, LendArrays, PassOn, RunNode
from kroton.compiler.program.instructions import Instruction, Program, Slot, only_if
from kroton.core import sizes as sz
from kroton.core.frozen import FrozenGraph, Guard
from kroton.core.kernel.expr import Buffer
from kroton.core.scopes import Loop
from kroton.core.sizes import Atom, Size
from kroton.core.types import TensorType, Type
from kroton.core.variable import Constant, Variable

Code = list[Instruction]


def _intersected(guards: Sequence[Guard]) -> list[Guard]:
    """One guard for each size, and none that always holds."""
    by_size: dict[Size, list[Guard]] = defaultdict(list)
    for guard in guards:
        by_size[guard.size].append(guard)
    merged = (
        Guard(
            size,
            max((guard.least for guard in found if guard.least is not None), default=None),
            min((guard.most for guard in found if guard.most is not None), default=None),
        )
        for size, found in by_size.items()
    )
    return [guard for guard in merged if guard.least is not None or guard.most is not None]


class _Lowering:
    def __init__(self, graph: FrozenGraph, plan: Plan, memory: Memory) -> None:
        self.graph, self.plan, self.memory = graph, plan, memory
        self.slots: dict[Hashable, Slot] = {x: slot for slot, x in enumerate(graph.inputs)}
        self.numbers = {x: number for number, x in enumerate(graph.shared)}
        self.symbols_of_axis: dict[tuple[Variable, int], list[Atom]] = defaultdict(list)
        for symbol, (x, axis) in graph.bindings.items():
            if axis is not None:
                self.symbols_of_axis[x, axis].append(symbol)
        self.first_step_sizes: dict[Atom, Atom] = {}  # For each of the loops' settled symbols.
        self.packing_under = {each.due: buffer for buffer, each in plan.prepacked.packings.items()}
        self.packing_regions: dict[Buffer, list[Region]] = defaultdict(list)
        for region in plan.regions:
            if buffer := self.packing_under.get(region.place.predicate):
                self.packing_regions[buffer].append(region)

        # Each of these holds what a stage does before its work, in this order.
        self.loads: dict[int, list[SizeInMemory]] = defaultdict(list)
        self.promises: dict[int, Code] = defaultdict(list)
        self.checks: dict[int, Code] = defaultdict(list)
        self.arrays: dict[int, Code] = defaultdict(list)
        for symbol, view in plan.loaded.items():
            predicate = graph.scope(graph.bindings[symbol].variable).predicate
            self.loads[plan.symbol_stages[symbol]].append(SizeInMemory(symbol, view, predicate))
        for check in graph.live.checks:
            needed, stage = check.constraint, plan.stage_of(check.sizes)
            loop = plan.stages[stage].loop
            if loop is None or not plan.loops[loop].is_fused:
                test = i.Check(needed.left, needed.right, needed.exact, check.failure)
                self.checks[stage] += only_if(check.predicate, test)
        for buffer, sizes in plan.arrays.items():
            stage, predicate, _ = plan.allocations[buffer].place
            self.arrays[stage] += only_if(predicate, i.NewArray(self.slot(buffer), buffer, sizes))

    def slot(self, key: Any) -> Slot:
        return self.slots.setdefault(self.plan.aliases.get(key, key), len(self.slots))

    def call(
        self, function: Callable[..., list[Any]], operands: Sequence[Any], results: Sequence[Any]
    ) -> Instruction:
        """The function holds its constant operands itself."""
        given = [self.slot(x) for x in operands if not isinstance(x, Constant)]
        return i.CallPython(function, given, list(map(self.slot, results)))

    def program(
        self,
        guards: Sequence[Guard],
        declared: Sequence[Type],
        layouts: Layouts,
    ) -> Program:
        graph, plan = self.graph, self.plan
        code = [*self.versions(), *self.packings(), *self.roots(), *self.guards(guards)]
        code += self.room_for_prepacked()
        before_results: Code = []
        results = [self.owned(value, before_results, returned=True) for value in plan.results]
        ending: Code = [
            i.Replace(self.numbers[old], self.owned(new, before_results, returned=False))
            for old, new in plan.replaced.items()
        ]
        code += self.stages([*before_results, i.SetResults(results)])
        code += ending + [i.RememberVersions()] * bool(self.versions())
        return Program(
            arguments=list(map(self.parameter, graph.inputs, declared)),
            shared=[self.parameter(x, x.type) for x in graph.shared],
            constants={b: x.data for x, b in plan.given.items() if isinstance(x, Constant)},
            partition_bytes=self.memory.partition_bytes,
            partials=plan.partials,
            slot_count=len(self.slots),
            layouts=layouts,
            ranges=self.ranges(guards),
            code=code,
        )

    def guards(self, guards: Sequence[Guard]) -> Code:
        integers = self.graph.integers
        read = sorted(sz.symbols_of(guard.size for guard in guards) & integers.keys())
        code: Code = [i.ReadInteger(symbol, self.slot(integers[symbol])) for symbol in read]
        return code + [i.Guard(*guard) for guard in guards]

    def ranges(self, guards: Sequence[Guard]) -> list[AxisRange]:
        bounds = {guard.size: (guard.least, guard.most) for guard in guards}
        return [
            AxisRange(number, axis, *bounds[symbol.size])
            for number, x in enumerate(self.graph.inputs)
            for axis in range(len(x.sizes))
            for symbol in self.symbols_of_axis[x, axis]
            if symbol.size in bounds
        ]

    def parameter(self, x: Variable, kind: Type) -> i.Parameter:
        plan = self.plan
        use = i.Use.REPLACE if x in plan.replaced else i.Use.READ
        use = i.Use.OVERWRITE if x in plan.overwritten else use
        return i.Parameter(self.slot(x), kind, use, plan.given.get(x))

    def versions(self) -> Code:
        prepacked = self.plan.prepacked
        if not (prepacked.buffers or prepacked.packings):
            return []
        watched = sorted(self.numbers[x] for x in prepacked.watched if x in self.numbers)
        return [i.CompareVersions(watched, prepacked.changed, prepacked.unsettled)]

    def room_for_prepacked(self) -> Code:
        blocks = [
            [LiveInterval(buffer, 0, 0, buffer.elements * buffer.itemsize, 1, None)]
            for buffer in self.plan.prepacked.buffers
        ]
        return [i.Allocate(i.LASTING_ARENA, blocks)] if blocks else []

    def bind(self, x: Variable, found: Sequence[Atom | None] = ()) -> list[i.Bind]:
        """`found` are more symbols for the axes."""
        if not isinstance(x.type, TensorType):
            return []
        axes = [list(self.symbols_of_axis[x, axis]) for axis in range(x.ndim)]
        for symbols, extra in zip(axes, found, strict=False):
            symbols += filter(None, [extra])
        return [i.Bind(self.slot(x), self.plan.given.get(x), axes)]

    def roots(self) -> Code:
        code: Code = [instruction for x in self.graph.inputs for instruction in self.bind(x)]
        code += [i.ReadStride(s, self.slot(x), axis) for s, (x, axis) in self.plan.strides.items()]
        # Readers go first: if two variables share a storage, the writer then gets its own copy.
        fetched = self.numbers.keys() - self.only_packed()
        for x in sorted(self.numbers, key=lambda x: x in self.plan.overwritten):
            code += self.fetch(x, self.slot(x), self.plan.given.get(x)) if x in fetched else []
        return code

    def fetch(self, x: Variable, slot: Slot, buffer: Buffer | None) -> Code:
        axes = range(len(x.sizes))
        found = [None if self.symbols_of_axis[x, axis] else sz.new_symbol() for axis in axes]
        code: Code = [i.Fetch(slot, self.numbers[x])]
        code += [replace(bind, slot=slot, buffer=buffer) for bind in self.bind(x, found)]
        for symbol, size in zip(found, x.sizes, strict=True):
            if symbol:  # An axis with no symbol of its own was compiled for.
                assert isinstance(size, int)
                code.append(i.Guard(symbol.size, size, size))
        return code

    def only_packed(self) -> set[Variable]:
        """The shared variables of which a call needs nothing but packings."""
        plan = self.plan
        used: set[Any] = {*touched_by(step for region in plan.regions for step in region.steps)}
        used.update(plan.read_by_the_executor, plan.results, plan.replaced.values())
        used.update(x for stage in plan.stages for step in stage.host_steps for x in step.operands)
        packed = (packing.shared for packing in plan.prepacked.packings.values())
        return {x for x in packed if used.isdisjoint([x, plan.given[x]])}

    def packings(self) -> Code:
        """A layout has the variable's shape in it, so a packing that is found needs no guard."""
        code = Code()
        for buffer, (x, layout, source, missing, _) in self.plan.prepacked.packings.items():
            code.append(i.FindPacking(self.slot(buffer), self.numbers[x], layout, missing))
            code.append(i.If(1 - missing.size, [i.Bind(self.slot(buffer), buffer, [()])]))
            code.append(i.If(missing.size, self.fetch(x, self.slot(source), source)))
        return code

    def around_packing(self, regions: Sequence[Region], code: Code) -> Code:
        """Each packing is allocated late and offered at once, so that few weights lie twice."""
        if (buffer := self.packing_under.get(regions[0].place.predicate)) is None:
            return code
        x, layout, source, *_ = self.plan.prepacked.packings[buffer]
        slot, own = self.slot(buffer), self.packing_regions[buffer]
        start = [i.NewArray(slot, buffer, [buffer.elements])] * (own[0] in regions)
        end = [i.KeepPacking(slot, self.numbers[x], layout, self.slot(source))] * (
            own[-1] in regions
        )
        return [*start, *code, *end]

    def owned(self, value: Buffer | Variable, code: Code, *, returned: bool) -> Slot:
        """The slot of a value that can be given away, once `code` has run."""
        if isinstance(value, Buffer):
            return self.slot(value)
        fresh = value.owner is not None and not isinstance(value.type, TensorType) and not returned
        copy = object()
        code.append(self.call(PassOn([value]) if fresh else CopyValue(value), [value], [copy]))
        return self.slot(copy)

    def stages(self, before_last_work: Code) -> Code:
        plan = self.plan
        bodies: list[Code] = [[]]  # Of the program, and of the loops that are open.
        for number, stage in enumerate(plan.stages):
            loop = stage.loop
            if loop and plan.loops[loop].first == number:
                bodies[-1] += self.before_loop(loop)
                bodies.append([])
            ends_a_step = loop is not None and plan.loops[loop].last == number
            code = bodies[-1]
            code += [i.LoadSizes(self.loads[number])] if number in self.loads else []
            code += [*self.promises[number], *self.checks[number], *self.arrays[number]]
            code += self.make_room(loop) if loop and ends_a_step else []
            if blocks := self.memory.arenas.get(number):
                code.append(i.Allocate(self.memory.arena_numbers[number], blocks))
            code += before_last_work if number == len(plan.stages) - 1 else []
            for regions in concurrent(stage.regions):
                work = self.around_packing(regions, self.running(regions))
                code += only_if(regions[0].place.predicate, *work)
            for step in stage.host_steps:
                code += self.host_step(step)
            if loop and ends_a_step:
                repeated = self.repeat(loop, bodies.pop())
                bodies[-1] += repeated
        return bodies[0]

    def running(self, regions: Sequence[Region]) -> Code:
        runs, wave = list(map(i.Run, regions)), regions[0].wave
        logs = filter(None, (step.undo_log for region in regions for step in region.steps))
        undoing = [i.UndoOnFailure(self.numbers[x], places, values) for x, places, values in logs]
        return [i.Overlap(wave, runs) if wave else runs[0], *undoing]

    def host_step(self, step: HostStep) -> Code:
        node = step.node
        runner = LendArrays if node.primitive.lends_arrays else RunNode
        code = [self.call(runner(node, step.operands), step.operands, node.outputs)]
        for out in node.outputs:
            found = [sz.new_symbol() for _ in out.sizes]
            code += self.bind(out, found)
            for axis, (symbol, promised) in enumerate(zip(found, out.sizes, strict=True)):
                failure = broken_promise(node, axis, symbol.size, promised)
                test = i.Check(symbol.size, promised, True, failure)
                self.promises[step.next_stage] += only_if(step.predicate, test)
        return only_if(step.predicate, *code)

    def before_loop(self, loop: Loop) -> Code:
        stages, code = self.plan.loops[loop], Code()
        # If no step runs, the rows are sized as if all that a step would find out were 0.
        unstepped = sz.Substitution(
            lambda symbol: 0 if self.graph.loop_of([symbol.size]) is loop else symbol.size
        )
        for size, symbol in loop.settled.items():
            first = self.first_step_sizes[symbol] = sz.new_symbol()
            code.append(i.Assign(first, sz.maximum(unstepped(size), 0)))
        code += [i.Grow(buffer, 0) for buffer in stages.growing]
        if inits := [carry.init for carry in stages.objects]:
            currents = [carry.current for carry in stages.objects]
            code += only_if(loop.predicate, self.call(PassOn(inits), inits, currents))
        return code

    def make_room(self, loop: Loop) -> Code:
        """Hold this step's rows to the sizes of the first step's, and grow the stacks."""
        code = Code()
        for size, symbol in loop.settled.items():
            first = self.first_step_sizes[symbol]
            code.append(i.If(1 - loop.done.size, [i.Assign(first, size)]))
            code.append(i.Check(first.size, size, True, ragged_rows(loop, first.size, size)))
        growing = self.plan.loops[loop].growing
        return code + [i.Grow(buffer, count * buffer.itemsize) for buffer, count in growing.items()]

    def repeat(self, loop: Loop, body: Code) -> Code:
        stages = self.plan.loops[loop]
        if nexts := [carry.next for carry in stages.objects]:
            body.append(self.call(PassOn(nexts), nexts, [c.current for c in stages.objects]))
        count: Size = loop.count * loop.predicate
        code: Code = [i.Repeat(loop.done, count, stages.advanced, stages.stop, body)]
        code += [i.Assign(s, self.first_step_sizes[s].size) for s in loop.settled.values()]
        if loop.stops:
            (steps,) = sz.symbols_of([loop.steps])
            code.append(i.Assign(steps, loop.done.size))
        return code


def lower(
    graph: FrozenGraph,
    plan: Plan,
    memory: Memory,
    guards: Sequence[Guard],
    declared: Sequence[Type],
    layouts: Layouts,
) -> Program:
    """`declared` are the types of the inputs, as the user gave them."""
    return _Lowering(graph, plan, memory).program(_intersected(guards), declared, layouts)
