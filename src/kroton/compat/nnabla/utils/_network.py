"""A network's message as a graph that can be edited, and then built from variables."""

from __future__ import annotations

import graphlib
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from kroton.errors import DataError, KrotonError, ShapeError, UnsupportedError

from .. import _schema, functions, initializer, parameter
from .._declare import DECLARED
from .._io import parsing
from .._variable import Variable
from ..auto_forward import get_auto_forward
from ._unrolling import unrolled

_SCALED = re.compile(r"(Normal|Uniform)(Affine|Convolution|CLConv)(Glorot|He|HeForward|HeBackward)")
_INTERNAL = ("GradEndFunction", "INQWeights")  # Parts of other functions, unknown to NNabla.
_SWITCHES = {"beta": "no_bias", "gamma": "no_scale"}
_FANS: dict[str, Callable[[Any], tuple[Any, ...]]] = {
    "Affine": lambda shape: (shape[0], math.prod(shape[1:])),
    "Convolution": lambda shape: (shape[-3], shape[0], shape[-2:]),
    "CLConv": lambda shape: (shape[-1], shape[0], shape[1:3]),
}


def generator(proto: Any, rng: Any = None) -> Callable[[Any], np.ndarray] | None:
    """What draws the first values that a message's `type` and `multiplier` describe."""
    size = proto.multiplier
    if scaled := _SCALED.fullmatch(proto.type):
        family, layer, rule = scaled.groups()
        rule = {"Glorot": "glorot", "HeBackward": "he_backward"}.get(rule, "he_forward")
        kind = "normal_std" if family == "Normal" else "uniform_lim"
        spread = getattr(initializer, f"calc_{kind}_{rule}")
        make = getattr(initializer, f"{family}Initializer")
        return lambda shape: make(spread(*_FANS[layer](shape)), rng=rng)(shape) * size
    makers: dict[str, Callable[[], Any]] = {
        "Constant": lambda: initializer.ConstantInitializer(size),
        "Normal": lambda: initializer.NormalInitializer(size, rng=rng),
        "Range": lambda: initializer.RangeInitializer(0, size),
        "Uniform": lambda: initializer.UniformInitializer((-size, size), rng=rng),
    }
    return makers[proto.type]() if proto.type in makers else None


def declaration(type_name: str, where: str) -> Any:
    if type_name not in DECLARED or type_name in _INTERNAL:
        raise UnsupportedError(f"{where} uses {type_name!r}, which kroton cannot keep in a file")
    return DECLARED[type_name]


def _absent(type_name: str, arguments: dict[str, Any], inputs: list[Variable]) -> set[str]:
    """A file lists only the inputs that are there, so arguments and ranks must tell the gaps."""
    absent = {name for name, flag in _SWITCHES.items() if arguments.get(flag)}
    if arguments.get("num_layers") == 1:
        absent.add("weight")
    if type_name == "DeformableConvolution" and inputs[3:] and inputs[3].ndim == 1:
        absent.add("mask")
    if type_name == "FusedConvolution":
        absent.update(() if inputs[2:] and inputs[2].ndim == 1 else ["bias"])
        absent.update(() if len(inputs) >= 6 else ["beta", "gamma", "mean", "variance"])
    return absent


def _apply(call: Call, arguments: dict[str, Any], where: str) -> list[Variable]:
    function = declaration(call.type, where)
    inputs: list[Any] = [value.variable for value in call.inputs]
    declared, absent = getattr(function, "declared", None), _absent(call.type, arguments, inputs)
    for position, name in enumerate(declared.tensors if absent and declared else ()):
        if name in absent and position < len(inputs):
            inputs.insert(position, None)
    if declared and not arguments.keys() >= set(declared.arguments):
        if not get_auto_forward():  # The public function finds the rest from its inputs' values.
            raise UnsupportedError(
                f"{where} uses {call.type}, whose shape or dtype depends on data; give it inputs "
                "that hold values, and build it within nn.auto_forward()"
            )
        function = getattr(functions, function.__name__)
    made = function(*inputs, **arguments, n_outputs=len(call.outputs))
    return list(made) if isinstance(made, tuple | list) else [made]


class Value:
    """A variable of a network. `variable` is what it has been built as, or is to be."""

    def __init__(self, proto: Any) -> None:
        self.proto, self.need_grad, self.stop = proto, proto.type == "Parameter", False
        self.parent: Call | None = None
        self.variable: Any = None
        self.users: list[Call] = []

    name = property(lambda self: self.proto.name)
    type = property(lambda self: self.proto.type)
    shape = property(lambda self: tuple(self.proto.shape.dim))
    variable_instance = property(lambda self: self.variable)
    referrers = property(lambda self: {call.name: call for call in self.users})
    num_referrers = property(lambda self: len(self.users))

    def rewire_on(self, var: Value) -> None:
        """Drop the function that makes this value, and take the place of `var`."""
        if self.parent:
            self.parent.disable()
        self.parent, self.variable, self.need_grad = var.parent, var.variable, var.need_grad
        self.proto.type, self.proto.shape.dim[:] = var.type, var.shape
        for call in filter(None, [var.parent, *var.users]):
            call.inputs = [self if value is var else value for value in call.inputs]
            call.outputs = [self if value is var else value for value in call.outputs]
        self.users += var.users
        var.parent, var.users = None, []


class Call:
    """A function of a network."""

    def __init__(self, proto: Any, inputs: list[Value], outputs: list[Value]) -> None:
        self.proto, self.inputs, self.outputs, self.disabled = proto, inputs, outputs, False
        for value in inputs:
            value.users.append(self)
        for value in outputs:
            value.parent = self

    name = property(lambda self: self.proto.name)
    type = property(lambda self: self.proto.type)
    args = property(lambda self: _schema.get_arguments(self.proto))

    def disable(self) -> None:
        for value in self.inputs:
            value.users.remove(self)
        for value in self.outputs:
            value.parent = None
        self.inputs, self.outputs, self.disabled = [], [], True


class Network:
    """Its inputs are the buffers that no function makes, and its outputs those that none takes."""

    def __init__(self, proto: Any) -> None:
        self.name, self.batch_size = proto.name, proto.batch_size
        self._label = f"the network {proto.name!r}"
        with parsing(self._label, "a network with complete loops"):
            self._proto = unrolled(proto)
        self._values = {variable.name: Value(variable) for variable in self._proto.variable}
        self._calls = [
            Call(f, list(map(self._value, f.input)), list(map(self._value, f.output)))
            for f in self._proto.function
        ]
        self.forward_sequence()

    def _value(self, name: str) -> Value:
        if name not in self._values:
            raise DataError(f"{self._label} is damaged: it uses {name!r}, and does not declare it")
        return self._values[name]

    def values(self) -> list[Value]:
        return [value for value in self._values.values() if value.parent or value.users]

    variables = property(lambda self: {v.name: v for v in self.values() if v.type != "Parameter"})
    parameters = property(lambda self: {v.name: v for v in self.values() if v.type == "Parameter"})
    functions = property(lambda self: {f.name: f for f in self._calls if not f.disabled})
    inputs = property(lambda self: [k for k, v in self.variables.items() if not v.parent])
    outputs = property(lambda self: [k for k, v in self.variables.items() if not v.users])

    def forward_sequence(self) -> list[Call]:
        calls = [call for call in self._calls if not call.disabled]
        needs = {call: [value.parent for value in call.inputs if value.parent] for call in calls}
        try:
            return list(graphlib.TopologicalSorter(needs).static_order())
        except graphlib.CycleError:
            raise DataError(f"{self._label} is damaged: its functions form a cycle") from None

    def _leaf(self, value: Value, params: dict[str, Any], batch_size: int, rng: Any) -> Variable:
        shape = tuple(batch_size if size < 0 else size for size in value.shape)
        draw = generator(value.proto.initializer, rng)
        if value.type != "Parameter":
            return Variable.from_numpy_array(draw(shape), None, True) if draw else Variable(shape)
        if value.name not in params:
            first = draw(shape) if draw else np.zeros(shape)
            params[value.name] = Variable.from_numpy_array(first.astype(np.float32), None, True)
        held = params[value.name]
        if held.shape != shape:
            raise ShapeError(f"{value.name} has shape {shape} in {self._label}, not {held.shape}")
        return held.get_unlinked_variable(held.need_grad and value.need_grad)

    def build(self, params: dict[str, Any], batch_size: int | None = None, rng: Any = None) -> None:
        """Give every value its variable. Parameters come from `params`, which gains new ones."""
        size = batch_size or self.batch_size or 1
        for value in self.values():
            if value.parent is None and value.variable is None:
                value.variable = self._leaf(value, params, size, rng)
        for call in self.forward_sequence():
            arguments = call.args
            if arguments.get("shape", [])[:1] == [-1]:
                arguments["shape"][0] = size
            try:
                made = _apply(call, arguments, self._label)
            except (KrotonError, RuntimeError, TypeError) as error:
                error.add_note(f"This is the function {call.name!r} of {self._label}.")
                raise
            for value, variable in zip(call.outputs, made, strict=True):
                value.variable = variable
        for value in self.values():
            value.variable.name = value.name

    def build_in(self, scope: Any, batch_size: int | None, rng: Any) -> None:
        """`build` with the parameters of a scope."""
        with parameter.parameter_scope("", scope):
            params = parameter.get_parameters(grad_only=False)
            self.build(params, batch_size, rng)
            for key, variable in params.items():
                parameter.set_parameter(key, variable)
