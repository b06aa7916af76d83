"""Save the state of models, functions and data, and put it back."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from kroton.core.shared import SharedVariable
from kroton.errors import ArgumentError, DataError
from kroton.io.format import Contents, read, write
from kroton.io.slots import assign, current_state, find_slots, is_live, named_leaves
from kroton.io.tensors import listed
from kroton.nn.module import Parameter
from kroton.optim.base import Optimizer
from kroton.runtime.function import Function
from kroton.system.files import FilePath
from kroton.system.host import collector_paused


def refuse_optimizers(objects: Mapping[str, Any]) -> None:
    for keyword, item in objects.items():
        is_updates = isinstance(item, Mapping) and any(isinstance(x, SharedVariable) for x in item)
        if is_updates or isinstance(item, Optimizer):
            raise ArgumentError(
                f"cannot save `{keyword}`: an optimiser's state is saved with the compiled "
                "function that applies its updates, so give that instead"
            )


def _snapshot(objects: Mapping[str, Any]) -> Contents:
    refuse_optimizers(objects)
    live = {keyword: item for keyword, item in objects.items() if is_live(item)}
    state = current_state(find_slots(live))
    return Contents(state, {key: objects[key] for key in sorted(objects) if key not in live})


def _moved_layer_state(objects: Mapping[str, Any]) -> set[SharedVariable]:
    """Running statistics and the like that the functions update, of modules that are not listed."""
    leaves = [leaf for _, leaf in named_leaves(objects)]
    updated = {x for f in leaves if isinstance(f, Function) for x, _ in f.computation.updates}
    updated -= {leaf for leaf in leaves if isinstance(leaf, SharedVariable)}
    owned = (x for x in updated if isinstance(x, SharedVariable) and x.is_owned)
    return {x for x in owned if not isinstance(x, Parameter) and not hasattr(x.tag, "state_of")}


def restore(path: FilePath, contents: Contents, objects: Mapping[str, Any]) -> None:
    slots, state = find_slots(objects), contents.state
    if contents.version == 1:
        # A step that was built without `Module.updates` neither moved nor stored a layer's state.
        unmoved = _moved_layer_state(objects)
        slots = {name: x for name, x in slots.items() if name in state or x.variable not in unmoved}
    missing = [name for name in slots if name not in state]
    unexpected = [name for name in state if name.partition(".")[0] in objects and name not in slots]
    if missing or unexpected:
        faults = [f"the file lacks {listed(missing)}"] if missing else []
        faults += [f"nothing here takes {listed(unexpected)}"] if unexpected else []
        keywords = sorted({name.partition(".")[0] for name in state})
        raise DataError(f"{path}: {', and '.join(faults)}. It has the state of {keywords}")
    assign(path, slots, state)


def save(path: FilePath, /, **objects: Any) -> None:
    """Write a checkpoint, whole or not at all. Each keyword names something to keep in it.

    That may be a module, a shared variable, a function (every shared variable that it uses, such
    as the state of its optimiser and its random draws), `Batches`, a random generator, any object
    with `get_state` and `set_state`, or lists and dicts of these. It may also be a plain value:
    arrays, numbers and text, in any lists, tuples and dicts.

    >>> import tempfile
    >>> weight = kt.shared([1.0, 2.0])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(f"{folder}/run.safetensors", weight=weight, epoch=3)
    ...     weight.set_value([0.0, 0.0])
    ...     load(f"{folder}/run.safetensors", weight=weight), weight.get_value()
    ({'epoch': 3}, array([1., 2.], dtype=float32))
    """
    with collector_paused():
        write(path, _snapshot(objects))


def load(path: FilePath, /, **objects: Any) -> dict[str, Any]:
    """Restore the objects that `save` was given under the same keywords. Return the plain values.

    Keywords may be left out, so `load(path, model=model)` takes only the model. No code is run.
    A file that is damaged or does not fit raises `DataError`, and nothing is changed.
    """
    with collector_paused():
        contents = read(path, objects)
        restore(path, contents, objects)
    return contents.values
