"""Compile graphs over buffers, alone or many at once, and run them."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Hashable, Sequence
from typing import Any, NamedTuple

import kroton as kt
from kroton import Variable, config
from kroton.extend.eager import for_any_size, in_place, tracing
from kroton.extend.graph import ancestors
from kroton.extend.primitives import Conv, DimShuffle, Reshape

from ._storage import Buffer, Form, form_of
from ._templates import Graph, placeholder, shape_of

LARGE = 2**15  # The first sizes decide how a plan uses threads, so small and large share none.


class Step(NamedTuple):
    """One graph on buffers. Each result replaces the values of its buffer, or `adds` to them."""

    graph: Graph
    reads: Sequence[Buffer]
    writes: Sequence[Buffer]
    adds: tuple[bool, ...]


def run_alone(step: Step) -> None:
    graph, reads, writes, adds = step
    if not writes:
        return
    settings = config.compile_key()
    plan = graph.plans.get(settings)
    if plan is None:
        large = any(math.prod(form.shape) >= LARGE for form in graph.reads + graph.writes)
        plan = for_any_size(graph.inputs, graph.outputs, (graph.family, large))
        graph.plans[settings] = plan
    results = plan(*map(Buffer.read, reads, graph.reads))
    for i, buffer in enumerate(writes):
        (buffer.add if adds[i] else buffer.store)(results[i], graph.writes[i])


class Plan(NamedTuple):
    """A compiled sequence of steps, and the slots and forms of its arguments and results."""

    function: Any
    reads: list[tuple[int, Form]]
    writes: list[tuple[int, Form, bool]]


def _reshaped(x: Variable, shape: tuple[int, ...]) -> Variable:
    return x if x.sizes == shape else kt.reshape(x, shape)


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
            increment = _reshaped(self.increments.pop(slot), form.shape)
            self.values[slot] = self.read(slot, form) + increment
        value = self.values[slot] if slot in self.values else self._argument(slot, form)
        return kt.astype(_reshaped(value, form.shape), form.dtype.name)

    def write(self, slot: int, value: Variable, add: bool) -> None:
        if not add:
            self.increments.pop(slot, None)
            self.values[slot] = value
            return
        sums = self.values if slot in self.values else self.increments
        sums[slot] = _reshaped(sums[slot], shape_of(value)) + value if slot in sums else value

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


class Fused:
    """Steps that run as one plan, which stores nothing in the buffers that are `dropped`."""

    def __init__(self, steps: Sequence[Step], dropped: Collection[Buffer]) -> None:
        self.steps, self.dropped = steps, dropped
        self.settings: Hashable = None  # Those that its plan was compiled under.

    def _bind(self, settings: Hashable) -> None:
        slots: dict[Buffer, int] = {}
        forms, structure = [], []
        for graph, reads, writes, adds in self.steps:
            for buffer in reads:
                if buffer not in slots:
                    slots[buffer] = len(slots)
                    if buffer.form is not None and buffer.form.channels_last:
                        forms.append((slots[buffer], buffer.form))
            written = tuple([slots.setdefault(buffer, len(slots)) for buffer in writes])
            structure.append((graph, tuple([slots[buffer] for buffer in reads]), written, adds))
        dropped = frozenset([slots[buffer] for buffer in self.dropped if buffer in slots])
        plan, buffers = _compile(tuple(structure), tuple(forms), dropped, settings), list(slots)
        self.reads = [(buffers[slot], form) for slot, form in plan.reads]
        self.writes = [
            (buffers[slot].add if add else buffers[slot].store, form)
            for slot, form, add in plan.writes
        ]
        self.function, self.settings = plan.function, settings

    def __call__(self) -> None:
        if (settings := config.compile_key()) != self.settings:
            self._bind(settings)
        arguments = [b.array if b.form is form else b.read(form) for b, form in self.reads]
        for (write, form), array in zip(self.writes, self.function(*arguments), strict=True):
            write(array, form)
