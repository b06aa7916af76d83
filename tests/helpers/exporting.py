"""Run exported graphs in ONNX Runtime."""

import os
import tempfile
from pathlib import Path

import numpy as np
import pytest

import kroton as kt
from kroton.io import export_onnx, import_onnx
from support import assert_same, variables_like

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

# With this set, every file that a test runs is imported again, and the test judges those results.
ALL_ROUND_TRIPS = bool(os.environ.get("KROTON_ONNX_ROUND_TRIPS"))


class Exported:
    """A file that has passed ONNX's own checker. Call it as the `function` that it stands for."""

    def __init__(self, path):
        self.model = onnx.load(path)
        onnx.checker.check_model(self.model, full_check=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self.inputs = [x.name for x in self.model.graph.input]
        self.outputs = [y.name for y in self.model.graph.output]
        self.operators = [node.op_type for node in self.model.graph.node]
        self.imported = import_onnx(path) if ALL_ROUND_TRIPS else None

    def __call__(self, *arrays):
        given = {name: np.array(x, order="C") for name, x in zip(self.inputs, arrays, strict=True)}
        results = self.session.run(None, given)
        return results if self.imported is None else run_imported(self.imported, self.model, arrays)


def run_imported(imported, model, arrays, backend="reference"):
    """Call an imported model on variables, which know only the sizes that its file declares."""
    inputs = [
        kt.placeholder(
            shape=[n.dim_value or None for n in x.type.tensor_type.shape.dim], dtype=a.dtype
        )
        for x, a in zip(model.graph.input, map(np.asarray, arrays), strict=True)
    ]
    outputs = imported(*inputs)
    outputs = list(outputs) if isinstance(outputs, tuple) else [outputs]
    return kt.function(inputs, outputs, on_unused_input="ignore", backend=backend)(*arrays)


def exported(inputs, outputs, **options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        export_onnx(path, inputs, outputs, **options)
        return Exported(path)


def check(build, *calls, tolerance=None):
    """One file must match the reference back end on each list of arrays."""
    inputs = variables_like(calls[0])
    built = build(*inputs)
    outputs = list(built) if isinstance(built, list | tuple) else [built]
    reference = kt.function(inputs, outputs, on_unused_input="ignore", backend="reference")
    model = exported(inputs, outputs)
    for arrays in calls:
        assert_same(model(*arrays), reference(*arrays), tolerance)
    return model
