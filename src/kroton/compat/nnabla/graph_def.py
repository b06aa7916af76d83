"""Networks apart from any variables: loaded or described once, and applied many times."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import numpy as np

from kroton.errors import ArgumentError, DataError

from . import _files, _io, parameter
from .parameter import arrays_of, assign
from .utils._describing import describe, with_any_batch
from .utils._network import Network

__all__ = ["ProtoGraph", "ProtoNetwork", "create_graph_from_variable", "load"]


class ProtoNetwork:
    """Calling it builds the network on variables for its `inputs`, by default on new ones."""

    def __init__(self, owner: ProtoGraph, proto: Any) -> None:
        self._owner, self.proto, self.name = owner, proto, proto.name
        outline = Network(proto)
        self.inputs, self.outputs = outline.inputs, outline.outputs

    def __call__(self, *inputs: Any, batch_size: int | None = None, ctx: Any = None) -> Any:
        if inputs and len(inputs) != len(self.inputs):
            raise ArgumentError(f"{self.name!r} takes {self.inputs}, not {len(inputs)} variables")
        network = Network(self.proto)
        values = network.variables
        for name, x in zip(self.inputs, inputs, strict=False):
            values[name].variable = x
            if values[name].shape[:1] == (-1,):
                batch_size = batch_size or x.shape[0]
        network.build_in(self._owner.parameter_scope, batch_size, self._owner.rng)
        outputs = tuple(values[name].variable for name in self.outputs)
        return outputs[0] if len(outputs) == 1 else outputs


class ProtoGraph:
    """Some `networks`, and the scope of their parameters. Calling it calls the first."""

    def __init__(self, proto: Any, parameter_scope: Any = None, rng: Any = None) -> None:
        self.proto, self.rng = proto, rng or np.random.RandomState(0)
        self.parameter_scope = OrderedDict() if parameter_scope is None else parameter_scope
        self.networks = {network.name: ProtoNetwork(self, network) for network in proto.network}

    def default_graph(self) -> ProtoNetwork:
        if not self.networks:
            raise DataError("this graph has no network")
        return next(iter(self.networks.values()))

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        return self.default_graph()(*inputs, **options)

    def get_parameters(self, grad_only: bool = False) -> dict[str, Any]:
        with parameter.parameter_scope("", self.parameter_scope):
            return parameter.get_parameters(grad_only=grad_only)

    def save(self, filename: Any) -> None:
        """Write the networks and their parameters as an `.nnp` file."""
        _files.format_of(filename, ".nnp", (".nnp",))
        values = _files.encode_parameters(arrays_of(self.get_parameters()), ".h5")
        members = {"network.nntxt": _files.as_text(self.proto), "parameter.h5": values}
        _io.write(filename, _files.encode_archive(members))


def load(
    filename: Any,
    batch_size: int | None = None,
    exclude_parameter: bool = False,
    parameter_only: bool = False,
    extension: str = ".nntxt",
    parameter_scope: Any = None,
    rng: Any = None,
) -> ProtoGraph:
    """Read one file or a list of them. The parameters get a scope of their own by default."""
    contents = _files.read(filename, extension)
    proto = _files.Contents().message() if parameter_only else contents.message()
    proto.ClearField("parameter")
    for network in proto.network:
        network.batch_size = batch_size or network.batch_size
    graph = ProtoGraph(proto, parameter_scope, rng)
    with parameter.parameter_scope("", graph.parameter_scope):
        assign({} if exclude_parameter else contents.parameters, _io.label(filename))
    return graph


def create_graph_from_variable(
    name: str, variables: Any, names: Mapping[str, Any] | None = None, parameter_scope: Any = None
) -> ProtoGraph:
    """The graph that makes these variables. It shares the parameters of the scope."""
    outputs = list(variables) if isinstance(variables, list | tuple) else [variables]
    with parameter.parameter_scope("", parameter_scope):
        params = parameter.get_parameters(grad_only=False)
    network = describe(name, outputs, names or {}, params)
    outline = Network(network)
    firsts = [size for key in outline.inputs for size in outline.variables[key].shape[:1]]
    network.batch_size = firsts[0] if firsts else 1
    proto = _files.Contents().message()
    proto.network.append(with_any_batch(network, [], network.batch_size, params))
    graph = ProtoGraph(proto)
    with parameter.parameter_scope("", graph.parameter_scope):
        for key in outline.parameters:
            parameter.set_parameter(key, params[key])
    return graph
