"""Building kroton's graph from a file's, node by node."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from kroton import tensor as kt
from kroton.core.dtypes import TABLE
from kroton.core.variable import Constant, Origin, Variable, attributed_to
from kroton.errors import DataError, KrotonError, UnsupportedError
from kroton.io.onnx.importing.inference import Inference
from kroton.io.onnx.importing.table import RULES, Node
from kroton.io.onnx.importing.tensors import dtype_of, embedded_array, is_external
from kroton.random import RandomStream
from kroton.system.extras import import_extra

Scope = MutableMapping[str, Any]


def domain_of(item: Any) -> str:
    return "" if item.domain == "ai.onnx" else item.domain


def opsets_of(owner: Any) -> dict[str, int]:
    return {domain_of(entry): entry.version for entry in owner.opset_import}


def functions_of(model: Any) -> dict[tuple[str, str, str], Any]:
    return {(domain_of(f), f.name, f.overload): f for f in model.functions}


def function_key(node: Any) -> tuple[str, str, str]:
    return domain_of(node), node.op_type, node.overload


def parameter_name(attribute: str) -> str:
    """`transA` is a rule's `trans_a`."""
    return re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", attribute)


def _decoded(value: Any) -> Any:
    if isinstance(value, list):
        return [_decoded(item) for item in value]
    return value.decode() if isinstance(value, bytes) else value


@dataclass(frozen=True)
class Subgraph:
    """A branch, or the body of a loop. Calling it builds its outputs."""

    interpreter: Interpreter
    graph: Any
    scope: Scope

    def __call__(self, *inputs: Any) -> list[Any]:
        names = [x.name for x in self.graph.input]
        given = dict(zip(names, map(self.interpreter.refined, inputs), strict=True))
        return self.interpreter.build(self.graph, given, self.scope)

    @property
    def never_stops(self) -> bool:
        """Whether a loop's body only passes its condition on, or gives a true one from outside."""
        copies = {n.output[0]: n.input[0] for n in self.graph.node if n.op_type == "Identity"}
        name = self.graph.output[0].name
        while name in copies:
            name = copies.pop(name)
        outer = self.scope.get(name)
        return name == self.graph.input[1].name or (
            isinstance(outer, Constant) and outer.data.all()
        )


@dataclass(frozen=True)
class Interpreter:
    """For one call of a model. Within a function, `opsets` and `attributes` are its own."""

    file: str
    weights: Mapping[str, Variable]
    functions: Mapping[tuple[str, str, str], Any]
    stream: RandomStream
    inference: Inference
    opsets: Mapping[str, int]
    attributes: Mapping[str, Any]

    def refined(self, x: Any) -> Any:
        return self.inference.refined(x) if isinstance(x, Variable) else x

    def _initializer(self, tensor: Any) -> Variable:
        """For a weight, the location is its key, and `nn.convert` may have changed its dtype."""
        if not is_external(tensor):
            return kt.constant(embedded_array(tensor))
        return kt.astype(self.weights[tensor.external_data[0].value], dtype_of(tensor.data_type))

    def build(self, graph: Any, inputs: Mapping[str, Any], outer: Scope) -> list[Any]:
        """The outputs of a graph."""
        own = {x.name: self._initializer(x) for x in graph.initializer}
        scope = ChainMap(own | dict(inputs), outer)
        self._build_nodes(graph.node, scope)
        return [scope[y.name] for y in graph.output]

    def _build_nodes(self, nodes: Iterable[Any], scope: Scope) -> None:
        for number, node in enumerate(nodes):
            label = f"{node.op_type} {node.name or ''.join(node.output[:1])!r}"
            try:
                # Within angle brackets, the name is not taken for a file to quote lines from.
                with attributed_to(Origin(f"<{label} in {self.file}>", number)):
                    results = self._results(node, scope)
                    for place, name in enumerate(node.output):
                        if name:
                            scope[name] = self.refined(results[place])
            except KrotonError as error:
                raise type(error)(f"{error}\n  in the {label} of {self.file}") from None
            except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
                raise DataError(f"the {label} of {self.file} is not valid: {error}") from error

    def _results(self, node: Any, scope: Scope) -> Sequence[Any]:
        inputs = [scope[name] if name else None for name in node.input]
        attributes = {
            a.name: self.attributes[a.ref_attr_name] if a.ref_attr_name else a
            for a in node.attribute
            if not a.ref_attr_name or a.ref_attr_name in self.attributes
        }
        if (function := self.functions.get(function_key(node))) is not None:
            defaults = {a.name: a for a in function.attribute_proto}
            return self._call(function, inputs, defaults | attributes)
        if node.op_type not in RULES:
            return self._expand(node, inputs, attributes)
        values = {parameter_name(name): self._value(a, scope) for name, a in attributes.items()}
        while inputs and inputs[-1] is None:
            inputs.pop()
        context = Node(self.opsets[""], len(node.output), self.inference, self.stream)
        results = RULES[node.op_type](context, *inputs, **values)
        return results if isinstance(results, tuple) else [results]

    def _value(self, attribute: Any, scope: Scope) -> Any:
        if attribute.type == attribute.GRAPH:
            return Subgraph(self, attribute.g, scope)
        if attribute.type == attribute.TENSOR:
            return embedded_array(attribute.t)
        return _decoded(import_extra("onnx").helper.get_attribute_value(attribute))

    def _call(self, function: Any, inputs: list[Any], attributes: dict[str, Any]) -> list[Any]:
        scope = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        inner = replace(self, opsets={**self.opsets, **opsets_of(function)}, attributes=attributes)
        inner._build_nodes(function.node, scope)
        return [scope.get(name) for name in function.output]

    def _expand(self, node: Any, inputs: list[Any], attributes: dict[str, Any]) -> list[Any]:
        """An operator that ONNX defines as a function of others."""
        onnx, opset = import_extra("onnx"), self.opsets[""]
        schema = onnx.defs.get_schema(node.op_type, opset)
        versions = (
            schema.function_opset_versions or schema.context_dependent_function_opset_versions
        )
        if not versions:
            raise UnsupportedError(f"kroton cannot import the operator {node.op_type}")
        version = max((v for v in versions if v <= opset), default=min(versions))
        if schema.has_function:
            body = schema.get_function_with_opset_version(version)
        else:
            resolved = onnx.helper.make_node(node.op_type, node.input, node.output)
            for name, attribute in attributes.items():
                resolved.attribute.append(attribute)
                resolved.attribute[-1].name = name
            types = [_type_of(onnx, x).SerializeToString() for x in inputs]
            body = schema.get_context_dependent_function_with_opset_version(
                version, resolved.SerializeToString(), types
            )
        if not body:
            raise UnsupportedError(f"ONNX does not define {node.op_type} for these operands")
        defaults = {
            n: a.default_value for n, a in schema.attributes.items() if a.default_value.type
        }
        return self._call(onnx.FunctionProto.FromString(body), inputs, defaults | attributes)


def _type_of(onnx: Any, x: Any) -> Any:
    if x is None:
        return onnx.TypeProto()
    if not isinstance(x, Variable):
        raise UnsupportedError("kroton cannot import this operator on a sequence")
    element_type = onnx.helper.np_dtype_to_tensor_dtype(TABLE[x.dtype].storage)
    return onnx.helper.make_tensor_type_proto(element_type, x.static_shape)
