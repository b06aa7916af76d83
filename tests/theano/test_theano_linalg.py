"""nlinalg and slinalg: values from NumPy, gradients from finite differences."""

import numpy as np
import pytest
import theano.tensor as T
from theano.tensor import nlinalg, slinalg

import theano


def rand(*shape, seed=0):
    return np.random.RandomState([seed, *shape]).randn(*shape)


def close(got, want, tol=1e-8):
    assert np.shape(got) == np.shape(want)
    np.testing.assert_allclose(got, want, rtol=tol, atol=tol)


def check(build, reference, *arrays):
    """Compare the value with `reference`, and each gradient with its directional slope."""
    inputs = [T.TensorType("float64", (False,) * a.ndim)() for a in arrays]
    out, want = build(*inputs), reference(*arrays)
    weights = rand(*np.shape(want), seed=7)
    got, *grads = theano.function(inputs, [out, *T.grad((out * weights).sum(), inputs)])(*arrays)
    close(got, want)
    for i, (a, g) in enumerate(zip(arrays, grads, strict=True)):
        v = rand(*a.shape, seed=8)
        up, down = (reference(*arrays[:i], a + h * v, *arrays[i + 1 :]) for h in (1e-6, -1e-6))
        close((g * v).sum(), np.sum((up - down) * weights) / 2e-6, 1e-5)


SQUARE = {
    "inverse": (nlinalg.matrix_inverse, np.linalg.inv),
    "det": (nlinalg.det, np.linalg.det),
    "trace": (nlinalg.trace, np.trace),
    "diag": (nlinalg.diag, np.diag),
    "power": (lambda x: nlinalg.matrix_power(x, 3), lambda a: a @ a @ a),
    "chain": (lambda x: nlinalg.matrix_dot(x, x.T, x), lambda a: a @ a.T @ a),
    "cholesky": (lambda x: slinalg.cholesky(x.dot(x.T)), lambda a: np.linalg.cholesky(a @ a.T)),
    "cholesky_upper": (
        lambda x: slinalg.Cholesky(lower=False)(x.dot(x.T)),
        lambda a: np.linalg.cholesky(a @ a.T).T,
    ),
}


@pytest.mark.parametrize("name", SQUARE)
def test_function_of_a_matrix(name):
    check(*SQUARE[name], rand(4, 4) / 2 + np.eye(4))


@pytest.mark.parametrize("right", [(4,), (4, 2)], ids=str)
@pytest.mark.parametrize(
    "solve, part",
    [
        (slinalg.solve, np.asarray),
        (slinalg.solve_lower_triangular, np.tril),
        (slinalg.solve_upper_triangular, np.triu),
    ],
    ids=["general", "lower", "upper"],
)
def test_solve(solve, part, right):
    check(solve, lambda a, b: np.linalg.solve(part(a), b), rand(4, 4) + 3 * np.eye(4), rand(*right))


def test_failures_and_float32():
    x = T.dmatrix()
    for build in (nlinalg.matrix_inverse, slinalg.cholesky):
        with pytest.raises(np.linalg.LinAlgError):
            build(x).eval({x: np.zeros((2, 2))})
    assert np.isnan(slinalg.Cholesky(on_error="nan")(x).eval({x: -np.eye(2)})).all()
    y = T.fmatrix()
    outputs = [nlinalg.det(y), nlinalg.matrix_inverse(y), slinalg.cholesky(y), slinalg.solve(y, y)]
    assert all(v.dtype == "float32" for v in theano.function([y], outputs)(np.eye(2, dtype="f")))


def test_second_derivative_of_log_det():
    x, a, v = T.dmatrix(), rand(3, 3) + 3 * np.eye(3), rand(3, 3, seed=1)
    g, inverse = T.grad(T.log(nlinalg.det(x)), x), np.linalg.inv(a)
    close(T.grad((g * v).sum(), x).eval({x: a}), -(inverse @ v @ inverse).T)
