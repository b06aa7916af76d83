"""Turn many graphs that were built for fixed sizes into a few that take any size.

An eager library builds a graph for each shape that it meets, and that shape's numbers are all over
the graph. Graphs that differ only in such numbers are a family. When a number is seen to vary, the
family gets one more general graph, which reads that number from a shape or is passed it:

    reshape(x[8, 3, 2], (8, 6))
    reshape(x[9, 3, 2], (9, 6))    ->    reshape(x[?, ?, ?], (x.shape[0], 6))
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kroton.core.traversal import toposort
from kroton.core.types import TensorType
from kroton.core.variable import Apply, Constant, Variable, attributed_to
from kroton.errors import GraphTypeError
from kroton.extend.inplace import tracing
from kroton.ops.cloning import rebuild_node
from kroton.ops.contraction import Conv
from kroton.ops.extents import extent
from kroton.ops.promotion import cast
from kroton.ops.views import Identity, with_pattern
from kroton.tensor.shapes import specify_shape

_FAMILIES = 16384

Axis = tuple[int, int]  # The position of an input, and one of its axes.
# Where a graph holds a number: a constant of one element, or an axis whose size a node declares.
Site = Variable | tuple[Apply, int]


def _declared(node: Apply) -> tuple[int | None, ...]:
    return (isinstance(node.op, Identity) and node.op.declared) or ()


def _may_vary(x: Variable) -> bool:
    """Sizes of 0 and 1 change what broadcasts, and rewrites look for these values."""
    return isinstance(x, Constant) and x.data.size == 1 and x.data.item() not in (0, 1, -1)


def _filters(node: Apply) -> list[Variable]:
    """The kernels of a convolution are much faster for filters of a fixed shape."""
    if not isinstance(node.op, Conv):
        return []
    return [node.outputs[0] if node.op.role == "filters" else node.inputs[1]]


class _Outline:
    """A graph taken apart into its `numbers`, and a `key` for all the rest."""

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        self.inputs, self.outputs, self.nodes = inputs, outputs, toposort(outputs)
        self.numbers: dict[Site, np.ndarray] = {}
        self._names = {x: i for i, x in enumerate(inputs)}
        steps = [
            (self._operation(node), *map(self._name, node.inputs + node.outputs))
            for node in self.nodes
        ]
        results = [*map(self._name, outputs)]
        self.key = *steps, *results, *((x.dtype, x.broadcastable) for x in self._names)

    def _name(self, x: Variable) -> Hashable:
        if x not in self._names and x.owner is None and not isinstance(x, Constant):
            raise GraphTypeError(f"the graph reads {x!r}, which is not among its inputs")
        if isinstance(x, Constant):
            if not _may_vary(x):
                return x.dtype, x.data.shape, x.data.tobytes()
            self.numbers[x] = x.data
        return self._names.setdefault(x, len(self._names))

    def _operation(self, node: Apply) -> Hashable:
        if not (declared := _declared(node)):
            return node.op, *(x.static_shape for x in _filters(node))
        for axis, size in enumerate(declared):
            if size not in (None, 1):
                self.numbers[node, axis] = np.array(size, "int64")
        return tuple(size if size in (None, 1) else "any" for size in declared)

    def axes_of_size(self, number: np.ndarray) -> frozenset[Axis]:
        if number.dtype != "int64" or number.ndim:
            return frozenset()
        sizes = (((i, a), n) for i, x in enumerate(self.inputs) for a, n in enumerate(x.sizes))
        return frozenset(axis for axis, size in sizes if size == int(number))


class _Source(NamedTuple):
    """Where a general graph finds a number. With neither field, it is passed as an argument."""

    value: bytes | None  # What it has been in every graph so far.
    axes: frozenset[Axis]  # Those whose size it has always been.

    def gives(self, number: _Source) -> bool:
        if self.value is not None:
            return self.value == number.value
        return not self.axes or min(self.axes) in number.axes

    def widened(self, number: _Source) -> _Source:
        return _Source(self.value if self.value == number.value else None, self.axes & number.axes)


class GeneralGraph:
    """The graphs of a family as one, whose `inputs` are theirs and then the numbers that vary."""

    def __init__(self, outline: _Outline, sources: list[_Source]) -> None:
        self._sources = sources
        self.inputs, self.outputs = _freed(outline, sources)


@functools.lru_cache(_FAMILIES)
def _generalizations(family: Hashable, key: Hashable) -> list[GeneralGraph]:
    """Each is more general than the one before, so a number adds at most a few."""
    return []


def _free(x: Variable) -> Variable:
    return TensorType(x.dtype, x.broadcastable)()


@tracing()
def _freed(outline: _Outline, sources: list[_Source]) -> tuple[list[Variable], list[Variable]]:
    inputs = [_free(x) for x in outline.inputs]
    copies: dict[Any, Any] = dict(zip(outline.inputs, inputs, strict=True))
    for (site, number), source in zip(outline.numbers.items(), sources, strict=True):
        if source.value is None and source.axes:
            position, axis = min(source.axes)
            copies[site] = cast(extent(inputs[position], axis), "int64")  # A size would be weak.
        elif source.value is None:
            inputs.append(TensorType(number.dtype, number.shape)())
            copies[site] = inputs[-1]
    for node in outline.nodes:
        with attributed_to(node.origin):
            for x in _filters(node):
                if x in copies:
                    copies[x] = specify_shape(copies[x], x.static_shape)
            operands = [copies.get(x, x) for x in node.inputs]
            if declared := _declared(node):
                sizes = [copies.get((node, axis), size) for axis, size in enumerate(declared)]
                checked = specify_shape(operands[0], sizes)
                results = [with_pattern(checked, node.outputs[0].broadcastable)]
            else:
                results = rebuild_node(node, operands)
        copies.update(zip(node.outputs, results, strict=True))
    return inputs, [copies.get(y, y) for y in outline.outputs]


def generalized(
    inputs: Sequence[Variable], outputs: Sequence[Variable], family: Hashable = None
) -> tuple[GeneralGraph, list[np.ndarray]]:
    """A graph for any sizes, and the values of its extra inputs that make it this one.

    All graphs of a `family` that differ only in sizes and other scalar constants soon get the same.
    Put in `family` what a kernel should be compiled for, such as an exponent.

    >>> def row_means(count):
    ...     x = kt.placeholder(shape=(2 * count,))
    ...     return generalized([x], [x.reshape(2, count).sum(1) / count])
    >>> _, (second, _), (third, numbers) = map(row_means, [5, 4, 3])
    >>> third is second
    True
    >>> kt.function(third.inputs, third.outputs)(np.arange(6, dtype="float32"), *numbers)
    [array([1., 4.], dtype=float32)]
    """
    outline = _Outline(inputs, outputs)
    numbers = list(outline.numbers.values())
    seen = [_Source(number.tobytes(), outline.axes_of_size(number)) for number in numbers]
    known = _generalizations(family, outline.key)
    graph = next((g for g in known if all(map(_Source.gives, g._sources, seen))), None)
    if graph is None:
        sources = list(map(_Source.widened, known[-1]._sources, seen)) if known else seen
        known.append(graph := GeneralGraph(outline, sources))
    pairs = zip(numbers, graph._sources, strict=True)
    return graph, [number for number, source in pairs if source.value is None and not source.axes]
