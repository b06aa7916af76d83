"""The older name of `function`, and the first step that it took."""

from __future__ import annotations

import inspect
from typing import Any

from kroton import Out, SharedVariable, Variable
from kroton.errors import GraphTypeError
from kroton.extend.graph import conform, pairs_of

from .._door import door, only_default
from ..gof import graph
from .function import function
from .io import Param

__all__ = ["Param", "pfunc", "rebuild_collect_shared"]


def pfunc(params: Any, *args: Any, **kwargs: Any) -> Any:
    return function(params, *args, **kwargs)


_first, *_others = inspect.signature(function).parameters.values()
vars(pfunc)["__signature__"] = inspect.Signature([_first.replace(name="params"), *_others])


@door
def rebuild_collect_shared(
    outputs: Any,
    inputs: Any = None,
    replace: Any = None,
    updates: Any = None,
    rebuild_strict: bool = True,
    copy_inputs_over: bool = True,
    no_default_updates: Any = False,
) -> tuple[list[Variable], Any, list[Any]]:
    """The inputs, the rebuilt outputs, and `[copies, updates, their pairs, shared variables]`."""
    only_default("copy_inputs_over", bool(copy_inputs_over), True)
    many = isinstance(outputs, list | tuple)
    entries = list(outputs) if many else [] if outputs is None else [outputs]
    results = [getattr(entry, "variable", entry) for entry in entries]
    stores = {}
    for x, value in pairs_of(updates, "updates"):
        if not isinstance(x, SharedVariable) or x in stores:
            raise GraphTypeError(f"updates takes each shared variable once, and {x!r} is not that")
        stores[x] = conform(value, x, "update")
    givens = pairs_of(replace, "replace")
    skipped = () if isinstance(no_default_updates, bool) else no_default_updates
    while True:
        roots = [*results, *stores.values()]
        olds = graph.ancestors(roots, [old for old, _ in givens])
        copies = dict(zip(olds, graph.clone_output(olds, givens, rebuild_strict), strict=True))
        reached = graph.inputs([*(copies[x] for x in roots), *stores][::-1])
        shared = [x for x in reached if isinstance(x, SharedVariable)]
        more = [x for x in shared if not (x.default_update is None or x in stores or x in skipped)]
        if no_default_updates is True or not more:
            break
        stores.update((x, conform(x.default_update, x, "default update")) for x in more)
    built = [Out(copies[y.variable]) if isinstance(y, Out) else copies[y] for y in entries]
    stores = {x: copies[value] for x, value in stores.items()}
    given = [copies.setdefault(x, x) for x in inputs or ()]
    found = [copies, stores, list(stores.items()), shared]
    return given, built if many or outputs is None else built[0], found
