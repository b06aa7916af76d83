"""Parameters, and the objects that own them."""

from __future__ import annotations

import inspect
import math
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeGuard

from kroton.core import idioms
from kroton.core.dtypes import INEXACT
from kroton.core.jit_trace import current_trace
from kroton.core.shared import FOREIGN_ATTRIBUTES, SharedVariable
from kroton.core.traversal import ancestors, graph_inputs
from kroton.core.types import TensorType
from kroton.core.variable import Constant, Variable, constant
from kroton.errors import ArgumentError, printable
from kroton.nn.assignment import by_own_method, check_new_name, in_a_formula
from kroton.nn.containers import check_contents, note_contents
from kroton.ops.elemwise import Elemwise
from kroton.transforms.control.state import state_updates

Updates = dict[SharedVariable, Variable]

_LONGEST_SETTING = 6
_FREEZING = ("requires_grad", "need_grad", "stop_gradient", "frozen", "freeze")
_FOREIGN_TO_PARAMETERS = FOREIGN_ATTRIBUTES | dict.fromkeys(
    _FREEZING, "set `trainable` before the optimiser is given the module's parameters()"
)
_FOREIGN_TO_MODULES = dict.fromkeys(
    (*_FREEZING, "trainable"),
    "call freeze() or unfreeze() before the optimiser's updates are built",
)


class Parameter(SharedVariable):
    """A shared variable to be trained. Its shape is fixed, so mistakes show as graphs are built.

    While `trainable` is false it is frozen: `Module.parameters` leaves it out.
    """

    trainable = True
    is_owned = True

    def __init__(self, value: Any, name: str | None = None) -> None:
        array = constant(value).data
        if array.dtype.name not in INEXACT:
            raise ArgumentError(f"a parameter must hold floats, not {array.dtype}; convert it")
        super().__init__(TensorType(array.dtype, array.shape), array, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if not (name in vars(self) or hasattr(type(self), name) or by_own_method(self)):
            check_new_name(repr(self), name, ("trainable", "name"), _FOREIGN_TO_PARAMETERS)
        super().__setattr__(name, value)

    def _in_place(self, other: Any) -> Any:
        """Python would bind the name to an expression, and leave the parameter as it is."""
        if in_a_formula():
            return NotImplemented
        raise ArgumentError(
            f"{self!r} cannot change in place. To change its value, write "
            "p.set_value(p.get_value() * 0.1); to build an expression, write y = p * 0.1"
        )

    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ifloordiv__ = _in_place
    __imod__ = __ipow__ = __imatmul__ = _in_place


class TorchTensor(NamedTuple):
    """The key of a variable in PyTorch's files, and whether they hold its transpose."""

    name: str
    transposed: bool = False


def _members(
    path: str, item: Any, seen: set[int], repeats: bool = False
) -> Iterator[tuple[str, Any]]:
    """With `repeats`, what is shared appears under each of its paths."""
    if id(item) in seen:
        return
    seen.add(id(item))
    yield path, item
    children = vars(item) if isinstance(item, Module) else item
    if isinstance(children, list | tuple):
        children = dict(enumerate(children))
    if isinstance(children, Mapping):
        for name, child in children.items():
            yield from _members(f"{path}.{name}" if path else str(name), child, seen, repeats)
    if repeats:
        seen.remove(id(item))


def _adopted(members: Iterable[tuple[str, Any]]) -> dict[str, SharedVariable]:
    """The shared variables among `members`, marked as a module's own."""
    variables = {path: x for path, x in members if isinstance(x, SharedVariable)}
    for x in variables.values():
        x.is_owned = True
    return variables


def _is_trained(x: SharedVariable) -> TypeGuard[Parameter]:
    return isinstance(x, Parameter) and x.trainable


def _can_replace(new: Any, old: SharedVariable, kept: Container[SharedVariable]) -> bool:
    """A shared variable can, and so can an expression of inputs or of parameters that stay."""
    if new is None or isinstance(new, Module | SharedVariable):
        return True
    roots = graph_inputs([new]) if isinstance(new, Variable) else []
    if any(x is old for x in roots):
        return old in kept
    return any(
        isinstance(x, Parameter) or not isinstance(x, Constant | SharedVariable) for x in roots
    )


@idioms.lacking(idioms.OF_MODULES)
class Module:
    """A piece of a network. It owns the parameters, state and modules among its attributes, and in
    any lists, tuples and dicts there. Define `__call__` or `forward` to build its graph.

    `training` is read when a graph is built, so each compiled function keeps its own mode.
    Setting it sets that of the modules inside too.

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

    # The settings that PyTorch's layer calls otherwise, each with its name here.
    _torch_settings: ClassVar[Mapping[str, str]] = {}

    if not TYPE_CHECKING:  # A type checker would stop finding misspelt names.

        def __getattribute__(self, name: str) -> Any:
            value = object.__getattribute__(self, name)
            if trace := current_trace.get():
                trace.note_read(self, value)
            if type(value) in (list, dict) and name != "__dict__":
                note_contents(self, name, value)
            return value

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Build the module's graph. Override this, or else define `forward`."""
        if not hasattr(self, "forward"):
            raise ArgumentError(f"{type(self).__name__} defines neither __call__ nor forward")
        return self.forward(*args, **kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        old, label = vars(self).get(name), type(self).__name__
        if isinstance(old, SharedVariable):
            others = {key: item for key, item in vars(self).items() if key != name}
            kept = {x for _, x in _members("", others, set()) if isinstance(x, SharedVariable)}
            if not _can_replace(value, old, kept):
                raise ArgumentError(
                    f"this would drop {old!r} from {label}, to be neither trained nor saved. To "
                    f"change its value, call {name}.set_value(array); to put something else in "
                    "its place, `del` the attribute first"
                )
        elif name not in vars(self) and not (isinstance(value, Module) or by_own_method(self)):
            self._check_new_attribute(name, value)
        _adopted(_members(name, value, {id(self)}))
        if isinstance(value, list | dict):
            note_contents(self, name, value, anew=True)
        super().__setattr__(name, value)
        if name == "training":
            for module in self.modules()[1:]:
                object.__setattr__(module, name, value)

    def _check_new_attribute(self, name: str, value: Any) -> None:
        label = type(self).__name__
        if callable(getattr(Module, name, None)) and isinstance(value, bool):
            raise ArgumentError(f"`{name}` is a method of {label}; call it, as in {name}()")
        if not hasattr(type(self), name):
            renamed = {theirs: ours for ours, theirs in self._torch_names.items()}
            renamed |= self._torch_settings
            foreign = {
                k: f"it is `{ours}` here" for k, ours in renamed.items() if ours in vars(self)
            }
            check_new_name(label, name, ["training", *vars(self)], foreign | _FOREIGN_TO_MODULES)

    def __repr__(self) -> str:
        """Its tree: each module's settings, parameters' shapes and count of parameters."""
        return "\n".join(_outline(self, set()))

    def modules(self) -> list[Module]:
        """This module and all those inside it, each once."""
        return [item for _, item in _members("", self, set()) if isinstance(item, Module)]

    def named_variables(self) -> dict[str, SharedVariable]:
        """Parameters and other state, by dotted path. One that is shared appears once."""
        members = list(_members("", self, set()))
        variables = _adopted(members)  # A list may have grown since it was assigned.
        kept = set(variables.values())
        for _, item in members:
            if isinstance(item, Module):
                check_contents(item, kept)
        return variables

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
        self.training = training
        return self

    def eval(self) -> Self:
        """Build the graphs that follow for inference."""
        return self.train(False)

    def updates(self, *outputs: Variable) -> Updates:
        """How computing `outputs` changes this module's state.

        A function moves the state of the standard layers by itself, unless its `updates` have it.
        """
        graph, moved = ancestors(outputs), state_updates(outputs)
        updates = {x: moved[x] for x in self.named_variables().values() if x in moved}
        for part in self.modules():
            updates |= part.own_updates(graph)
        return updates

    def own_updates(self, graph: Sequence[Variable]) -> Updates:
        """Override this if the module has state. `graph` lists variables, operands first."""
        return {}

    def _other_matrices(self) -> Iterator[tuple[str, Parameter, bool]]:
        """For `quantize`: weights that are read as a `Linear`'s or an `Embedding`'s, but are in
        none. Each has a prefix for new attributes, and is true if it is (inputs, outputs).
        """
        return iter(())

    def torch_layout(self) -> dict[str, TorchTensor]:
        """Where each of `named_variables` lies in the files of the same model in PyTorch.

        >>> kt.nn.Sequential(kt.nn.Linear(3, 8, rng=0)).torch_layout()["layers.0.weight"]
        TorchTensor(name='0.weight', transposed=True)
        """
        tensors = self.torch_tensors()
        return {path: tensors[path][1] for path in self.named_variables()}

    def torch_tensors(self) -> dict[str, tuple[SharedVariable, TorchTensor]]:
        """Each variable and its place in PyTorch's files. A shared one is under all its paths."""
        variables = _adopted(_members("", self, set(), repeats=True)) | self.named_variables()
        members = _members("", self, set(), repeats=True)
        owners = {path: m for path, m in members if isinstance(m, Module)}
        layout = {}
        for path, variable in variables.items():
            parts, entry = path.split("."), TorchTensor("")
            for depth in reversed(range(len(parts))):
                entry = entry._replace(name=".".join(filter(None, (parts[depth], entry.name))))
                if (owner := owners.get(".".join(parts[:depth]))) is not None:
                    entry = owner._in_torch(entry)
            layout[path] = variable, entry
        return layout

    def _in_torch(self, entry: TorchTensor) -> TorchTensor:
        """Translate a path from this module, after the modules along it have done their parts."""
        transposed = entry.transposed or entry.name in self._torch_transposed
        return TorchTensor(self._torch_names.get(entry.name, entry.name), transposed)


def _outline(module: Module, seen: set[int]) -> list[str]:
    name = type(module).__name__
    if id(module) in seen:
        return [f"{name} (as above)"]
    seen.add(id(module))
    facts, below = [], []
    for path, item in _attributes(vars(module), ""):
        if isinstance(item, Module):
            first, *rest = _outline(item, seen)
            below += [f"  {path}: {first}", *(f"  {line}" for line in rest)]
        elif isinstance(item, SharedVariable) and isinstance(item.type, TensorType):
            is_frozen = isinstance(item, Parameter) and not item.trainable
            facts.append(f"{path}: {item.dtype}{list(item.static_shape)}{' frozen' * is_frozen}")
        elif inspect.isroutine(item) or isinstance(item, Elemwise):
            below.append(f"  {path}: {item.__name__}")
        elif path != "training" and not isinstance(item, Variable) and _is_setting(item):
            facts.append(f"{path}={item!r}")
    parameters = [x for x in module.named_variables().values() if isinstance(x, Parameter)]
    count = sum(math.prod(x.type.shape) for x in parameters)
    total = f", {count:,} parameter{'s' * (count > 1)}" if count else ""
    return [printable(f"{name}({', '.join(facts)}){total}"), *below]


def _is_setting(item: Any) -> bool:
    parts = item if isinstance(item, tuple) else (item,)
    return 0 < len(parts) <= _LONGEST_SETTING and all(
        type(x) in (bool, int, float, str) for x in parts
    )


def _attributes(items: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    """The public attributes, with those lists and dicts opened that hold parts of the network."""
    for key, item in items.items():
        if str(key).startswith("_"):
            continue
        parts = dict(enumerate(item)) if isinstance(item, list | tuple) else item
        if isinstance(parts, Mapping) and not all(map(_is_setting, parts.values())):
            yield from _attributes(parts, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", item
