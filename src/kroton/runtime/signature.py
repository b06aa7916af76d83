"""The Python side of a function: its parameters, and the computation that they stand for."""

from __future__ import annotations

import copy
import inspect
import keyword
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from kroton.core.computation import Computation
from kroton.core.dialect import NATIVE, Dialect
from kroton.core.dtypes import DISCRETE
from kroton.core.evaluation import evaluate
from kroton.core.op import Opaque, internal_graph
from kroton.core.serial import registered
from kroton.core.shared import SharedVariable
from kroton.core.traversal import ancestors, graph_inputs, toposort
from kroton.core.trees import Structure, flatten
from kroton.core.types import TensorType, Type
from kroton.core.variable import Constant, Variable, constant, warn_user
from kroton.errors import (
    ArgumentError,
    DuplicateUpdateError,
    GraphTypeError,
    MissingInputError,
    UnusedInputError,
    printable,
)
from kroton.ops.branch import IfElse
from kroton.ops.cloning import Cloner, blank_like, conform, pairs_of, require_variables
from kroton.transforms.control.laziness import Laziness
from kroton.transforms.control.state import state_updates

_ABSENT = object()
_BY_NAME: Any = inspect.Parameter.POSITIONAL_OR_KEYWORD
_BY_POSITION = inspect.Parameter.POSITIONAL_ONLY


@dataclass(eq=False)
class In:
    """An input with options.

    `name` is its keyword, and `value` its default. With `update`, each call stores a new default.
    `strict` takes only arrays of the exact dtype, and `allow_downcast` any numbers.
    `mutable` and `borrow` permit a function to overwrite the argument; none does.
    """

    variable: Variable
    name: str | None = None
    value: Any = None
    update: Any = None
    _: KW_ONLY
    mutable: bool | None = None
    strict: bool = False
    allow_downcast: bool | None = None
    borrow: bool | None = None


@dataclass(eq=False)
class Out:
    """An output. `borrow` permits a later call to overwrite the result; none does."""

    variable: Variable
    borrow: bool = False


def _is_python_data(value: Any, ndim: int) -> bool:
    level = [value]
    for _ in range(ndim):
        if not all(isinstance(item, list | tuple) for item in level):
            return False
        level = [item for items in level for item in items]
    return all(type(item) in (bool, int, float, complex) for item in level)


@registered("signature.Slot")
@dataclass(frozen=True)
class Slot:
    """How one input of the computation gets its value."""

    label: str
    type: Type
    strict: bool
    allow_downcast: bool | None
    rounds: bool  # Python numbers are rounded to the input's precision.
    default: SharedVariable | None = None

    def accept(self, value: Any) -> Any:
        kind = self.type
        weak = self.rounds and isinstance(kind, TensorType) and _is_python_data(value, kind.ndim)
        try:
            return kind.filter(value, self.strict, weak or self.allow_downcast)
        except TypeError as error:
            raise ArgumentError(f"bad value for {self.label}: {error}") from None


@registered("signature.Parameter")
@dataclass(frozen=True)
class Parameter:
    """One argument of a call, which fills the slots from `first` on."""

    name: str | None
    structure: Structure
    first: int


@registered("Signature")
@dataclass(frozen=True)
class Signature:
    parameters: list[Parameter]
    slots: list[Slot]
    variables: list[Variable | None]  # The user's own input for each slot, if it is a root.
    returns: Structure
    computation: Computation

    def _position(self, name: str) -> int:
        found = [i for i, parameter in enumerate(self.parameters) if parameter.name == name]
        if len(found) > 1:
            raise ArgumentError(f"several inputs are called {name!r}; pass them by position")
        if not found:
            names = [parameter.name for parameter in self.parameters if parameter.name]
            raise ArgumentError(f"no input is called {name!r}; the names are {names}")
        return found[0]

    def bind(
        self,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        accept: Callable[[Slot, Any], Any] = Slot.accept,
    ) -> list[Any]:
        """One checked value for each input of the computation."""
        if len(args) > len(self.parameters):
            raise ArgumentError(f"got {len(args)} arguments for {len(self.parameters)} inputs")
        given = dict(enumerate(args))
        for name, value in kwargs.items():
            position = self._position(name)
            if position in given:
                raise ArgumentError(f"got two values for the input {name!r}")
            given[position] = value
        values = [_ABSENT] * len(self.slots)
        for position, value in given.items():
            parameter = self.parameters[position]
            leaves = parameter.structure.leaves_of(value, f"argument {position}")
            for index, leaf in enumerate(leaves, parameter.first):
                values[index] = accept(self.slots[index], leaf)
        for index, slot in enumerate(self.slots):
            if values[index] is _ABSENT:
                if slot.default is None:
                    raise ArgumentError(f"got no value for {slot.label}, which has no default")
                values[index] = slot.default.get_value(borrow=True)
        return values

    def _python_names(self) -> list[str]:
        """A distinct identifier for each parameter: its own name, if that can be a keyword."""
        uses, names = Counter(parameter.name for parameter in self.parameters), []
        for position, parameter in enumerate(self.parameters):
            name = parameter.name or ""
            if not name.isidentifier() or keyword.iskeyword(name) or uses[name] > 1:
                name = f"arg{position}"
                while name in uses:
                    name += "_"
            names.append(name)
        return names

    def _slots_of(self, parameter: Parameter) -> list[Slot]:
        return self.slots[parameter.first : parameter.first + len(parameter.structure.paths())]

    def as_python(self) -> inspect.Signature:
        """Annotated with the types, and with the defaults as they are now."""
        described, kind, optional = [], _BY_NAME, True
        for parameter, name in zip(self.parameters[::-1], self._python_names()[::-1], strict=True):
            slots, nested = self._slots_of(parameter), parameter.structure.rebuild
            stored = [slot.default for slot in slots if slot.default is not None]
            kind = kind if name == parameter.name else _BY_POSITION
            optional = optional and bool(stored) and len(stored) == len(slots)
            default = nested(x.get_value() for x in stored) if optional else inspect.Parameter.empty
            types = nested(slot.type for slot in slots)
            described.append(inspect.Parameter(name, kind, default=default, annotation=types))
        returns = self.returns.rebuild(y.type for y in self.computation.outputs)
        return inspect.Signature(described[::-1], return_annotation=returns)

    def describe(self, name: str | None) -> str:
        """What `help` shows."""
        updated = ", ".join(format(target) for target, _ in self.computation.updates)
        text = printable(f"{name or 'function'}{self.as_python()}")
        return text + (f"\n\nEach call updates {printable(updated)}." if updated else "")

    def state(self, key: Variable | str | int) -> SharedVariable:
        """Where the default of an input, or the value of a shared variable, is kept."""
        named = not isinstance(key, Variable)
        found = [
            self.slots[parameter.first].default
            for position, parameter in enumerate(self.parameters)
            if named and parameter.structure.is_leaf and key in (position, parameter.name)
        ]
        found += [s.default for s, x in zip(self.slots, self.variables, strict=True) if x is key]
        stored = [x for x in found if x is not None]
        shared = self.computation.shared_variables()
        stored = stored or [x for x in shared if x is key or (named and key == x.name)]
        if len(stored) != 1:
            count = "several stored values" if stored else "no default or shared variable"
            raise KeyError(f"this function has {count} for {key!r}")
        return stored[0]

    def swapped(self, swap: Any, keep_updates: bool) -> Signature:
        """The same signature over other shared variables, with its own copy of each default."""
        old = self.computation
        known, others = set(old.shared_variables()), dict(pairs_of(swap, "swap"))
        for x, other in others.items():
            if x not in known:
                raise ArgumentError(f"cannot swap {x!r}: it is no shared variable of this function")
            if not isinstance(other, SharedVariable) or other.type != x.type:
                raise ArgumentError(f"{x!r} can only be swapped for a shared {x.type}")
        slots = list(self.slots)
        for index, slot in enumerate(slots):
            if slot.default is not None:
                own = others.setdefault(slot.default, copy.deepcopy(slot.default))
                slots[index] = replace(slot, default=own)
        cloner = Cloner()
        for x, other in others.items():
            cloner.replace(x, other)
        kept = old.updates if keep_updates else []
        updates = [(others.get(x, x), cloner.copy([value])[0]) for x, value in kept]
        _require_distinct_targets([target for target, _ in updates])
        computation = Computation(old.inputs, cloner.copy(old.outputs), updates)
        return replace(self, slots=slots, computation=computation)


def _require_distinct_targets(targets: Sequence[Variable]) -> None:
    for target, count in Counter(targets).items():
        if count > 1:
            raise DuplicateUpdateError(f"{target!r} has {count} updates; combine them into one")


def _as_input(item: Any) -> In:
    spec = item if isinstance(item, In) else In(item)
    require_variables([spec.variable], "the inputs of a function")
    if isinstance(spec.variable, SharedVariable):
        raise GraphTypeError(
            f"the shared variable {spec.variable!r} cannot be an input: it is read without being "
            "listed. Change it with set_value, or swap it for an input with clone"
        )
    if isinstance(spec.variable, Constant):
        raise GraphTypeError(f"the constant {spec.variable} cannot be an input")
    return spec


def _rounds(kind: Type, dialect: Dialect) -> bool:
    if not isinstance(kind, TensorType) or kind.dtype in DISCRETE:
        return False
    return dialect.rounds_arguments(kind.dtype, kind.ndim)


def _slot(spec: In, place: str, allow_downcast: bool | None, dialect: Dialect) -> Slot:
    name, kind = spec.name or spec.variable.name, spec.variable.type
    label = f"input `{name}` ({place})" if name else place
    if spec.allow_downcast is not None:
        allow_downcast = spec.allow_downcast
    rounds = allow_downcast is None and _rounds(kind, dialect)
    slot = Slot(label, kind, spec.strict, allow_downcast, rounds)
    if isinstance(spec.value, SharedVariable):
        if spec.value.type != kind:
            raise ArgumentError(f"the default of {label} has type {spec.value.type}, not {kind}")
        return replace(slot, default=spec.value)
    if spec.value is not None:
        value = slot.accept(spec.value)
        return replace(
            slot, default=SharedVariable(kind, value, name, allow_downcast=allow_downcast)
        )
    if spec.update is not None:
        raise ArgumentError(f"{label} has an update, so it needs a first value: In(..., value=...)")
    return slot


def _apply_givens(cloner: Cloner, givens: Any, inputs: set[Variable]) -> None:
    for old, new in pairs_of(givens, "givens"):
        require_variables([old], "the keys of givens")
        if old in inputs:
            raise ArgumentError(f"{old!r} is both an input and replaced by givens; choose one")
        if old in cloner.copies:
            raise ArgumentError(
                f"givens replaces {old!r} after an earlier entry used or replaced it; "
                "list it once and first, or replace all at once with clone()"
            )
        cloner.replace(old, *cloner.copy([conform(new, old, "replacement")]))


def _explicit_updates(pairs: list[tuple[Any, Any]]) -> list[tuple[SharedVariable, Variable]]:
    for target, _ in pairs:
        if not isinstance(target, SharedVariable):
            raise GraphTypeError(f"only a shared variable can be updated, and {target!r} is not")
    return [(target, conform(value, target, "update")) for target, value in pairs]


def _counted(
    counters: dict[SharedVariable, Variable], stored: list[Variable]
) -> dict[SharedVariable, Variable]:
    """A step counter advances in the calls that store something computed from it."""
    laziness, updates = Laziness(stored, list(counters)), {}
    for x, advanced in counters.items():
        used = laziness.chosen(
            x, [constant(1, "bool")], [constant(0, "bool")], lambda a, b: [a[0] | b[0]]
        )
        if used is not None:
            always = isinstance(used[0], Constant)
            updates[x] = advanced if always else IfElse()(advanced, x, used[0])
    return updates


def _add_default_updates(
    cloner: Cloner, results: list[Variable], updates: dict[SharedVariable, Variable], skipped: Any
) -> None:
    if skipped is True:
        return
    if not isinstance(skipped, bool | list | tuple | set):
        raise ArgumentError("no_default_updates must be True, False or a list of shared variables")
    excluded, seen = set(() if isinstance(skipped, bool) else skipped), set[Variable]()
    pending, counters = results, dict[SharedVariable, Variable]()
    while pending:
        reached = ancestors(pending, seen)
        pending = []
        for x in reached:
            if not isinstance(x, SharedVariable) or x.default_update is None:
                continue
            if x not in updates and x not in counters and x not in excluded:
                (new,) = cloner.copy([conform(x.default_update, x, "default update")])
                (counters if x.counts_steps else updates)[x] = new
                pending.append(new)
        seen.update(reached)
    moved = state_updates([*results, *updates.values()])
    updates |= _counted(counters, list(updates.values())) if counters else {}
    updates |= {x: new for x, new in moved.items() if x not in updates and x not in excluded}


def _check_roots(computation: Computation, slots: list[Slot], on_unused_input: str) -> None:
    if on_unused_input not in ("raise", "warn", "ignore"):
        raise ArgumentError(f"on_unused_input is raise, warn or ignore, not {on_unused_input!r}")
    roots, inputs = graph_inputs(computation.results), set(computation.inputs)
    for x in roots:
        if x not in inputs and not isinstance(x, Constant | SharedVariable):
            user = next((n for n in toposort(computation.results) if x in n.inputs), None)
            raise MissingInputError(
                f"{x!r} is needed, but is not among the inputs; add it to them"
                + (f"\n  used at {user.origin}" if user else "")
            )
    used, updated = set(roots), {target for target, _ in computation.updates}
    for x, slot in zip(computation.inputs, slots, strict=True):
        if x not in used and slot.default not in updated and on_unused_input != "ignore":
            message = f"nothing depends on {slot.label}; drop it, or pass on_unused_input='ignore'"
            if on_unused_input == "raise":
                raise UnusedInputError(message)
            warn_user(message)


def _folded(results: list[Variable]) -> list[Variable]:
    """`results`, with constants for what the user's own operations make of constants."""
    fixed: set[Variable] = set()
    values: dict[Variable, Any] = {}
    cloner = Cloner()
    for x in ancestors(results):
        node = x.owner
        if isinstance(x, Constant):
            fixed.add(x)
        if node is None or x in fixed or not fixed.issuperset(node.inputs):
            continue
        if not node.primitive.can_fold(node):
            continue
        if isinstance(node.primitive, Opaque):  # The compiler folds the others.
            if not (node.inputs and all(isinstance(y.type, TensorType) for y in node.outputs)):
                continue
            try:
                values.update(zip(node.outputs, evaluate(node.outputs, values), strict=True))
            except Exception:  # It is raised again by a call, if that needs the result.
                continue
            for y in node.outputs:
                cloner.replace(y, conform(constant(values[y]), y, "value"))
        fixed.update(node.outputs)
    return cloner.copy(results) if values else results


@internal_graph()
def make_signature(
    inputs: Any,
    outputs: Any,
    *,
    updates: Any = None,
    givens: Any = None,
    no_default_updates: Any = False,
    on_unused_input: str = "raise",
    allow_input_downcast: bool | None = None,
    fold: bool = True,
    dialect: Dialect = NATIVE,
) -> Signature:
    """Check the arguments of `function`, and copy the part of the graph that they mark out."""
    if not isinstance(inputs, list | tuple):
        raise ArgumentError(f"the inputs of a function must be a list, such as [x], not {inputs!r}")
    parameters: list[Parameter] = []
    specs: list[In] = []
    slots: list[Slot] = []
    for position, item in enumerate(inputs):
        leaves, structure = flatten(item)
        own = [_as_input(leaf) for leaf in leaves]
        name = (own[0].name or own[0].variable.name) if structure.is_leaf else None
        parameters.append(Parameter(name, structure, len(specs)))
        specs += own
        for spec, path in zip(own, structure.paths(), strict=True):
            slots.append(_slot(spec, f"argument {position}{path}", allow_input_downcast, dialect))

    cloner = Cloner()
    for spec, slot in zip(specs, slots, strict=True):
        if spec.variable in cloner.copies:
            raise UnusedInputError(f"{slot.label} is already an input; list each variable once")
        cloner.replace(spec.variable, blank_like(spec.variable))
    private_inputs = list(cloner.copies.values())
    _apply_givens(cloner, givens, set(cloner.copies))

    leaves, returns = flatten([] if outputs is None else outputs)
    leaves = [leaf.variable if isinstance(leaf, Out) else leaf for leaf in leaves]
    require_variables(leaves, "the outputs of a function")
    stores = zip(slots, specs, strict=True)
    states = [(slot.default, spec.update) for slot, spec in stores if spec.update is not None]
    pairs = _explicit_updates([*states, *pairs_of(updates, "updates")])
    _require_distinct_targets([target for target, _ in pairs])

    private_outputs = cloner.copy(leaves)
    new_values = {target: cloner.copy([value])[0] for target, value in pairs}
    results = [*private_outputs, *new_values.values()]
    _add_default_updates(cloner, results, new_values, no_default_updates)
    computation = Computation(private_inputs, private_outputs, list(new_values.items()))
    _check_roots(computation, slots, on_unused_input)
    if fold:
        results, count = _folded(computation.results), len(private_outputs)
        folded_updates = list(zip(new_values, results[count:], strict=True))
        computation = Computation(private_inputs, results[:count], folded_updates)
    variables = [None if spec.variable.owner else spec.variable for spec in specs]
    return Signature(parameters, slots, variables, returns, computation)
