"""Describe a graph of variables as a network's message."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from kroton.errors import DataError
from kroton.extend.graph import postorder

from .. import _schema
from ..auto_forward import auto_forward
from ..logger import logger
from ._network import Network, declaration

_TO_THE_END = 2**31 - 1  # The stop of a slice that has none.


def _note_initializer(proto: Any, variable: Any) -> None:
    made_by = getattr(variable.info, "initializer", None)
    kind = type(made_by).__name__.removesuffix("Initializer")
    attribute = {"Constant": "value", "Normal": "sigma", "Uniform": "lim"}.get(kind)
    if attribute:
        size = getattr(made_by, attribute)
        proto.initializer.type = kind
        proto.initializer.multiplier = -size[0] if kind == "Uniform" else size


def describe(
    name: str, outputs: Sequence[Any], names: Mapping[str, Any], params: Mapping[str, Any]
) -> Any:
    """The message, at fixed shapes. Variables are known by their arrays, as unlinked ones are."""
    network = _schema.message("Network")(name=name)
    parameters = {id(variable.data): (key, variable) for key, variable in params.items()}
    labels = {id(variable.data): key for key, variable in names.items()}
    declared: dict[int, str] = {}
    counts: Counter[str] = Counter()

    def fresh(stem: str) -> str:
        counts[stem] += 1
        return f"@{name}/{stem}" + (f"_{counts[stem] - 1}" if counts[stem] > 1 else "")

    def declare(variable: Any, stem: str) -> str:
        key = id(variable.data)
        if key not in declared:
            proto = network.variable.add(type="Parameter" if key in parameters else "Buffer")
            proto.shape.dim[:] = variable.shape
            if key in parameters:
                proto.name = parameters[key][0]
                _note_initializer(proto, parameters[key][1])
            else:
                proto.name = labels.get(key) or fresh(stem)
            declared[key] = proto.name
            kept.append(variable.data)
        return declared[key]

    kept: list[Any] = []  # An id stands for its array only while that lives.
    roots = [y.parent for y in outputs if y.parent]
    for function in postorder(roots, lambda f: [x.parent for x in f.inputs if x.parent]):
        kind, arguments = function.info.type_name, dict(function.info.args)
        if kind == "Sink":
            continue
        declaration(kind, f"the network {name!r}")
        proto = network.function.add(name=fresh(kind), type=kind)
        proto.input[:] = [declare(x, f"{kind}_in") for x in function.inputs]
        proto.output[:] = [declare(y, f"{kind}_out") for y in function.outputs]
        if kind == "Reshape":  # In a file, -1 stands for the batch size.
            arguments["shape"] = function.outputs[0].shape
        _schema.set_arguments(proto, arguments)
    if not network.function:
        raise DataError(f"the outputs of the network {name!r} are not made by any function")
    return network


def _opened(network: Any, batch: int, with_sources: bool) -> Any:
    """A copy in which a first size of `batch` is -1, wherever it follows from the inputs."""
    network = copy.deepcopy(network)
    shapes = {v.name: v.shape.dim for v in network.variable if v.type == "Buffer"}
    follows = set(shapes).difference(*(function.output for function in network.function))
    for function in network.function:
        arguments = _schema.arguments(function)
        sized = "shape" in _schema.get_arguments(function) and function.type != "OneHot"
        creates = sized and (not function.input or function.type == "Broadcast")
        if follows.intersection(function.input) or (with_sources and creates):
            follows.update(function.output)
            if (creates or function.type == "Reshape") and arguments.shape.dim[:1] == [batch]:
                arguments.shape.dim[0] = -1
            sizes = [shapes.get(n, [])[:1] for n in (*function.input, *function.output)]
            if function.type == "Slice" and sizes == [[batch]] * 2 and arguments.step[0] > 0:
                arguments.start[0], arguments.stop[0] = 0, _TO_THE_END
    for name in follows:
        if shapes[name][:1] == [batch]:
            shapes[name][0] = -1
    return network


def with_any_batch(network: Any, names: Sequence[str], stated: int, params: Any) -> Any:
    """The network for any batch size, if a trial shows that it can be built at another."""
    graph = Network(network)
    inputs = sorted(graph.inputs, key=lambda name: name not in names)
    firsts = [size for name in inputs for size in graph.variables[name].shape[:1]]
    layered = any(call.args.get("base_axis") for call in graph.functions.values())
    if not firsts or not (layered or stated in firsts):
        return network
    batch = stated if stated in firsts else firsts[0]
    for with_sources in (False, True):
        opened = _opened(network, batch, with_sources)
        try:
            with auto_forward(False):
                Network(opened).build(dict(params), 2 * batch + 1)
        except (RuntimeError, ValueError):
            continue
        return opened
    logger.warning("The network %r is saved for batches of %d only.", network.name, batch)
    return network
