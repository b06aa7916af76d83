"""Find the state that objects hold, and give each piece a name that another process would too."""

from __future__ import annotations

import copy
import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kroton._executor import USE_READ, holding
from kroton.core.shared import SharedVariable
from kroton.errors import ArgumentError, DataError
from kroton.io.format import Checksum, checksum
from kroton.runtime.function import Function
from kroton.sparse.types import is_scipy_sparse


class Slot(NamedTuple):
    """A piece of state. `set` takes over what `get` gave, and raises if that does not fit."""

    get: Callable[[], Any]
    set: Callable[[Any], Any]
    variable: SharedVariable | None = None


def _described(value: Any) -> str:
    is_array = isinstance(value, np.ndarray) or is_scipy_sparse(value)
    return f"{value.dtype} {value.shape}" if is_array else f"a {type(value).__name__}"


def _require_alike(saved: Any, present: Any) -> None:
    arrays = type(saved) is type(present) is np.ndarray
    if arrays and saved.shape == present.shape and saved.dtype == present.dtype:
        return  # Printing a dtype takes longer than reading a small tensor.
    if _described(saved) != _described(present):
        raise DataError(f"it is {_described(saved)} in the file, but {_described(present)} here")


def _object_slot(item: Any) -> Slot | None:
    if isinstance(item, np.random.Generator):
        bits = item.bit_generator
        return Slot(lambda: bits.state, partial(setattr, bits, "state"))
    if isinstance(item, random.Random):
        return Slot(item.getstate, item.setstate)
    if hasattr(item, "get_state") and hasattr(item, "set_state"):
        return Slot(item.get_state, item.set_state)
    return None


def _get_variable(variable: SharedVariable) -> Any:
    value = variable.get_value(borrow=True)
    if type(value) is np.ndarray:
        return value
    if is_scipy_sparse(value):
        return value.format, value.shape, (value.data, value.indices, value.indptr)
    inner = _object_slot(value)
    return inner.get() if inner else value


def _set_variable(variable: SharedVariable, saved: Any) -> None:
    if isinstance(saved, Checksum):
        if checksum(_get_variable(variable)) != saved:
            raise DataError(
                "it holds other data than the run was trained on. Give it the same data, or start "
                "a new checkpoint; io.load(path, model=model) takes the model alone"
            )
        return
    present = variable.get_value(borrow=True)
    if type(present) is not np.ndarray:
        saved = _rebuilt(saved, present)
    _require_alike(saved, present)
    variable.set_value(saved, borrow=True)


def _rebuilt(saved: Any, present: Any) -> Any:
    """A sparse matrix or a generator like `present`, from its parts."""
    if is_scipy_sparse(present):
        layout, shape, arrays = saved
        if layout != present.format:
            raise DataError(f"it is {layout} in the file, but {present.format} here")
        saved = type(present)(arrays, shape=shape)
        saved.check_format()
    elif _object_slot(present) and (inner := _object_slot(fresh := copy.deepcopy(present))):
        inner.set(saved)
        saved = fresh
    return saved


def variable_slot(variable: SharedVariable) -> Slot:
    return Slot(partial(_get_variable, variable), partial(_set_variable, variable), variable)


def is_live(tree: Any) -> bool:
    """Whether `tree` holds objects with state, and is not just a value."""
    if isinstance(tree, Mapping | list | tuple):
        return any(map(is_live, tree.values() if isinstance(tree, Mapping) else tree))
    holds_variables = isinstance(tree, SharedVariable | Function) or hasattr(
        tree, "named_variables"
    )
    return holds_variables or _object_slot(tree) is not None


def _leaves(name: str, item: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(item, SharedVariable):
        yield name, item
        return
    if _object_slot(item):
        yield name, item
    children = item.named_variables() if hasattr(item, "named_variables") else item
    if isinstance(children, list | tuple):
        children = dict(enumerate(children))
    if isinstance(children, Mapping):
        for key, child in children.items():
            yield from _leaves(f"{name}.{key}", child)
    elif isinstance(item, Function):
        yield name, item
    elif not _object_slot(item):
        raise ArgumentError(
            f"`{name}` is a {type(item).__name__}, with no state to restore. Give a module, a "
            "function, a shared variable, a random generator, or an object with get_state and "
            "set_state. A plain value is saved under a keyword of its own, and `load` returns it"
        )


def _unnamed_state(
    prefix: str, function: Function, named: dict[SharedVariable, str]
) -> Iterator[tuple[str, SharedVariable]]:
    """What only a function reaches, such as the state of an optimiser or of a random draw.

    Updated variables come first: their order is the caller's, and outlasts changes to the graph.
    """
    computation = function.computation
    updated = [x for x, _ in computation.updates if isinstance(x, SharedVariable)]
    uses = Counter[str]()
    for variable in dict.fromkeys([*updated, *computation.shared_variables()]):
        if variable not in named:
            label = variable.name or "shared"
            if owner := named.get(getattr(variable.tag, "state_of", variable)):
                label += f"({owner})"
            yield f"{prefix}.{label}" + (f"#{uses[label]}" if uses[label] else ""), variable
            uses[label] += 1


def named_leaves(objects: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """The shared variables, functions and other holders of state among the objects."""
    for keyword in objects:
        if not isinstance(keyword, str) or "." in keyword:
            raise ArgumentError(f"{keyword!r} cannot name an object: use text without a dot")
    return [pair for keyword in sorted(objects) for pair in _leaves(keyword, objects[keyword])]


def find_slots(objects: Mapping[str, Any]) -> dict[str, Slot]:
    """Each piece of the objects' state, by a dotted name that starts with its object's."""
    leaves = named_leaves(objects)
    named = {item: name for name, item in reversed(leaves) if isinstance(item, SharedVariable)}
    slots: dict[str, Slot] = {}
    for prefix, leaf in leaves:
        is_function = isinstance(leaf, Function)
        for name, item in _unnamed_state(prefix, leaf, named) if is_function else [(prefix, leaf)]:
            if name in slots:
                raise ArgumentError(f"two pieces of state are both called `{name}`; rename one")
            is_variable = isinstance(item, SharedVariable)
            slots[name] = (None if is_variable else _object_slot(item)) or variable_slot(item)
    return slots


def current_state(slots: Mapping[str, Slot]) -> dict[str, Any]:
    """Each slot's value. The variables are all read between the same two steps of any thread."""
    storages = {
        name: slot.variable.storage for name, slot in slots.items() if slot.variable is not None
    }

    def get_all(names: Iterable[str]) -> dict[str, Any]:
        return {name: slots[name].get() for name in names}

    held = holding(tuple(storages.values()), bytes([USE_READ]) * len(storages), get_all, storages)
    return {name: held[name] if name in held else slot.get() for name, slot in slots.items()}


def _undoing(slot: Slot) -> Callable[[], Any]:
    """Setting a variable leaves its old value as it was, so that needs no copy."""
    if slot.variable is None:
        return partial(slot.set, copy.deepcopy(slot.get()))
    return partial(slot.variable.set_value, slot.variable.get_value(borrow=True), borrow=True)


def assign(source: object, slots: Mapping[str, Slot], values: Mapping[str, Any]) -> None:
    """Set every slot to the value of its name, or leave them all as they were.

    The slots keep the values themselves, and no copies.
    """
    undo = []
    try:
        for name, slot in slots.items():
            undo.append(_undoing(slot))
            try:
                slot.set(values[name])
            except (ValueError, TypeError, LookupError) as error:
                raise DataError(f"{source}: `{name}` does not fit: {error}") from error
    except BaseException:
        for put_back in reversed(undo):
            put_back()
        raise
