"""How one of NNabla's functions is declared: by a builder over the engine's variables."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

import kroton as kt
from kroton.errors import BoundsError, GraphTypeError, ShapeError
from kroton.extend.autodiff import with_gradient
from kroton.extend.eager import tracing

from . import random
from ._compiled import KEY, Compiled, Typed
from ._errors import NNablaError, require
from ._function import Function, Sink
from ._graphs import placeholder
from ._modes import modes
from ._storage import Buffer, Shape
from ._templates import Template

__all__ = ["DECLARED", "Effects", "function", "require", "sink", "with_gradient"]

DECLARED: dict[str, Any] = {}
_KEY_STEP = 0x9E3779B97F4A7C15  # Sets apart the keys of the draws within one function.
# These arguments follow the shapes of tensors, so a plan is not compiled for their values.
_SIZES = frozenset({"shape", "start", "stop", "output_size", "sizes", "pad_width"})
_COUNTS = frozenset(
    {"axes", "axis", "base_axis", "dilation", "group", "k", "kernel", "multiplier"}
    | {"num_groups", "output_padding", "output_size", "pad", "pad_width", "reps", "shape", "stride"}
)
_PLAIN = frozenset({int, float, bool, str, type(None)})


class Effects(NamedTuple):
    """A builder's outputs, and the values that each forward writes into some of its inputs."""

    outputs: Any
    updates: Mapping[kt.Variable, kt.Variable]


def _frozen(value: Any) -> Any:
    if type(value) in _PLAIN:
        return value
    if isinstance(value, np.ndarray | np.generic):
        return _frozen(value.tolist())
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple | range) else value


def _truncated(value: Any) -> Any:
    """NNabla takes a float where it needs an integer, so `size / 2` serves as a size."""
    if isinstance(value, np.ndarray | np.floating):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_truncated, value))
    return int(value) if isinstance(value, float) else value


class Declaration:
    def __init__(
        self,
        type_name: str,
        build: Callable[..., Any],
        inputs: int = 1,
        numbers: str = "",
        indices: str = "",
        random: bool = False,
        view: Callable[[dict[str, Any]], bool] | bool = False,
        typed: bool = False,
    ) -> None:
        self.type_name, self.build, self.random, self.view = type_name, build, random, view
        self.kind = Typed if typed else Compiled
        self.numbers, self.indices = numbers.split(), indices.split()
        parameters = dict(inspect.signature(build).parameters)
        self.counts_outputs = parameters.pop("n_outputs", None) is not None
        if random:
            del parameters["rng"]
        self.parameters = list(parameters.values())
        self.variadic = any(p.kind is p.VAR_POSITIONAL for p in self.parameters)
        self.names = [p.name for p in self.parameters if p.kind is not p.VAR_POSITIONAL]
        self.tensors = [] if self.variadic else self.names[:inputs]
        self.defaults = {p.name: p.default for p in self.parameters if p.default is not p.empty}
        self.arguments = self.names[len(self.tensors) :]
        varying = [*self.numbers, "seed"] if random else self.numbers
        self.fixed = [name for name in self.arguments if name not in varying]
        self.counts = [name for name in self.fixed if name in _COUNTS]
        self.accepted = {*self.names, "n_outputs", "outputs"}
        self.positional = [] if self.variadic else [*self.names, "n_outputs", "outputs"]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given = self.defaults | dict(zip(self.positional, args, strict=False))
        if kwargs:
            if not self.accepted.difference(self.positional[: len(args)]).issuperset(kwargs):
                self._complain(args, kwargs)
            given.update(kwargs)
        try:
            tensors = args if self.variadic else [given[name] for name in self.tensors]
            arguments = {name: given[name] for name in self.arguments}
        except KeyError:
            self._complain(args, kwargs)
        if len(args) > len(self.positional) and not self.variadic:
            self._complain(args, kwargs)
        absent = tuple([i for i, x in enumerate(tensors) if x is None])
        if absent:
            if self.variadic or any(self.tensors[i] not in self.defaults for i in absent):
                raise TypeError(f"{self.type_name} needs a Variable where it was given None")
            tensors = [x for x in tensors if x is not None]
        return self.instance(arguments, absent)(
            *tensors,
            n_outputs=given.get("n_outputs", -1),
            auto_forward=modes.auto_forward,
            outputs=given.get("outputs"),
        )

    def signature(self) -> inspect.Signature:
        kind: Any = inspect.Parameter.KEYWORD_ONLY
        if not (self.variadic or any(p.kind is kind for p in self.parameters)):
            kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        extra = {"n_outputs": -1, "outputs": None}.items()
        more = [inspect.Parameter(name, kind, default=value) for name, value in extra]
        return inspect.Signature([*self.parameters, *more])

    def _complain(self, args: Any, kwargs: Any) -> None:
        try:
            self.signature().bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.type_name}: {error}") from None

    def with_defaults(self, arguments: dict[str, Any]) -> Function:
        given = self.defaults | arguments
        if not arguments.keys() <= set(self.arguments) <= given.keys():
            raise TypeError(f"{self.type_name} takes {self.arguments}, not {list(arguments)}")
        return self.instance({name: given[name] for name in self.arguments})

    def instance(
        self, arguments: dict[str, Any], absent: tuple[int, ...] | None = None
    ) -> Function:
        """A function that is not yet connected. By default, any absent tensors are the last."""
        for name in self.counts:
            arguments[name] = _truncated(arguments[name])
        fixed = tuple([_frozen(arguments[name]) for name in self.fixed])
        try:
            held = [Buffer(float(arguments[name])) for name in self.numbers]
        except (TypeError, ValueError):
            found = ", ".join(f"{name}={arguments[name]!r}" for name in self.numbers)
            raise TypeError(f"{self.type_name} takes plain numbers, not {found}") from None
        trace = functools.partial(_template, self, fixed, absent)
        made = self.kind(self.type_name, arguments, trace, held)
        if self.view:
            made._is_view = self.view is True or bool(self.view(arguments))
        if self.random:
            made._key = Buffer()
            held.append(made._key)
            if arguments.get("seed", -1) != -1:
                made._own_keys = random._keys(int(arguments["seed"]))
        return made


@functools.lru_cache(8192)
def _template(
    declared: Declaration,
    fixed: tuple[Any, ...],
    absent: tuple[int, ...] | None,
    shapes: tuple[Shape, ...],
    count: int,
    dtype: str = "float32",
) -> Template:
    names = [name for i, name in enumerate(declared.tensors) if i not in (absent or ())]
    kinds = ["int64" if name in declared.indices else dtype for name in names]
    tensors = list(map(placeholder, shapes, kinds + ["float32"] * len(shapes)))
    held = [placeholder(()) for _ in declared.numbers]
    arguments = dict(zip([*declared.fixed, *declared.numbers], [*fixed, *held], strict=True))
    arguments.update(zip(names, tensors, strict=False))
    family = declared, *(arguments[name] for name in declared.fixed if name not in _SIZES)
    stream = kt.RandomStream(0) if declared.random else None
    if stream:
        arguments["rng"] = stream
        if "seed" in declared.arguments:
            arguments["seed"] = -1
    if declared.counts_outputs:
        arguments["n_outputs"] = count
    with tracing():
        try:
            built = declared.build(*tensors if declared.variadic else (), **arguments)
            results, updates = built if isinstance(built, Effects) else (built, {})
            results = list(results) if isinstance(results, list | tuple) else [results]
            values = [*results, *updates.values()]
            if stream:
                held.append(key := placeholder(KEY.shape, "uint64"))
                keys = {
                    state: key + kt.constant([i * _KEY_STEP % 2**64, 0], "uint64") if i else key
                    for i, (state, _) in enumerate(stream.state_updates)
                }
                values = kt.clone(values, keys)
            written = dict(zip(map(tensors.index, updates), values[len(results) :], strict=True))
            outputs = values[: len(results)]
            return Template([*tensors, *held], len(tensors), outputs, written, family)
        except (ShapeError, GraphTypeError, BoundsError, NNablaError) as error:
            listed = ", ".join(map(str, shapes))
            raise NNablaError(f"{declared.type_name}({listed}): {error}") from None


def function(type_name: str, *, name: str | None = None, **options: Any) -> Callable[..., Any]:
    """A decorator that makes a builder into the public function of the type `type_name`.

    The builder's first `inputs` parameters, or its `*x`, are tensors; those named in `indices`
    arrive as integers. The arguments named in `numbers` arrive as scalars at run time. If it is
    `random`, it also gets a stream `rng`. The output of a `view` shares its input's storage.
    The tensors of a `typed` one arrive as integers if the first holds integers.
    """

    def declare(build: Callable[..., Any]) -> Any:
        declared = Declaration(type_name, build, **options)
        call = declared.__call__

        def public(*args: Any, **kwargs: Any) -> Any:
            return call(*args, **kwargs)

        public.__name__ = public.__qualname__ = name or getattr(build, "__name__", type_name)
        public.__doc__ = build.__doc__
        vars(public).update(build=build, declared=declared, __signature__=declared.signature())
        DECLARED[type_name] = public
        return public

    return declare


def sink(*x: Any, one_input_grad: bool = True, n_outputs: int = -1, outputs: Any = None) -> Any:
    """One output for all of `x`. `backward` gives each a gradient of ones, or else its own."""
    return Sink("Sink", {"one_input_grad": one_input_grad})(*x, auto_forward=modes.auto_forward)


DECLARED["Sink"] = sink
