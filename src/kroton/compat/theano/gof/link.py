"""Linkers, which choose a back end, and may watch each operation as it runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from kroton import Apply, Op, Variable
from kroton.extend.evaluation import run_node
from kroton.extend.graph import copy_node
from kroton.extend.primitives import Choice
from kroton.extend.protocol import as_thunk

from .fg import FunctionGraph

Wrapper = Callable[..., Any]  # Takes a node's number, the node, and its thunk, which it must call.


class Container:
    """What held a shared variable's value in Theano. Only old pickles make one."""

    storage: list[Any]
    strict: bool
    allow_downcast: bool | None


class Linker:
    """Generated kernels. kroton plans its own memory, so options such as `allow_gc` do nothing."""

    backend: str | None = None
    wrapper: Wrapper | None = None
    allow_gc = True

    def __init__(self, *args: Any, **options: Any) -> None:
        vars(self).update(options)


CLinker = OpWiseCLinker = LocalLinker = Linker


class PerformLinker(Linker):
    backend = "reference"


class WrapLinker(PerformLinker):
    """`wrapper(i, node, *thunks)` runs each node. It gets one thunk for each of `linkers`."""

    def __init__(self, linkers: Sequence[Any], wrapper: Wrapper) -> None:
        self.linkers = linkers
        self.wrapper = lambda i, node, thunk: wrapper(i, node, *[thunk] * len(linkers))


def WrapLinkerMany(linkers: Sequence[Any], wrappers: Sequence[Wrapper]) -> WrapLinker:
    return WrapLinker(linkers, lambda *arguments: [wrapper(*arguments) for wrapper in wrappers])


@dataclass(eq=False)
class _Watched(Op):
    number: int
    node: Apply
    wrapper: Wrapper

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        node = self.node
        cells = {x: [value] for x, value in zip(node.inputs, inputs, strict=True)}
        cells.update(zip(node.outputs, output_storage, strict=True))
        thunk = as_thunk(lambda *values: run_node(node, values), node, cells, None)
        self.wrapper(self.number, node, thunk)


def watched(fgraph: FunctionGraph, wrapper: Wrapper) -> list[Variable]:
    """A copy of the outputs, in which `wrapper` runs each node of `fgraph`."""
    copies: dict[Variable, Variable] = {}
    for number, node in enumerate(fgraph.toposort()):
        outputs: list[Any] = copy_node(node, [copies.get(x, x) for x in node.inputs])
        if not isinstance(node.op, Choice):
            outputs[0].owner.op = _Watched(number, node, wrapper)
        copies.update(zip(node.outputs, outputs, strict=True))
    return [copies.get(y, y) for y in fgraph.outputs]
