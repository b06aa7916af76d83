"""A function for some shapes and arguments, as pieces of the engine's graph."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

import kroton as kt
from kroton import Apply, Variable
from kroton.errors import UnsupportedError
from kroton.extend.autodiff import NullType, backpropagate
from kroton.extend.eager import GeneralGraph, tracing
from kroton.extend.graph import ancestors, copy_node, toposort
from kroton.extend.primitives import Dim, Fill, Identity, Opaque, Reduce, Reshape, WithGradient
from kroton.extend.types import FLOATS, INTEGERS

from ._graphs import Graph, Instance, placeholder, shape_of, with_shape
from ._storage import Buffer, Shape, form_of

_DISTINCT = Identity()  # Makes each result a variable of its own.
_SHRINKAGE = 8  # A reduction is saved for the gradient if it is this many times smaller.


def _stand_in(x: Variable) -> Variable:
    return placeholder(shape_of(x), x.dtype)


def _idle_reshape(node: Apply) -> Variable | None:
    """The operand of a reshape that changes nothing, and would only tie a plan to its sizes."""
    y = node.outputs[0]
    known = isinstance(node.op, Reshape) and None not in y.static_shape
    return node.inputs[0] if known and node.inputs[0].sizes == y.sizes else None


def _known_size(node: Apply) -> Variable | None:
    """What a node that needs only a shape gives, so that no value is stored for its sake."""
    op, y = node.op, node.outputs[0]
    if isinstance(op, Dim) and isinstance(size := node.inputs[0].sizes[op.axis], int):
        return kt.constant(size, "int64")
    if isinstance(op, Fill) and None not in y.static_shape:
        return kt.full(y.static_shape, op.number, op.dtype)
    return None


def _substituted(
    outputs: Iterable[Variable],
    values: Mapping[Variable, Variable],
    shortcut: Callable[[Apply], Variable | None] = _known_size,
) -> list[Variable]:
    """A copy with some variables replaced, and without the nodes that have a shortcut."""
    outputs, copies = list(outputs), dict(values)
    for node in toposort(outputs, values):
        if (found := shortcut(node)) is not None:
            made = [copies.get(found, found)]
        else:
            made = copy_node(node, [copies.get(x, x) for x in node.inputs])
        for old, new in zip(node.outputs, made, strict=True):
            copies.setdefault(old, new)
    return [copies.get(x, x) for x in outputs]


def _shapes(inputs: Sequence[Variable], results: Sequence[Variable]) -> list[Shape]:
    if all(None not in y.static_shape for y in results):
        return [shape_of(y) for y in results]
    measure = kt.function(list(inputs), [y.shape for y in results], on_unused_input="ignore")
    found = measure(*(np.zeros(shape_of(x), x.dtype) for x in inputs))
    return [tuple(map(int, shape)) for shape in found]


class Template:
    """`inputs` are `count` tensors, and then what the function holds: numbers, a random key.

    `updates` maps the positions of tensors to the values that each forward writes into them.
    Only one that is `general` has unknown sizes, and it is never run.
    """

    @tracing()
    def __init__(
        self,
        inputs: Sequence[Variable],
        count: int,
        results: Sequence[Variable],
        updates: Mapping[int, Variable] | None = None,
        family: Hashable = None,
        general: bool = False,
    ) -> None:
        self.inputs, self.count, self.family = list(inputs), count, family
        updates = updates or {}
        values = _substituted([*results, *updates.values()], {}, _idle_reshape)
        results, moved = values[: len(results)], values[len(results) :]
        results = [y if y.dtype in INTEGERS else kt.astype(y, "float32") for y in results]
        self.shapes = list(map(shape_of, results)) if general else _shapes(inputs, results)
        self.results = [
            _DISTINCT(with_shape(y, shape)) for y, shape in zip(results, self.shapes, strict=True)
        ]
        self.updates = {
            i: with_shape(kt.astype(new, "float32"), shape_of(inputs[i]))
            for i, new in zip(updates, moved, strict=True)
        }
        self.forward = Graph(self.inputs, [*self.results, *self.updates.values()], family)

    @functools.cached_property
    def derivative(self) -> Derivative:
        return Derivative(self)

    @functools.cached_property
    def shared_derivative(self) -> Derivative | SharedDerivative:
        """For a function whose shapes may never recur. A custom rule is tied to its shapes."""
        tied = any(isinstance(node.op, WithGradient | Opaque) for node in self.forward.nodes)
        return self.derivative if tied or self.updates else SharedDerivative(self)


def _statistics(gradients: Sequence[Variable], moving: Sequence[Variable]) -> list[Variable]:
    """The last small reductions in `gradients` that do not depend on `moving`."""
    late, found = set(moving), set()
    for x in ancestors(gradients):
        if not late.isdisjoint(x.operands):
            late.add(x)
        elif isinstance(x.producer, Reduce) and x.dtype in FLOATS:
            sizes = x.operands[0].static_shape
            if None not in sizes and math.prod(shape_of(x)) * _SHRINKAGE <= math.prod(sizes):  # type: ignore[arg-type]
                found.add(x)
    return [x for x in ancestors(gradients, found) if x in found]


class Derivative:
    """The gradients of a template's tensors, from what is `offered`.

    That is its inputs, its stored outputs, their gradients, and then what `saving` saves: that
    graph gives the old values of the updated inputs in `overwritten`, and then statistics.
    """

    numbers: Sequence[Buffer] = ()

    @tracing()
    def __init__(self, template: Template) -> None:
        inputs, results = template.inputs, template.results
        stored = [_stand_in(y) for y in results]
        seeds = [placeholder(shape) for shape in template.shapes]
        tensors = [x for x in inputs[: template.count] if x.dtype in FLOATS]
        pairs = [(y, g) for y, g in zip(results, seeds, strict=True) if y.dtype in FLOATS]
        terms = dict(zip(tensors, backpropagate(pairs, tensors), strict=True))
        self.missing = {inputs.index(x): g for x, g in terms.items() if isinstance(g, NullType)}
        whole = {
            inputs.index(x): with_shape(g, shape_of(x))
            for x, g in terms.items()
            if isinstance(g, Variable)
        }
        known = {}
        for y, stand_in in zip(results, stored, strict=True):
            while y.owner and y.static_shape == stand_in.static_shape:
                known[y] = stand_in
                if type(y.producer) is not Identity:
                    break
                y = y.operands[0]
        self.offered = [*inputs, *stored, *seeds]
        # Sizes are folded only later, so that a statistic merges with the one in the results.
        gradients = _substituted(whole.values(), known, lambda node: None)
        self.gradients = dict(zip(whole, gradients, strict=True))
        self.reads = set(Graph(self.offered, _substituted(gradients, {})).used)
        # Their old values also serve to compute the results again.
        needed = self.reads.union(Graph(inputs, results).used) if template.updates else ()
        self.overwritten = [i for i in template.updates if i in needed]
        statistics = _statistics(gradients, [*stored, *seeds])
        self._saved = {x: _stand_in(x) for x in statistics}
        saved = [*(inputs[i] for i in self.overwritten), *statistics]
        forward = template.forward
        self.saving = Graph(inputs, forward.outputs + saved, template.family) if saved else forward
        self.saves = len(saved)
        self._graphs: dict[Any, tuple[Graph, list[int]]] = {}
        self._templates: dict[Any, tuple[Template, list[int], list[int]]] = {}
        self._template = template

    def _moved(self, wanted: Sequence[bool], name: str) -> list[int]:
        positions = list(itertools.compress(itertools.count(), wanted))
        for i in self.missing.keys() & positions:
            raise UnsupportedError(
                f"{name} has no gradient for its input {i}; set need_grad=False on that "
                f"({self.missing[i].why_null})"
            )
        return [i for i in positions if i in self.gradients]

    def graph(self, wanted: tuple[bool, ...], saved: bool, name: str) -> tuple[Graph, list[int]]:
        """The graph of those wanted gradients that are not zero, and whose they are."""
        if (wanted, saved) not in self._graphs:
            moved = self._moved(wanted, name)
            gradients = [self.gradients[i] for i in moved]
            gradients = _substituted(gradients, self._saved if saved else {})
            offered = [*self.offered, *self._saved.values()]
            self._graphs[wanted, saved] = Graph(offered, gradients, self._template.family), moved
        return self._graphs[wanted, saved]

    def template(
        self, wanted: tuple[bool, ...], name: str
    ) -> tuple[Template, list[int], list[int]]:
        """The same as a function of its own, with the positions in `offered` of its inputs."""
        if wanted not in self._templates:
            graph, moved = self.graph(wanted, False, name)
            source = self._template
            held = {*range(source.count, len(source.inputs)), *self.overwritten}
            seeds = range(len(self.offered) - len(source.results), len(self.offered))
            tensors = [*seeds, *(i for i in graph.used if i not in held and i not in seeds)]
            order = [*tensors, *(i for i in graph.used if i in held)]
            inputs = [self.offered[i] for i in order]
            made = Template(inputs, len(tensors), graph.outputs, family=source.family)
            self._templates[wanted] = made, order, moved
        return self._templates[wanted]


@functools.lru_cache(4096)
def _general_derivative(graph: GeneralGraph, count: int, family: Hashable) -> Derivative:
    return Template(graph.inputs, count, graph.outputs, family=family, general=True).derivative


class SharedDerivative:
    """A `Derivative` that is traced once for all the shapes of a family, and saves nothing.

    It is offered a template's inputs, its stored outputs, their gradients, and then `numbers`.
    """

    saves = 0
    overwritten: Sequence[int] = ()

    def __init__(self, template: Template) -> None:
        self.saving = forward = template.forward
        general, numbers = forward.general
        self._tensors = [i for i in forward.used if i < template.count]
        self._general = _general_derivative(general, len(self._tensors), template.family)
        forms = [form_of(number.shape, number.dtype) for number in numbers]
        self.numbers = [Buffer() for _ in numbers]
        for buffer, number, form in zip(self.numbers, numbers, forms, strict=True):
            buffer.store(number, form)
        # These two lists are in the order of what the general derivative is offered.
        self._forms = [*forward.reads, *forms, *forward.writes, *map(form_of, template.shapes)]
        start = len(template.inputs)
        end = start + 2 * len(template.results)
        self._positions = [*forward.used, *range(end, end + len(numbers)), *range(start, end)]
        self.reads = {self._positions[i] for i in self._general.reads}
        self._graphs: dict[Any, tuple[Graph, list[int]]] = {}

    def graph(self, wanted: tuple[bool, ...], saved: bool, name: str) -> tuple[Graph, list[int]]:
        if wanted not in self._graphs:
            among_used = tuple([wanted[i] for i in self._tensors])
            general, moved = self._general.graph(among_used, False, name)
            used = [self._positions[i] for i in general.used]
            reads, writes = ([self._forms[i] for i in each] for each in (general.used, moved))
            instance = Instance(general, used, reads, writes)
            self._graphs[wanted] = instance, [self._tensors[i] for i in moved]
        return self._graphs[wanted]
