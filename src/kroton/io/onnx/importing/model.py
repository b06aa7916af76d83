"""An ONNX file as a module."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from kroton import tensor as kt
from kroton.core.dtypes import ALL_FLOATS, COMPLEXES, DISCRETE
from kroton.core.op import as_tensor
from kroton.core.shared import SharedVariable
from kroton.core.variable import Constant, Variable
from kroton.errors import ArgumentError, DataError, ShapeError, UnsupportedError
from kroton.io.onnx.importing import (  # noqa: F401 (they fill the table)
    control,
    elementwise,
    indexing,
    layers,
    quantization,
    recurrent,
    reductions,
    resampling,
    shapes,
    signals,
    windows,
)
from kroton.io.onnx.importing.checking import check_model
from kroton.io.onnx.importing.inference import Inference
from kroton.io.onnx.importing.interpreter import Interpreter, functions_of, opsets_of
from kroton.io.onnx.importing.tensors import dtype_of
from kroton.io.onnx.importing.weights import matrix_layouts, take_weights
from kroton.nn.module import Module, Parameter
from kroton.random import RandomStream
from kroton.system.extras import import_extra


def _converted(value: Any, dtype: str, name: str) -> Variable:
    """Any real number becomes a float, and integers become others only if none can change."""
    is_literal = dtype in ALL_FLOATS and isinstance(value, float | list | tuple)
    x = kt.asarray(value, dtype) if is_literal else as_tensor(value)
    if x.dtype == dtype or (dtype in ALL_FLOATS and x.dtype not in COMPLEXES):
        return kt.astype(x, dtype)
    if x.dtype in DISCRETE:
        fits = isinstance(x, Constant) and np.array_equal(x.data.astype(dtype), x.data)
        if fits or np.can_cast(x.dtype, dtype):
            return kt.astype(x, dtype)
    raise ArgumentError(f"the input {name!r} takes {dtype}, not {x.dtype}; convert it")


def _argument(value: Any, port: Any) -> Variable:
    declared = port.type.tensor_type
    x = _converted(value, dtype_of(declared.elem_type), port.name)
    if not declared.HasField("shape"):
        return x
    shape = [axis.dim_value if axis.dim_value > 0 else None for axis in declared.shape.dim]
    pairs = zip(shape, x.static_shape, strict=False)
    if x.ndim != len(shape) or any(a != b for a, b in pairs if None not in (a, b)):
        raise ShapeError(f"the input {port.name!r} takes the shape {shape}, not that of {x!r}")
    return kt.specify_shape(x, shape)


class OnnxModel(Module):
    """What `import_onnx` gives. Calling it builds the file's graph on the arguments.

    It takes `input_names` in order or by name, and gives one variable, or a tuple in the order of
    `output_names`. `weights` has its variables under the file's names, and `stream` makes any
    random draws.
    """

    def __init__(self, model: Any, weights: dict[str, SharedVariable], file: str) -> None:
        stored = {x.name for x in model.graph.initializer}
        self.input_names = tuple(x.name for x in model.graph.input if x.name not in stored)
        self.output_names = tuple(y.name for y in model.graph.output)
        self.weights, self.file, self.stream = weights, file, RandomStream(0)
        self._definition = model.SerializeToString()  # ONNX's own form will always load.

    def _other_matrices(self) -> Iterator[tuple[str, Parameter, bool]]:
        for name, by_columns in matrix_layouts(self._parsed().graph).items():
            if isinstance(weight := self.weights.get(name), Parameter) and weight.ndim == 2:
                yield f"{name}.", weight, by_columns

    def _parsed(self) -> Any:
        return import_extra("onnx").ModelProto.FromString(self._definition)

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        model = self._parsed()
        ports = {x.name: x for x in model.graph.input}
        given = dict(zip(self.input_names, inputs, strict=False))
        problems = [
            *([f"{len(inputs)} were given"] if len(inputs) > len(given) else []),
            *(f"{name!r} was given twice" for name in named if name in given),
            *(f"{name!r} is not one of them" for name in named if name not in ports),
            *(f"{name!r} is missing" for name in self.input_names if name not in given | named),
        ]
        if problems:
            raise ArgumentError(
                f"the inputs of {self.file} are {list(self.input_names)}, and {problems[0]}"
            )
        interpreter = Interpreter(
            self.file,
            self.weights,
            functions_of(model),
            self.stream,
            Inference(),
            opsets_of(model),
            attributes={},
        )
        arguments = {
            name: interpreter.refined(_argument(x, ports[name]))
            for name, x in (given | named).items()
        }
        outputs = interpreter.build(model.graph, arguments, {})
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


def import_onnx(path: str | os.PathLike[str]) -> OnnxModel:
    """Read an ONNX file as a module, whose weights are parameters and whose sizes stay symbolic.

    Operators that kroton lacks raise `UnsupportedError`, which names them all, and a damaged file
    raises `DataError`. External data is read only from the model's folder. This needs the extra
    `onnx`.

    >>> import pathlib, tempfile
    >>> x = kt.matrix("x")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "model.onnx")
    ...     kt.io.export_onnx(path, [x], x @ kt.shared(np.ones((3, 2), "float32"), "w"))
    ...     model = kt.io.import_onnx(path)
    >>> list(model.named_parameters()), model(x=[[1, 2, 3]]).eval()
    (['weights.w'], array([[6., 6.]], dtype=float32))
    """
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"import_onnx takes the path of a file, not {type(path).__name__}")
    onnx, file = import_extra("onnx"), Path(path)
    try:
        model = onnx.ModelProto.FromString(file.read_bytes())
        check_model(model)
        weights = take_weights(model, file)
    except import_extra("google.protobuf.message").DecodeError:
        raise DataError(f"cannot import {path}: it is damaged, or is not an ONNX file") from None
    except (DataError, UnsupportedError) as error:
        raise type(error)(f"cannot import {path}: {error}") from None
    return OnnxModel(model, weights, file.name)
