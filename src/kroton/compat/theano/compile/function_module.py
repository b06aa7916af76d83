"""The attributes and methods that Theano's functions had."""

from __future__ import annotations

import functools
from typing import Any

from kroton.core.frozen import FrozenGraph
from kroton.errors import ArgumentError, UnusedInputError
from kroton.runtime.function import Function
from kroton.runtime.signature import In, Out

from .._door import extend
from .function import function
from .mode import get_default_mode
from .profiling import ProfileStats

__all__ = ["Function", "UnusedInputError", "function"]

_native_copy, _native_call = Function.copy, Function._call


class _Maker:
    """`f.maker`. Shared variables follow the listed inputs, as they did."""

    def __init__(self, made: Function) -> None:
        self._function, self.profile = made, made.profile
        self.mode = vars(made).get("_mode") or get_default_mode()
        work = made.computation
        listed = zip(made._signature.variables, work.inputs, strict=True)
        self.inputs = [In(x if own is None else own, x.name) for own, x in listed]
        updates = dict(work.updates)
        self.inputs += [In(x, x.name, x.container, updates.get(x)) for x in made.get_shared()]  # type: ignore[attr-defined]
        self.outputs = [Out(y) for y in work.outputs]

    @property
    def fgraph(self) -> FrozenGraph:
        return self._function.graph

    env = fgraph


@functools.wraps(_native_copy)
def _copy(
    made: Function,
    share_memory: bool = False,
    swap: Any = None,
    delete_updates: bool = False,
    name: str | None = None,
    profile: Any = None,
) -> Function:
    # `share_memory` was about intermediate results, which no caller can see.
    twin = _native_copy(made, swap=swap, delete_updates=delete_updates, name=name)
    if profile:
        twin.profile = profile if isinstance(profile, ProfileStats) else ProfileStats(message=name)
    return twin


def _call(made: Function, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> Any:
    """With `output_subset`, all is still computed, and those positions or keys are returned."""
    kwargs = dict(kwargs or {})
    if (subset := kwargs.pop("output_subset", None)) is None:
        return _native_call(made, args, kwargs)
    returns = made._signature.returns

    def chosen(results: Any) -> Any:
        if isinstance(results, dict):
            return {key: results[key] for key in subset}
        return [(results if isinstance(results, list | tuple) else [results])[i] for i in subset]

    try:  # Before anything is updated.
        chosen(returns.rebuild([0] * len(made.computation.outputs)))
    except (LookupError, TypeError):
        raise ArgumentError(f"output_subset={subset!r} is not a list of its outputs") from None
    return chosen(_native_call(made, args, kwargs))


extend(
    Function,
    _call=_call,
    copy=_copy,
    free=lambda made: None,  # Between calls, a function keeps no intermediate results.
    get_shared=lambda made: made.computation.shared_variables(),
    maker=property(_Maker),
    sync_shared=lambda made: None,  # A call ends only when its updates are stored.
    value=property(lambda made: made),
)
