"""What variables and modules print, and what NumPy makes of a variable."""

import numpy as np
import pytest

import kroton as kt
from kroton import nn
from kroton.errors import GraphTypeError


def test_variables_and_shapes():
    x = kt.placeholder("x", shape=(None, 3))
    assert [str(x), str(x * 2)] == ["<x: float32[None, 3]>", "<multiply: float32[None, 3]>"]
    assert [str(x.shape), repr(x.T.shape), f"{x.shape}"] == ["(None, 3)", "(3, None)", "(None, 3)"]


def test_a_module_prints_its_tree():
    shared = nn.Linear(1000, 2, rng=0, bias=False).freeze()
    assert str(nn.Sequential(shared, kt.tanh, nn.Dropout(0.25, rng=0), shared)).splitlines() == [
        "Sequential(), 2,000 parameters",
        "  layers.0: Linear(weight: float32[1000, 2] frozen), 2,000 parameters",
        "  layers.1: tanh",
        "  layers.2: Dropout(rate=0.25)",
        "  layers.3: Linear (as above)",
    ]


def test_numpys_functions_work_or_say_what_to_call():
    x, a = kt.matrix(), np.arange(6, dtype="float32").reshape(2, 3)
    for function in (np.sum, np.mean, np.max, np.argmin, np.cumsum, np.var, np.any, np.round):
        np.testing.assert_allclose(function(x).eval({x: a}), function(a), 1e-6)
    for call in (lambda: np.exp(x), lambda: np.stack([x, x]), lambda: np.linalg.norm(x)):
        with pytest.raises(GraphTypeError, match=r"kt.exp\(x\) for np.exp\(x\)"):
            call()


def test_a_numpy_scalar_is_weak_beside_a_float_tensor():
    x, n, root = kt.vector(), kt.vector(dtype="int32"), np.sqrt(512)
    weak = [x * root, root * x, x / np.int64(3), kt.maximum(x, root), kt.where(x > root, x, root)]
    assert {y.dtype for y in weak} == {"float32"}
    strong = [x * kt.constant(root), x * kt.shared(root), x * np.array(root), n * root]
    assert {y.dtype for y in strong} == {"float64"}
