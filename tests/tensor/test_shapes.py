import pickle
import subprocess
import sys

import numpy as np
import pytest

import kroton as kt
from kroton.errors import BoundsError, CheckError, GraphTypeError, ShapeError
from kroton.ops.views import Dim
from op_tables.shapes_table import CASES, SHAPES
from support import assert_same, compile_for, differentiable, evaluate, randn


@pytest.mark.parametrize("case", CASES, ids=str)
def test_values(case, backend):
    case.check_values(SHAPES)


@pytest.mark.parametrize("case", differentiable(CASES), ids=str)
def test_derivatives(case, backend):
    case.check_derivatives((3, 2, 4))


CREATION = {
    "zeros": lambda m, n: m.zeros((n, 2), "float64"),
    "ones": lambda m, n: m.ones(2 * n, "uint8"),
    "full": lambda m, n: m.full((n, 2), np.array([1.5, 2])),
    "arange": lambda m, n: m.arange(n),
    "arange_from": lambda m, n: m.arange(2, n),
    "arange_down": lambda m, n: m.arange(10, n, -3),
    "arange_step": lambda m, n: m.arange(-3, 9, n + 1, dtype="int16"),
    "arange_floats": lambda m, n: m.arange(0.5, n, 0.75, dtype="float64"),
    "linspace": lambda m, n: m.linspace(-1, 0.1, n, dtype="float64"),
    "linspace_open": lambda m, n: m.linspace(n, 9, 4, endpoint=False, dtype="float64"),
    "eye": lambda m, n: m.eye(n, dtype="float32"),
    "eye_shifted": lambda m, n: m.eye(3, n, 1 - n, dtype="int32"),
    "tri": lambda m, n: m.tri(n, 4, -1, dtype="bool"),
}


@pytest.mark.parametrize("make", CREATION.values(), ids=CREATION)
def test_creation_with_a_symbolic_size(make, backend):
    f = compile_for(lambda n: make(kt, n), [0])
    for n in (0, 1, 5):
        assert_same(f(n), make(np, n))


def test_one_hot(backend):
    labels = np.array([[2, 0], [3, 3]], "uint8")
    f = compile_for(lambda x: kt.one_hot(x, 4), [labels])
    assert_same(f(labels), np.eye(4, dtype="float32")[labels])
    with pytest.raises(BoundsError):
        f(labels + 1)


def test_parts_of_a_shape_come_straight_from_the_tensor():
    x = kt.tensor3()
    parts = [x.shape[0], x.shape[-1], x.shape[1:][0], *x.shape]
    assert [part.producer for part in parts] == [Dim(a) for a in (0, 2, 1, 0, 1, 2)]
    assert all(part.operands == [x] for part in parts)
    assert len(x.shape[1:]) == 2


def test_shapes_as_values(backend):
    def build(x):
        doubled = kt.zeros(x.shape * 2).shape
        return [x.shape, x.size, x.sum().shape, x.shape[1:].prod(), doubled, x.shape[[2, 0]]]

    want = [np.array([2, 3, 4]), 24, np.zeros(0, int), 12, np.array([4, 6, 8]), np.array([4, 2])]
    assert_same(evaluate(build, [randn(2, 3, 4)]), want)


def test_what_is_known_before_a_call():
    x = kt.placeholder(shape=(None, 6, 4))
    assert x.flatten(2).static_shape == (None, 24)
    assert kt.concatenate([x, x], 1).T.static_shape == (4, 12, None)
    assert kt.zeros((x.shape[0], 1, x.shape[2])).static_shape == (None, 1, 4)
    assert kt.specify_shape(x, (5, None, None)).static_shape == (5, 6, 4)
    assert x[None, :, 1:, None].squeeze().static_shape == (None, 5, 4)
    assert [row.static_shape for row in x[0].T] == [(6,)] * 4


def test_a_shape_vector_of_unknown_length_needs_a_rank(backend):
    a = randn(6)
    f = compile_for(lambda x, shape: x.reshape(shape, 2), [a, np.array([2, 3])])
    assert_same(f(a, [-1, 2]), a.reshape(3, 2))
    with pytest.raises(ShapeError):
        f(a, [1, 2, 3])


X = kt.matrix("x")
MISTAKES = {
    "axis": (lambda: X.sum(2), ShapeError, "axis 2 is out of range"),
    "repeated_axis": (lambda: X.sum((0, -2)), ShapeError, "repeated"),
    "symbolic_axis": (lambda: X.sum(X.shape[0]), GraphTypeError, "fixed integer"),
    "order": (lambda: X.transpose([0]), ShapeError, "not an order"),
    "dropped_axis": (lambda: X.dimshuffle(1), ShapeError, "cannot drop axis 0"),
    "two_wildcards": (lambda: X.reshape(-1, -1), ShapeError, "only one"),
    "float_size": (lambda: kt.zeros((2.0, 3)), GraphTypeError, "integer scalar"),
    "negative_size": (lambda: kt.zeros(-2), ShapeError, "cannot be -2"),
    "unknown_rank": (lambda: X.reshape(kt.vector(dtype="int64")), ShapeError, "length"),
    "rank": (lambda: kt.matrix(shape=(3,)), ShapeError, "2 axes"),
    "no_pieces": (lambda: kt.concatenate([]), ShapeError, "at least one"),
    "ranks": (lambda: kt.stack([X, X[0]]), GraphTypeError, "ranks differ"),
    "step": (lambda: kt.arange(0, 5, 0), ShapeError, "zero"),
    "negative_padding": (lambda: kt.pad(X, -1, "edge"), ShapeError, "negative"),
    "padding_mode": (lambda: kt.pad(X, 1, "mean"), GraphTypeError, "reflect"),
    "truth": (lambda: bool(X.sum()), GraphTypeError, "neither true nor false"),
    "iteration": (lambda: list(X), GraphTypeError, "no fixed length"),
    "numpy": (lambda: np.asarray(X), GraphTypeError, "symbolic"),
}


@pytest.mark.parametrize(("build", "error", "message"), MISTAKES.values(), ids=MISTAKES)
def test_mistakes_in_building(build, error, message):
    with pytest.raises(error, match=message):
        build()


LATE_MISTAKES = {
    "reshape": (lambda x: x.reshape(4, -1), ShapeError, "does not fit"),
    "squeeze": (lambda x: x.squeeze(0), ShapeError, "dropped"),
    "split": (lambda x: kt.split(x, 2, 1)[0], ShapeError, "add up to 2"),
    "specify": (lambda x: kt.specify_shape(x, (x.shape[1], 3)), ShapeError, "axis 0 is 2, not 3"),
    "concatenate": (lambda x: kt.concatenate([x, x.T]), ShapeError, "axis 1 is 3"),
    "repeat": (lambda x: kt.repeat(x, [2, -1], 0), CheckError, "negative"),
    "step": (lambda x: kt.arange(0, 4, x.shape[0] - 2), CheckError, "zero"),
}


@pytest.mark.parametrize(("build", "error", "message"), LATE_MISTAKES.values(), ids=LATE_MISTAKES)
def test_mistakes_that_show_in_a_call(build, error, message, backend):
    with pytest.raises(error, match=message):
        evaluate(build, [randn(2, 3)])


def test_a_pickled_graph_keeps_its_methods():
    x, y = pickle.loads(pickle.dumps((X, X.T.reshape(-1))))
    assert y[1:].eval({x: [[1, 2], [3, 4]]}).tolist() == [3, 2, 4]


def test_importing_kroton_loads_no_heavy_package():
    code = "import kroton, sys; print({'scipy', 'rich', 'llvmlite'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_every_exported_name_exists_once():
    assert len(set(kt.__all__)) == len(kt.__all__)
    assert all(hasattr(kt, name) for name in kt.__all__)
