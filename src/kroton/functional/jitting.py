"""`jit`: trace a Python function of arrays, and keep a compiled function for each kind of call."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from types import MethodType
from typing import Any, NamedTuple, overload

import numpy as np

from kroton.compiler.rewrite.undeclared import axes_to_declare
from kroton.config import config
from kroton.core.dialect import NATIVE, in_dialect
from kroton.core.jit_trace import JitTrace, RandomStates, current_trace
from kroton.core.op import as_tensor
from kroton.core.shared import SharedVariable
from kroton.core.traversal import ancestors
from kroton.core.trees import Structure, flatten, map_leaves
from kroton.core.types import TensorType, host_array, is_array
from kroton.core.variable import Variable, warn_user
from kroton.errors import ArgumentError, ShapeError
from kroton.functional.watching import ByIdentity, Watch
from kroton.nn.module import Module
from kroton.ops.promotion import weakened
from kroton.optim.base import Optimizer
from kroton.runtime.function import Function, function
from kroton.sparse.types import SparseType, is_scipy_sparse

_NUMBERS = {int: "int64", float: "float64", complex: "complex128"}
_MOST_KINDS, _MOST_CONFIGURATIONS = 64, 4  # Beyond these, the oldest trace is dropped.
_TRACES_BEFORE_WARNING = 32
_TRACED, _SYMBOLIC = object(), object()


class _Static(NamedTuple):
    """Stands in for an argument that `static` names, so that nothing looks inside it."""

    value: Any


class _Declared(NamedTuple):
    """Ends the key of a trace that knows some sizes, by the number of an input and its axis."""

    sizes: tuple[tuple[tuple[int, int], int], ...] = ()

    @classmethod
    def of(cls, axes: Collection[tuple[int, int]], values: list[Any]) -> _Declared:
        return cls(tuple([((n, axis), values[n].shape[axis]) for n, axis in sorted(axes)]))


@dataclass
class _Inputs:
    declared: dict[tuple[int, int], int]
    made: list[Variable] = field(default_factory=list)

    def add(self, value: Any, name: str) -> Variable:
        self.made.append(self._type_of(value, name)(name))
        return self.made[-1]

    def _type_of(self, value: Any, name: str) -> TensorType | SparseType:
        if type(value) in _NUMBERS:
            return TensorType(_NUMBERS[type(value)], ())
        if is_scipy_sparse(value):
            return SparseType(value.format if value.format == "csc" else "csr", value.dtype)
        if value.dtype.kind in "OSUMm":
            raise ArgumentError(
                f"`{name}` is an array of {value.dtype}; jit takes arrays of numbers"
            )
        known = (self.declared.get((len(self.made), axis)) for axis in range(value.ndim))
        shape = [1 if n == 1 else size for n, size in zip(value.shape, known, strict=True)]
        return TensorType(value.dtype.newbyteorder("="), shape)


class _Compiled(NamedTuple):
    watch: Watch
    function: Function
    call: Callable[..., Any]  # The function itself, unless some results are not tensors.


def _static_key(value: Any) -> Any:
    if isinstance(value, Module | Optimizer | SharedVariable):
        return ByIdentity(value)
    if isinstance(value, list | tuple | dict):
        leaves, structure = flatten(value)
        return structure, *map(_static_key, leaves)
    try:
        hash(value)
    except TypeError:
        raise ArgumentError(
            f"jit cannot tell one {type(value).__name__} from another, since it has no hash; pass "
            "arrays in tuples, lists or dicts, and settings in a frozen dataclass"
        ) from None
    return type(value), repr(value) if isinstance(value, float) else value


def _take_apart(item: Any, key: list[Any], values: list[Any]) -> None:
    """Add to `key` all that a trace depends on, and to `values` what its function is given."""
    kind = type(item)
    if kind is np.ndarray:
        shape = item.shape
        key += item.dtype, tuple([n == 1 for n in shape]) if 1 in shape else len(shape)
        values.append(item)
    elif kind in _NUMBERS:
        key.append(kind)
        values.append(item)
    elif isinstance(item, Module):
        key.append(id(item))  # The trace's watch keeps it alive.
    elif kind is _Static:
        key.append(_static_key(item.value))
    elif isinstance(item, list | tuple):
        key += kind, len(item)
        for part in item:
            _take_apart(part, key, values)
    elif isinstance(item, Mapping):
        key += kind, tuple(item)
        for part in item.values():
            _take_apart(part, key, values)
    elif isinstance(item, Variable) and not isinstance(item, SharedVariable):
        key.append(_SYMBOLIC)
    elif is_scipy_sparse(item):
        key += _TRACED, item.format, item.dtype
        values.append(item)
    elif _holds_numbers(item):
        _take_apart(host_array(item), key, values)
    else:
        key.append(_static_key(item))


def _holds_numbers(item: Any) -> bool:
    return not isinstance(item, Variable | type | str | bytes) and is_array(item)


def _with_inputs(item: Any, name: str, inputs: _Inputs) -> Any:
    """The argument as the traced function sees it. It visits the values as `_take_apart` does."""
    if type(item) is _Static:
        return item.value
    if isinstance(item, list | tuple | Mapping):
        parts = dict(item) if isinstance(item, Mapping) else dict(enumerate(item))
        traced = [_with_inputs(part, f"{name}[{key!r}]", inputs) for key, part in parts.items()]
        outline = flatten(item).structure
        return Structure(outline.kind, outline.keys, (Structure(),) * len(traced)).rebuild(traced)
    if type(item) in _NUMBERS:
        return weakened(inputs.add(item, name))
    if is_scipy_sparse(item):
        return inputs.add(item, name)
    return inputs.add(host_array(item), name) if _holds_numbers(item) else item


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
        self._declared_axes: dict[tuple[Any, ...], set[tuple[int, int]]] = {}  # By plain keys.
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
            tuple([_Static(x) if place in static else x for place, x in enumerate(args)]),
            {name: _Static(x) if name in static else x for name, x in kwargs.items()},
        )

    def _key(self, args: tuple[Any, ...], kwargs: dict[str, Any], values: list[Any]) -> Any:
        settings = config.compile_key()
        if settings is not self._settings:  # Hashing them would take longer than a small call.
            numbers = self._settings_numbers
            self._settings_number = numbers.setdefault(settings, len(numbers))
            self._settings = settings
        key: list[Any] = [self._settings_number]
        for item in args:
            _take_apart(item, key, values)
        if kwargs:
            key.append(_Static)
            _take_apart(kwargs, key, values)
        if self._declared_axes and (axes := self._declared_axes.get(tuple(key))):
            sized = *key, _Declared.of(axes, values)
            if sized in self._kinds:
                return sized
        return tuple(key)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        values: list[Any] = []
        marked = self._marked(args, kwargs) if self.static else (args, kwargs)
        if current_trace.get() is None:
            key = self._key(marked[0], marked[1], values)
            known = self._kinds.get(key)
            is_ready = known and known[0].watch.is_quiet()
            if is_ready or not any(part is _SYMBOLIC for part in key):
                found = known[0] if known and is_ready else self._compiled(key, *marked)
                try:
                    return found.call(*values)
                except ShapeError:
                    if (fitting := self._broadcasting(key, marked, values)) is found:
                        raise
                return fitting.call(*values)
        args, kwargs = map_leaves(_as_constant, (args, kwargs))
        return self._python(*args, **kwargs)

    def function(self, *args: Any, **kwargs: Any) -> Function:
        """What a call with such arguments runs, to explain, profile or save. Nothing is run.

        It takes the arrays and numbers among the arguments, in order.
        """
        marked, values = self._marked(args, kwargs), list[Any]()
        return self._broadcasting(self._key(*marked, values), marked, values).function

    def _broadcasting(self, key: Any, marked: tuple[Any, Any], values: list[Any]) -> _Compiled:
        """A trace in which every axis broadcasts that has size 1 for these values."""
        plain = key[:-1] if type(key[-1]) is _Declared else key
        while True:
            found = self._compiled(key, *marked)
            inputs = found.function.computation.inputs
            pairs = zip(inputs, values, strict=False)
            shapes = {x: value.shape for x, value in pairs if type(value) is np.ndarray}
            numbers = {x: number for number, x in enumerate(inputs)}
            if not (lacking := axes_to_declare(found.function.computation, shapes)):
                return found
            axes = self._declared_axes.setdefault(plain, set())
            axes |= {(numbers[x], axis) for x, axis in lacking}
            key = *plain, _Declared.of(axes, values)

    def _compiled(self, key: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Compiled:
        known = self._kinds.get(key, [])
        found = next((x for x in known if x.watch.is_as_traced()), None)
        declared = key[-1] if type(key[-1]) is _Declared else _Declared()
        found = found or self._traced(args, kwargs, _Inputs(dict(declared.sizes)))
        others = [x for x in known if x is not found]
        if key not in self._kinds and len(self._kinds) >= _MOST_KINDS:
            del self._kinds[next(iter(self._kinds))]
        self._kinds[key] = [found, *others][:_MOST_CONFIGURATIONS]
        return found

    def _traced(self, args: tuple[Any, ...], kwargs: dict[str, Any], inputs: _Inputs) -> _Compiled:
        self._traces += 1
        if self._traces == _TRACES_BEFORE_WARNING:
            warn_user(
                f"{self._label} has been traced {self._traces} times. Pass what changes from call "
                "to call as an array or a number, and not as a static argument or an attribute"
            )
        names = [*self._names, *(f"argument {n}" for n in range(len(self._names), len(args)))]
        trace = JitTrace(self._random_states)
        with in_dialect(NATIVE):
            given = [_with_inputs(x, name, inputs) for x, name in zip(args, names, strict=False)]
            keywords = {name: _with_inputs(x, name, inputs) for name, x in kwargs.items()}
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
    it uses has changed. Optimisers and layers update their state at each call. Given variables, or
    within another jitted function, it just builds its graph.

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
