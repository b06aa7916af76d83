"""The attributes and methods that Theano's functions had."""

from __future__ import annotations

import functools
from typing import Any

import kroton as kt
from kroton import In, Out
from kroton.errors import ArgumentError, UnusedInputError
from kroton.extend.graph import toposort

from .._dialect import THEANO, counterpart_of
from .._door import StandIn
from .function import function
from .mode import get_default_mode
from .profiling import ProfileStats
from .sharedvalue import _Container

__all__ = ["Function", "UnusedInputError", "function"]


class _Maker:
    """`f.maker`. Shared variables follow the listed inputs, as they did."""

    def __init__(self, made: Function) -> None:
        self._function, self.profile = made, made.profile
        self.mode = vars(made).get("_mode") or get_default_mode()
        work = made.computation
        listed = zip(made._signature.variables, work.inputs, strict=True)
        self.inputs = [In(x if own is None else own, x.name) for own, x in listed]
        updates = dict(work.updates)
        self.inputs += [
            In(x, x.name, _Container(x), updates.get(x)) for x in work.shared_variables()
        ]
        self.outputs = [Out(y) for y in work.outputs]

    @property
    def fgraph(self) -> Any:
        graph = self._function.graph
        for node in toposort([*graph.outputs, *graph.updates.values()]):
            for item in (node, *node.inputs, *node.outputs):
                THEANO.adopt(item)
        return graph

    env = fgraph


@counterpart_of(kt.Function)
class Function(kt.Function, metaclass=StandIn):
    maker = property(_Maker)
    value = property(lambda made: made)

    def copy(  # type: ignore[override]
        self,
        share_memory: bool = False,
        swap: Any = None,
        delete_updates: bool = False,
        name: str | None = None,
        profile: Any = None,
    ) -> kt.Function:
        """`share_memory` was about intermediate results, which no caller can see."""
        twin = super().copy(swap=swap, delete_updates=delete_updates, name=name)
        if profile:
            is_given = isinstance(profile, ProfileStats)
            twin.profile = profile if is_given else ProfileStats(message=name)
        return twin

    def get_shared(self) -> list[Any]:
        return self.computation.shared_variables()

    def free(self) -> None:
        """Between calls, a function keeps no intermediate results."""

    def sync_shared(self) -> None:
        """A call ends only when its updates are stored."""

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> Any:
        """With `output_subset`, all is still computed, and those positions or keys are returned."""
        kwargs = dict(kwargs or {})
        if (subset := kwargs.pop("output_subset", None)) is None:
            return super()._call(args, kwargs)

        def chosen(results: Any) -> Any:
            if isinstance(results, dict):
                return {key: results[key] for key in subset}
            listed = results if isinstance(results, list | tuple) else [results]
            return [listed[i] for i in subset]

        try:  # Before anything is updated.
            chosen(self._signature.returns.rebuild([0] * len(self.computation.outputs)))
        except (LookupError, TypeError):
            raise ArgumentError(f"output_subset={subset!r} is not a list of its outputs") from None
        return chosen(super()._call(args, kwargs))
