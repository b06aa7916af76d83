"""The attributes and methods that Theano's functions had."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import kroton as kt
from kroton import In, Out
from kroton.errors import ArgumentError, UnusedInputError
from kroton.extend.graph import flatten, toposort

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
        self.expanded_inputs, self.outputs = self.inputs, made.outputs

    @property
    def fgraph(self) -> Any:
        graph = self._function.graph
        for node in toposort([*graph.outputs, *graph.updates.values()]):
            for item in (node, *node.inputs, *node.outputs):
                THEANO.adopt(item)
        return graph

    env = fgraph


class _Cell:
    """`storage[0]`, `data` and `value` are all one argument or result of `f.fn`."""

    def __init__(self) -> None:
        self.storage: list[Any] = [None]

    value = data = property(
        lambda cell: cell.storage[0], lambda cell, value: cell.storage.__setitem__(0, value)
    )


class _Containers:
    """`f.container`, which finds a cell by an input's variable, name or position."""

    def __init__(self, made: Function) -> None:
        self._function = made

    def __getitem__(self, key: Any) -> Any:
        signature = self._function._signature
        for position, parameter in enumerate(signature.parameters):
            x = signature.variables[parameter.first]
            if x is key or (isinstance(key, int | str) and key in (position, parameter.name)):
                return self._function.input_storage[parameter.first]
        return _Container(signature.state(key))

    def __contains__(self, key: Any) -> bool:
        try:
            self[key]
        except KeyError:
            return False
        return True


@counterpart_of(kt.Function)
class Function(kt.Function, metaclass=StandIn):
    maker = property(_Maker)
    value = property(lambda made: made)
    container = property(_Containers)

    @property
    def outputs(self) -> list[Out]:
        """Those of a dict are in the order of their keys."""
        results = self.computation.outputs
        nested = self._signature.returns.rebuild(results)
        if isinstance(nested, dict):
            results = flatten([nested[key] for key in sorted(nested)]).leaves
        return [Out(y) for y in results]

    @functools.cached_property
    def input_storage(self) -> list[Any]:
        """Where `fn` takes the arguments from. Shared variables follow the listed inputs."""
        defaults = [slot.default for slot in self._signature.slots]
        shared = [x for x in self.get_shared() if x not in defaults]
        return [_Cell() if x is None else _Container(x) for x in [*defaults, *shared]]

    @functools.cached_property
    def output_storage(self) -> list[_Cell]:
        return [_Cell() for _ in self.computation.outputs]

    @functools.cached_property
    def fn(self) -> Callable[..., list[Any]]:
        """Unlike a method, it takes attributes such as `allow_gc`."""
        return functools.partial(self._run_on_storage)

    def _run_on_storage(self, n_calls: int = 1) -> list[Any]:
        """Run on the values in `input_storage`, and leave the results in `output_storage` too."""
        for _ in range(n_calls):
            pairs = zip(self._signature.slots, self.input_storage, strict=False)
            results = self._run(tuple(slot.accept(cell.data) for slot, cell in pairs))
            for cell, result in zip(self.output_storage, results, strict=True):
                cell.data = result
        return [cell.data for cell in self.output_storage]

    def copy(
        self,
        share_memory: bool = False,
        swap: Any = None,
        delete_updates: bool = False,
        name: str | None = None,
        profile: Any = None,
    ) -> kt.Function:
        """As in Theano, the copy returns a single output in a list.

        `share_memory` was about intermediate results, which no caller can see.
        """
        twin = super().copy(swap=swap, delete_updates=delete_updates, name=name)
        if twin._signature.returns.is_leaf:
            listed = flatten(list(twin.computation.outputs)).structure
            twin = twin._like(dataclasses.replace(twin._signature, returns=listed))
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
