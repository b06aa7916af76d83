"""Find the state that objects hold, and give each piece a name that another process would too."""

from __future__ import annotations

import copy
import random
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kroton.errors import ArgumentError, DataError
from kroton.function import Function
from kroton.graph.shared import SharedVariable
from kroton.graph.trees import flatten
from kroton.sparse.types import is_scipy_sparse


class Slot(NamedTuple):
    """A piece of state. `set` takes what `get` gave, and raises if that does not fit."""

    get: Callable[[], Any]
    set: Callable[[Any], Any]


def _described(value: Any) -> str:
    is_array = isinstance(value, np.ndarray) or is_scipy_sparse(value)
    return f"{value.dtype} {value.shape}" if is_array else f"a {type(value).__name__}"


def _require_alike(saved: Any, present: Any) -> None:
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
    if is_scipy_sparse(value):
        return value.format, value.shape, (value.data, value.indices, value.indptr)
    inner = _object_slot(value)
    return inner.get() if inner else value


def _set_variable(variable: SharedVariable, saved: Any) -> None:
    present = variable.get_value(borrow=True)
    if is_scipy_sparse(present):
        layout, shape, arrays = saved
        if layout != present.format:
            raise DataError(f"it is {layout} in the file, but {present.format} here")
        saved = type(present)(arrays, shape=shape)
        saved.check_format()
    elif _object_slot(present) and (inner := _object_slot(fresh := copy.deepcopy(present))):
        inner.set(saved)
        saved = fresh
    _require_alike(saved, present)
    variable.set_value(saved)


def variable_slot(variable: SharedVariable) -> Slot:
    return Slot(partial(_get_variable, variable), partial(_set_variable, variable))


def is_live(tree: Any) -> bool:
    """Whether `tree` holds objects with state, and is not just a value."""
    return any(
        isinstance(x, SharedVariable | Function) or hasattr(x, "named_variables") or _object_slot(x)
        for x in flatten(tree)[0]
    )


def _leaves(name: str, item: Any) -> Iterator[tuple[str, Any]]:
    if _object_slot(item):
        yield name, item
    children = item.named_variables() if hasattr(item, "named_variables") else item
    if isinstance(children, list | tuple):
        children = dict(enumerate(children))
    if isinstance(children, Mapping):
        for key, child in children.items():
            yield from _leaves(f"{name}.{key}", child)
    elif isinstance(item, SharedVariable | Function):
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


def find_slots(objects: Mapping[str, Any]) -> dict[str, Slot]:
    """Each piece of the objects' state, by a dotted name that starts with its object's."""
    for keyword in objects:
        if not isinstance(keyword, str) or "." in keyword:
            raise ArgumentError(f"{keyword!r} cannot name an object: use text without a dot")
    leaves = [pair for keyword in sorted(objects) for pair in _leaves(keyword, objects[keyword])]
    named = {item: name for name, item in reversed(leaves) if isinstance(item, SharedVariable)}
    slots: dict[str, Slot] = {}
    for prefix, leaf in leaves:
        is_function = isinstance(leaf, Function)
        for name, item in _unnamed_state(prefix, leaf, named) if is_function else [(prefix, leaf)]:
            if name in slots:
                raise ArgumentError(f"two pieces of state are both called `{name}`; rename one")
            slots[name] = _object_slot(item) or variable_slot(item)
    return slots


def assign(source: object, slots: Mapping[str, Slot], values: Mapping[str, Any]) -> None:
    """Set every slot to the value of its name, or leave them all as they were."""
    undo = []
    try:
        for name, slot in slots.items():
            undo.append((slot, copy.deepcopy(slot.get())))
            try:
                slot.set(values[name])
            except (ValueError, TypeError, LookupError) as error:
                raise DataError(f"{source}: `{name}` does not fit: {error}") from error
    except BaseException:
        for slot, before in reversed(undo):
            slot.set(before)
        raise
