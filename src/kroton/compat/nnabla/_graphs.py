"""Pieces of the engine's graph at known shapes, which run alone or are chained into one plan."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

import kroton as kt
from kroton import TensorType, Variable
from kroton.extend import eager
from kroton.extend.autodiff import stabilize
from kroton.extend.graph import ancestors, copy_node
from kroton.extend.primitives import Identity

from ._storage import Form, Shape, form_of

_serials = itertools.count()


def placeholder(shape: Sequence[int | None], dtype: Any = "float32") -> Variable:
    return TensorType(dtype, shape)()


def shape_of(x: Variable) -> Shape:
    return x.static_shape  # type: ignore[return-value]


def reshaped(x: Variable, shape: Shape) -> Variable:
    return x if x.static_shape == shape else kt.reshape(x, shape)


def with_shape(x: Variable, shape: Shape) -> Variable:
    return x if x.static_shape == shape else Identity(declared=shape)(x)


@eager.remembered
def _function(graph: eager.GeneralGraph | Graph) -> eager.InPlace:
    return eager.in_place(graph.inputs, graph.outputs)


class Graph:
    """Outputs of known shapes, from those of the placeholders `offered` at the positions `used`.

    Run alone, it shares a plan with those graphs of its `family` that differ only in sizes.
    """

    def __init__(
        self, offered: Sequence[Variable], outputs: Sequence[Variable], family: Hashable = None
    ) -> None:
        self.family, self.serial = family, next(_serials)
        variables = ancestors(outputs)
        reached = set(variables)
        self.used = [i for i, x in enumerate(offered) if x in reached]
        self.inputs, self.outputs = [offered[i] for i in self.used], list(outputs)
        self.nodes = list(dict.fromkeys([x.owner for x in variables if x.owner]))
        self.reads = [form_of(shape_of(x), x.dtype) for x in self.inputs]
        self.writes = [form_of(shape_of(y), y.dtype) for y in outputs]
        self.plans: dict[Hashable, Any] = {}  # For running it alone, by `config.compile_key()`.

    @functools.cached_property
    def cost(self) -> float:
        """About how many seconds `interpret` takes."""
        return eager.interpretation_cost(self.nodes)

    @functools.cached_property
    def general(self) -> tuple[Any, list[np.ndarray]]:
        """The graph that is compiled in its place, and the values of that one's extra inputs."""
        return eager.generalized(self.inputs, self.outputs, self.family)

    @functools.cached_property
    def _stable(self) -> list[Variable]:
        return stabilize(self.outputs)

    def interpret(self, *arrays: np.ndarray) -> list[np.ndarray]:
        return eager.interpret(self.inputs, self._stable, arrays)

    def compiled(self) -> Callable[..., list[np.ndarray]]:
        general, numbers = self.general
        function = _function(general)
        return (lambda *arrays: function(*arrays, *numbers)) if numbers else function

    def __call__(self, values: Iterable[Variable]) -> list[Variable]:
        copies = dict(zip(self.inputs, values, strict=True))
        for node in self.nodes:
            made = copy_node(node, [copies.get(x, x) for x in node.inputs])
            copies.update(zip(node.outputs, made, strict=True))
        return [copies.get(y, y) for y in self.outputs]


class Instance(Graph):
    """A graph for any sizes, at those of some forms."""

    def __init__(
        self, general: Graph, used: list[int], reads: list[Form], writes: list[Form]
    ) -> None:
        self.family, self.serial, self.plans = general.family, next(_serials), {}
        self.used, self.reads, self.writes = used, reads, writes
        self.general = general, []

    @functools.cached_property
    def cost(self) -> float:
        largest = max([math.prod(form.shape) for form in self.reads + self.writes], default=1)
        return eager.interpretation_cost(self.general[0].nodes, largest)

    def interpret(self, *arrays: np.ndarray) -> list[np.ndarray]:
        return self.general[0].interpret(*arrays)

    def __call__(self, values: Iterable[Variable]) -> list[Variable]:
        results = zip(self.general[0](values), self.writes, strict=True)
        return [with_shape(y, form.shape) for y, form in results]


@functools.lru_cache(1024)
def filled(shape: Shape, value: float) -> Graph:
    return Graph([], [with_shape(kt.full(shape, value, "float32"), shape)], value)
