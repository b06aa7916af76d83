"""Rebuild the networks of a file, at any batch size and with edits."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import numpy as np

from kroton.errors import DataError, ShapeError

from .. import _files, _io, parameter
from ..parameter import assign
from ._network import Call, Network, Value

__all__ = ["NnpLoader", "NnpNetwork", "NnpNetworkPass"]

_SEED = 1223  # That of the original, for parameters that the file has no values for.

Callback = Callable[..., Any]


class NnpNetwork:
    """The variables of a built network by name: `inputs`, `outputs`, and all `variables`."""

    def __init__(self, network: Network) -> None:
        self.proto_network = network
        self.variables = {value.name: value.variable for value in network.values()}
        self.inputs = {name: self.variables[name] for name in network.inputs}
        self.outputs = {name: self.variables[name] for name in network.outputs}


class NnpLoader:
    """Holds the networks of a file, and in `scope` the parameters that they share."""

    def __init__(self, filepath: Any, scope: Any = None, extension: str = ".nntxt") -> None:
        contents = _files.read(filepath, extension)
        self.network_dict = {network.name: network for network in contents.message().network}
        for network in self.network_dict.values():
            Network(network)
        self._params = OrderedDict() if scope is None else scope
        self._rng = np.random.RandomState(_SEED)
        with parameter.parameter_scope("", self._params):
            assign(contents.parameters, _io.label(filepath))

    def get_network_names(self) -> list[str]:
        return list(self.network_dict)

    def get_network(
        self, name: str, batch_size: int | None = None, callback: NnpNetworkPass | None = None
    ) -> NnpNetwork:
        """Build a network, and put its parameters into the current scope."""
        if name not in self.network_dict:
            raise KeyError(f"there is no network {name!r}, only {self.get_network_names()}")
        network = Network(self.network_dict[name])
        if callback is not None:
            callback._apply(network, self._params)
        network.build_in(self._params, batch_size, self._rng)
        for key, value in network.parameters.items():
            parameter.set_parameter(key, value.variable)
        return NnpNetwork(network)


def _registrar(stage: str) -> Callable[[Any, str], Callable[[Callback], Callback]]:
    def for_name(self: NnpNetworkPass, name: str) -> Callable[[Callback], Callback]:
        def register(callback: Callback) -> Callback:
            self._callbacks[stage, name] = callback
            return callback

        return register

    return for_name


class NnpNetworkPass:
    """Edits to make to a network before it is built. The `on_` methods give decorators."""

    def __init__(self, verbose: int = 0) -> None:
        self._callbacks: dict[tuple[str, str], Callback] = {}
        self._fix_parameters, self._verbosity = False, verbose
        self._last: set[str] = set()

    on_generate_variable = _registrar("variable")
    on_generate_function_by_name = _registrar("function name")
    on_generate_function_by_type = _registrar("function type")
    on_function_pass_by_name = _registrar("pass name")
    on_function_pass_by_type = _registrar("pass type")

    def verbose(self, *values: Any, **options: Any) -> None:
        if self._verbosity:
            print(*values, **options)

    def verbose2(self, *values: Any, **options: Any) -> None:
        if self._verbosity > 1:
            print(*values, **options)

    def _run(self, stage: str, key: str, item: Any, *more: Any) -> None:
        if (stage, key) in self._callbacks:
            self.verbose(f"Editing {item.name}.")
            self._callbacks[stage, key](item, *more)

    def _apply(self, network: Network, scope: Any) -> None:
        values = network.values()
        unknown = self._last - {value.name for value in values}
        if unknown:
            raise DataError(f"the network {network.name!r} has no variables {sorted(unknown)}")
        for value in values:
            self._run("variable", value.name, value)
            value.need_grad &= not self._fix_parameters
        for stage, more in (("function", ()), ("pass", (values, scope))):
            for call in network.forward_sequence():
                if not call.disabled:
                    self._run(f"{stage} type", call.type, call, *more)
                    self._run(f"{stage} name", call.name, call, *more)
        for call in network.forward_sequence():
            if any(value.stop or value.name in self._last for value in call.inputs):
                for value in call.outputs:
                    value.stop = True
                call.disable()

    def drop_function(self, *names: str) -> None:
        for name in names:
            self.on_function_pass_by_name(name)(lambda call, *_: call.disable())

    def fix_parameters(self) -> None:
        self._fix_parameters = True

    def use_up_to(self, *names: str) -> None:
        """Drop whatever depends on these variables."""
        self._last.update(names)

    def remove_and_rewire(self, name: str, i: int = 0, o: int = 0) -> None:
        """Drop a function, so that its input `i` serves as its output `o`."""

        @self.on_function_pass_by_name(name)
        def bypass(call: Call, *_: Any) -> None:
            before, after = call.inputs[i], call.outputs[o]
            after.rewire_on(before)
            after.proto.name = before.name

    def set_variable(self, name: str, input_var: Any) -> None:
        @self.on_generate_variable(name)
        def replace(value: Value) -> None:
            value.proto.shape.dim[:], value.variable = input_var.shape, input_var

    def _on_function(self, name: str, by_type: bool) -> Callable[[Callback], Callback]:
        return _registrar("function type" if by_type else "function name")(self, name)

    def force_average_pooling_global(self, name: str, by_type: bool = False) -> None:
        """Pool over the whole image, whatever size it turns out to have."""

        @self._on_function(name, by_type)
        def widen(call: Call) -> None:
            call.proto.type = "GlobalAveragePooling"

    def check_average_pooling_global(self, name: str, by_type: bool = False) -> None:
        @self._on_function(name, by_type)
        def check(call: Call) -> None:
            image, window = list(call.inputs[0].shape[2:]), call.args
            if not image == window["kernel"] == window["stride"]:
                raise ShapeError(
                    f"{call.name} pools windows of {window['kernel']} and not the whole image of "
                    f"{image}; force_global_pooling=True would change that"
                )

    def set_batch_normalization_batch_stat_all(self, batch_stat: bool) -> None:
        @self.on_generate_function_by_type("BatchNormalization")
        def switch(call: Call) -> None:
            call.proto.batch_normalization_param.batch_stat = batch_stat
