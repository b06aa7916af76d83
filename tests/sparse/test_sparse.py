import pickle

import numpy as np
import pytest
import scipy.sparse

import kroton as kt
from kroton import sparse
from kroton.errors import ArgumentError, BoundsError, GraphTypeError, ShapeError
from op_tables.sparse_table import (
    CASES,
    COLUMNS,
    MASK,
    ROWS,
    A,
    D,
    from_values,
)
from support import assert_same, evaluate


@pytest.mark.parametrize("format", ["csr", "csc"])
@pytest.mark.parametrize("name", CASES)
def test_values(name, format):
    x, d = sparse.matrix(format=format, dtype="float64"), kt.matrix(dtype="float64")
    y = CASES[name][0](x, d)
    got = kt.function([x, d], y, on_unused_input="ignore")(scipy.sparse.coo_array(A), D)
    if sparse.issparse(y):
        assert got.format == y.format
        got = got.toarray()
    assert_same(got, CASES[name][-1](A, D))


@pytest.mark.parametrize("format", ["csr", "csc"])
@pytest.mark.parametrize("name", CASES)
def test_derivatives(name, format):
    build = from_values(name, format)
    with kt.config.change(backend="reference"):
        kt.check_grad(lambda v, d: build(v, d) ** 2, [A[ROWS, COLUMNS], D], order=2, trials=1)


def test_a_gradient_is_full_unless_structured(backend):
    x = sparse.matrix(dtype="float64")
    costs = [sparse.matmul(x, D.T, structured=flag).sum() for flag in (False, True)]
    full, stored = kt.function([x], [kt.grad(cost, x) for cost in costs])(A)
    assert_same(full, np.tile(D.sum(0), (3, 1)))
    assert_same(stored.toarray(), full * MASK)


def test_duplicate_entries_get_one_gradient_each(backend):
    def build(values):
        x = sparse.from_compressed(values, [1, 1], [0, 2], (1, 2))
        return kt.grad(sparse.matmul(x, np.array([5.0, 7.0]), structured=True).sum(), values)

    assert_same(evaluate(build, [np.ones(2)]), np.array([7.0, 7.0]))


def test_a_shared_matrix_trains_and_pickles(backend):
    w = sparse.shared(scipy.sparse.csc_matrix(A))
    cost = (sparse.to_dense(w, structured=True) ** 2).sum()
    step = kt.function([], w, updates={w: w - 0.25 * kt.grad(cost, w)})
    step().data[:] = 0
    assert_same(w.get_value().toarray(), A / 2)
    assert_same(pickle.loads(pickle.dumps(step))().toarray(), A / 2)


def test_inside_a_loop(backend):
    x, v = sparse.matrix(dtype="float64"), kt.vector(dtype="float64")
    last, _ = kt.scan(lambda h, _: (x.T @ (x @ h), None), v, length=3)
    f = kt.function([x, v], [last, kt.grad(last.sum(), v)])
    power = np.linalg.matrix_power(A.T @ A, 3)
    assert_same(f(A, D[0]), [power @ D[0], power.sum(0)])


def test_a_sparse_gradient_has_the_type_of_its_matrix():
    x = sparse.matrix(format="csc")
    assert kt.grad(sparse.sum(sparse.from_dense(D) + x * D, structured=True), x).type == x.type


def test_dtypes():
    x = sparse.constant(scipy.sparse.csr_matrix(np.full((2, 2), 100, "int8")))
    assert_same(x.sum().eval(), np.int64(400))
    assert [y.dtype for y in (x * 0.5, x.astype("float64"), x > x)] == [
        "float32",
        "float64",
        "bool",
    ]


@pytest.mark.parametrize(
    "build, error, problem",
    [
        (lambda x: x @ x, ShapeError, r"\(3, 4\) and \(3, 4\)"),
        (lambda x: x + x.T, ShapeError, "cannot add"),
        (lambda x: x * np.ones(3), ShapeError, "cannot multiply"),
        (lambda x: sparse.concatenate([x, x.T]), ShapeError, "cannot join"),
        (lambda x: x[[3]], BoundsError, "3"),
        (lambda x: x * sparse.from_compressed([1], [4], [0, 1, 1, 1], (3, 4)), BoundsError, "4"),
        (lambda x: x * sparse.from_compressed([1], [0], [0, 5, 0, 1], (3, 4)), ShapeError, "rise"),
    ],
)
def test_operands_that_do_not_fit(build, error, problem, backend):
    x = sparse.matrix(dtype="float64")
    with pytest.raises(error, match=f"(?s){problem}.*test_sparse.py"):
        build(x).eval({x: A})


def test_values_that_do_not_fit():
    x = sparse.matrix()
    for value, problem in [(A, "lose digits"), (np.ones(3, "f"), "a matrix"), ("text", "a matrix")]:
        with pytest.raises(ArgumentError, match=problem):
            x.T.eval({x: value})
    with pytest.raises(GraphTypeError, match="not a tensor"):
        kt.exp(x)


def test_equality_compares_elements():
    x, y = sparse.matrix("x", dtype="float64"), sparse.matrix("y", dtype="float64")
    same, different = kt.function([x, y], [x == y, x != y])(*map(scipy.sparse.csr_array, (A, -A)))
    assert_same([same.toarray(), different.toarray()], [MASK == 0, MASK == 1])
