"""From a finished graph to ONNX's own messages: only what is needed, under unique names."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, BinaryIO

import numpy as np

from kroton.core.sizes import Size
from kroton.core.traversal import postorder
from kroton.errors import printable
from kroton.io.onnx.graph import Builder, Graph, Node, Value, Wire

IR_VERSION, OPSET = 8, 18
_LARGEST_FILE = 2**31 - 2**20  # Protobuf's limit, less room for the nodes.
_SMALLEST_EXTERNAL = 1024  # Shape inference needs the values of small tensors.
_ALIGNMENT = 4096  # So that a runtime can map the data.


class _Writer:
    def __init__(self, onnx: Any, live: Iterable[Wire]) -> None:
        self.onnx, self.live = onnx, set(live)
        self.names: dict[Wire, str] = {}
        self._taken: set[str] = set()
        self._repeats: Counter[str] = Counter()

    def name(self, wishes: Sequence[tuple[Wire, str]]) -> None:
        """The first to wish for a name gets it, and the others get it with a number."""
        for numbered in (False, True):
            for wire, wish in wishes:
                name = wish = printable(wish)
                while numbered and wire not in self.names and name in self._taken:
                    self._repeats[wish] += 1
                    name = f"{wish}_{self._repeats[wish]}"
                if wire not in self.names and name not in self._taken:
                    self.names[wire] = name
                    self._taken.add(name)

    def _element_type(self, dtype: Any) -> int:
        return self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def port(self, wire: Wire, shape: Sequence[Any] | None = None) -> Any:
        shape = [None] * (wire.ndim or 0) if shape is None else shape
        kind = self._element_type(wire.dtype)
        return self.onnx.helper.make_tensor_value_info(self.names[wire], kind, shape)

    def _attribute(self, name: str, value: Any) -> Any:
        if isinstance(value, Graph):
            ends = (value.inputs, value.outputs)
            ports = ([self.port(x) for x in wires if x in self.live] for wires in ends)
            return self.onnx.helper.make_graph(self.nodes(value), name, *ports)
        return self._element_type(value) if isinstance(value, np.dtype) else value

    def _node(self, node: Node) -> Any:
        ends = (node.inputs, node.outputs)
        inputs, outputs = ([self.names[x] for x in wires if x in self.live] for wires in ends)
        attributes = {name: self._attribute(name, x) for name, x in node.attributes.items()}
        return self.onnx.helper.make_node(node.kind, inputs, outputs, outputs[0], **attributes)

    def nodes(self, graph: Graph) -> list[Any]:
        return [self._node(node) for node in graph.nodes if not self.live.isdisjoint(node.outputs)]


class ExternalData:
    """The weights that lie beside a model, in a file called `name`."""

    def __init__(self, name: str, always: bool) -> None:
        self.name, self.always = name, always
        self.arrays: dict[int, np.ndarray] = {}  # By their offsets.
        self._end = 0

    def tensor(self, onnx: Any, array: np.ndarray, name: str) -> Any:
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor = onnx.TensorProto(name=name, data_type=kind, dims=array.shape)
        tensor.data_location = tensor.EXTERNAL
        offset = -(-self._end // _ALIGNMENT) * _ALIGNMENT
        for key, value in {"location": self.name, "offset": offset, "length": array.nbytes}.items():
            tensor.external_data.add(key=key, value=str(value))
        self.arrays[offset], self._end = array, offset + array.nbytes
        return tensor

    def write(self, file: BinaryIO) -> None:
        for offset, array in self.arrays.items():
            file.seek(offset)
            array.tofile(file)


def make_model(
    onnx: Any,
    g: Builder,
    inputs: Sequence[tuple[str, Value]],
    outputs: Sequence[tuple[str, Value]],
    external: ExternalData,
) -> Any:
    """The `ModelProto` for named inputs and outputs. An output's wire is one of its own."""
    live = postorder([y.wire for _, y in outputs], lambda wire: wire.needs)
    writer = _Writer(onnx, live)
    for wire in g.failures:
        if wire in writer.live and wire.error is not None:
            raise wire.error
    weights = {wire: wire.literal for wire in live if wire.literal is not None}
    is_split = external.always or sum(array.nbytes for array in weights.values()) > _LARGEST_FILE

    writer.name([(x.wire, name) for name, x in (*inputs, *outputs)])
    writer.name([(wire, wire.name) for wire in weights if wire.name])
    writer.name([(wire, wire.name) for wire in live if wire.name])
    writer.name([(wire, f"t{number}") for number, wire in enumerate(live)])

    axes: dict[Size, str] = {}  # Axes that are sure to have one size share one name.

    def port(x: Value) -> Any:
        name = writer.names[x.wire]
        shape = [
            size if isinstance(size, int) else axes.setdefault(size, f"{name}_axis{axis}")
            for axis, size in enumerate(x.sizes)
        ]
        return writer.port(x.wire, shape)

    ports = [[port(x) for _, x in ends] for ends in (inputs, outputs)]
    stored = [
        external.tensor(onnx, array, writer.names[x])
        if is_split and array.nbytes >= _SMALLEST_EXTERNAL
        else onnx.numpy_helper.from_array(array, writer.names[x])
        for x, array in weights.items()
    ]
    graph = onnx.helper.make_graph(writer.nodes(g.graph), "kroton", *ports, stored)
    opsets = [onnx.helper.make_opsetid("", OPSET)]
    return onnx.helper.make_model(
        graph, ir_version=IR_VERSION, opset_imports=opsets, producer_name="kroton"
    )
