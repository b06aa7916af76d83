"""ONNX's own operator tests, through `import_onnx`. Run this file for the whole tally."""

import collections
import importlib
import sys
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx.backend.test.case import node as node_tests

import kroton as kt
from kroton.errors import UnsupportedError


class Case(NamedTuple):
    name: str
    model: onnx.ModelProto
    inputs: list
    expected: list
    rtol: float
    atol: float

    def check(self, found):
        assert len(found) == len(self.expected)
        for ours, theirs in zip(found, self.expected, strict=True):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            np.testing.assert_allclose(ours, theirs, self.rtol, self.atol)

    @property
    def passes_in_runtime(self):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        given = dict(zip((x.name for x in self.model.graph.input), self.inputs, strict=False))
        try:
            session = onnxruntime.InferenceSession(self.model.SerializeToString(), options)
            self.check(session.run(None, given))
        except Exception:
            return False
        return True

    def run(self, backend=None):
        """Every input is a variable, unless it decides a rank or an axis. Says if all were."""
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "case.onnx").write_bytes(self.model.SerializeToString())
            model = kt.io.import_onnx(Path(folder, "case.onnx"))
        variables = [kt.placeholder(shape=x.shape, dtype=x.dtype) for x in self.inputs]
        try:
            outputs, is_symbolic = model(*variables), True
        except UnsupportedError:
            pairs = zip(variables, self.inputs, strict=True)
            mixed = [x if x.dtype.kind in "ib" and x.ndim < 2 else v for v, x in pairs]
            outputs, is_symbolic = model(*mixed), False
        outputs = list(outputs) if isinstance(outputs, tuple) else [outputs]
        f = kt.function(variables, outputs, on_unused_input="ignore", backend=backend)
        self.check(f(*self.inputs))
        return is_symbolic


def _is_numeric(port):
    return port.type.tensor_type.elem_type not in (0, onnx.TensorProto.STRING)


def _arrays(values):
    as_array = onnx.numpy_helper.to_array
    return [as_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x) for x in values]


def numeric_cases(modules=None):
    """The cases with only numeric tensors: all, or those of some of onnx's modules."""
    with warnings.catch_warnings(action="ignore"):
        if modules is None:
            node_tests.collect_testcases()
        for name in modules or ():
            importlib.import_module(f"{node_tests.__name__}.{name}")
    return [
        Case(case.name, case.model, *map(_arrays, case.data_sets[0]), case.rtol, case.atol)
        for case in node_tests._NodeTestCases
        if all(map(_is_numeric, (*case.model.graph.input, *case.model.graph.output)))
    ]


def tally(cases, backend=None):
    counts = collections.Counter()
    for case in cases:
        try:
            counts["on variables" if case.run(backend) else "with arrays for axes"] += 1
        except Exception as error:
            counts["failed"] += 1
            print(case.name, type(error).__name__, " ".join(str(error).split())[:200], flush=True)
    print(f"{len(cases) - counts['failed']} of {len(cases)} pass: {dict(counts)}")


if __name__ == "__main__":
    tally([case for case in numeric_cases() if case.passes_in_runtime], *sys.argv[1:])
