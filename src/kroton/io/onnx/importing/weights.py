"""Taking the weights out of a file, and telling them from its constants."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from kroton.core.dtypes import ALL_FLOATS, float_limits
from kroton.core.shared import SharedVariable, shared
from kroton.io.onnx.importing.checking import all_nodes, subgraphs
from kroton.io.onnx.importing.tensors import is_external, stored_array
from kroton.nn.module import Parameter
from kroton.system.extras import import_extra

Use = tuple[str, int]  # An operator, and the place of an input.

_LARGEST_CONSTANT = 4096
_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "PRelu")
_STATISTICS = {("BatchNormalization", 3), ("BatchNormalization", 4)}
_SETTINGS = {
    (operator, place)
    for operator, places in {
        "Clip": (1, 2),
        "DequantizeLinear": (1,),
        "OneHot": (1, 2),
        "Pad": (2,),
        "Pow": (1,),
        "QLinearConv": (1, 4, 6),
        "QLinearMatMul": (1, 4, 6),
        "QuantizeLinear": (1,),
        "Resize": (1, 2),
        "RotaryEmbedding": (1, 2),
        "Upsample": (1,),
    }.items()
    for place in places
}


def _uses(graph: Any) -> dict[str, set[Use]]:
    """This looks through `Identity`, with which exporters copy tensors that are equal."""
    uses: dict[str, set[Use]] = defaultdict(set)
    for node in reversed(list(all_nodes(graph))):
        for place, name in enumerate(node.input):
            is_copy = node.op_type == "Identity" and node.output
            uses[name] |= uses[node.output[0]] if is_copy else {(node.op_type, place)}
    return uses


def matrix_layouts(graph: Any) -> dict[str, bool]:
    """The tables and the right operands of products, and whether each is (inputs, outputs)."""
    layouts: dict[str, bool] = {}
    transposed = {n.output[0]: n.input[0] for n in graph.node if n.op_type == "Transpose"}
    for node in graph.node:
        settings = {a.name: a.i for a in node.attribute}
        if node.op_type == "Gather" and not settings.get("axis"):
            layouts[node.input[0]] = False
        elif node.op_type in ("MatMul", "Gemm"):
            name, by_columns = node.input[1], not settings.get("transB")
            layouts.setdefault(transposed.get(name, name), by_columns != (name in transposed))
    return layouts


def _is_weight(array: np.ndarray, uses: set[Use]) -> bool:
    if array.dtype.name not in ALL_FLOATS or not array.size or (uses and uses <= _SETTINGS):
        return False
    if array.size == 1 and array.ndim != 1:
        return any(operator in _LAYERS for operator, _ in uses)
    return True


def _variable(array: np.ndarray, uses: set[Use], name: str) -> SharedVariable | None:
    """What holds an initializer, unless it stays in the graph as a constant."""
    if _is_weight(array, uses):
        parameter = Parameter(array, name)
        is_mask = max(-array.min(), array.max()) >= float_limits(array.dtype.name).max
        parameter.trainable = not (is_mask or uses & _STATISTICS)
        return parameter
    if array.size > _LARGEST_CONSTANT:
        return shared(array, name, shape=array.shape)
    return None


def take_weights(model: Any, path: Path) -> dict[str, SharedVariable]:
    """Leave in `model` each weight's key and dtype, and the data of every other tensor."""
    from_array, uses = import_extra("onnx").numpy_helper.from_array, _uses(model.graph)
    nodes = [node for owner in (model.graph, *model.functions) for node in all_nodes(owner)]
    weights: dict[str, SharedVariable] = {}
    for graph in (model.graph, *(graph for node in nodes for graph in subgraphs(node))):
        for tensor in graph.initializer:
            array, name = stored_array(tensor, path), tensor.name
            key = name if name not in weights else f"{name}_{len(weights)}"
            while key in weights:
                key += "_"
            if (variable := _variable(array, uses[name], key)) is None:
                tensor.CopyFrom(from_array(array, name))
                continue
            weights[key] = variable
            kept = {"name": name, "data_type": tensor.data_type, "data_location": tensor.EXTERNAL}
            tensor.CopyFrom(type(tensor)(**kept))
            tensor.external_data.add(key="location", value=key)
    for tensor in (a.t for node in nodes for a in node.attribute if is_external(a.t)):
        tensor.CopyFrom(from_array(stored_array(tensor, path)))
    return weights
