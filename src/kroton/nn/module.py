"""Parameters, and the objects that own them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self, TypeGuard

from kroton.errors import ArgumentError
from kroton.graph.shared import SharedVariable
from kroton.graph.traversal import ancestors
from kroton.graph.types import FLOATS, TensorType
from kroton.graph.variable import Variable
from kroton.tensor.creation import constant

Updates = dict[SharedVariable, Variable]


class Parameter(SharedVariable):
    """A shared variable to be trained. Its shape is fixed, so mistakes show as graphs are built.

    While `trainable` is false it is frozen: `Module.parameters` leaves it out.
    """

    trainable = True

    def __init__(self, value: Any, name: str | None = None) -> None:
        array = constant(value).data
        if array.dtype not in FLOATS:
            raise ArgumentError(f"a parameter must hold floats, not {array.dtype}; convert it")
        super().__init__(TensorType(array.dtype, array.shape), array, name)


class TorchTensor(NamedTuple):
    """The key of a variable in PyTorch's files, and whether they hold its transpose."""

    name: str
    transposed: bool = False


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


def _is_trained(x: SharedVariable) -> TypeGuard[Parameter]:
    return isinstance(x, Parameter) and x.trainable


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

    # For `torch_layout`: the attributes that PyTorch calls otherwise, and those that it transposes.
    _torch_names: ClassVar[Mapping[str, str]] = {}
    _torch_transposed: ClassVar[tuple[str, ...]] = ()

    def modules(self) -> list[Module]:
        """This module and all those inside it, each once."""
        return [item for _, item in _members("", self, set()) if isinstance(item, Module)]

    def named_variables(self) -> dict[str, SharedVariable]:
        """Parameters and other state, by dotted path. One that is shared appears once."""
        members = _members("", self, set())
        return {path: item for path, item in members if isinstance(item, SharedVariable)}

    def named_parameters(self) -> dict[str, Parameter]:
        """The parameters that are not frozen."""
        return {path: x for path, x in self.named_variables().items() if _is_trained(x)}

    def named_state(self) -> dict[str, SharedVariable]:
        """The shared variables that are not trained: running statistics, frozen parameters."""
        return {path: x for path, x in self.named_variables().items() if not _is_trained(x)}

    def parameters(self) -> list[Parameter]:
        """What to give to an optimiser: the parameters that are not frozen."""
        return list(self.named_parameters().values())

    def freeze(self, frozen: bool = True) -> Self:
        """Leave this module's parameters out of `parameters`, here and in any module around it.

        Running statistics follow the mode instead, so call `eval` too to fix those.

        >>> model = kt.nn.Sequential(kt.nn.Linear(3, 8, rng=0).freeze(), kt.nn.Linear(8, 2, rng=1))
        >>> list(model.named_parameters())
        ['layers.1.weight', 'layers.1.bias']
        """
        for x in self.named_variables().values():
            if isinstance(x, Parameter):
                x.trainable = not frozen
        return self

    def unfreeze(self) -> Self:
        return self.freeze(False)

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

    def torch_layout(self) -> dict[str, TorchTensor]:
        """Where each of `named_variables` lies in the files of the same model in PyTorch.

        >>> kt.nn.Sequential(kt.nn.Linear(3, 8, rng=0)).torch_layout()["layers.0.weight"]
        TorchTensor(name='0.weight', transposed=True)
        """
        owners = {path: m for path, m in _members("", self, set()) if isinstance(m, Module)}
        layout = {}
        for path in self.named_variables():
            parts, entry = path.split("."), TorchTensor("")
            for depth in reversed(range(len(parts))):
                entry = entry._replace(name=".".join(filter(None, (parts[depth], entry.name))))
                if (owner := owners.get(".".join(parts[:depth]))) is not None:
                    entry = owner._in_torch(entry)
            layout[path] = entry
        return layout

    def _in_torch(self, entry: TorchTensor) -> TorchTensor:
        """Translate a path from this module, after the modules along it have done their parts."""
        transposed = entry.transposed or entry.name in self._torch_transposed
        return TorchTensor(self._torch_names.get(entry.name, entry.name), transposed)
