"""Parameters, and the objects that own them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

from kroton.errors import ArgumentError
from kroton.graph.shared import SharedVariable
from kroton.graph.traversal import ancestors
from kroton.graph.types import FLOATS, TensorType
from kroton.graph.variable import Variable
from kroton.tensor.creation import constant

Updates = dict[SharedVariable, Variable]


class Parameter(SharedVariable):
    """A shared variable to be trained. Its shape is fixed, so mistakes show as graphs are built."""

    def __init__(self, value: Any, name: str | None = None) -> None:
        array = constant(value).data
        if array.dtype not in FLOATS:
            raise ArgumentError(f"a parameter must hold floats, not {array.dtype}; convert it")
        super().__init__(TensorType(array.dtype, array.shape), array, name)


def _members(path: str, item: Any, seen: set[int]) -> Iterator[tuple[str, Any]]:
    if id(item) in seen:
        return
    seen.add(id(item))
    yield path, item
    children = vars(item) if isinstance(item, Module) else item
    if isinstance(children, list | tuple):
        children = dict(enumerate(children))
    if isinstance(children, Mapping):
        for name, child in children.items():
            yield from _members(f"{path}.{name}" if path else str(name), child, seen)


class Module:
    """A piece of a network. It owns the parameters, state and modules among its attributes, and in
    any lists, tuples and dicts there. Define `__call__` to build its graph.

    `training` is read when a graph is built, so each compiled function keeps its own mode.

    >>> class Scale(kt.nn.Module):
    ...     def __init__(self):
    ...         self.factors = [kt.nn.Parameter([2.0])]
    ...
    ...     def __call__(self, x):
    ...         return x * self.factors[0]
    >>> list(Scale().named_parameters())
    ['factors.0']
    """

    training = True

    def modules(self) -> list[Module]:
        """This module and all those inside it, each once."""
        return [item for _, item in _members("", self, set()) if isinstance(item, Module)]

    def named_variables(self) -> dict[str, SharedVariable]:
        """Parameters and other state, by dotted path. One that is shared appears once."""
        members = _members("", self, set())
        return {path: item for path, item in members if isinstance(item, SharedVariable)}

    def named_parameters(self) -> dict[str, Parameter]:
        return {path: x for path, x in self.named_variables().items() if isinstance(x, Parameter)}

    def named_state(self) -> dict[str, SharedVariable]:
        """The shared variables that are not trained, such as running statistics."""
        variables = self.named_variables().items()
        return {path: x for path, x in variables if not isinstance(x, Parameter)}

    def parameters(self) -> list[Parameter]:
        return list(self.named_parameters().values())

    def train(self, training: bool = True) -> Self:
        """Build the graphs that follow for training."""
        for module in self.modules():
            module.training = training
        return self

    def eval(self) -> Self:
        """Build the graphs that follow for inference."""
        return self.train(False)

    def updates(self, *outputs: Variable) -> Updates:
        """How computing `outputs` changes the state. Pass it to `function` with the optimiser's."""
        graph = ancestors(outputs)
        return {x: new for part in self.modules() for x, new in part.own_updates(graph).items()}

    def own_updates(self, graph: Sequence[Variable]) -> Updates:
        """Override this if the module has state. `graph` lists variables, operands first."""
        return {}
