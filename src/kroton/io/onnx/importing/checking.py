"""Checking a whole file before anything is built or any weight is read."""

from __future__ import annotations

import functools
import graphlib
import inspect
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from kroton.errors import DataError, UnsupportedError
from kroton.io.onnx.importing.interpreter import (
    domain_of,
    function_key,
    functions_of,
    opsets_of,
    parameter_name,
)
from kroton.io.onnx.importing.table import RULES
from kroton.io.onnx.importing.tensors import dtype_of
from kroton.system.extras import import_extra


def subgraphs(node: Any) -> list[Any]:
    return [a.g for a in node.attribute if a.HasField("g")]


def all_nodes(owner: Any) -> Iterator[Any]:
    """The nodes of a graph or a function, with those of its branches and loops."""
    for node in owner.node:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph)


@functools.cache
def _parameters(operator: str) -> Mapping[str, Any]:
    return inspect.signature(RULES[operator]).parameters


def _lacking(node: Any, opsets: Mapping[str, int]) -> Iterator[str]:
    """What of a node kroton cannot import."""
    defs, name = import_extra("onnx").defs, node.op_type
    if domain := domain_of(node):
        yield f"{domain}.{name}"
    elif "" not in opsets:
        raise DataError("it does not say which opset it uses")
    elif not (isinstance(name, str) and defs.has(name, opsets[""])):
        yield str(name)
    else:
        schema = defs.get_schema(name, opsets[""])
        given = [a.name for a in node.attribute]
        required = {key for key, a in schema.attributes.items() if a.required}
        if not schema.min_input <= len(node.input) <= schema.max_input:
            raise DataError(f"its {name} {node.name!r} cannot have {len(node.input)} inputs")
        if absent := required.difference(given):
            raise DataError(f"its {name} {node.name!r} lacks the attribute {min(absent)}")
        if name in RULES:
            known = _parameters(name)
            yield from (f"{name} with {a}" for a in given if parameter_name(str(a)) not in known)
        elif not (schema.has_function or schema.has_context_dependent_function):
            yield name


def _check_order(
    nodes: Iterable[Any], outputs: Iterable[str], defined: ChainMap[str, None]
) -> None:
    def require(names: Iterable[str]) -> None:
        for name in names:
            if name not in defined:
                raise DataError(f"it reads {name!r} before anything computes it")

    for node in nodes:
        require(filter(None, node.input))
        for graph in subgraphs(node):
            _check_graph(graph, defined)
        defined.update(dict.fromkeys(node.output))
    require(outputs)


def _check_graph(graph: Any, outer: ChainMap[str, None]) -> None:
    if graph.sparse_initializer:
        raise UnsupportedError("it has sparse initializers")
    defined = outer.new_child(dict.fromkeys(x.name for x in (*graph.input, *graph.initializer)))
    _check_order(graph.node, [y.name for y in graph.output], defined)


def check_model(model: Any) -> None:
    if not model.graph.output:
        raise DataError("it is not an ONNX model, or has no outputs")
    opsets, functions = opsets_of(model), functions_of(model)
    newest = import_extra("onnx").defs.onnx_opset_version()
    for owner in (model, *model.functions):
        if (version := opsets_of(owner).get("", newest)) > newest:
            raise UnsupportedError(
                f"its opset is {version}, and the installed onnx knows those up to {newest}"
            )
    owners = [(model.graph, opsets), *((f, opsets | opsets_of(f)) for f in model.functions)]
    missing = {
        name
        for owner, versions in owners
        for node in all_nodes(owner)
        if function_key(node) not in functions
        for name in _lacking(node, versions)
    }
    if missing:
        raise UnsupportedError(f"kroton lacks these operators: {', '.join(sorted(missing))}")
    _check_graph(model.graph, ChainMap())
    for function in model.functions:
        _check_order(function.node, function.output, ChainMap(dict.fromkeys(function.input)))
    calls = {key: set(map(function_key, all_nodes(f))) for key, f in functions.items()}
    try:
        graphlib.TopologicalSorter(calls).prepare()
    except graphlib.CycleError as error:
        raise DataError(f"its function {error.args[1][0][1]!r} calls itself") from None
    for x in model.graph.input:
        if not x.type.HasField("tensor_type"):
            raise UnsupportedError(f"its input {x.name!r} is not a tensor")
        dtype_of(x.type.tensor_type.elem_type)
