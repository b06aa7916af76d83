"""Export to ONNX. NNabla's own converters, which work from file to file, are not provided."""

from __future__ import annotations

import os
from typing import Any

import kroton as kt
import kroton.io
from kroton.errors import UnsupportedError
from kroton.extend.eager import tracing
from kroton.extend.graph import flatten, postorder
from kroton.extend.primitives import Identity

from .._compiled import Compiled
from .._storage import Buffer, Form, form_of
from .._variable import Variable
from ..functions._batch_norm import StandIn
from ..parameter import get_parameters

__all__ = ["export_onnx"]

_TRAINING_SWITCHES = ("batch_stat", "update_running_mean")


def _require_inference(function: Compiled) -> None:
    """A file would normalise by each batch, and ignore the statistics that training gathered."""
    if any(not isinstance(function.inputs[i], StandIn) for i in function._template.updates):
        for switch in filter(function.args.get, _TRAINING_SWITCHES):
            raise UnsupportedError(
                f"cannot export {function.name} in training mode; build it with {switch}=False"
            )


class _Symbols:
    """What each buffer holds, as a variable of the engine."""

    def __init__(self, inputs: list[Variable]) -> None:
        self.inputs = {x.data._buffer: x for x in inputs}
        self.names = {x.data._buffer: key for key, x in get_parameters(grad_only=False).items()}
        self.values: dict[Buffer, kt.Variable] = {}

    def read(self, buffer: Buffer, form: Form) -> kt.Variable:
        if buffer in self.inputs and buffer not in self.values:
            x = self.inputs[buffer]
            self.values[buffer] = kt.placeholder(name=x.name, shape=x.shape, dtype=form.dtype)
        elif buffer not in self.values:
            self.values[buffer] = kt.constant(buffer.read(form), name=self.names.get(buffer))
        return kt.reshape(self.values[buffer], form.shape).astype(form.dtype)

    def run(self, function: Any) -> None:
        if not isinstance(function, Compiled):
            raise UnsupportedError(f"cannot export {function.name}: it runs in Python")
        _require_inference(function)
        for graph, reads, writes, _ in function._steps(False):
            results = graph(list(map(self.read, reads, graph.reads)))
            self.values.update(zip(writes, results, strict=True))

    def of(self, x: Variable) -> kt.Variable:
        known = self.values.get(x.data._buffer)
        dtype = "float32" if known is None else known.dtype
        return self.read(x.data._buffer, form_of(x.shape, dtype))


@tracing()
def export_onnx(path: str | os.PathLike[str], inputs: Any, outputs: Any) -> None:
    """`kroton.io.export_onnx` for NNabla's variables, with the shapes that they have."""
    (arguments, takes), (results, gives) = flatten(inputs), flatten(outputs)
    for x in arguments + results:
        if not isinstance(x, Variable):
            raise TypeError(f"the inputs and outputs to export must be Variables, not {x!r}")
    symbols = _Symbols(arguments)

    def makers(variables: list[Variable]) -> list[Any]:
        return [x.parent for x in variables if x.parent and x not in arguments]

    for function in postorder(makers(results), lambda function: makers(function.inputs)):
        symbols.run(function)
    named = [Identity()(symbols.of(y)) for y in results]
    for copy, y in zip(named, results, strict=True):
        copy.name = y.name
    for x in arguments:
        symbols.of(x)
    roots = [symbols.values[x.data._buffer] for x in arguments]
    kroton.io.export_onnx(path, takes.rebuild(roots), gives.rebuild(named))
