"""Writing a graph as an ONNX file."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from kroton.core.dtypes import COMPLEXES
from kroton.core.op import internal_graph
from kroton.core.trees import flatten
from kroton.core.types import TensorType
from kroton.core.variable import Variable
from kroton.errors import ArgumentError, UnsupportedError
from kroton.io.onnx.graph import Builder
from kroton.io.onnx.model import ExternalData, make_model
from kroton.io.onnx.translation import Translation
from kroton.ops.cloning import require_variables
from kroton.runtime.signature import make_signature
from kroton.system.extras import import_extra
from kroton.system.files import is_stream, replacing
from kroton.transforms.autodiff.stable import stabilize
from kroton.transforms.control.state import Tracking


def _keys(tree: Any, key: str | None = None) -> Iterator[str | None]:
    """For each leaf, the key of the innermost dict that holds it."""
    if isinstance(tree, Mapping):
        for own, item in tree.items():
            yield from _keys(item, str(own))
    elif isinstance(tree, list | tuple):
        for item in tree:
            yield from _keys(item, key)
    else:
        yield key


def _ports(tree: Any, what: str) -> tuple[list[Variable], list[str]]:
    variables = flatten(tree).leaves
    require_variables(variables, f"the {what}s to export")
    for x in variables:
        if not isinstance(x.type, TensorType):
            raise UnsupportedError(f"cannot export the {what} {x}: it is no dense tensor")
        if x.dtype in COMPLEXES:
            raise UnsupportedError(
                f"cannot export the {what} {x!r}: ONNX Runtime has no complex tensors; "
                "pass its real and imaginary parts"
            )
    return variables, [key or x.name or what for key, x in zip(_keys(tree), variables, strict=True)]


def _require_inference(outputs: list[Variable]) -> None:
    for x in Tracking(outputs).by_batch():
        assert x.owner is not None
        raise UnsupportedError(
            "cannot export a BatchNorm that was built for training: it uses each batch's own "
            f"statistics.\n  built at {x.owner.origin}"
            "\n  Build the graph for inference, after calling eval() on the model."
        )


def export_onnx(
    path: str | os.PathLike[str],
    inputs: Any,
    outputs: Any,
    *,
    givens: Any = None,
    float32: bool = False,
    external_data: bool = False,
) -> None:
    """Write the graph from `inputs` to `outputs` as an ONNX file, of IR version 8 and opset 18.

    Each of the two is a variable, or lists and dicts of them. They are named by their keys or their
    own names, and every axis that has no declared size stays dynamic. Shared variables are stored
    with their present values, and nothing is updated. `givens` is as for `function`. With
    `float32`, every float64 of the graph becomes a float32, in the inputs and outputs too.
    With `external_data`, or if they take 2 GiB, the weights go beside it, in `<path>.data`.

    An operation that ONNX cannot express raises `UnsupportedError`, with the line that built it.
    The file is written whole or not at all. This needs the extra `onnx`.

    >>> import pathlib, tempfile, onnxruntime
    >>> x = kt.matrix("x")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "model.onnx")
    ...     kt.io.export_onnx(path, [x], {"total": x.sum(1)})
    ...     onnxruntime.InferenceSession(path).run(["total"], {"x": np.ones((2, 3), "float32")})
    [array([3., 3.], dtype=float32)]
    """
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"export_onnx takes the path of a file first, not {path!r}")
    onnx = import_extra("onnx")
    (inputs, input_names), (outputs, output_names) = (
        _ports(inputs, "input"),
        _ports(outputs, "output"),
    )
    if not outputs:
        raise ArgumentError("there is nothing to export; give at least one output")
    with internal_graph():
        options = {"no_default_updates": True, "on_unused_input": "ignore", "fold": False}
        computation = make_signature(inputs, outputs, givens=givens, **options).computation  # type: ignore[arg-type]
        _require_inference(computation.outputs)
        g = Builder(float32)
        translation = Translation(g, {})
        for x in computation.inputs:
            translation.known[x] = translation.described(g.value(g.stored(x.dtype)), x)
        arguments = translation.values(computation.inputs)
        values = translation.values(stabilize(computation.outputs))
        results = [replace(g.output(y), sizes=y.sizes) for y in values]
    ports = [*zip(input_names, arguments, strict=True)], [*zip(output_names, results, strict=True)]
    data_path = Path(f"{os.fspath(path)}.data")
    external = ExternalData(data_path.name, external_data)
    content = make_model(onnx, g, *ports, external).SerializeToString()
    if external.arrays and is_stream(path):
        raise ArgumentError(f"cannot write external data beside {path}: it is not a file")
    with replacing(path) as draft:
        draft.write_bytes(content)
        if external.arrays:
            with replacing(data_path, like=draft) as data_draft, data_draft.open("wb") as file:
                external.write(file)
