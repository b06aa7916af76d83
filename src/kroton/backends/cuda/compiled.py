"""What is known of a plan before any call: its kernels, and where each of its values lives."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from kroton.backends.cpu.arenas import Need
from kroton.backends.cuda.device import Device
from kroton.backends.cuda.launches import Launch, Launches
from kroton.backends.cuda.printer import print_kernel
from kroton.backends.options import Options
from kroton.graph.frozen import Check, FrozenGraph
from kroton.graph.scopes import Loop
from kroton.graph.sizes import Atom, Size
from kroton.graph.types import TensorType
from kroton.graph.variable import Constant, Variable
from kroton.kernel.expr import Buffer
from kroton.plan.steps import Plan, View


@dataclass
class Prelude:
    """What a stage reads, checks and allocates before its work."""

    blocks: list[dict[Hashable, Need]]
    loads: list[tuple[Atom, View, Size]] = field(default_factory=list)  # With their guards.
    checks: list[Check] = field(default_factory=list)
    arrays: list[Buffer] = field(default_factory=list)


class Compiled:
    def __init__(
        self,
        graph: FrozenGraph,
        plan: Plan,
        estimate: Callable[[Size], int],
        device: Device,
        options: Options,
    ) -> None:
        self.graph, self.plan, self.device, self.options = graph, plan, device, options
        self.launches = Launches(graph, plan, estimate)
        printed = {s: print_kernel(s) for s in self.launches.steps if isinstance(s, Launch)}
        functions = device.kernels([kernel.text for kernel in printed.values()])
        self.kernels = {step: (functions[kernel.text], kernel) for step, kernel in printed.items()}
        self.used = {b for step in self.launches.steps for b in (*step.reads, *step.writes)}
        self.axes: dict[Variable, list[tuple[Atom, int]]] = defaultdict(list)
        for symbol, (x, axis) in graph.bindings.items():
            if axis is not None:
                self.axes[x].append((symbol, axis))
        self._find_preludes()
        self._find_roots()
        # Results that live in Python are copied into slots of their own, unless they are fresh.
        self.objects: dict[Hashable, tuple[Variable, bool]] = {}
        self.results = [self._owned(value, returned=True) for value in plan.results]
        self.replacements = [self._owned(value, returned=False) for value in plan.replaced.values()]

    def _find_preludes(self) -> None:
        graph, plan = self.graph, self.plan
        self.preludes = [Prelude(self.launches.blocks(n)) for n in range(len(plan.stages))]
        self.size_inputs: dict[Atom, Variable] = {}  # The host has their values without asking.
        for symbol, view in plan.loaded.items():
            x = graph.bindings[symbol].variable
            if x in graph.inputs:
                self.size_inputs[symbol] = x
            else:
                load = symbol, view, graph.scope(x).guard
                self.preludes[plan.symbol_stages[symbol]].loads.append(load)
                self.used.add(view.buffer)
        for check in graph.live.checks:
            self.preludes[plan.stage_of(check.sizes)].checks.append(check)
        for buffer in plan.arrays:
            self.preludes[plan.homes[buffer].stage].arrays.append(buffer)

    def _find_roots(self) -> None:
        """Shared variables that kernels use are `resident`. Other roots are passed each call."""
        graph, plan = self.graph, self.plan
        self.used.update(plan.given[x] for x in plan.overwritten)
        # If two variables share a storage and one is overwritten, the other reads a copy.
        written = Counter(graph.shared[x].storage for x in plan.overwritten if x in graph.shared)
        self.resident = {
            x: users.storage
            for x, users in graph.shared.items()
            if plan.given.get(x) in self.used
            if x in plan.overwritten or users.storage not in written
        }
        self.passed = {
            x: users.storage for x, users in graph.shared.items() if x not in self.resident
        }
        self.tensor_roots = [
            x for x in (*graph.inputs, *graph.shared) if isinstance(x.type, TensorType)
        ]
        self.passed_tensors = [x for x in self.tensor_roots if x not in self.resident]
        self.guarded = [x for x in self.tensor_roots if x in graph.shared]
        self.written_inputs = [x for x in graph.inputs if x in plan.overwritten]
        self._constants = {
            buffer: self.device.uploaded(x.data)
            for x, buffer in plan.given.items()
            if isinstance(x, Constant) and buffer in self.used
        }
        self.constant_addresses: dict[Hashable, int] = {
            b: array.address for b, array in self._constants.items()
        }

    def _owned(self, value: Buffer | Variable, *, returned: bool) -> Hashable:
        if isinstance(value, Buffer):
            return value
        key = object()
        fresh = value.owner is not None and not isinstance(value.type, TensorType) and not returned
        self.objects[key] = value, fresh
        return key

    def loop_of(self, symbol: Atom) -> Loop | None:
        return self.graph.loop_of([symbol.size]) if symbol in self.graph.bindings else None
