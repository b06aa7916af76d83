"""`jit`: trace a Python function of arrays, and keep a compiled function for each kind of call."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from types import MethodType
from typing import Any, NamedTuple, overload

import numpy as np

from kroton.compiler.rewrite.undeclared import axes_to_declare
from kroton.config import config
from kroton.core.dialect import NATIVE, in_dialect
from kroton.core.jit_trace import JitTrace, RandomStates, UnknownLengthError, current_trace
from kroton.core.op import as_tensor
from kroton.core.shared import SharedVariable
from kroton.core.traversal import ancestors
from kroton.core.trees import flatten, map_leaves
from kroton.core.variable import Variable, warn_user
from kroton.errors import ArgumentError, ShapeError
from kroton.functional.arguments import (
    SYMBOLIC,
    Axis,
    Declared,
    Inputs,
    Static,
    take_apart,
    with_inputs,
)
from kroton.functional.watching import Watch
from kroton.nn.module import Module
from kroton.runtime.function import Function, function

_MOST_KINDS, _MOST_CONFIGURATIONS = 64, 4  # Beyond these, the oldest trace is dropped.
_TRACES_BEFORE_WARNING = 32


class _Compiled(NamedTuple):
    watch: Watch
    function: Function
    call: Callable[..., Any]  # The function itself, unless some results are not tensors.


def _as_constant(item: Any) -> Any:
    return as_tensor(item) if isinstance(item, np.ndarray) else item


def _with_plain_results(compiled: Function, results: Any) -> Callable[..., Any]:
    leaves, structure = flatten(results)

    def call(*values: Any) -> Any:
        arrays = iter(compiled(*values))
        return structure.rebuild([next(arrays) if isinstance(x, Variable) else x for x in leaves])

    return call


class Jitted:
    """A function that `jit` has wrapped."""

    def __init__(self, python: Callable[..., Any], static: Collection[str | int]) -> None:
        functools.update_wrapper(self, python, updated=())
        self._python, self._label = python, getattr(python, "__name__", type(python).__name__)
        self._names = _positional_names(python)
        self.static = _static_places(self._label, python, static, self._names)
        self._kinds: dict[tuple[Any, ...], list[_Compiled]] = {}
        self._declared_axes: dict[tuple[Any, ...], set[Axis]] = {}  # For each kind of call.
        self._unpacks = False  # Whether it iterates over an array, so must know the short axes.
        self._random_states = RandomStates()
        self._settings: tuple[Any, ...] = ()
        self._settings_numbers: dict[tuple[Any, ...], int] = {}
        self._settings_number = self._traces = 0

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        """A decorated function is pickled by name, as a plain one is. Traces are left behind."""
        return getattr(self, "__qualname__", None) or (jit, (self._python,))

    def __repr__(self) -> str:
        return f"<jitted {self._label}>"

    def _marked(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        static = self.static
        return (
            tuple([Static(x) if place in static else x for place, x in enumerate(args)]),
            {name: Static(x) if name in static else x for name, x in kwargs.items()},
        )

    def _kind(self, args: tuple[Any, ...], kwargs: dict[str, Any], values: list[Any]) -> Any:
        settings = config.compile_key()
        if settings is not self._settings:  # Hashing them would take longer than a small call.
            numbers = self._settings_numbers
            self._settings_number = numbers.setdefault(settings, len(numbers))
            self._settings = settings
        key: list[Any] = [self._settings_number]
        for item in args:
            take_apart(item, key, values)
        if kwargs:
            key.append(Static)
            take_apart(kwargs, key, values)
        if self._unpacks:
            key.append(Declared.short(values))
        return tuple(key)

    def _key(self, kind: Any, values: list[Any]) -> Any:
        """A trace that knows more sizes serves only those for which the general one has failed."""
        sized = *kind, Declared.of(self._declared_axes.get(kind, ()), values)
        return sized if sized in self._kinds else kind

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        values: list[Any] = []
        marked = self._marked(args, kwargs) if self.static else (args, kwargs)
        if current_trace.get() is None:
            key = self._kind(marked[0], marked[1], values)
            if self._declared_axes:
                key = self._key(key, values)
            known = self._kinds.get(key)
            is_ready = known and known[0].watch.is_quiet()
            if is_ready or not any(part is SYMBOLIC for part in key):
                found = known[0] if known and is_ready else self._compiled(key, *marked)
                try:
                    return found.call(*values)
                except ShapeError:
                    if (fitting := self._broadcasting(*marked)) is found:
                        raise
                return fitting.call(*values)
        args, kwargs = map_leaves(_as_constant, (args, kwargs))
        return self._python(*args, **kwargs)

    def function(self, *args: Any, **kwargs: Any) -> Function:
        """What a call with such arguments runs, to explain, profile or save. Nothing is run.

        It takes the arrays and numbers among the arguments, in order.
        """
        return self._broadcasting(*self._marked(args, kwargs)).function

    def _broadcasting(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Compiled:
        """A trace in which every axis broadcasts that has size 1 for these arguments."""
        values: list[Any] = []
        found = self._compiled(self._key(self._kind(args, kwargs, values), values), args, kwargs)
        shapes = {n: x.shape for n, x in enumerate(values) if type(x) is np.ndarray}
        while lacking := axes_to_declare(found.function.computation, shapes):
            kind = self._kind(args, kwargs, [])
            axes = self._declared_axes[kind] = lacking.union(self._declared_axes.get(kind, ()))
            found = self._compiled((*kind, Declared.of(axes, values)), args, kwargs)
        return found

    def _compiled(self, key: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Compiled:
        known = self._kinds.get(key, [])
        found = next((x for x in known if x.watch.is_as_traced()), None)
        try:
            found = found or self._traced(args, kwargs, Inputs.for_key(key))
        except UnknownLengthError:
            if self._unpacks:
                raise
        if not found:
            self._unpacks = True
            return self._compiled(self._kind(args, kwargs, []), args, kwargs)
        others = [x for x in known if x is not found]
        if key not in self._kinds and len(self._kinds) >= _MOST_KINDS:
            del self._kinds[next(iter(self._kinds))]
        self._kinds[key] = [found, *others][:_MOST_CONFIGURATIONS]
        return found

    def _traced(self, args: tuple[Any, ...], kwargs: dict[str, Any], inputs: Inputs) -> _Compiled:
        self._traces += 1
        if self._traces == _TRACES_BEFORE_WARNING:
            warn_user(
                f"{self._label} has been traced {self._traces} times. Pass what changes from call "
                "to call as an array or a number, and not as a static argument or an attribute"
            )
        names = [*self._names, *(f"argument {n}" for n in range(len(self._names), len(args)))]
        trace = JitTrace(self._random_states)
        with in_dialect(NATIVE):
            given = [with_inputs(x, name, inputs) for x, name in zip(args, names, strict=False)]
            keywords = {name: with_inputs(x, name, inputs) for name, x in kwargs.items()}
            passed = flatten((given, keywords)).leaves
            trace.modules |= {id(x): x for x in passed if isinstance(x, Module)}
            token = current_trace.set(trace)
            try:
                results = map_leaves(_as_constant, self._python(*given, **keywords))
            finally:
                current_trace.reset(token)
            leaves = flatten(results).leaves
            outputs = [x for x in leaves if isinstance(x, Variable)]
            is_plain = len(outputs) == len(leaves)
            compiled = function(
                inputs.made,
                results if is_plain else outputs,
                updates=self._updates(trace, outputs),
                on_unused_input="ignore",
                name=self._label,
            )
        call = compiled if is_plain else _with_plain_results(compiled, results)
        return _Compiled(Watch(self._python, trace.modules.values()), compiled, call)

    def _updates(self, trace: JitTrace, outputs: list[Variable]) -> dict[SharedVariable, Any]:
        if any(optimizer() is None for optimizer in trace.optimizers):
            raise ArgumentError(
                f"{self._label} makes its optimiser, which would start afresh at each new trace; "
                "make it once, outside the function"
            )
        updates = trace.updates()
        graph = ancestors([*outputs, *(x for x in updates.values() if isinstance(x, Variable))])
        for module in trace.modules.values():
            updates = module.own_updates(graph) | updates
        return updates


def _parameters(python: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(python).parameters.values())
    except ValueError:  # Some built-in functions do not say.
        return []


def _positional_names(python: Callable[..., Any]) -> list[str]:
    return [x.name for x in _parameters(python) if x.kind <= x.POSITIONAL_OR_KEYWORD]


def _static_places(
    label: str, python: Callable[..., Any], static: Collection[str | int], names: list[str]
) -> frozenset[str | int]:
    """Each static argument's position and its keyword, since a call may use either."""
    parameters, places = _parameters(python), set(static)
    takes_any = any(x.kind in (x.VAR_POSITIONAL, x.VAR_KEYWORD) for x in parameters)
    known = {*range(len(names)), *(x.name for x in parameters)}
    if not takes_any and (unknown := places - known):
        raise ArgumentError(f"{label} has no argument {unknown.pop()!r} to make static")
    pairs = [pair for pair in enumerate(names) if places.intersection(pair)]
    return frozenset(places.union(*pairs))


@overload
def jit(python: Callable[..., Any], /, *, static: Any = ()) -> Jitted: ...
@overload
def jit(*, static: Any = ()) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(python: Callable[..., Any] | None = None, /, *, static: Any = ()) -> Any:
    """Compile a function or a module at its first call. It then takes arrays and gives arrays.

    Arrays and Python numbers are traced, also within tuples, lists and dicts. Anything else is
    static, and so are the arguments that `static` lists by name or position. The function is traced
    again only for another dtype, rank, set of axes of size 1 or static value, or if a module that
    it uses has changed. It may also be for another size, if it unpacks an array or broadcasts a
    slice. Optimisers and layers update their state at each call. Given variables, or within another
    jitted function, it just builds its graph.

    >>> @kt.jit
    ... def centred(x):
    ...     return x - x.mean(axis=0)
    >>> centred(np.array([[1.0, 2.0], [3.0, 6.0]]))
    array([[-1., -2.],
           [ 1.,  2.]])
    """
    if python is None:
        return functools.partial(jit, static=static)
    if isinstance(python, Variable) or not callable(python):
        raise ArgumentError(f"jit takes a function or a module, not {python!r}; see kt.function")
    return Jitted(python, [static] if isinstance(static, str | int) else list(static))


def update(updates: Mapping[SharedVariable, Any]) -> None:
    """Within a jitted function, give shared variables their next values.

    As with `function`, all are computed from the old values, and stored when the call returns.

    >>> total = kt.shared(0.0)
    >>> add = kt.jit(lambda x: kt.update({total: total + x}))
    >>> add(2.0), add(0.5), float(total.get_value())
    (None, None, 2.5)
    """
    if not isinstance(updates, Mapping):
        raise ArgumentError(f"update takes a dict from shared variables to values, not {updates!r}")
    if (trace := current_trace.get()) is None:
        raise ArgumentError("update works only within jit; use set_value, or a function's updates")
    trace.add_updates(updates)
