"""Compile graphs over buffers, alone or many at once, and run them."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Hashable, Sequence
from typing import Any, NamedTuple

import kroton as kt
from kroton import Variable, config
from kroton.extend.eager import in_place, may_defer, may_interpret, tracing
from kroton.extend.graph import ancestors
from kroton.extend.primitives import Conv, DimShuffle, Reshape

from ._graphs import Graph, placeholder, reshaped, shape_of
from ._storage import Buffer, Form, form_of

# These three are in the seconds of `Graph.cost`, for each step of a plan.
_COMPILATION = 0.02
_TRIAL = _COMPILATION / 8  # How long NumPy runs a structure before it is taken to recur.
_REPAID = 0.2  # After this much work, a fused plan would have saved that time.
_FEW_STRUCTURES = 8
_MOST_STRUCTURES = 1024

# By the hash of a structure: how often it has run, which is infinite once it has been fused, and
# whether it came early enough, and is light enough, to start in NumPy.
_runs: dict[int, tuple[float, bool]] = {}
# By family: the cost of those graphs that ran alone and had no plan.
_spent: dict[Hashable, float] = {}


class Step(NamedTuple):
    """One graph on buffers. Each result replaces the values of its buffer, or `adds` to them."""

    graph: Graph
    reads: Sequence[Buffer]
    writes: Sequence[Buffer]
    adds: tuple[bool, ...]


def _is_seldom_run(graph: Graph) -> bool:
    """Count one more run in NumPy, unless its family would then have cost a compilation."""
    if not may_interpret():
        return False
    spent = _spent[graph.family] = _spent.get(graph.family, 0) + graph.cost
    return spent < _COMPILATION


def run_alone(step: Step, interpreted: bool = False) -> None:
    graph, reads, writes, adds = step
    if not writes:
        return
    settings = config.compile_key()
    plan = graph.interpret if interpreted else graph.plans.get(settings)
    if plan is None and _is_seldom_run(graph):
        plan = graph.interpret
    elif plan is None:
        plan = graph.plans[settings] = graph.compiled()
    results = plan(*map(Buffer.read, reads, graph.reads))
    for i, buffer in enumerate(writes):
        (buffer.add if adds[i] else buffer.store)(results[i], graph.writes[i])


class Plan(NamedTuple):
    """A compiled sequence of steps, and the slots and forms of its arguments and results."""

    function: Any
    reads: list[tuple[int, Form]]
    writes: list[tuple[int, Form, bool]]


class _Tracer:
    """Follows what each buffer, known by its slot, holds as steps are chained."""

    def __init__(self, forms: dict[int, Form]) -> None:
        self.forms = forms
        self.arguments: dict[tuple[int, Any], tuple[Variable, Form]] = {}
        self.channels_last: set[Variable] = set()
        self.values: dict[int, Variable] = {}
        self.increments: dict[int, Variable] = {}

    def _argument(self, slot: int, wanted: Form) -> Variable:
        key = slot, wanted.dtype
        if key not in self.arguments:
            form = self.forms.get(slot, wanted)
            axes = form.to_stored if form.channels_last else range(len(form.shape))
            self.arguments[key] = placeholder([form.shape[a] for a in axes], form.dtype), form
        x, form = self.arguments[key]
        if form.channels_last:
            x = kt.transpose(x, form.from_stored)
            self.channels_last.add(x)
        return x

    def read(self, slot: int, form: Form) -> Variable:
        if slot in self.increments:
            increment = reshaped(self.increments.pop(slot), form.shape)
            self.values[slot] = self.read(slot, form) + increment
        value = self.values[slot] if slot in self.values else self._argument(slot, form)
        return kt.astype(reshaped(value, form.shape), form.dtype.name)

    def write(self, slot: int, value: Variable, add: bool) -> None:
        if not add:
            self.increments.pop(slot, None)
            self.values[slot] = value
            return
        sums = self.values if slot in self.values else self.increments
        sums[slot] = reshaped(sums[slot], shape_of(value)) + value if slot in sums else value

    def follow_layouts(self) -> None:
        """Find the values that the engine holds channels-last, which are best stored so."""
        for x in ancestors(self.values.values()):
            op = x.producer
            if x.ndim < 4 or isinstance(op, DimShuffle):
                continue
            if isinstance(op, Conv):
                follows = op.role != "filters"
            elif isinstance(op, Reshape) and x.sizes != x.operands[0].sizes:
                follows = False
            else:
                follows = not self.channels_last.isdisjoint(x.operands)
            if follows:
                self.channels_last.add(x)


@functools.lru_cache(256)
@tracing()
def _compile(
    steps: tuple[Any, ...],
    forms: tuple[tuple[int, Form], ...],
    dropped: frozenset[int],
    settings: Hashable,
) -> Plan:
    tracer = _Tracer(dict(forms))
    for graph, reads, writes, adds in steps:
        results = graph(list(map(tracer.read, reads, graph.reads)))
        for write in zip(writes, results, adds, strict=True):
            tracer.write(*write)
    tracer.follow_layouts()
    outputs, targets = [], []
    for add, values in ((False, tracer.values), (True, tracer.increments)):
        for slot, y in values.items():
            if slot not in dropped:
                turned = not add and y in tracer.channels_last and y.sizes[1] != 1
                form = form_of(shape_of(y), y.dtype, turned)
                outputs.append(kt.transpose(y, form.to_stored) if turned else y)
                targets.append((slot, form, add))
    function = in_place([x for x, _ in tracer.arguments.values()], outputs)
    sources = [(slot, form) for (slot, _), (_, form) in tracer.arguments.items()]
    return Plan(function, sources, targets)


def _run_unfused(steps: Sequence[Step], dropped: Collection[Buffer], interpreted: bool) -> None:
    """Like a fused plan, this stores nothing until every step has succeeded."""
    last_uses = {b: i for i, step in enumerate(steps) for b in (*step.reads, *step.writes)}
    dying: dict[int, list[Buffer]] = {}
    for buffer in last_uses.keys() & dropped:
        dying.setdefault(last_uses[buffer], []).append(buffer)
    staged: dict[Buffer, Buffer] = {}
    increments: set[Buffer] = set()  # What is staged for these is yet to be added to them.
    for i, (graph, reads, writes, adds) in enumerate(steps):
        for buffer, form in zip(reads, graph.reads, strict=True):
            if buffer in increments:
                increments.remove(buffer)
                staged[buffer].add(buffer.read(form), form)
        sources = [staged.get(buffer, buffer) for buffer in reads]
        for buffer, add in zip(writes, adds, strict=True):
            if not add:
                increments.discard(buffer)
            elif buffer not in staged:
                increments.add(buffer)
        targets = [staged.setdefault(buffer, Buffer()) for buffer in writes]
        run_alone(Step(graph, sources, targets, adds), interpreted)
        for buffer in dying.get(i, ()):
            staged.pop(buffer, None)
    for buffer, new in staged.items():
        assert new.form is not None
        (buffer.add if buffer in increments else buffer.store)(new.array, new.form)


class Fused:
    """Steps that run as one plan, which stores nothing in the buffers that are `dropped`.

    A structure may never recur, so its steps run one by one until it has. While a program has
    shown few structures, the wait is short, and NumPy does the work. The more it has shown, the
    longer each waits, and meanwhile its steps use plans that all structures share.
    """

    def __init__(self, steps: Sequence[Step], dropped: Collection[Buffer]) -> None:
        self.steps, self.dropped = steps, dropped
        self.settings: Hashable = None  # Those that its plan was compiled under.
        slots: dict[Buffer, int] = {}
        structure = []
        for graph, reads, writes, adds in steps:
            read = tuple([slots.setdefault(buffer, len(slots)) for buffer in reads])
            written = tuple([slots.setdefault(buffer, len(slots)) for buffer in writes])
            structure.append((graph, read, written, adds))
        self.slots, self.structure = slots, tuple(structure)

    @functools.cached_property
    def _hash(self) -> int:
        """It is the same in every run of a program, and keeps no graph alive."""
        return hash(tuple([(graph.serial, *wiring) for graph, *wiring in self.structure]))

    def _ran_unfused(self) -> bool:
        """Run the steps one by one, unless it is time to fuse them."""
        cost = sum([step.graph.cost for step in self.steps]) / len(self.steps)
        if cost == math.inf:  # It may hold a collective, which every process must run alike.
            return False
        patience = (len(_runs) // _FEW_STRUCTURES) ** 2
        runs, on_trial = _runs.get(self._hash) or (0, patience <= 1 and cost <= _COMPILATION)
        interpreted = on_trial and runs * cost < _TRIAL and may_interpret()
        due = (runs >= patience and not interpreted) or runs * cost > _REPAID
        if not runs and len(_runs) >= _MOST_STRUCTURES:
            del _runs[next(iter(_runs))]
        _runs[self._hash] = math.inf if due else runs + 1, on_trial
        if not due:
            _run_unfused(self.steps, self.dropped, interpreted)
        return not due

    def _bind(self, settings: Hashable) -> None:
        slots, buffers, written = self.slots, list(self.slots), set[int]()
        forms = {}
        for _, reads, writes, _ in self.structure:
            for slot in reads:
                if slot not in written and (form := buffers[slot].form) and form.channels_last:
                    forms[slot] = form
            written.update(writes)
        dropped = frozenset([slots[buffer] for buffer in self.dropped if buffer in slots])
        plan = _compile(self.structure, tuple(forms.items()), dropped, settings)
        self.reads = [(buffers[slot], form) for slot, form in plan.reads]
        self.writes = [
            (buffers[slot].add if add else buffers[slot].store, form)
            for slot, form, add in plan.writes
        ]
        self.function, self.settings = plan.function, settings

    def __call__(self) -> None:
        if (settings := config.compile_key()) != self.settings:
            if may_defer() and self._ran_unfused():
                return
            self._bind(settings)
        arguments = [b.array if b.form is form else b.read(form) for b, form in self.reads]
        for (write, form), array in zip(self.writes, self.function(*arguments), strict=True):
            write(array, form)
