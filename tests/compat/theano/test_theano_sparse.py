"""`theano.sparse`: values from NumPy, and gradients as sparse or as dense as Theano's."""

from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse
import theano.tensor as T
from theano.sparse.sandbox.sp2 import sampling_dot

import theano
from support import assert_same, randn
from theano import sparse

MASK = np.array([[1, 0, 1, 0], [0, 0, 0, 0], [1, 1, 0, 1]])
A, D = randn(3, 4) * MASK, randn(3, 4, seed=1)


def as_array(value):
    return value.toarray() if scipy.sparse.issparse(value) else value


VALUES = {  # What to build from a sparse and a dense matrix, its format, and its value.
    "dense": (lambda x, d: sparse.dense_from_sparse(x), None, A),
    "csc_from_dense": (lambda x, d: sparse.csc_from_dense(d), "csc", D),
    "csr_from_dense": (lambda x, d: sparse.csr_from_dense(d[0]), "csr", D[:1]),
    "CSR": (lambda x, d: sparse.CSR(*sparse.csm_properties(x)), "csr", A),
    "CSM": (lambda x, d: sparse.CSM("csc")(*sparse.csm_properties(x.T)), "csc", A.T),
    "cast": (lambda x, d: sparse.cast(x, "float32"), "csr", A.astype("float32")),
    "dot": (lambda x, d: sparse.dot(x, x.T), None, A @ A.T),
    "theano.dot": (lambda x, d: theano.dot(d, x.T), None, D @ A.T),
    "structured_dot": (lambda x, d: sparse.structured_dot(x, d.T), None, A @ D.T),
    "true_dot": (lambda x, d: sparse.true_dot(x, d.T), "csr", A @ D.T),
    "sampling_dot": (lambda x, d: sampling_dot(d, d.T.dot(d), x), "csr", A * (D @ D.T @ D)),
    "usmm": (lambda x, d: sparse.usmm(2, x, d.T, 1), None, 2 * A @ D.T + 1),
    "hstack": (lambda x, d: sparse.hstack([x, -x]), "csc", np.hstack([A, -A])),
    "vstack": (lambda x, d: sparse.basic.vstack([x, x], "csr"), "csr", np.vstack([A, A])),
    "add": (lambda x, d: sparse.add(d, x) - x * 2, None, D - A),
    "constant": (lambda x, d: sparse.as_sparse(scipy.sparse.csc_matrix(D)) * x, "csc", A * D),
    "scale": (lambda x, d: sparse.col_scale(x, d[0]), "csr", A * D[0]),
    "sum": (lambda x, d: sparse.sp_sum(x, 1), None, A.sum(1)),
    "rows": (lambda x, d: x[1 : x.shape[0]], "csr", A[1:]),
    "structured": (lambda x, d: sparse.structured_add(sparse.sqr(x), 1), "csr", A * A + MASK),
    "compare": (lambda x, d: sparse.lt(x, d), None, (A < D).astype("uint8")),
    "count": (lambda x, d: (x < d) + (x <= d), None, 2 * (A < D).astype("uint8")),
    "like": (lambda x, d: sparse.sp_ones_like(x) + x.zeros_like(), "csr", MASK * 1.0),
    "diagonal": (lambda x, d: sparse.diag(sparse.square_diagonal(d[0])), None, D[0]),
    "list": (
        lambda x, d: sparse.construct_sparse_from_list(d, d[:2], [2, 2]),
        "csc",
        np.array([0 * D[0], 0 * D[0], D[0] + D[1]]),
    ),
}


@pytest.mark.parametrize("name", VALUES)
def test_values(name):
    build, format, want = VALUES[name]
    x, d = sparse.csr_matrix("x"), T.matrix("d")
    y = build(x, d)
    got = theano.function([x, d], y, on_unused_input="ignore")(scipy.sparse.csr_matrix(A), D)
    assert getattr(y, "format", None) == getattr(got, "format", None) == format
    assert_same(as_array(got), want)


FULL = np.tile(D.sum(0), (3, 1))
GRADIENTS = {
    "dot": (lambda x: sparse.dot(x, D.T), False, FULL),
    "structured_dot": (lambda x: sparse.structured_dot(x, D.T), True, FULL * MASK),
    "dense_from_sparse": (lambda x: sparse.dense_from_sparse(x) * D, True, D * MASK),
    "toarray": (lambda x: x.toarray() * D, True, D * MASK),
    "plus": (lambda x: (x + D) * D, True, D * MASK),
    "reflected_minus": (lambda x: (T.as_tensor(D) - x) * D, True, -D * MASK),
    "sub": (lambda x: sparse.sub(x, D) * D, True, D * MASK),
    "sp_sum": (sparse.sp_sum, True, np.ones((3, 4))),
    "structured_sum": (lambda x: sparse.sp_sum(x, 0, sparse_grad=True), True, MASK * 1.0),
    "csm_data": (lambda x: sparse.csm_data(x) ** 2, True, 2 * A),
}


@pytest.mark.parametrize("name", GRADIENTS)
def test_gradients(name):
    build, is_sparse, want = GRADIENTS[name]
    x = sparse.csc_matrix("x")
    got = T.grad(build(x).sum(), x).eval({x: scipy.sparse.csc_matrix(A)})
    assert scipy.sparse.issparse(got) == is_sparse
    assert_same(as_array(got), want)


def test_classes_tell_variables_apart():
    x, w = sparse.matrix("csr", dtype="float32"), theano.shared(scipy.sparse.csc_matrix(A))
    assert sparse.enable_sparse and x.type == sparse.SparseType("csr", "float32")
    assert isinstance(x.T, sparse.SparseVariable) and not isinstance(x, T.TensorVariable)
    assert not isinstance(T.matrix(), sparse.SparseVariable)
    assert sparse.basic._is_sparse_variable(w) and sparse.as_sparse_variable(w) is w
    assert_same((w * 2).eval().toarray(), 2 * A)


def test_the_state_that_theano_pickled_is_restored():
    box = SimpleNamespace(storage=[scipy.sparse.csr_matrix(A)], strict=False, allow_downcast=None)
    w = object.__new__(sparse.sharedvar.SparseTensorSharedVariable)
    w.__setstate__({"container": box, "type": sparse.csr_dmatrix, "name": "w"})
    assert_same((w * 2).eval().toarray(), 2 * A)


def test_an_ordering_of_tensors_still_has_no_truth():
    with pytest.raises(TypeError, match="neither true nor false"):
        bool(T.dvector() < 0)
